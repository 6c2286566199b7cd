"""How scalars follow from data, so that the decisions of a path do not contradict each other.

`min(n, 4)` is a hash like any other computed value. Once a path has decided `n`, it must follow.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from tiledialect.runtime.elements import Array, DType

_MOST_TRIED, _MOST_STEPS = 4096, 200


class Operand(NamedTuple):
    """A number, or else the identity of a scalar that depends on data."""

    number: Array | None
    identity: int
    dtype: DType


class Derivation(NamedTuple):
    compute: Callable[..., Array]
    operands: Sequence[Operand]


class Derivations(dict[int, Derivation]):
    """For the identity of each scalar that an op of known meaning has computed."""

    def _behind(self, identities: Iterable[int], known: Mapping[int, int] = {}) -> list[int]:
        """These and all that they are computed from, operands first, but nothing behind `known`."""
        ordered: dict[int, None] = {}
        pending = [(each, False) for each in identities]
        while pending and len(ordered) < _MOST_STEPS:
            identity, is_ready = pending.pop()
            if is_ready or identity in known or identity not in self:
                ordered[identity] = None
            elif identity not in ordered:
                pending.append((identity, True))
                pending += [
                    (n.identity, False) for n in self[identity].operands if n.number is None
                ]
        return list(ordered)

    def value(self, identity: int, known: Mapping[int, int]) -> int | None:
        """None unless it follows from the known ones."""
        values: dict[int, Array | int] = {}
        for each in self._behind([identity], known):
            if each in known:
                values[each] = known[each]
                continue
            if each not in self:
                return None
            given = [
                np.asarray(values[n.identity]).astype(n.dtype) if n.number is None else n.number
                for n in self[each].operands
            ]
            with np.errstate(all="ignore"):
                values[each] = self[each].compute(*given)
        return int(values[identity]) if identity in values else None

    def sources(self, identities: Iterable[int]) -> set[int]:
        """The scalars that these are computed from, and whose own making is not known."""
        return {each for one in identities for each in self._behind([one]) if each not in self}

    def can_hold(self, decided: Mapping[int, int], numbers: Sequence[int]) -> bool:
        """Whether some of these numbers, as the sources, give all that has been decided."""
        given = {each: number for each, number in decided.items() if each not in self}
        for derived, sources in self._connected(decided.keys() - given.keys()):
            trials = _trials(sources - given.keys(), [*numbers, *decided.values()])
            if not any(
                all(self.value(each, trial | given) == decided[each] for each in derived)
                for trial in trials
            ):
                return False
        return True

    def _connected(self, identities: Iterable[int]) -> list[tuple[list[int], set[int]]]:
        """Those that share no source can be met one by one."""
        groups: list[tuple[list[int], set[int]]] = []
        for identity in identities:
            members, sources = [identity], self.sources([identity])
            for group in [each for each in groups if not sources.isdisjoint(each[1])]:
                groups.remove(group)
                members, sources = members + group[0], sources | group[1]
            groups.append((members, sources))
        return groups


def _trials(sources: Iterable[int], numbers: Iterable[int]) -> Iterator[dict[int, int]]:
    names, options = sorted(sources), list(dict.fromkeys([0, 1, -1, 2, 3, *numbers]))
    for values in islice(product(options, repeat=len(names)), _MOST_TRIED):
        yield dict(zip(names, values, strict=True))
