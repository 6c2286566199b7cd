"""What this machine has, for the target `host`."""

import os
from functools import cache
from math import ceil
from pathlib import Path

from tiledialect.target import control_groups

# These sizes, in KiB, stand in for the caches that the system does not report.
_USUAL_CACHE_KIB = {2: 1024, 3: 8192}
_USUAL_LINE = 64
# The rates, in bytes for each cycle, are those of recent x86 servers.
_L2_RATE, _L3_RATE_OF_A_CORE = 32, 16
# One core alone gets most of what its group of cores can read from memory.
_DRAM_RATE_OF_ONE_CORE, _DRAM_RATE_OF_A_FURTHER_CORE = 8, 2


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return ceil(min(cores or 1, control_groups.cpu_quota(Path("/"))))


@cache
def _cache(level: int) -> tuple[int, int]:
    """Returns the size of that level's cache in KiB, and the bytes of a line."""
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        files = [folder / name for name in ("level", "size", "coherency_line_size")]
        if all(each.exists() for each in files):
            found, size, line = (int(each.read_text().rstrip("K\n")) for each in files)
            if found == level and size and line:
                return size, line
    return _USUAL_CACHE_KIB[level], _USUAL_LINE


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
    """Gives the values that host.toml leaves open."""
    (kib, line), cores, lanes = _cache(2), usable_cores(), vector_bytes() // 4
    return {
        "cores": cores,
        "dram_rate": _DRAM_RATE_OF_ONE_CORE + _DRAM_RATE_OF_A_FURTHER_CORE * (cores - 1),
        "l3_kib": _cache(3)[0],
        "l3_rate": _L3_RATE_OF_A_CORE * cores,
        "l2_kib": kib,
        "l2_rate": _L2_RATE,
        "line": line,
        "products": 2 * lanes,
        "lanes": lanes,
    }
