"""When memory is in use, in a program whose steps nest in loops and branches."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

_Step = TypeVar("_Step", bound=Hashable)


@dataclass(eq=False)
class Lifetime:
    """From one position to another, both included."""

    first: int
    last: int

    def meets(self, other: "Lifetime") -> bool:
        return self.first <= other.last and other.first <= self.last


class Timeline(Generic[_Step]):
    """`steps` are in the order of the text, and `count_inside` says how many each one holds."""

    def __init__(
        self,
        steps: Sequence[_Step],
        count_inside: Callable[[_Step], int],
        repeats: Callable[[_Step], bool],
    ) -> None:
        self._repeats = repeats
        self.spans = {s: Lifetime(at, at + count_inside(s)) for at, s in enumerate(steps)}
        self.loops: list[_Step] = []
        """Those around the present step, outermost first."""

    def __iter__(self) -> Iterator[_Step]:
        for step, span in self.spans.items():
            while self.loops and self.spans[self.loops[-1]].last < span.first:
                self.loops.pop()
            yield step
            if self._repeats(step):
                self.loops.append(step)

    def use(self, lifetime: Lifetime, step: _Step) -> None:
        """What a loop uses from outside is needed again by its next iteration."""
        user = next((loop for loop in self.loops if self.spans[loop].first > lifetime.first), step)
        lifetime.last = max(lifetime.last, self.spans[user].last)
