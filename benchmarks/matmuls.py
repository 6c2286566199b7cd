"""Single matmuls in each format, beside the limits of this machine and beside eager PyTorch.

python benchmarks/matmuls.py [--threads N...]
"""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from runtimes import FORMATS, peak
from timing import fastest, print_row

_GROUP = 128


class Linear(torch.nn.Module):
    """In int8, a matrix has integer activations, and a vector of bf16 meets integer weights."""

    def __init__(self, format: str, rows: int, depth: int, columns: int) -> None:
        super().__init__()
        self.format = format
        dtype = torch.float32 if format == "f32" else torch.bfloat16
        self.x, weight = torch.randn(rows, depth).to(dtype), torch.randn(columns, depth).to(dtype)
        if format == "int8":
            weight = (weight * 20).to(torch.int8)
            self.x = (self.x * 20).to(torch.int8) if rows > 1 else self.x
        if format == "int4":
            codes = torch.randint(16, weight.shape, dtype=torch.int32)
            weight = torch._convert_weight_to_int4pack_for_cpu(codes, 1)
            self.register_buffer("scales", torch.rand(depth // _GROUP, columns, 2).to(dtype))
        self.register_buffer("weight", weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.format == "int4":
            return torch._weight_int4pack_mm_for_cpu(x, self.weight, _GROUP, self.scales)
        if x.dtype == torch.int8:
            return torch._int_mm(x, self.weight.T)
        return x @ self.weight.T.to(x.dtype)


def forms(layer: Linear) -> dict[str, Callable[[], torch.Tensor]]:
    torch.compiler.reset()
    found = {}
    for name in ("frozen", "default"):
        options = {"fallback": False, "freeze": name == "frozen"}
        found[name] = partial(torch.compile(layer, backend="tiledialect", options=options), layer.x)
        expected = layer(layer.x).float()
        assert (found[name]() - expected).norm() <= 1e-2 * expected.norm()
    return found | {"eager": partial(layer, layer.x)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    print_row("format", "M x K x N", "threads", "ms: frozen", "default", "eager", "of the limit")
    print_row(*["---"] * 7)
    cases = [(format, 2048, 2048, 2048) for format in FORMATS]
    cases += [("int4", 256, 2048, 2048)]
    cases += [(format, 1, 4096, 65536) for format in FORMATS]
    for format, *sizes in cases:
        layer, (m, k, n) = Linear(format, *sizes), sizes
        # The limit of a matrix times a vector is the time that PyTorch takes to add up the bytes.
        words = layer.weight.view(torch.int64)
        for threads in options.threads:
            torch.set_num_threads(threads)
            seconds = fastest(forms(layer) | {"limit": words.sum}, 3)
            read = seconds.pop("limit")
            # Weights in 4 bits are multiplied as f32.
            limit = read if m == 1 else 2 * m * k * n / peak(format.replace("int4", "f32"), threads)
            shares = " / ".join(f"{limit / seconds[name]:.0%}" for name in ("frozen", "default"))
            times = [f"{1000 * each:.1f}" for each in seconds.values()]
            print_row(format, f"{m:,} x {k:,} x {n:,}", threads, *times, shares)


if __name__ == "__main__":
    main()
