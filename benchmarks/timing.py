"""What the benchmarks of time share."""

import time
from collections.abc import Callable, Mapping
from typing import TypeVar

_Key = TypeVar("_Key")


def fastest(calls: Mapping[_Key, Callable[[], object]], rounds: int) -> dict[_Key, float]:
    """In turns, so that a busy moment falls on all. Each turn is three calls."""
    seconds = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for key, call in calls.items():
            # PyTorch's threads spin for a while after their work.
            time.sleep(0.05)
            for _ in range(3):
                start = time.perf_counter()
                call()
                seconds[key] = min(seconds[key], time.perf_counter() - start)
    return seconds


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
