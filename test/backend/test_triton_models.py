"""Layers of the transformers library as Triton kernels, against eager PyTorch."""

import pytest

from support.gpu import DEVICE, Kernels, planned, torch
from tiledialect.pytorch import export

hf = pytest.importorskip("transformers", reason="the bench extra is absent")
pytestmark = pytest.mark.usefixtures("fresh_dynamo")


class Model(torch.nn.Module):
    def __init__(self, model, *names):
        super().__init__()
        self.model, self.names = model.eval().requires_grad_(False), names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def llama(kind=hf.LlamaModel):
    sizes = {"hidden_size": 128, "intermediate_size": 176, "vocab_size": 3000}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    return kind(hf.LlamaConfig(num_hidden_layers=1, use_cache=False, **sizes, **heads))


def decoder():
    return Model(llama(), "input_ids"), [torch.randint(3000, (2, 70))]


def decoder_with_loss():
    return Model(llama(hf.LlamaForCausalLM), "input_ids", "labels"), list(
        torch.randint(3000, (2, 1, 40))
    )


def gpt2():
    config = hf.GPT2Config(
        vocab_size=50,
        n_embd=96,
        n_layer=1,
        n_head=3,
        bos_token_id=0,
        eos_token_id=0,
        use_cache=False,
    )
    return Model(hf.GPT2Model(config), "input_ids"), [torch.randint(50, (2, 50))]


def vit():
    sizes = {"hidden_size": 64, "intermediate_size": 128, "image_size": 48, "patch_size": 8}
    config = hf.ViTConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    return Model(hf.ViTModel(config, False), "pixel_values"), [torch.randn(2, 3, 48, 48)]


def mobilenet():
    config = hf.MobileNetV2Config(tf_padding=False)
    block = hf.models.mobilenet_v2.modeling_mobilenet_v2.MobileNetV2InvertedResidual
    blocks = torch.nn.Sequential(block(config, 8, 16, 2), block(config, 16, 16, 1))
    return blocks.eval().requires_grad_(False), [torch.randn(1, 8, 20, 20)]


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (decoder, torch.bfloat16),
        (decoder_with_loss, torch.float32),
        (gpt2, torch.float16),
        (vit, torch.float32),
        (mobilenet, torch.float32),
    ],
    ids=lambda each: getattr(each, "__name__", str(each)),
)
def test_an_exported_model_agrees_and_fits(make, dtype, tmp_path):
    model, inputs = make()

    def typed(dtype):
        return model.to(dtype), tuple(
            [each.to(dtype) if each.is_floating_point() else each for each in inputs]
        )

    arguments = export(*typed(dtype), path := tmp_path / "model.mlir")
    kernels = Kernels.of(planned(path.read_text()))
    (found,) = kernels(*[each.to(DEVICE) for each in arguments])
    eager, exact = (model(*typed(each)[1]) for each in (dtype, torch.float64))
    ours, theirs = ((each.cpu() - exact).norm() / exact.norm() for each in (found, eager))
    assert ours <= 2 * theirs + 4 * torch.finfo(dtype).eps
    kernels.assert_fits()


def test_one_file_serves_any_batch_and_length(tmp_path):
    model, inputs = decoder()
    axes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    _, *weights = export(
        model, tuple(inputs), path := tmp_path / "model.mlir", dynamic_shapes=((axes,),)
    )
    kernels = Kernels.of(planned(path.read_text()))
    for shape in ((2, 70), (3, 5)):
        tokens = torch.randint(3000, shape)
        (found,) = kernels(*[each.to(DEVICE) for each in (tokens, *weights)])
        torch.testing.assert_close(found.cpu(), model(tokens), rtol=1e-4, atol=1e-4)
    kernels.assert_fits()
