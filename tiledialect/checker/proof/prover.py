"""Proves that a second function is equivalent to a first, or finds where it may not be."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import islpy as isl
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from tiledialect.checker.arguments import data_arguments
from tiledialect.checker.child import within
from tiledialect.checker.proof import computes, control, moves, scalars, unstructured
from tiledialect.checker.proof.counterexample import Counterexample, explained, smallest, values_at
from tiledialect.checker.proof.data_offsets import VIEW_AT_DATA, DataOffsetTracer
from tiledialect.checker.proof.integers import Failure, Integers, Unproved
from tiledialect.checker.proof.matching import Matcher, Mismatch, computation_of
from tiledialect.checker.proof.positions import PositionTracer, as_parameters, writes_at_positions
from tiledialect.checker.proof.sums import Choices
from tiledialect.checker.proof.tracer import ARGUMENT, Rule, Traced, Tracer, Value, defined, maps_of
from tiledialect.checker.signatures import effect_of
from tiledialect.checker.verdict import NO_ELEMENT
from tiledialect.diagnostics import TileError, location_of
from tiledialect.indices import argument_name, readable
from tiledialect.interfaces import name_of
from tiledialect.interpreter.bindings import BindingSpace, scalar_name
from tiledialect.interpreter.deadline import Deadline
from tiledialect.limits import MAX_CHECKED_INDEX, MAX_INTEGER
from tiledialect.shapes import ShapeError
from tiledialect.symbolic.expr import ExprError, Signed
from tiledialect.tensors import is_tensor, shape_of

_RULES = moves.RULES | scalars.RULES | computes.RULES | control.RULES | unstructured.RULES


class Proved(NamedTuple):
    bounded: bool
    """Whether only for the bindings up to `MAX_CHECKED_INDEX`."""


def rule_for(op: Operation) -> Rule:
    is_vector = any(value.type.name == "vector" for value in op.results)
    return computes.unknown if is_vector else _RULES.get(op.name, computes.unknown)


def _views_at_data(tracer: Tracer) -> set[int]:
    signatures = [each.signature for each in tracer.computations]
    return {
        i
        for i, each in enumerate(signatures)
        if isinstance(each, tuple) and each[:1] == (VIEW_AT_DATA,)
    }


def _sums_at(mismatch: Mismatch, first: Tracer) -> list[Operation]:
    """Lists the first program's ops that add or subtract at the mismatch, the nearest first."""

    def read_by(elements: isl.UnionMap) -> list[int | None]:
        names = [each.get_tuple_name(isl.dim_type.out) for each in maps_of(elements)]
        return list(map(computation_of, names))

    subject, read = mismatch.step.claim.subject, mismatch.step.one
    positions = read_by(read.intersect_domain(mismatch.pairs.domain()))
    positions += [None if isinstance(subject, str) else subject[0], *read_by(read)]
    steps = [first.computations[each] for each in positions if each is not None]
    sources = [each.source for each in steps if each.op.name in ("arith.addi", "arith.subi")]
    return [op for each in sources for op in (each, each.parent_op()) if op is not None]


