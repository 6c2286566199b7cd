"""The ways through a program whose data decides a branch, a trip count, an offset or a size."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from random import Random

from tiledialect.checker.derivations import Derivations
from tiledialect.limits import MAX_PATHS

_RANDOM_PATHS = 16


class Path:
    """Decides alike for equal data, in both programs."""

    def __init__(
        self, numbers: Sequence[int] = (), pick: Callable[[int], int] = lambda position: 0
    ) -> None:
        """Integers are among `numbers`. `pick` gives the option of the decision at a position."""
        self.numbers, self._pick = numbers, pick
        self._decided: dict[Hashable, int] = {}
        self.integers: dict[int, int] = {}
        """What it has decided for the identities of scalars."""
        self.derivations = Derivations()
        self.taken: list[tuple[int, int]] = []
        """For each decision, which option it took, and of how many."""

    def decide(self, key: Hashable, options: Sequence[int]) -> int:
        if key not in self._decided:
            self.taken.append((self._pick(len(self.taken)) % len(options), len(options)))
            self._decided[key] = options[self.taken[-1][0]]
        return self._decided[key]

    def integer(self, identity: int, options: Sequence[int]) -> int:
        """Decides a scalar, unless it follows from earlier decisions."""
        if (value := self.derivations.value(identity, self.integers)) is None:
            value = self.integers[identity] = self.decide(identity, options)
        return value

    def is_possible(self) -> bool:
        """Whether data was found that takes it. None takes `n > 9` without `n > 4`."""
        return self.derivations.can_hold(self.integers, self.numbers)


class Paths:
    """Each path is to be run before the next is asked for."""

    def __init__(self, numbers: Sequence[int], seed: int) -> None:
        self._numbers, self._random = numbers, Random(seed)
        self.are_all = True
        """Whether no combination of decisions has been left out."""

    def __iter__(self) -> Iterator[Path]:
        script: list[int] = []
        widest = 0
        for _ in range(MAX_PATHS):
            yield (path := Path(self._numbers, lambda i, s=script: s[i] if i < len(s) else 0))  # type: ignore[misc]
            taken = list(path.taken)
            widest = max([widest, *[count for _, count in taken]])
            while taken and taken[-1][0] == taken[-1][1] - 1:
                taken.pop()
            if not taken:
                return
            script = [option for option, _ in taken]
            script[-1] += 1
        self.are_all = False
        for option in range(1, widest):
            yield Path(self._numbers, lambda _, option=option: option)  # type: ignore[misc]
        for _ in range(_RANDOM_PATHS):
            yield Path(self._numbers, lambda _: self._random.randrange(2**30))
