"""What this machine has, for the target `host`."""

import os
from functools import cache
from math import ceil
from pathlib import Path

from tiledialect.target import control_groups

# Where the system does not tell.
_USUAL_CACHE_KIB, _USUAL_LINE = 1024, 64


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return ceil(min(cores or 1, control_groups.cpu_quota(Path("/"))))


def _second_cache() -> tuple[int, int]:
    """Its KiB, and the bytes of a line."""
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        files = [folder / name for name in ("level", "size", "coherency_line_size")]
        if all(each.exists() for each in files):
            level, size, line = (int(each.read_text().rstrip("K\n")) for each in files)
            if level == 2 and size and line:
                return size, line
    return _USUAL_CACHE_KIB, _USUAL_LINE


@cache
def vector_bytes() -> int:
    from llvmlite import binding

    try:
        features = binding.get_host_cpu_features()
    except RuntimeError:
        # LLVM knows the features of only some processors.
        return 16
    return 64 if features.get("avx512f") else 32 if features.get("avx") else 16


def host_figures() -> dict[str, int]:
    (kib, line), cores, lanes = _second_cache(), usable_cores(), vector_bytes() // 4
    return {
        "cores": cores,
        "dram_rate": 8 * cores,
        "cache_kib": kib,
        "line": line,
        "cache_rate": 32,
        "products": 2 * lanes,
        "lanes": lanes,
    }
