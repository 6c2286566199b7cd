"""Compiles the kernels of exported files for sm_90, with no GPU: a request and an answer a line.

Each is specialised for its arguments by Triton itself, as it is in a launch.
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
from triton.tools.tensor_descriptor import TensorDescriptor


class Driver:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)


def argument(described):
    if isinstance(described, int):
        return described
    if "base" in described:
        return TensorDescriptor(**described | {"base": argument(described["base"])})
    dtype = getattr(torch, described["dtype"].removeprefix("torch."))
    return torch.empty(2, dtype=dtype)[not described["is_aligned"] :]


def compiled(path, launches):
    spec = importlib.util.spec_from_file_location(Path(path).stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    rows = {}
    for name, arguments, options in launches:
        with contextlib.redirect_stdout(io.StringIO()) as log:
            kernel = getattr(module, name).warmup(*map(argument, arguments), grid=(1,), **options)
        if kernel.hash not in rows:
            rows[kernel.hash] = {
                "name": name,
                "shared": kernel.metadata.shared,
                "registers": int(re.search(r"Used (\d+) registers", log.getvalue())[1]),
                "spilled": sum(map(int, re.findall(r"(\d+) bytes spill", log.getvalue()))),
                "has_tensor_cores": "mma" in kernel.asm["ptx"],
            }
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
