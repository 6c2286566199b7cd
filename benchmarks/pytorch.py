"""Time and memory of our back end for `torch.compile`, beside eager PyTorch, Inductor and IREE.

python benchmarks/pytorch.py [MODEL...] [--peers PEER...] [--threads N...] [--rounds N]
"""

import argparse
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from math import nan
from statistics import geometric_mean
from typing import Any

import torch
from networks import NETWORKS, Network, exported, made
from timing import fastest, print_row, resident_bytes
from torch._inductor import config as inductor_config

MIB = 2**20
PEERS = "eager", "inductor", "frozen", "frozen-dynamic", "iree"
# Frozen weights are packed once, and no longer follow the module's. Their matmuls are MKL's for
# static sizes and oneDNN's for dynamic ones.
GROUPS = {"eager or Inductor": PEERS[:2], "frozen": PEERS[2:4]}
# Data tiling would pack the weights in every call, and is slower.
_IREE_FLAGS = """--iree-llvmcpu-target-cpu=host --iree-opt-level=O3
--iree-llvmcpu-stack-allocation-limit=1048576"""


class Iree:
    """Compiles the linalg that we export, with the weights as arguments."""

    def __init__(self, network: Network) -> None:
        from iree import compiler

        text, self._arguments = exported(network, network.inputs)
        self._binary = compiler.compile_str(
            text, target_backends=["llvm-cpu"], extra_args=_IREE_FLAGS.split()
        )

    def on(self, threads: int) -> Callable[[], Any]:
        from iree import runtime

        runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
        driver = runtime._binding.create_hal_driver("local-task")
        config = runtime.Config(device=driver.create_default_device())
        module = runtime.VmModule.copy_buffer(config.vm_instance, self._binary)
        main = runtime.load_vm_module(module, config).main
        given = [runtime.asdevicearray(config.device, each.numpy()) for each in self._arguments]
        return lambda: torch.from_numpy(main(*given).to_host())


def compiled(
    network: Network, name: str, options: argparse.Namespace
) -> Callable[[], torch.Tensor]:
    settings: dict[str, dict[str, Any]] = {
        "ours": {
            "backend": "tiledialect",
            "options": {"fallback": False, "budget": options.budget},
        },
        "inductor": {},
        "frozen": {"options": {"freezing": True}},
        "frozen-dynamic": {"options": {"freezing": True}, "dynamic": True},
    }
    if name == "eager":
        return partial(network, *network.inputs)
    model = torch.compile(network, **{"dynamic": options.dynamic, **settings[name]})
    return partial(model, *network.inputs)


def ratios_of(figures: Mapping[str, float]) -> dict[str, float]:
    """Ours over the least of each group that has run."""
    found = {title: [figures[e] for e in group if e in figures] for title, group in GROUPS.items()}
    return {title: figures["ours"] / (min(each) or nan) for title, each in found.items() if each}


def cell(figures: Iterable[float], digits: int) -> str:
    return " / ".join(f"{each:.{digits}f}" for each in figures)


def compare(name: str, options: argparse.Namespace) -> dict[tuple[int, str], float]:
    """For each number of threads and each group, our share of the time of its fastest form."""
    network, ratios, names = made(name), {}, ["ours", *options.peers]
    expected, iree = network(*network.inputs), Iree(network) if "iree" in names else None
    for threads in options.threads:
        torch.compiler.reset()
        torch.set_num_threads(threads)
        calls, first = {}, {}
        for each in names:
            start = time.perf_counter()
            calls[each] = iree.on(threads) if each == "iree" else compiled(network, each, options)
            # Dynamo reads this setting, and not the option. Without it, no weight is frozen.
            with inductor_config.patch(freezing=each in GROUPS["frozen"]):
                torch.testing.assert_close(calls[each](), expected, rtol=1e-3, atol=2e-3)
            first[each] = time.perf_counter() - start
        seconds = fastest(calls, options.rounds)
        memory = {each: resident_bytes(call) for each, call in calls.items()}
        ratios |= {(threads, title): ratio for title, ratio in ratios_of(seconds).items()}
        print_row(
            name,
            threads,
            cell([1000 * each for each in seconds.values()], 1),
            cell(ratios_of(seconds).values(), 2),
            cell([each / MIB for each in memory.values()], 1),
            cell(ratios_of(memory).values(), 2),
            cell([first[each] for each in names if each in ("ours", "inductor")], 0),
        )
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(NETWORKS)[:10], help=", ".join(NETWORKS))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--budget")
    parser.add_argument("--dynamic", action="store_true", help="compile for any batch and length")
    parser.add_argument("--warm", action="store_true", help="use the caches of earlier runs")
    options, ratios = parser.parse_args(), defaultdict(list)
    torch.set_grad_enabled(False)
    names = " / ".join(["ours", *options.peers])
    print_row("model", "threads", f"ms: {names}", "ratios", "MiB", "ratios", "first call, s")
    print_row(*["---"] * 7)
    with tempfile.TemporaryDirectory() as empty:
        if not options.warm:
            os.environ["TILEDIALECT_CACHE"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = empty
        for name in options.models:
            for key, ratio in compare(name, options).items():
                ratios[key].append(ratio)
    for (threads, title), each in ratios.items():
        print(f"geometric mean on {threads}: {geometric_mean(each):.2f} of the time of {title}")


if __name__ == "__main__":
    main()
