"""The time that a check may take."""

from collections.abc import Callable
from math import inf
from time import monotonic

# Rough rates, by which a step of numpy is not begun if it would end long after the deadline.
ELEMENTS_PER_SECOND = 30_000_000
PRODUCTS_PER_SECOND = 3_000_000_000


class OutOfTime(Exception):
    pass


class Deadline:
    """Work asks it between steps, and before a step that cannot be interrupted."""

    def __init__(
        self, seconds: float = inf, progress: Callable[[float], object] | None = None
    ) -> None:
        self._end, self._progress = monotonic() + seconds, progress

    @property
    def left(self) -> float:
        return self._end - monotonic()

    def share(self, fraction: float) -> "Deadline":
        """Returns a deadline after this fraction of the time that is left."""
        return Deadline(self.left * fraction, self._progress)

    def check(self, seconds_ahead: float = 0) -> None:
        if self.left < seconds_ahead:
            raise OutOfTime

    def report(self, fraction_done: float) -> None:
        if self._progress is not None:
            self._progress(fraction_done)
