"""Where the iterations of joined nests lie, if they start anywhere and need not cover an axis.

Along an axis, the tiles of a counter are numbered from a *phase*: tile `k` begins at
`phase + k * tile`. Groups are blocks of those numbers, so the two sides of a reshape must have
their phases at the same element.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tiledialect.analysis.loops import Counter
from tiledialect.analysis.nests import Stepping
from tiledialect.symbolic.bases import base_and_constant, divisor_of
from tiledialect.symbolic.expr import (
    Binary,
    Dim,
    bounds,
    ceildiv,
    linear_terms,
    maximum,
)
from tiledialect.symbolic.order import greatest_of, least_of


class Span(NamedTuple):
    """The numbers from `first` up to, but without, `past`."""

    first: Dim
    past: Dim


def first_tile(step: Stepping) -> Dim:
    """The number of the first iteration's tile, under the least phase that is known."""
    base, constant = base_and_constant(step.origin)
    if divisor_of(base) % step.tile == 0 and constant % step.tile == 0:
        return step.origin // step.tile
    return constant // step.tile if constant > 0 and bounds(base)[0] >= 0 else 0


def phase_of(step: Stepping, firsts: dict[Counter, Dim]) -> Dim:
    return step.origin - firsts.get(step.counter, 0) * step.tile


def groups_of(place: Dim, blocks: Span, leader: Dim) -> Span | None:
    """The values of `leader` at which `place` is in `blocks`, if it is the outermost digit."""
    if isinstance(place, Binary) and place.operator == "floordiv" and place.operands[0] == leader:
        return Span(blocks.first * place.operands[1], blocks.past * place.operands[1])
    terms = linear_terms(place)
    if (count := dict(terms).get(leader)) is not None and count == max(n for _, n in terms):
        return Span(blocks.first // count, ceildiv(blocks.past, count))
    return None


def around(spans: Sequence[Span]) -> Span:
    """No tile lies before 0, so no group does."""
    first, past = spans[0]
    for other in spans[1:]:
        first = least_of(first, other.first)
        past = greatest_of(past, other.past)
    return Span(maximum(first, 0), past)