class _Proof:
    def __init__(
        self, space: BindingSpace, report: Callable[[float], None], steps: int, by_positions: bool
    ) -> None:
        self._by_positions, self._choices = by_positions, Choices()
        self._positions: dict[int, Traced] = {}
        self._space, self._report, self._steps, self._done = space, report, steps, 0
        self._constants: dict[Hashable, str] = {}
        self.integers = Integers()
        self.follows_data = False
        """Whether an offset is read from a tensor, so that a binding alone decides nothing."""

    @property
    def _names(self) -> list[str]:
        return [
            *self._space.names,
            *map(str, (*self.integers.products.values(), *self.integers.elements.values())),
        ]

    def _tick(self) -> None:
        self._done += 1
        self._report(min(self._done / self._steps, 0.99))

    def _start(self, before: FuncOp, after: FuncOp, fixed: Mapping[str, int]) -> isl.Set:
        """The bindings that the types of the arguments allow."""
        integers, conditions, possible, modest = self.integers, [], [], []
        types = {scalar_name(each, each.index): each.type for each in before.args}
        data = {scalar_name(before.args[i], i) for i in data_arguments(before, after)}
        for name in self._space.names:
            symbol = Signed(name)
            lo, hi = scalars.range_of(types[name]) if name in types else (0, None)
            conditions.append(integers.ordered(lo, symbol, symbol if hi is None else hi))
            conditions.append(integers.equal(symbol, fixed.get(name, symbol)))
            possible.append(integers.ordered(symbol, MAX_INTEGER))
            if name not in types or (types[name].name == "index" and name not in data):
                modest.append(integers.ordered(-MAX_CHECKED_INDEX, symbol, MAX_CHECKED_INDEX))
        integers.possible, integers.modest = integers.all(possible), integers.all(modest)
        if self._by_positions:
            self._positions, ranges = as_parameters(integers, before)
            conditions.append(ranges)
        return integers.all(conditions)

    def _traced(
        self, function: FuncOp, start: isl.Set, is_first: bool = False
    ) -> tuple[Tracer, list[Traced], list[Failure]]:
        integers, shapes = self.integers, self._space.argument_shapes
        integers.where, integers.op, integers.failures = start, function, []
        kind = PositionTracer if self._by_positions else DataOffsetTracer
        tracer = kind(integers, rule_for, self._constants, self._tick)
        tracer.is_first = is_first
        if is_first:
            tracer.laws_at = self._choices.laws_at
        lowered = {argument_name(name): name for name in self._names}
        arguments: list[Value] = []
        for position, value in enumerate(function.args):
            if position >= len(shapes):
                arguments.append(Signed(lowered[value.name_hint or ""]))
            elif is_tensor(value) and shape_of(value) is None:
                raise Unproved(f"argument {position} is unranked")
            elif name := scalar_name(value, position):
                arguments.append(Signed(name))
            elif position in self._positions:
                arguments.append(self._positions[position])
            else:
                arguments.append(tracer.distinct(f"{ARGUMENT}{position}", shapes[position]))
        results = list(map(tracer.traced, control.call(tracer, function, arguments)))
        self.follows_data |= bool(integers.elements or _views_at_data(tracer))
        left = {name for each in results for name in each.elements.get_space().get_var_dict()}
        assert left <= {integers.parameters[name] for name in self._names}, "an iteration escaped"
        return tracer, results, integers.failures

    def _somewhere(self, bindings: isl.Set, difference: str) -> Counterexample | None:
        if bindings.is_empty():
            return None
        return Counterexample(smallest(self.integers, bindings, self._names)[0], difference, True)

    def _other_shapes(
        self, old: Sequence[Traced], new: Sequence[Traced], lowered: bool
    ) -> Counterexample | None:
        integers = self.integers
        for position, (one, other) in enumerate(zip(old, new, strict=True)):
            parts = [("shape", one.shape, other.shape), ("valid shape", one.valid, other.valid)]
            for what, first, second in parts[: 1 if lowered else 2]:
                same = integers.same(first, second) if len(first) == len(second) else integers.never
                if not integers.holds(same):
                    binding, fixed = smallest(integers, integers.where - same, self._names)
                    a, b = (values_at(integers, dims, fixed) for dims in (first, second))
                    return Counterexample(
                        binding, f"result {position} has the {what} {a}, then {b}", True
                    )
        return None

    def _matched(
        self, first: Tracer, old: Sequence[Traced], second: Tracer, new: Sequence[Traced]
    ) -> Matcher | Mismatch:
        integers = self.integers
        matcher = Matcher(first.computations, second.computations, integers.where, self._tick)
        subjects = [*[f"result {i}" for i in range(len(old))], "the sequence of effects"]
        try:
            for subject, one, other in zip(
                subjects, [*old, first.effects], [*new, second.effects], strict=True
            ):
                matcher.claim(subject, integers.box(one.shape), one.elements, other.elements)
            matcher.finish()
            # The second program must not read a page that the first does not, since that may fault.
            matcher.widen(_views_at_data(second))
        except Mismatch as mismatch:
            return mismatch
        return matcher

    def run(
        self, before: FuncOp, after: FuncOp, fixed: Mapping[str, int], lowered: bool
    ) -> Counterexample | None:
        integers = self.integers
        allowed = self._start(before, after, fixed)
        first, old, failures = self._traced(before, allowed, True)
        if (admissible := integers.where).is_empty():
            raise TileError.at(failures[-1].op, "found no admissible binding: the op fits none")
        asserted = [each for each in failures if each.is_assertion]
        start = reduce(isl.Set.union, [each.bindings for each in asserted], admissible).coalesce()
        second, new, failures = self._traced(after, start)
        runs, integers.where, integers.op = integers.where, admissible, after
        for op, bindings, _ in failures:
            text = f"only the first program runs: '{name_of(op)}' at {location_of(op)} does not"
            if found := self._somewhere(bindings & admissible, text):
                return found
        if self._by_positions:
            # A write outside its tensor ends the trace, but does not stop a compiled program.
            runs = reduce(isl.Set.union, [f.bindings for f in failures if not f.is_assertion], runs)
        for op, bindings, _ in asserted:
            text = f"only the first program stops, at the assertion at {location_of(op)}"
            if found := self._somewhere(bindings & runs, text):
                return found
        if found := self._other_shapes(old, new, lowered):
            return found
        found = None
        while isinstance(matcher := self._matched(first, old, second, new), Mismatch):
            found = found or explained(
                integers, matcher, self._names, first.computations, second.computations
            )
            suspects = _sums_at(matcher, first)
            if not self._choices.try_next(suspects):
                return found
            # Some further law of arithmetic may make these sums equal.
            found = found._replace(is_certain=False)
            first, old, _ = self._traced(before, allowed, True)
            if not admissible.is_subset(integers.where):
                return found
            integers.where, integers.op = admissible, after
        self._check_assertions(first, matcher, 0)
        self._check_assertions(second, matcher, 1)
        is_empty = all(
            defined(each.elements).intersect_params(admissible).is_empty() for each in old
        )
        if old and is_empty and not any(effect_of(each.op) for each in first.computations):
            integers.op = before
            raise Unproved(f"there is no element to compare: {NO_ELEMENT}")
        return None

    def _check_assertions(self, tracer: Tracer, matcher: Matcher, side: int) -> None:
        """One in the body of a linalg op counts even where no result needs that element."""
        views = _views_at_data(tracer)
        for position, each in enumerate(tracer.computations):
            if each.op.name == "cf.assert" or (side and position in views):
                left = each.iterations.intersect_params(self.integers.where)
                for subject, pairs in matcher.shown.items():
                    if subject[side] == position:
                        left -= pairs.range() if side else pairs.domain()
                if not left.is_empty():
                    self.integers.op = each.op
                    raise Unproved("the other program may not assert, or read, the same")


