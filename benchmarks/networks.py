"""One layer of each model, from the transformers library, with seeded random weights."""

from collections.abc import Callable
from functools import partial

import torch
import transformers
from torch_mlir import fx


class Layer(torch.nn.Module):
    """Takes one tensor and gives one."""

    def __init__(self, model: torch.nn.Module, keyword: str, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.model, self.keyword, self.input = model.eval(), keyword, torch.randn(shape)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        given = {self.keyword: x}
        if self.keyword == "inputs_embeds" and torch.compiler.is_exporting():
            # Without a mask, a decoder looks for packed sequences with a scan, which linalg lacks.
            given["attention_mask"] = torch.ones(x.shape[:2], dtype=torch.int64)
        return self.model(**given).last_hidden_state


def llama(attention: str, tokens: int = 512, layers: int = 1) -> Layer:
    config = transformers.LlamaConfig(
        vocab_size=8,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=layers,
        num_attention_heads=9,
        num_key_value_heads=3,
        use_cache=False,
        attn_implementation=attention,
    )
    return Layer(transformers.LlamaModel(config), "inputs_embeds", (1, tokens, 576))


def gpt2(attention: str) -> Layer:
    config = transformers.GPT2Config(
        vocab_size=8,
        bos_token_id=0,
        eos_token_id=0,
        n_layer=1,
        use_cache=False,
        attn_implementation=attention,
    )
    return Layer(transformers.GPT2Model(config), "inputs_embeds", (2, 256, 768))


def vit(attention: str) -> Layer:
    config = transformers.ViTConfig(num_hidden_layers=1, attn_implementation=attention)
    model = transformers.ViTModel(config, add_pooling_layer=False)
    return Layer(model, "pixel_values", (4, 3, 224, 224))


NETWORKS: dict[str, Callable[[str], Layer]] = {
    "llama": llama,
    "gpt2": gpt2,
    "vit": vit,
    "llama-2048": partial(llama, tokens=2048),
    "llama-30-layers": partial(llama, layers=30),
    "llama-36-layers": partial(llama, layers=36),
}


def made(network: Callable[[str], Layer], attention: str) -> Layer:
    """The weights are the same for each kind of attention."""
    torch.manual_seed(0)
    return network(attention).requires_grad_(False)


def exported(layer: Layer, embeds_weights: bool = False) -> tuple[str, list[torch.Tensor]]:
    """Linalg on tensors, and its arguments: the input, then the weights."""
    for module in layer.modules():
        # torch-mlir imports no buffer that is left out of the state, such as rotary frequencies.
        module._non_persistent_buffers_set.clear()
    weights = {} if embeds_weights else {k: w.detach() for k, w in layer.named_parameters()}

    class Stateless(torch.nn.Module):
        def forward(self, x: torch.Tensor, *given: torch.Tensor) -> torch.Tensor:
            return torch.func.functional_call(layer, dict(zip(weights, given, strict=True)), x)

    arguments = [layer.input, *weights.values()]
    program = torch.export.export(layer if embeds_weights else Stateless(), tuple(arguments))
    return str(fx.export_and_import(program, output_type="linalg-on-tensors")), arguments
