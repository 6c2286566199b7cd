"""Against PyTorch. Needs the `torch` extra."""

import runpy

import numpy as np
import pytest

from support.checks import load, optimized
from support.tools import EXAMPLES, succeeds
from tiledialect.interpreter import run
from tiledialect.text import to_text

torch = pytest.importorskip("torch", reason="the torch extra is absent")


def test_an_exported_block_gives_pytorchs_numbers_before_and_after(tmp_path):
    pytest.importorskip("torch_mlir", reason="torch-mlir is absent")
    example = runpy.run_path(EXAMPLES / "export.py")
    torch.manual_seed(0)
    model, x = example["Attention"](64, 4), torch.randn(48, 64)
    inputs = [tmp_path / f"{i}.npy" for i in range(6)]
    for path, tensor in zip(inputs, (x, *model.parameters()), strict=True):
        np.save(path, tensor.detach().numpy())
    text = example["export"](model, x)
    tiled = to_text(optimized(text, "convert-tensor-to-tile,tile-pipeline{budget=32768}")[0])
    assert tiled.count("matmul") > 2 * text.count("matmul")
    for program, output in ((text, tmp_path / "whole.npz"), (tiled, tmp_path / "tiled.npz")):
        succeeds("tile-run", "-", "--input", *inputs, "-o", output, stdin=program)
        found = np.load(output)["result0"]
        np.testing.assert_allclose(found, model(x).detach().numpy(), atol=1e-5)


@pytest.mark.parametrize(
    ("element", "make"),
    [
        ("f8E5M2", lambda t: t.to(torch.float8_e5m2)),
        ("f8E4M3FN", lambda t: t.to(torch.float8_e4m3fn)),
        ("f32", lambda t: torch.complex(t, -t).conj().imag),
    ],
)
def test_small_floats_and_lazy_negation_arrive(element, make):
    kind = f"tensor<2x{element}>"
    module = load(f"func.func @f(%a: {kind}) -> {kind} {{ return %a : {kind} }}")
    assert run(module, [make(torch.tensor([1.5, -2.0]))])[0].data.tolist() == [1.5, -2]
