"""Time of single ops under our back end for `torch.compile`, beside eager PyTorch.

python benchmarks/ops.py [NAME...] [--threads N...] [--rounds N] [--dynamic]

A name chooses the cases whose names start with it, and may hold wildcards.
"""

import argparse
import warnings
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch
from timing import fastest, print_row
from torch import Tensor, bfloat16, float64
from torch.nn import functional

GOAL = 1.25
_TOLERANCES = {bfloat16: 2e-2, torch.float32: 1e-4, float64: 1e-11}
_Maker = Callable[[], Tensor]


class Case(NamedTuple):
    function: Callable[..., Any]
    inputs: Sequence[_Maker]


def case(function: Callable[..., Any], *inputs: _Maker) -> Case:
    return Case(function, inputs)


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> _Maker:
    return lambda: torch.randn(shape, dtype=dtype)


def uniform(low: float, high: float, *shape: int, dtype: torch.dtype = torch.float32) -> _Maker:
    return lambda: torch.empty(shape, dtype=dtype).uniform_(low, high)


def indices(below: int, *shape: int) -> _Maker:
    return lambda: torch.randint(below, shape)


def distinct(below: int, rows: int, count: int) -> _Maker:
    """No row names a place twice, since the order of such writes is not defined."""
    return lambda: torch.rand(rows, below).argsort()[:, :count].contiguous().squeeze(0)


def resized(mode: str, **settings: Any) -> Callable[[Tensor], Tensor]:
    return partial(functional.interpolate, mode=mode, **settings)


def strided_write(x: Tensor, values: Tensor) -> Tensor:
    x = x.clone()
    x[:, ::2] = values
    return x


MATRIX, ODD, ROW = normal(2048, 1024), normal(1999, 1001), normal(2_000_003)
BRAIN, DOUBLE = normal(2048, 1024, dtype=bfloat16), normal(1024, 1024, dtype=float64)
UNIT, POSITIVE = (uniform(*ends, 1024, 1024, dtype=float64) for ends in ((-1, 1), (1, 9)))
MAPS, PHOTOS, WEIGHT = normal(4, 64, 56, 56), normal(2, 3, 480, 640), normal(1024)
TABLE, ROWS, FRACTIONS = normal(8192, 256), normal(2048, 256), uniform(0, 1, 1024, 1024)

