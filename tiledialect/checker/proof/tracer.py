"""Runs a function on relations: for each element of each value, where it comes from.

An element is one of an argument, a number, or one *computation*: an op on scalars, at a step of
the loops around it. The loops of an op on tensors count as loops around it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

import islpy as isl
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.analysis.valid_shapes import stated_valid
from tiledialect.checker.proof.integers import Integers, Unproved
from tiledialect.indices import IndexValue
from tiledialect.symbolic.expr import Dim, Dims, substitute
from tiledialect.tensors import shape_of

NUMBER, ARGUMENT, _DEFINED = "number", "argument", "defined"


class Law(Enum):
    """These are identities of sums of integers, which `sums.py` states."""

    ZERO_POINTS = auto()
    FROM_ZERO = auto()


class Traced(NamedTuple):
    """A tensor, or at rank 0 a scalar."""

    shape: Dims
    valid: Dims
    elements: isl.UnionMap
    """From each defined index to its origin, and to a mark. To find where the mark is costs isl far
    less than to project the origins away."""


# An integer that does not depend on data is an expression.
Value: TypeAlias = Traced | Dim
Rule: TypeAlias = Callable[["Tracer", Operation, Sequence[Value]], Sequence[Value]]


@dataclass(eq=False)
class Computation:
    op: Operation
    signature: Hashable
    """Two with the same signature give the same for the same operands."""
    iterations: isl.Set
    """The iterations at which it may be defined."""
    operands: list[isl.UnionMap]
    """Each maps an iteration to an origin."""
    source: Operation
    """What the user wrote: `op`, or the compute op that it is a step of."""


def maps_of(relation: isl.UnionMap) -> list[isl.Map]:
    maps = relation.get_map_list()
    return [maps.get_at(position) for position in range(len(maps))]


def marked(indices: isl.Set) -> isl.Map:
    return isl.Map.from_domain(indices).set_tuple_name(isl.dim_type.out, _DEFINED)


def origins(relation: isl.Map, name: str) -> isl.UnionMap:
    named = relation.set_tuple_name(isl.dim_type.out, name)
    return isl.UnionMap.from_map(named).union(marked(relation.domain()))


def _mark(elements: isl.UnionMap) -> isl.Set:
    return isl.Set(f"{{ {_DEFINED}[] }}", elements.get_ctx())


def defined(elements: isl.UnionMap) -> isl.UnionSet:
    return elements.intersect_range(_mark(elements)).domain()


def unmarked(elements: isl.UnionMap) -> isl.UnionMap:
    return elements.subtract_range(_mark(elements))


def merged(elements: isl.UnionMap) -> isl.UnionMap:
    """In fewer pieces, unless isl reports that it has lost its way, as it does now and then."""
    try:
        return elements.remove_redundancies().coalesce()
    except isl.Error:
        return elements


def through(relation: isl.Map, elements: isl.UnionMap) -> isl.UnionMap:
    return merged(isl.UnionMap.from_map(relation).apply_range(elements))


class Tracer:
    def __init__(
        self,
        integers: Integers,
        rule_for: Callable[[Operation], Rule],
        constants: dict[Hashable, str],
        before_op: Callable[[], None],
    ) -> None:
        """`constants` names the origins that the two programs share."""
        self.integers, self.rule_for, self._before_op = integers, rule_for, before_op
        self._constants = constants
        self.values: dict[SSAValue, Value] = {}
        self.computations: list[Computation] = []
        self.effects = self.constant("no effect", ())
        """A scalar that each op with an effect takes and makes anew, so it stands for them all."""
        self.indices: Dims = ()
        """What `linalg.index` gives."""
        self.in_pure_body = False
        self.calls = 0
        self.laws_at: Callable[[Operation], Sequence[Law]] = lambda op: ()
        """Gives the laws by which an op is traced in another form."""

    def run(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """Returns the operands of the terminator."""
        self.values.update(zip(block.args, arguments, strict=True))
        around = self.integers.op
        for op in block.ops:
            self.integers.op = op
            if any(value not in self.values for value in op.operands):
                raise Unproved("it uses a value before its definition")
            operands = [self.values[value] for value in op.operands]
            if op.next_op is None:
                self.leave(op)
                self.integers.op = around
                return operands
            self._before_op()
            self.values.update(zip(op.results, self.apply(op, operands), strict=True))
        raise Unproved("it has a block without ops")

    def apply(self, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        return self.rule_for(op)(self, op, operands)

    def leave(self, terminator: Operation) -> None:
        """It is called at the end of each block."""

    def run_pure(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """For the body of an op on tensors. What it asserts becomes part of what it gives."""
        effects, op, around = self.effects, self.integers.op, self.in_pure_body
        self.in_pure_body = True
        start = self.effects = self.constant("no effect", ())
        results = self.run(block, arguments)
        asserted, self.effects, self.in_pure_body = self.effects, effects, around
        if asserted is start:
            return results
        return [self.computed(op, "asserted", [each, asserted], strict=False) for each in results]

    def traced(self, value: Value) -> Traced:
        if isinstance(value, Traced):
            return value
        return Traced((), (), origins(self.integers.graph((), (value,)), NUMBER))

    def known(self, value: Value) -> Value:
        """An integer as an expression, unless it depends on data."""
        if not isinstance(value, Traced):
            return value
        integers = self.integers
        maps = maps_of(unmarked(value.elements).intersect_params(integers.where))
        names = [each.get_tuple_name(isl.dim_type.out) for each in maps]
        if names != [NUMBER] or not integers.holds(maps[0].params()):
            return value
        return integers.named(maps[0].range().dim_max(0))

    def number(self, value: Value) -> Dim:
        if isinstance(found := self.known(value), Traced):
            raise Unproved(
                "it is steered by data, by a product of two numbers that vary, "
                "or by integer arithmetic that may overflow or works on bits"
            )
        return found

    def numbers(self, dims: Dims) -> Dims:
        """Entries that an op states."""

        def resolved(symbol: Dim) -> Dim:
            is_value = isinstance(symbol, IndexValue)
            return self.number(self.values[symbol.value]) if is_value else symbol  # type: ignore[union-attr]

        entries = [self.integers.stated(substitute(dim, resolved)) for dim in dims]
        return tuple(map(self.integers.settled, entries))

    def distinct(self, name: str, shape: Dims) -> Traced:
        """A tensor whose elements are origins of their own."""
        index = self.integers.variables(len(shape))
        relation = self.integers.graph(index, index, self.integers.within(index, shape))
        return Traced(shape, shape, origins(relation, name))

    def constant(self, key: Hashable, shape: Dims) -> Traced:
        return self.distinct(self._constants.setdefault(key, f"c{len(self._constants)}"), shape)

    def undefined(self, shape: Dims) -> Traced:
        return Traced(shape, (0,) * len(shape), isl.UnionMap.empty_ctx(self.integers.context))

    def element(self, tensor: Traced, index: Dims) -> Traced:
        elements = through(self.integers.graph((), index), tensor.elements)
        return Traced((), (), elements.intersect_params(self.integers.where))

    def limited(self, tensor: Traced, valid: Dims) -> Traced:
        """Under another valid shape, outside of which nothing is defined."""
        integers, shape = self.integers, tensor.shape
        if len(valid) != len(shape):
            raise Unproved("a valid shape has the wrong rank")
        valid = tuple(map(integers.settled, valid))
        for entry, size in zip(valid, shape, strict=True):
            integers.require(integers.ordered(0, entry, size))
        valid = self.fullest(valid, shape)
        if valid in (shape, tensor.valid):
            return tensor._replace(valid=valid)
        return Traced(shape, valid, merged(tensor.elements.intersect_domain(integers.box(valid))))

    def fullest(self, valid: Dims, shape: Dims) -> Dims:
        """`valid`, with the size itself for each entry that is always equal to it."""
        holds, equal = self.integers.holds, self.integers.equal
        return tuple([n if holds(equal(v, n)) else v for v, n in zip(valid, shape, strict=True)])

    def typed(self, value: SSAValue, found: Value) -> Value:
        """Applies what the type of `value` and its `tile.valid` attribute say."""
        if not isinstance(found, Traced):
            return found
        if (stated := shape_of(value)) is not None:
            if len(stated) != len(found.shape):
                raise Unproved("a tensor has the wrong rank")
            shape = tuple([n if s is None else s for s, n in zip(stated, found.shape, strict=True)])
            self.integers.require(self.integers.same(shape, found.shape))
            found = found._replace(shape=shape, valid=self.fullest(found.valid, shape))
        valid = stated_valid(value)
        return found if valid is None else self.limited(found, self.numbers(valid))

    def received(self, value: SSAValue, found: Value) -> Value:
        """An argument, or the result of a call: it is valid throughout, unless stated otherwise."""
        is_tensor = isinstance(found, Traced)
        return self.typed(value, found._replace(valid=found.shape) if is_tensor else found)  # type: ignore[union-attr]

    def computed(
        self, op: Operation, signature: Hashable, operands: Sequence[Value], strict: bool = True
    ) -> Traced:
        """An op on scalars. If `strict`, it is undefined where an operand is."""
        integers, reads = self.integers, [self.traced(each).elements for each in operands]
        has_operands = integers.always
        for read in reads if strict else ():
            if not integers.holds(has_origin := defined(read).params().coalesce()):
                has_operands &= has_origin.gist(integers.where)
        iteration = integers.graph((), integers.iterations).intersect_params(has_operands)
        iterations = iteration.range().intersect_params(integers.where)
        reads = [through(iteration.reverse(), read) for read in reads]
        self.computations.append(Computation(op, signature, iterations, reads, op))
        return Traced((), (), origins(iteration, f"op{len(self.computations) - 1}"))

    @contextmanager
    def loops(self, counts: Dims) -> Iterator[Dims]:
        """Gives a variable for each loop, which counts its iterations from 0."""
        integers, first = self.integers, len(self.computations)
        iterations = integers.variables(len(counts))
        with integers.inside(integers.within(iterations, counts), iterations):
            yield iterations
        for each in self.computations[first:]:
            each.iterations = integers.without(each.iterations, iterations)
            each.operands = [integers.without(read, iterations) for read in each.operands]

    def by_iteration(self, elements: isl.UnionMap, rank: int, iterations: Dims) -> isl.UnionMap:
        """From an iteration of the innermost loops and an index, to the origin there."""
        integers = self.integers
        own, index = integers.variables(len(iterations)), integers.variables(rank, len(iterations))
        binder = integers.graph(
            (*own, *index), index, integers.same(own, iterations) & integers.where
        )
        return merged(integers.without(through(binder, elements), iterations))

    def tabulated(self, shape: Dims, body: Callable[[Dims], Sequence[Value]]) -> list[Traced]:
        """The tensors whose elements the body gives for each index."""
        with self.loops(shape) as index:
            found = [
                self.by_iteration(self.traced(each).elements, 0, index) for each in body(index)
            ]
        where = self.integers.where
        return [Traced(shape, shape, elements.gist_params(where)) for elements in found]
