"""Shows that elements of two programs are equal, by following their origins back in step.

Two computations are equal if they have the same signature and equal operands. Where one reads its
own earlier iterations, as a sum does, their pairs are widened to their affine hull. That claims
more than was asked, but lets the induction close in a few rounds, whatever the trip count.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import NamedTuple

import islpy as isl

from tiledialect.checker.proof.tracer import Computation, defined, maps_of, unmarked

_IN, _OUT = isl.dim_type.in_, isl.dim_type.out
_CAREFUL_ROUNDS = 8


class Step(NamedTuple):
    """From the pairs of a claim to the origins that each program reads there."""

    claim: Claim
    one: isl.UnionMap
    other: isl.UnionMap


@dataclass(eq=False)
class Claim:
    """Each of the pairs is equal, wherever the first is defined."""

    pairs: isl.Map
    subject: str | tuple[int, int]
    """A result, whose indices are paired, or two computations, whose iterations are."""
    reasons: list[Step] = field(default_factory=list)
    recurs: bool = False


class Mismatch(Exception):
    def __init__(self, step: Step, pairs: isl.Map) -> None:
        """At these pairs of the step's claim, the origins differ."""
        self.step, self.pairs = step, pairs


def computation_of(name: str | None) -> int | None:
    return int(name[2:]) if name and name.startswith("op") else None


def unnamed(relation: isl.Map) -> isl.Map:
    return relation.reset_tuple_id(_IN).reset_tuple_id(_OUT)


def sources(step: Step, origins: isl.Map) -> list[isl.Map]:
    """The pairs of the step's claim at which these pairs of origins are read, if there are any."""
    pairs = step.one.apply_range(isl.UnionMap.from_map(origins)).apply_range(step.other.reverse())
    return maps_of(pairs.intersect(isl.UnionMap.from_map(step.claim.pairs)))


def _summed_loops(computation: Computation, position: int) -> list[int]:
    """Those along which it reads itself, or all if it does not."""
    every = list(range(computation.iterations.dim(isl.dim_type.set)))
    reads = [each for operand in computation.operands for each in maps_of(operand)]
    own = [unnamed(each) for each in reads if computation_of(each.get_tuple_name(_OUT)) == position]
    own = [each.intersect_domain(computation.iterations) for each in own]
    return [
        i for i in every if any(not r.is_subset(r.equate(_IN, i, _OUT, i)) for r in own)
    ] or every


class Matcher:
    def __init__(
        self,
        first: Sequence[Computation],
        second: Sequence[Computation],
        bindings: isl.Set,
        before_step: Callable[[], None],
    ) -> None:
        self._first, self._second, self._bindings = first, second, bindings
        self._before_step = before_step
        self._pending: dict[tuple[int, int], Claim] = {}
        self._order: list[tuple[int, int]] = []
        self._rounds: Counter[tuple[int, int]] = Counter()
        self.shown: dict[tuple[int, int], isl.Map] = {}

    def claim(self, subject: str, indices: isl.Set, one: isl.UnionMap, other: isl.UnionMap) -> None:
        """That two tensors are equal. Raises Mismatch, now or in `finish`."""
        pairs = indices.intersect_params(self._bindings).identity()
        self._follow(Step(Claim(pairs, subject), one, other))

    def _follow(self, step: Step) -> None:
        self._before_step()
        claim, pairs = step.claim, isl.UnionMap.from_map(step.claim.pairs)
        needed = pairs.intersect_domain(defined(step.one))
        for undefined in maps_of(needed.subtract_range(defined(step.other))):
            if not undefined.is_empty():
                raise Mismatch(step, undefined)
        read = unmarked(step.one).reverse().apply_range(pairs).apply_range(unmarked(step.other))
        for origins in maps_of(read):
            if origins.is_empty():
                continue
            names = origins.get_tuple_name(_IN), origins.get_tuple_name(_OUT)
            one, other = map(computation_of, names)
            if one is None or other is None:
                same = isl.Map.identity(origins.get_space()) if names[0] == names[1] else None
                if same is None or not origins.is_subset(same):
                    raise Mismatch(
                        step, sources(step, origins if same is None else origins - same)[0]
                    )
            elif self._first[one].signature != self._second[other].signature:
                raise Mismatch(step, sources(step, origins)[0])
            else:
                if (known := self._pending.get((one, other))) is None:
                    known = self._pending[one, other] = Claim(unnamed(origins), (one, other))
                    # The latest first, so that all users of a computation have had their say.
                    heappush(self._order, (-one, -other))
                else:
                    known.pairs |= unnamed(origins)
                known.reasons.append(step)
                known.recurs |= not isinstance(claim.subject, str) and (one, other) >= claim.subject

    def _hull(self, pairs: isl.Map, one: int, other: int) -> isl.Map:
        hull = isl.Map.from_basic_map(pairs.affine_hull()).intersect_params(self._bindings)
        hull = hull.intersect_domain(self._first[one].iterations)
        return hull.intersect_range(self._second[other].iterations)

    def _widened(self, pairs: isl.Map, one: int, other: int) -> isl.Map:
        first, second, hull = self._first[one], self._second[other], self._hull(pairs, one, other)
        self._rounds[one, other] += 1
        if self._rounds[one, other] > _CAREFUL_ROUNDS:
            return hull
        # Only along the loops that it sums over, since the others may not be paired linearly.
        for side, computation, position in ((_IN, first, one), (_OUT, second, other)):
            for loop in _summed_loops(computation, position):
                pairs = pairs.eliminate(side, loop, 1)
        return hull & pairs

    def widen(self, others: Container[int]) -> None:
        """Pairs all iterations of these computations of the second program, by the pairs so far."""
        for (one, other), pairs in list(self.shown.items()):
            if other in others:
                claim = Claim(self._hull(pairs, one, other), (one, other))
                self._pending[one, other] = claim
                heappush(self._order, (-one, -other))
        self.finish()

    def finish(self) -> None:
        while self._order:
            one, other = (-position for position in heappop(self._order))
            claim, shown = self._pending.pop((one, other)), self.shown.get((one, other))
            first, second = self._first[one], self._second[other]
            # Which iterations a chain of reshapes needs is hard to say. To show more is easier.
            claim.pairs = claim.pairs.detect_equalities()
            if not (plain := claim.pairs.remove_unknown_divs()).plain_is_equal(claim.pairs):
                plain = plain.intersect_domain(first.iterations).intersect_range(second.iterations)
                plain = plain.intersect_params(self._bindings)
                claim.pairs = plain if plain.is_single_valued() else claim.pairs
            if shown is not None and claim.pairs.is_subset(shown):
                continue
            if shown is not None and claim.recurs:
                claim.pairs |= self._widened(claim.pairs | shown, one, other)
            claim.pairs = claim.pairs.coalesce()
            self.shown[one, other] = (
                claim.pairs if shown is None else (claim.pairs | shown).coalesce()
            )
            for reads in zip(first.operands, second.operands, strict=True):
                self._follow(Step(claim, *reads))
