"""Times the stages of a run, and shows the current one on a terminal."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter

_QUIET_SECONDS = 2.0
_REFRESH_SECONDS = 0.2


class Stages:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.silent: set[str] = set()
        """The stages that write to stderr themselves."""
        self._start = perf_counter()

    @contextmanager
    def __call__(self, name: str, fraction: Callable[[], float] | None = None) -> Iterator[None]:
        start, done = perf_counter(), threading.Event()
        progress = threading.Thread(target=self._show, args=(name, fraction, done), daemon=True)
        if shown := sys.stderr.isatty() and name not in self.silent:
            progress.start()
        try:
            yield
        finally:
            done.set()
            if shown:
                progress.join()
            self.seconds[name] = self.seconds.get(name, 0) + perf_counter() - start

    def _show(self, name: str, fraction: Callable[[], float] | None, done: threading.Event) -> None:
        drawn = False
        while not done.wait(_REFRESH_SECONDS):
            if (elapsed := perf_counter() - self._start) > _QUIET_SECONDS:
                share = f" {fraction():.0%}" if fraction else ""
                print(
                    f"\r\x1b[K[{elapsed:.0f} s] {name}{share}", end="", file=sys.stderr, flush=True
                )
                drawn = True
        if drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def table(self) -> str:
        total = sum(self.seconds.values())
        rows = [*self.seconds.items(), ("total", total)]
        return "\n".join(
            f"{seconds:10.4f} s  {seconds / total:6.1%}  {name}" for name, seconds in rows
        )
