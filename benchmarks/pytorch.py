"""Time and memory of compiled models, beside eager PyTorch. Needs the `torch` extra.

python benchmarks/pytorch.py [MODEL...] [--budget BYTES] [--rounds N] [--compile-times]
"""

import argparse
import ctypes
import time
from collections.abc import Callable, Hashable
from functools import partial
from itertools import accumulate
from statistics import geometric_mean

import numpy as np
import torch
from llvmlite import ir
from networks import NETWORKS, exported, made
from timing import fastest, print_row
from torch.profiler import ProfilerActivity, profile
from torch.utils.flop_counter import FlopCounterMode
from xdsl.dialects.builtin import ModuleOp

from tiledialect import backend
from tiledialect.backend.codegen.code import I64, POINTER, Code
from tiledialect.backend.codegen.memory import Lanes
from tiledialect.backend.processor import Processor, load
from tiledialect.diagnostics import collect
from tiledialect.passes.manager import run_passes
from tiledialect.text import parse

THREADS = 1, 2
MIB = 2**20
MATMUL = """func.func @main(%a: tensor<1024x1024xf32>, %b: tensor<1024x1024xf32>)
    -> tensor<1024x1024xf32> {
  %c = tile.matmul %a, %b
    : (tensor<1024x1024xf32>, tensor<1024x1024xf32>) -> tensor<1024x1024xf32>
  return %c : tensor<1024x1024xf32>
}"""


class Peak:
    """A loop of independent fused multiply-adds on the widest registers, with no memory access."""

    CHAINS, STEPS = 12, 2_000_000

    def __init__(self) -> None:
        module, lanes = ir.Module(), Processor.host().vector_bytes // 4
        code = Code(module, "peak", (POINTER, I64))
        (data, steps), vectors = code.arguments, Lanes(code, lanes)
        type, totals = (
            vectors.type("f32"),
            [code.local(vectors.type("f32")) for _ in range(self.CHAINS)],
        )
        places = [code.moved(data, 4 * lanes * chain) for chain in range(self.CHAINS)]
        for total, place in zip(totals, places, strict=True):
            code.builder.store(factor := vectors.load("f32", place, 1), total)
        with code.count(0, steps):
            for total in totals:
                so_far = code.builder.load(total, typ=type)
                code.builder.store(
                    code.intrinsic("fma", [type], type, factor, factor, so_far), total
                )
        for total, place in zip(totals, places, strict=True):
            vectors.store(code.builder.load(total, typ=type), place, 1)
        code.finish()
        self.flop, self._library = 2 * lanes * self.CHAINS * self.STEPS, load(module, ["peak"])
        self._run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(self._library["peak"])

    def __call__(self) -> None:
        data = np.random.default_rng(0).random(16 * self.CHAINS, np.float32)
        self._run(data.ctypes.data, self.STEPS)


def eager(
    function: Callable[..., torch.Tensor], threads: int, *inputs: torch.Tensor
) -> torch.Tensor:
    torch.set_num_threads(threads)
    with torch.inference_mode():
        return function(*inputs)


def allocated_bytes(call: Callable[[], torch.Tensor]) -> int:
    """The most that PyTorch's allocator holds at once, less the result."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        result = call()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return max(accumulate(changes)) - result.nbytes


def fused(text: str, budget: int, reassociate: bool = False) -> ModuleOp:
    module = parse(text, "model.mlir")
    options = f"budget={budget} loops=true reassociate={str(reassociate).lower()}"
    with collect():
        run_passes(module, f"convert-tensor-to-tile,tile-pipeline{{{options}}}")
    return module


def compare(
    name: str,
    module: ModuleOp,
    arguments: list[torch.Tensor],
    peers: list[Callable[[int], torch.Tensor]],
    rounds: int,
) -> dict[int, tuple[float, float]]:
    """For each number of threads, our seconds and those of the faster form of PyTorch."""
    with FlopCounterMode(display=False) as counter:
        expected = peers[0](1).numpy()
    programs, peak = {n: backend.compile(module, n) for n in THREADS}, Peak()
    calls: dict[Hashable, Callable[[], object]] = {"peak": peak}
    for threads, program in programs.items():
        np.testing.assert_allclose(program(arguments)[0], expected, atol=1e-3, rtol=1e-3)
        calls[program] = partial(program, arguments)
        calls |= {(peer, threads): partial(peer, threads) for peer in peers}
    seconds, found = fastest(calls, rounds), {}
    rate = peak.flop / seconds["peak"]
    for threads, program in programs.items():
        ours, theirs = found[threads] = seconds[program], min(seconds[p, threads] for p in peers)
        least = min(allocated_bytes(partial(peer, threads)) for peer in peers)
        print_row(
            name,
            threads,
            *[f"{1000 * each:.1f}" for each in (ours, theirs)],
            f"{ours / theirs:.2f}",
            *[f"{each / MIB:.1f}" for each in (program.peak_bytes, least)],
            f"{counter.get_total_flops() / ours / threads / rate:.0%} of {rate / 1e9:.0f}",
        )
    return found


def speeds(names: list[str], budget: int, rounds: int) -> None:
    columns = "ms: ours", "PyTorch", "ratio", "MiB: ours", "PyTorch", "share of peak GFLOP/s"
    print_row("model", "threads", *columns)
    print_row(*["---"] * 8)
    found = {}
    for name in names:
        layers = [made(NETWORKS[name], attention) for attention in ("eager", "sdpa")]
        text, arguments = exported(layers[0])
        peers = [
            lambda threads, layer=layer: eager(layer, threads, layer.input) for layer in layers
        ]
        found[name] = compare(name, fused(text, budget), arguments, peers, rounds)
    factors = [torch.randn(1024, 1024) for _ in range(2)]
    peers = [lambda threads: eager(torch.matmul, threads, *factors)]
    compare("matmul", parse(MATMUL, "matmul.mlir"), factors, peers, 2 * rounds)
    first = list(found.values())[:3]
    for threads in THREADS:
        ratio = geometric_mean(each[threads][0] / each[threads][1] for each in first)
        print(f"{', '.join(names[:3])} on {threads}: {ratio:.2f} of PyTorch's time")
    gains = [f"{name} {each[1][0] / each[2][0]:.2f}" for name, each in found.items()]
    print("two threads against one:", ", ".join(gains))


def compile_times(names: list[str], budget: int) -> None:
    print_row("model", "MB of weights", "s in `compile`: weights as arguments", "embedded")
    print_row(*["---"] * 4)
    for name in names:
        layer, seconds = made(NETWORKS[name], "eager"), []
        for embeds_weights in (False, True):
            module = fused(exported(layer, embeds_weights)[0], budget)
            start = time.perf_counter()
            backend.compile(module)
            seconds.append(f"{time.perf_counter() - start:.1f}")
        print_row(name, sum(each.nbytes for each in layer.parameters()) // 10**6, *seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(NETWORKS)[:4], help=", ".join(NETWORKS))
    parser.add_argument("--budget", type=int, default=4 * MIB)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--compile-times", action="store_true", help="in place of run times")
    options = parser.parse_args()
    if options.compile_times:
        compile_times(options.models, options.budget)
    else:
        speeds(options.models, options.budget, options.rounds)


if __name__ == "__main__":
    main()
