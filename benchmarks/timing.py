"""What the benchmarks of time and memory share."""

import ctypes
import gc
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

_Key = TypeVar("_Key")


def fastest(calls: Mapping[_Key, Callable[[], object]], rounds: int) -> dict[_Key, float]:
    """In turns, so that a busy moment falls on all. A turn is at least three calls and 40 ms."""
    seconds = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for key, call in calls.items():
            # PyTorch's threads spin for a while after their work.
            time.sleep(0.05)
            count, end = 0, time.perf_counter() + 0.04
            while (start := time.perf_counter()) < end or count < 3:
                call()
                seconds[key], count = min(seconds[key], time.perf_counter() - start), count + 1
    return seconds


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _status(key: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{key}:")[2].split()[0])


def resident_bytes(call: Callable[[], Any]) -> int:
    """The rise of the resident set during a call, less its result. Needs Linux and glibc."""
    rises = []
    for _ in range(3):
        gc.collect()
        # Otherwise the call would reuse pages that the last one has left to the allocator.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = _status("VmRSS")
        result = call()
        rises.append(_status("VmHWM") - before - result.nbytes)
        del result
    return max(sorted(rises)[1], 0)
