"""Compiles the kernels of exported files for sm_90, with no GPU: a request and an answer a line.

The file's own function runs, on tensors without data, so each kernel is specialised as in a launch.
"""

import contextlib
import importlib.util
import io
import json
import re
import sys
import traceback
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget


class Driver:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)


def compiled(path, entry, shapes, symbols):
    rows = {}

    def launcher(function, grid):
        def launch(*arguments, **options):
            with contextlib.redirect_stdout(io.StringIO()) as log:
                kernel = function.warmup(*arguments, grid=grid, **options)
            if kernel.hash not in rows:
                rows[kernel.hash] = {
                    "name": kernel.name,
                    "programs": grid[0],
                    "shared": kernel.metadata.shared,
                    "registers": int(re.search(r"Used (\d+) registers", log.getvalue())[1]),
                    "spilled": sum(map(int, re.findall(r"(\d+) bytes spill", log.getvalue()))),
                    "has_tensor_cores": "mma" in kernel.asm["ptx"],
                }

        return launch

    triton.JITFunction.__getitem__ = launcher
    spec = importlib.util.spec_from_file_location(Path(path).stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.device_of = lambda *arguments: torch.device("cpu")
    module.launching_on = contextlib.nullcontext
    arguments = [
        torch.empty(each[0], dtype=getattr(torch, each[1][6:])) if isinstance(each, list) else each
        for each in shapes
    ]
    getattr(module, entry)(*arguments, **symbols)
    return list(rows.values())


if __name__ == "__main__":
    triton.runtime.driver.set_active(Driver())
    triton.knobs.nvidia.dump_ptxas_log = triton.knobs.compilation.always_compile = True
    for line in sys.stdin:
        try:
            answer = compiled(*json.loads(line))
        except Exception:
            answer = traceback.format_exc()
        print(json.dumps(answer), flush=True)