CASES = {
    "add": case(torch.add, MATRIX, MATRIX),
    "add-bf16": case(torch.add, BRAIN, BRAIN),
    "add-f64": case(torch.add, DOUBLE, DOUBLE),
    "where": case(lambda x, y: torch.where(x > 0, x, y), MATRIX, MATRIX),
    "to-bf16": case(lambda x: x.to(bfloat16), MATRIX),
    "gelu": case(functional.gelu, MATRIX),
    "gelu-bf16": case(functional.gelu, BRAIN),
    "gelu-f64": case(functional.gelu, DOUBLE),
    "silu-bf16": case(functional.silu, BRAIN),
    **{name: case(getattr(torch, name), MATRIX) for name in ("exp", "sin", "tanh")},
    "pow": case(torch.pow, uniform(1, 9, 2048, 1024), MATRIX),
    **{
        f"{name}-f64": case(getattr(torch, name), *inputs)
        for names, inputs in {
            "exp sin tan sinh tanh asinh atan erf erfc": [DOUBLE],
            "asin atanh": [UNIT],
            "log log10": [POSITIVE],
            "atan2 pow": [POSITIVE, DOUBLE],
        }.items()
        for name in names.split()
    },
    **{
        name: case(getattr(torch, name), FRACTIONS)
        for name in ("lgamma", "digamma", "erfinv", "i0")
    },
    "sum": case(torch.sum, MATRIX),
    "sum-odd": case(torch.sum, ROW),
    "sum-bf16": case(torch.sum, BRAIN),
    "sum-f64": case(torch.sum, DOUBLE),
    "sum-rows": case(lambda x: x.sum(1), MATRIX),
    "sum-rows-odd": case(lambda x: x.sum(1), ODD),
    "sum-columns": case(lambda x: x.sum(0), ODD),
    "mean-maps": case(lambda x: x.mean((2, 3)), MAPS),
    "mean-channels": case(lambda x: x.mean((0, 2, 3)), MAPS),
    "max": case(torch.max, MATRIX),
    "max-odd": case(torch.max, ROW),
    "max-rows": case(lambda x: x.amax(1), ODD),
    "argmax": case(torch.argmax, ROW),
    "argmax-rows": case(lambda x: x.argmax(1), ODD),
    "argmax-logits": case(lambda x: x.argmax(1), normal(4, 50257)),
    "var": case(torch.var, ROW),
    "var-rows": case(lambda x: x.var(1), ODD),
    "any": case(lambda x: x.isnan().any(), ROW),
    "any-rows": case(lambda x: x.any(1), lambda: torch.rand(1999, 1001) < 1e-3),
    "prod": case(torch.prod, uniform(0.999, 1.001, 200_003)),
    "norm": case(torch.linalg.vector_norm, ROW),
    "norm-rows": case(partial(torch.linalg.vector_norm, dim=1), ODD),
    "cumsum-rows": case(lambda x: x.cumsum(1), MATRIX),
    "cumsum-rows-odd": case(lambda x: x.cumsum(1), ODD),
    "cumsum-columns": case(lambda x: x.cumsum(0), MATRIX),
    "cumsum-long": case(lambda x: x.cumsum(0), ROW),
    "cumsum-mask": case(lambda x: x.cumsum(1), indices(2, 32, 4096)),
    "softmax": case(lambda x: x.softmax(1), MATRIX),
    "softmax-bf16": case(lambda x: x.softmax(1), BRAIN),
    "softmax-columns": case(lambda x: x.softmax(0), MATRIX),
    "softmax-logits": case(lambda x: x.softmax(1), normal(4, 50257)),
    "log-softmax": case(lambda x: x.log_softmax(1), ODD),
    "layer-norm": case(lambda x, w: functional.layer_norm(x, (1024,), w, w), MATRIX, WEIGHT),
    "rms-norm": case(lambda x, w: functional.rms_norm(x, (1024,), w), MATRIX, WEIGHT),
    "group-norm": case(lambda x: functional.group_norm(x, 8), MAPS),
    "nearest": case(resized("nearest", scale_factor=2), MAPS),
    "nearest-down": case(resized("nearest", size=(224, 224)), PHOTOS),
    "bilinear": case(resized("bilinear", scale_factor=2), MAPS),
    "bilinear-down": case(resized("bilinear", size=(224, 224)), PHOTOS),
    "bilinear-channels-last": case(
        resized("bilinear", scale_factor=2),
        lambda: MAPS().contiguous(memory_format=torch.channels_last),
    ),
    "bicubic": case(resized("bicubic", scale_factor=2), MAPS),
    "bicubic-down": case(resized("bicubic", size=(224, 224)), PHOTOS),
    "transpose": case(lambda x: x.T.contiguous(), ODD),
    "transpose-heads": case(lambda x: x.transpose(1, 2).contiguous(), normal(8, 256, 12, 64)),
    "flip": case(lambda x: x.flip(1), MATRIX),
    "cat": case(lambda x, y: torch.cat([x, y], 1), MATRIX, ROWS),
    "pad": case(lambda x: functional.pad(x, (1, 1, 1, 1)), MAPS),
    "pad-reflect": case(lambda x: functional.pad(x, (3, 3, 3, 3), "reflect"), MAPS),
    "embedding": case(functional.embedding, indices(8192, 8, 512), TABLE),
    "gather": case(lambda x, i: x.gather(1, i), MATRIX, indices(1024, 2048, 256)),
    "index-select": case(lambda x, i: x.index_select(1, i), MATRIX, indices(1024, 512)),
    "max-pool": case(lambda x: functional.max_pool2d(x, 3, 2, 1), MAPS),
    "avg-pool": case(lambda x: functional.avg_pool2d(x, 2), MAPS),
    "index-put": case(lambda x, i, v: x.index_put((i,), v), TABLE, distinct(8192, 1, 2048), ROWS),
    "index-add": case(lambda x, i, v: x.index_add(0, i, v), TABLE, indices(8192, 2048), ROWS),
    "scatter": case(lambda x, i, v: x.scatter(1, i, v), MATRIX, distinct(1024, 2048, 256), ROWS),
    "scatter-add": case(
        lambda x, i, v: x.scatter_add(1, i, v), MATRIX, indices(1024, 2048, 256), ROWS
    ),
    "masked-scatter": case(lambda x, v: x.masked_scatter(x > 0, v), MATRIX, MATRIX),
    "bucketize": case(torch.bucketize, MATRIX, lambda: torch.linspace(-3, 3, 100)),
    "fold": case(lambda x: functional.fold(x, (56, 56), 3, padding=1), normal(4, 144, 3136)),
    "strided-write": case(strided_write, MATRIX, normal(2048, 512)),
    "embedding-bag": case(functional.embedding_bag, indices(8192, 512, 20), TABLE),
    "topk": case(lambda x: x.topk(2), normal(8192, 64)),
    "conv-transpose": case(
        partial(functional.conv_transpose2d, stride=2, padding=1, output_padding=1),
        MAPS,
        normal(64, 32, 3, 3),
    ),
}


