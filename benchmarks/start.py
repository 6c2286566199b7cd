"""The time of a model's first call in a new process: cold, from the cache, and from `aot_compile`.

python benchmarks/start.py [MODEL...]
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from networks import NETWORKS, made
from timing import print_row

WAYS = "aot_eager", "cold", "warm", "save", "load"


@torch.no_grad()
def first_call(name: str, way: str, folder: str) -> float:
    os.environ["TILEDIALECT_CACHE"] = folder
    network, file = made(name), Path(folder, "function.bin")
    backend = "aot_eager" if way == "aot_eager" else "tiledialect"
    start = time.perf_counter()
    if way == "load":
        with file.open("rb") as saved:
            torch.compiler.load_compiled_function(saved)(network, *network.inputs)
    elif way == "save":
        # PyTorch cannot save some of the guards that the transformers library brings.
        options = {"guard_filter_fn": torch.compiler.keep_tensor_guards_unsafe}
        function = torch.compile(network.forward, backend=backend, fullgraph=True, options=options)
        function.aot_compile((network.inputs, {})).save_compiled_function(str(file))
    else:
        torch.compile(network, backend=backend)(*network.inputs)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["minilm", "resnet"], help=", ".join(NETWORKS))
    options, context = parser.parse_args(), multiprocessing.get_context("spawn")
    print_row("seconds", *WAYS)
    print_row(*["---"] * (1 + len(WAYS)))
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as processes:
        for name in options.models:
            with tempfile.TemporaryDirectory() as folder:
                seconds = [processes.submit(first_call, name, way, folder).result() for way in WAYS]
            print_row(name, *[f"{each:.1f}" for each in seconds])


if __name__ == "__main__":
    main()
