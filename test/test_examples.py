"""Each example against plain numpy, and against upstream MLIR, before and after the pipeline."""

import math

import numpy as np
import pytest

from support.checks import false_dependencies, function_of, load, optimized
from support.mlir import assert_same_numbers, needs_mlir
from support.tools import EXAMPLES
from tiledialect.interpreter import run
from tiledialect.interpreter.run import random_array
from tiledialect.tensors import element_of, shape_of


def attention(x, wq, wk, wv, wo):
    q, k, v = ((x[:100] @ w).reshape(100, 8, 64).transpose(1, 0, 2) for w in (wq, wk, wv))
    scores = q @ k.transpose(0, 2, 1) / 4096
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    mixed = weights / weights.sum(-1, keepdims=True) @ v
    return [mixed.transpose(1, 0, 2).reshape(100, 512) @ wo]


def attention_block(x, gain, wq, wk, wv, wo):
    normed = x / np.sqrt((x * x).mean(-1, keepdims=True) + np.finfo(x.dtype).eps) * gain
    q, k, v = ((normed @ w.T).reshape(512, 4, 64).transpose(1, 0, 2) for w in (wq, wk, wv))
    scores = q @ k.transpose(0, 2, 1) / 8
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    mixed = weights / weights.sum(-1, keepdims=True) @ v
    return [x + mixed.transpose(1, 0, 2).reshape(512, 256) @ wo.T]


def causal_attention(q, k, v):
    scores = np.where(np.tri(len(q), dtype=bool), q @ k.T, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return [weights / weights.sum(-1, keepdims=True) @ v]


def matmul_gelu(x, w):
    y = (x.astype(np.float32) @ w.astype(np.float32)).astype(np.float16).astype(float)
    return [(y / 2 * (1 + np.vectorize(math.erf)(y / 2**0.5))).astype(np.float16)]


def rotary(x, cos, sin):
    even, odd = np.split(x.astype(np.float32).reshape(128, 32, 64, 2), 2, -1)
    turned = np.concatenate([even * cos - odd * sin, even * sin + odd * cos], -1)
    return [turned.reshape(128, 4096).astype(x.dtype)]


def quantise(w):
    groups = w.astype(np.float32).reshape(-1, 128)
    scale = abs(groups).max(-1, keepdims=True)
    return [(groups / scale * 127).astype(np.int8).reshape(w.shape), scale]


def convolutions(image, first, second):
    def convolved(x, weights):
        windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
        return np.einsum("ncyxij,fcij->nfyx", windows, weights)

    return [convolved(np.maximum(convolved(image, first), 0), second)]


def upstream(a, b):
    return [a.reshape(2, 2, 4), b[1].reshape(2, 4)]


CASES = {
    "attention": (attention, {"n": 100}),
    "causal-attention": (causal_attention, {}),
    "matmul-gelu": (matmul_gelu, {}),
    "rotary": (rotary, {}),
    "quantise": (quantise, {}),
    "heads": (lambda a, b: [a[:3].reshape(3, 2, 8), b[:3].reshape(3, 2, 8)], {"n": 3}),
    "ragged": (lambda *rows: np.split(np.concatenate(rows).reshape(8, 2, 4), 4), {}),
    "upstream": (upstream, {}),
    "attention-block": (attention_block, {}),
    "loops": (lambda x: [np.sqrt(np.exp(x)).reshape(1024, 16, 128)], {}),
    "convolutions": (convolutions, {}),
    "nests": (lambda x: [-np.square(x).reshape(1152, 4)], {}),
}
# These have no reshape to split.
FUSED = {
    "matmul-gelu": "{target=ascend-910b}",
    "convolutions": "{budget=65536 loops=true}",
    "causal-attention": "{budget=1MiB loops=true reassociate=true}",
}
PIPELINE = "convert-tensor-to-tile,tile-pipeline"


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.mlir")))
def test_example_gives_numpys_result(name):
    text, (reference, symbols) = (EXAMPLES / f"{name}.mlir").read_text(), CASES[name]
    tiling = "convert-tensor-to-tile," + "choose-tiles{budget=1048576}," * (
        name == "attention-block"
    )
    options = FUSED.get(name, "")
    before, (after, _) = load(text), optimized(text, f"{tiling}tile-pipeline{options}")
    random = np.random.default_rng(0)
    inputs = [random_array(shape_of(a), element_of(a), random) for a in function_of(before).args]
    # Large scores would make the softmax magnify rounding.
    inputs = [each / 8 if name.endswith(("-block", "-attention")) else each for each in inputs]
    for module in (before, after):
        for result, expected in zip(run(module, inputs, symbols), reference(*inputs), strict=True):
            inside = tuple(map(slice, expected.shape))
            assert (result.valid, result.data.dtype) == (expected.shape, expected.dtype)
            assert result.defined[inside].all()
            found, expected = result.data[inside].astype(float), expected.astype(float)
            rtol = 2e-3 if name == "matmul-gelu" else 1e-5
            np.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-5 * abs(expected).max())
    if options:
        assert any(op.name.startswith("scf.for") for op in after.walk())
        return
    tiled, _ = optimized(text, f"{tiling}infer-shapes,expand-function")
    # A group keeps the false dependencies among its own tiles.
    assert false_dependencies(tiled) > false_dependencies(after) * 2
    assert false_dependencies(after) == 0 or name == "nests"


@needs_mlir
@pytest.mark.parametrize("passes", ["infer-shapes", PIPELINE])
@pytest.mark.parametrize(
    "name",
    [
        name
        for name in CASES
        if name not in ("attention-block", "causal-attention", "loops", "matmul-gelu")
    ],
)
def test_example_runs_in_upstream_mlir(name, passes):
    assert_same_numbers((EXAMPLES / f"{name}.mlir").read_text(), passes, CASES[name][1])
