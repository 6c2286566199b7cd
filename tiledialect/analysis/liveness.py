"""When values are in use, in a program whose steps nest in loops and branches."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import Generic, TypeVar

_Step = TypeVar("_Step", bound=Hashable)
_Value = TypeVar("_Value", bound=Hashable)


@dataclass(eq=False)
class Lifetime:
    """Lasts from one position to another, both included."""

    first: int
    last: int

    def meets(self, other: "Lifetime") -> bool:
        return self.first <= other.last and other.first <= self.last


_Alive = TypeVar("_Alive", bound=Lifetime)


def most_alive(buffers: Iterable[_Alive], size: Callable[[_Alive], float]) -> tuple[float, int]:
    """Returns the most bytes that are alive at once, and the first position at which they are."""
    changes = sorted([e for b in buffers for e in ((b.first, size(b)), (b.last + 1, -size(b)))])
    most, at, alive = 0.0, 0, 0.0
    for position, change in changes:
        if (alive := alive + change) > most:
            most, at = alive, position
        if most == inf:
            break
    return most, at


def stretches(lifetimes: Sequence[Lifetime]) -> list[list[int]]:
    """Sorts the lifetimes' indices by their beginnings, and splits them wherever none is alive."""
    found, end = list[list[int]](), -inf
    for index in sorted(range(len(lifetimes)), key=lambda each: lifetimes[each].first):
        if lifetimes[index].first > end:
            found.append([])
        found[-1].append(index)
        end = max(end, lifetimes[index].last)
    return found


class Timeline(Generic[_Step]):
    """Numbers the steps in the order of the text. The span of a step covers those that it holds.

    The blocks of a step that does not repeat are the sides of a branch, of which one runs.
    """

    def __init__(
        self,
        body: Iterable[_Step],
        blocks_of: Callable[[_Step], Iterable[Iterable[_Step]]],
        repeats: Callable[[_Step], bool],
    ) -> None:
        self.spans: dict[_Step, Lifetime] = {}
        self.loops_around: dict[_Step, tuple[_Step, ...]] = {}
        """The outermost loop comes first."""
        self._blocks_of, self._repeats = blocks_of, repeats
        self._skipped: dict[_Step, tuple[Lifetime, ...]] = {}
        """Has the later sides of each branch around a step, which do not run if the step does."""
        self._number(body, (), ())

    def _number(
        self, block: Iterable[_Step], loops: tuple[_Step, ...], skipped: tuple[Lifetime, ...]
    ) -> None:
        for step in block:
            span = self.spans[step] = Lifetime(len(self.spans), len(self.spans))
            self.loops_around[step], self._skipped[step] = loops, skipped
            later_sides: list[Lifetime] = []
            for inner in self._blocks_of(step):
                if self._repeats(step):
                    self._number(inner, (*loops, step), skipped)
                else:
                    later_sides.append(later := Lifetime(0, 0))
                    self._number(inner, loops, (*skipped, later))
                    later.first = len(self.spans)
            for each in (span, *later_sides):
                each.last = len(self.spans) - 1

    def may_follow(self, later: _Step, step: _Step) -> bool:
        """Whether a later step may run after this one, within one iteration of the loops."""
        position = self.spans[later].first
        return not any(side.first <= position <= side.last for side in self._skipped[step])

    def repeater(self, step: _Step, made_at: int) -> _Step | None:
        """Returns the outermost loop around the step that begins after a value was made."""
        loops = self.loops_around[step]
        return next((loop for loop in loops if self.spans[loop].first > made_at), None)

    def use(self, lifetime: Lifetime, step: _Step) -> None:
        """What a loop uses from outside is needed again by its next iteration."""
        user = self.repeater(step, lifetime.first) or step
        lifetime.last = max(lifetime.last, self.spans[user].last)


class Readers(Generic[_Step, _Value]):
    """Tells which steps still need a value. An update may overwrite a value that none does."""

    def __init__(
        self, timeline: Timeline[_Step], reads: Callable[[_Step], Iterable[_Value]]
    ) -> None:
        self._timeline = timeline
        self._readers: dict[_Value, list[_Step]] = defaultdict(list)
        for step in timeline.spans:
            for value in reads(step):
                self._readers[value].append(step)

    def after(self, value: _Value, made_at: int, step: _Step) -> Iterator[_Step]:
        """Yields the steps that may read the value once `step` has begun.

        If the value was made outside a loop around `step`, those include all its readers in that
        loop, and so `step` itself.
        """
        spans, readers = self._timeline.spans, self._readers[value]
        loop = self._timeline.repeater(step, made_at)
        begun = spans[loop or step].first
        first = bisect_left(readers, begun + 1, key=lambda reader: spans[reader].first)
        for position in range(first, len(readers)):
            if self._timeline.may_follow(readers[position], loop or step):
                yield readers[position]
