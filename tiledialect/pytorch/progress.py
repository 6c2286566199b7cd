"""Shows on a terminal which step of a compilation is running."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def showing(step: str) -> Iterator[None]:
    is_watched = sys.stderr is not None and sys.stderr.isatty()
    if is_watched:
        print(f"tiledialect: {step} ...", end="", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        if is_watched:
            print("\r\033[K", end="", file=sys.stderr, flush=True)