def agrees(ours: Any, eager: Any) -> bool:
    """Floats may differ by a share of the largest one, since sums are taken in another order."""
    if not isinstance(eager, Tensor):
        return all(map(agrees, ours, eager))
    if ours.shape != eager.shape or ours.dtype != eager.dtype:
        return False
    if not eager.is_floating_point():
        return torch.equal(ours, eager)
    return bool((ours - eager).abs().max() <= _TOLERANCES[eager.dtype] * eager.abs().max())


def compare(name: str, options: argparse.Namespace) -> dict[int, float]:
    """Prints a row. If the op compiles whole, returns our share of eager's time by threads."""
    torch.manual_seed(0)
    torch.compiler.reset()
    function, inputs = CASES[name].function, [make() for make in CASES[name].inputs]
    ours = torch.compile(lambda *x: function(*x), backend="tiledialect", dynamic=options.dynamic)
    calls = {"ours": partial(ours, *inputs), "eager": partial(function, *inputs)}
    ratios, times, is_right = {}, [], True
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for threads in options.threads:
            torch.set_num_threads(threads)
            is_right &= agrees(calls["ours"](), calls["eager"]())
            seconds = fastest(calls, options.rounds)
            ratios[threads] = seconds["ours"] / seconds["eager"]
            times += [" / ".join(f"{1000 * each:.2f}" for each in seconds.values())]
            times += [f"{ratios[threads]:.2f}"]
    is_whole = not any("tiledialect" in str(each.message) for each in caught)
    shape = " x ".join(map(str, max(inputs, key=Tensor.numel).shape))
    print_row(name, shape, *["yes" if each else "NO" for each in (is_whole, is_right)], *times)
    return ratios if is_whole else {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""], help=", ".join(CASES))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--dynamic", action="store_true", help="compile for any sizes")
    options = parser.parse_args()
    chosen = [name for name in CASES if any(fnmatch(name, f"{e}*") for e in options.names)]
    if not chosen:
        parser.error("no case has such a name; --help lists them")
    torch.set_grad_enabled(False)
    columns = [e for n in options.threads for e in (f"ms on {n}: ours / eager", "ratio")]
    print_row("op", "largest input", "compiled whole", "agrees", *columns)
    print_row(*["---"] * (4 + len(columns)))
    found = {name: ratios for name in chosen if (ratios := compare(name, options))}
    for threads in options.threads if found else ():
        ratios = {name: each[threads] for name, each in found.items()}
        slow = ", ".join(name for name, ratio in ratios.items() if ratio > GOAL) or "none"
        mean = geometric_mean(ratios.values())
        print(f"on {threads}: geometric mean {mean:.2f} of eager's time; above {GOAL}: {slow}")


if __name__ == "__main__":
    main()
