"""Pretrained models by their names, and single layers with seeded random weights."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
import transformers as hf

from tiledialect.pytorch import export

hf.logging.set_verbosity_error()
hf.logging.disable_progress_bar()


class Network(torch.nn.Module):
    """Takes its `inputs` and gives one tensor."""

    def __init__(self, model: torch.nn.Module, **inputs: torch.Tensor) -> None:
        super().__init__()
        self.model, self.names, self.inputs = model.eval(), list(inputs), tuple(inputs.values())

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def _tokens(batch: int, length: int) -> torch.Tensor:
    return torch.randint(1000, 20000, (batch, length))


def minilm(lengths: Sequence[int] = (128, 100, 64, 17)) -> Network:
    model = hf.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    return Network(model, input_ids=_tokens(*mask.shape), attention_mask=mask.long())


def distilbert() -> Network:
    model = hf.AutoModel.from_pretrained("distilbert/distilbert-base-uncased")
    return Network(model, input_ids=_tokens(1, 128))


def long_encoder(tokens: int) -> Network:
    """Two layers of MiniLM's size, which has positions for only 512 tokens."""
    config = hf.BertConfig(
        hidden_size=384,
        intermediate_size=1536,
        num_hidden_layers=2,
        max_position_embeddings=tokens,
    )
    return Network(hf.BertModel(config), input_ids=_tokens(1, tokens))


def gpt2() -> Network:
    model = hf.AutoModel.from_pretrained("openai-community/gpt2", use_cache=False)
    return Network(model, input_ids=_tokens(1, 256))


def t5() -> Network:
    model = hf.T5EncoderModel.from_pretrained("google-t5/t5-small")
    return Network(model, input_ids=_tokens(1, 256))


def whisper() -> Network:
    model = hf.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return Network(model, input_features=torch.randn(1, 80, 3000))


def classifier(name: str) -> Network:
    model = hf.AutoModelForImageClassification.from_pretrained(name)
    return Network(model, pixel_values=torch.randn(1, 3, 224, 224))


def llama_layer(tokens: int) -> Network:
    config = hf.LlamaConfig(
        vocab_size=8,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=1,
        num_attention_heads=9,
        num_key_value_heads=3,
        max_position_embeddings=tokens,
        use_cache=False,
    )
    return Network(hf.LlamaModel(config), inputs_embeds=torch.randn(1, tokens, 576))


def gpt2_layer() -> Network:
    config = hf.GPT2Config(vocab_size=8, bos_token_id=0, eos_token_id=0, n_layer=1, use_cache=False)
    return Network(hf.GPT2Model(config), inputs_embeds=torch.randn(2, 256, 768))


def vit_layer() -> Network:
    model = hf.ViTModel(hf.ViTConfig(num_hidden_layers=1), add_pooling_layer=False)
    return Network(model, pixel_values=torch.randn(4, 3, 224, 224))


def llama_token() -> Network:
    """One token through a layer of TinyLlama's size, whose weights do not fit any cache."""
    config = hf.LlamaConfig(
        vocab_size=8,
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=1,
        num_key_value_heads=4,
        use_cache=False,
    )
    return Network(hf.LlamaModel(config), inputs_embeds=torch.randn(1, 1, 2048))


def on_an_image(config: hf.PretrainedConfig) -> Network:
    model = hf.AutoModel.from_config(config)
    # Without statistics in its batch norms, the activations would sink into denormals.
    for each in model.modules():
        if isinstance(each, torch.nn.BatchNorm2d):
            each.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(2, 3, 224, 224))
    return Network(model, pixel_values=torch.randn(1, 3, 224, 224))


NETWORKS: dict[str, Callable[[], Network]] = {
    "minilm": minilm,
    "gpt2": gpt2,
    "t5": t5,
    "vit": partial(classifier, "google/vit-base-patch16-224"),
    "whisper": whisper,
    "resnet": partial(classifier, "microsoft/resnet-18"),
    **{f"llama-layer-{n}": partial(llama_layer, n) for n in (128, 512, 2048, 4096)},
    "minilm-12": partial(minilm, [12]),
    "distilbert": distilbert,
    "encoder-4096": partial(long_encoder, 4096),
    "resnet-50": partial(classifier, "microsoft/resnet-50"),
    "gpt2-layer": gpt2_layer,
    "vit-layer": vit_layer,
    "minilm-queries": partial(minilm, [12, 9, 5, 7] * 16),
    "llama-token": llama_token,
    "mobilenet": partial(on_an_image, hf.MobileNetV2Config(tf_padding=False)),
    "convnext": partial(on_an_image, hf.ConvNextConfig(depths=[1, 1, 2, 1])),
    "swin": partial(on_an_image, hf.SwinConfig(depths=[2, 2], num_heads=[3, 6])),
}

LAYERS = "llama-layer-512", "gpt2-layer", "vit-layer"
KINDS = (
    *("minilm", "gpt2", "t5", "whisper", "llama-layer-2048", "llama-token"),
    *("vit", "swin", "resnet", "mobilenet", "convnext"),
)


def made(name: str) -> Network:
    torch.manual_seed(0)
    return NETWORKS[name]().requires_grad_(False)


def exported(
    model: torch.nn.Module, inputs: tuple[torch.Tensor, ...]
) -> tuple[str, list[torch.Tensor]]:
    """Linalg on tensors, and its arguments."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = export(model, inputs, path := Path(folder, "model.mlir"))
        return path.read_text(), arguments