def prove(
    before: FuncOp,
    after: FuncOp,
    space: BindingSpace,
    fixed: Mapping[str, int],
    lowered: bool,
    deadline: Deadline,
) -> Proved | Counterexample | str:
    """A string says why there is no proof. Raises OutOfTime and TileError."""
    steps = 2 * sum(1 for each in (before, after) for _ in each.walk())

    def attempt(
        report: Callable[[float], None], by_positions: bool
    ) -> Proved | Counterexample | str:
        proof = _Proof(space, report, steps, by_positions)
        try:
            found = proof.run(before, after, fixed, lowered)
        except (Unproved, ExprError, ShapeError, isl.Error) as reason:
            return f"'{name_of(proof.integers.op)}' at {location_of(proof.integers.op)}: {reason}"
        if found is None:
            return Proved(proof.integers.bounded)
        if proof.integers.products:
            product = readable([next(iter(proof.integers.products))])[1:-1]
            doubt = f"it may depend on the value of {product}, a product or quotient of symbols"
        elif proof.follows_data:
            doubt = f"{found.difference}, if the offsets that are read from tensors allow it"
        else:
            return found
        return Counterexample({name: found.binding[name] for name in space.names}, doubt, False)

    def attempts(report: Callable[[float], None]) -> Proved | Counterexample | str:
        found = attempt(report, False)
        if isinstance(found, Proved) or not writes_at_positions(after):
            return found
        return other if isinstance(other := attempt(report, True), Proved) else found

    try:
        return within(deadline, attempts)
    except ChildProcessError:
        return "isl has crashed, or run out of memory"
