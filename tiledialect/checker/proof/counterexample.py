"""Picks one binding and one index at which a proof fails, and puts them into words."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import islpy as isl

from tiledialect.checker.proof.integers import Integers
from tiledialect.checker.proof.matching import Claim, Mismatch, computation_of, sources
from tiledialect.checker.proof.tracer import ARGUMENT, NUMBER, Computation, maps_of, unmarked
from tiledialect.checker.signatures import effect_of, is_commutative
from tiledialect.diagnostics import location_of
from tiledialect.interfaces import name_of
from tiledialect.symbolic.expr import Binding, Dims, Signed

# Small bindings first, since those can be run.
_SIZES = (1, 4, 16, 2**8, 2**12, 2**20, 2**40)


class Counterexample(NamedTuple):
    binding: Binding
    difference: str
    is_certain: bool
    """If not, the programs may still agree there, by a law of arithmetic."""


def smallest(
    integers: Integers, bindings: isl.Set, names: Sequence[str]
) -> tuple[Binding, isl.Set]:
    """One of the bindings, also as a set."""
    symbols = tuple(map(Signed, names))
    for size in _SIZES:
        small = bindings & integers.all([integers.ordered(-size, each, size) for each in symbols])
        if not small.is_empty():
            bindings = small
            break
    values = coordinates(integers.graph(symbols, (), bindings).domain())
    return dict(zip(names, values, strict=True)), integers.same(symbols, tuple(values))


def coordinates(points: isl.Set) -> list[int]:
    point, axes = points.lexmin().sample_point(), range(points.dim(isl.dim_type.set))
    return [int(str(point.get_coordinate_val(isl.dim_type.set, axis))) for axis in axes]


def values_at(integers: Integers, dims: Dims, binding: isl.Set) -> list[int]:
    return coordinates(integers.graph((), dims, binding).range())


def _at(op_of: Computation) -> str:
    return f"'{name_of(op_of.source)}' at {location_of(op_of.source)}"


def _read_at(read: isl.UnionMap, point: isl.Set) -> isl.Map | None:
    return next(
        (m for m in maps_of(unmarked(read).intersect_domain(point)) if not m.is_empty()), None
    )


def _origin(read: isl.UnionMap, point: isl.Set, computations: Sequence[Computation]) -> str:
    if (origin := _read_at(read, point)) is None:
        return "undefined"
    name = origin.get_tuple_name(isl.dim_type.out) or ""
    if name.startswith(ARGUMENT):
        return f"element {coordinates(origin.range())} of argument {name.removeprefix(ARGUMENT)}"
    if (position := computation_of(name)) is not None:
        return f"a result of {_at(computations[position])}"
    return "a number" if name == NUMBER else "a constant"


def _operand_kinds(
    computations: Sequence[Computation], own: int, iteration: isl.Set
) -> list[Hashable]:
    origins = [_read_at(read, iteration) for read in computations[own].operands]
    names = [None if each is None else each.get_tuple_name(isl.dim_type.out) for each in origins]
    return [n if (at := computation_of(n)) is None else computations[at].signature for n in names]


def _users(claim: Claim, pair: isl.Map) -> tuple[Claim, isl.Map] | None:
    """A pair that asked for this one. A pair that widening added has none."""
    assert not isinstance(claim.subject, str)
    for side, position in zip((isl.dim_type.in_, isl.dim_type.out), claim.subject, strict=True):
        pair = pair.set_tuple_name(side, f"op{position}")
    for step in claim.reasons:
        for found in sources(step, pair):
            if not found.is_empty():
                return step.claim, found.wrap().lexmin().unwrap()
    return None


def explained(
    integers: Integers,
    mismatch: Mismatch,
    names: Sequence[str],
    first: Sequence[Computation],
    second: Sequence[Computation],
) -> Counterexample:
    binding, fixed = smallest(integers, mismatch.pairs.params(), names)
    step, pair = mismatch.step, mismatch.pairs.intersect_params(fixed).wrap().lexmin().unwrap()
    old, new = _origin(step.one, pair.domain(), first), _origin(step.other, pair.range(), second)
    # As in a test: other arithmetic, constants or order of effects may yet give the same.
    computes_alike = {each.signature for each in first} == {each.signature for each in second}
    is_pure = not any(effect_of(each.op) for each in first)
    kinds = ("element", "a result") if computes_alike and is_pure else ("element",)
    is_certain = new == "undefined" or (old.startswith(kinds) and new.startswith(kinds))
    claim, change = step.claim, f"{old}, then {'another' if old == new else new}"
    if not isinstance(claim.subject, str):
        change = f"{_at(first[claim.subject[0]])} reads {change}"
    while not isinstance(claim.subject, str):
        one, other = claim.subject
        if is_commutative(first[one].op):
            swapped = _operand_kinds(second, other, pair.range())[::-1]
            is_certain &= _operand_kinds(first, one, pair.domain()) != swapped
        if (user := _users(claim, pair)) is None:
            return Counterexample(binding, change, False)
        claim, pair = user
    index = coordinates(pair.domain())
    return Counterexample(
        binding, f"{claim.subject} differs at index {index}: {change}", is_certain
    )
