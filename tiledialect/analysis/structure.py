"""What an op on tensors computes, in the terms of `linalg.generic`: maps, loops and a scalar body.

The dialect's compute ops, linalg's structured ops and elementwise `arith` and `math` ops all have
this one view. `tile.matmul` of f16 to f32 looks like this:

    maps      (m, n, k) -> (m, k), (k, n), (m, n)
    reducing  False, False, True
    body      ^(%a: f16, %b: f16, %sum: f32): yield %sum + extf(%a) * extf(%b)
    identity  0.0 : f32
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from xdsl.dialects import tensor
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.dialects.linalg.ops import YieldOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap

from tiledialect.analysis.walks import all_ops
from tiledialect.arithmetic.scalars import (
    COMBINERS,
    Scalars,
    neutral,
    number_attribute,
    working_type,
)
from tiledialect.compute_ops import ComputeOp, ConcatOp, MatmulOp
from tiledialect.geometry.iteration import IterationSpace
from tiledialect.interfaces import Tiling, Untileable
from tiledialect.tensors import element_of, is_tensor, shape_of
from tiledialect.upstream.rules import index_of
from tiledialect.upstream.structured import (
    STRUCTURED,
    count_outputs,
    is_on_tensors,
    rank_of,
    structure_of,
)
from tiledialect.upstream.traits import is_upstream_elementwise, trait_of

_WIDENING = ("arith.extf", "arith.extsi", "arith.extui")
_MULTIPLICATION_FOR = {"arith.addf": "arith.mulf", "arith.addi": "arith.muli"}


class Accumulation(NamedTuple):
    """A step `accumulator = combiner(accumulator, term)`, whose term reads no accumulator."""

    combiner: Operation
    term: SSAValue


class Contraction(NamedTuple):
    """A sum of products of the first two inputs, as a matmul or a convolution is.

    Each group lists loops in ascending order. `k` is never empty.
    """

    batch: tuple[int, ...]
    """These loops index both inputs and the result."""
    m: tuple[int, ...]
    """These index the first input and the result, but not the second input."""
    n: tuple[int, ...]
    """These index the second input and the result, but not the first input."""
    k: tuple[int, ...]
    """These are summed over."""
    input_types: tuple[Attribute, Attribute]
    accumulator_type: Attribute

    @property
    def groups(self) -> tuple[tuple[int, ...], ...]:
        """Gives the loops of M, N and K, in the order in which a unit states its multiples."""
        return self.m, self.n, self.k

    @property
    def factor_type(self) -> Attribute:
        """Inputs of two different types are multiplied in the type of the accumulator."""
        first, second = self.input_types
        return first if first == second else self.accumulator_type


class StructuredOp(ABC):
    """The view of one op, from `structured`. It is out of date once the op has been changed."""

    op: Operation
    inputs: Sequence[SSAValue]
    inits: Sequence[SSAValue] = ()
    """The results start from these: linalg's `outs`, or the total that a compute op continues."""
    broadcasts = False
    """If true, an axis that has size 1 only at run time stretches along a parallel loop."""

    @property
    @abstractmethod
    def maps(self) -> tuple[AffineMap, ...]:
        """There is one for each input, and then one for each result."""

    @property
    @abstractmethod
    def body(self) -> Block:
        """Takes an element of each input and then the accumulators, and yields the accumulators.

        The body of a `linalg.map` may lack the last argument. A body is the op's own only for
        linalg's ops. For the others it is built when it is first asked for.
        """

    @property
    def identity(self) -> FloatAttr | IntegerAttr | None:
        """The accumulator of a reducing compute op starts from this if the op has no init."""
        return None

    @property
    def reducing(self) -> tuple[bool, ...]:
        """Tells for each loop whether it is a reduction."""
        written = self.maps[-1]
        return tuple([loop >= len(written.results) for loop in range(written.num_dims)])

    @property
    def input_types(self) -> list[Attribute]:
        return list(map(element_of, self.inputs))

    @property
    def result_types(self) -> list[Attribute]:
        return list(map(element_of, self.op.results))

    @property
    def accumulator_types(self) -> list[Attribute]:
        """The body yields these. A narrow float is accumulated in f32."""
        return self.result_types

    @cached_property
    def epilogue(self) -> Block:
        """Takes the final accumulators, and yields an element of each result."""

        def converted(block: Block) -> Sequence[SSAValue]:
            pairs = zip(block.args, self.result_types, strict=True)
            return [Scalars(block, result).retyped(value, result) for value, result in pairs]

        return _block(self.accumulator_types, converted)

    @property
    def yielded(self) -> Sequence[SSAValue]:
        assert self.body.last_op is not None
        return self.body.last_op.operands

    def accumulation(self, result: int = 0) -> Accumulation | None:
        """Returns how the body updates that result, if it combines it with a term by one op."""
        accumulators, step = self.body.args[len(self.inputs) :], self.yielded[result].owner
        if not accumulators or isinstance(step, Block) or len(step.operands) != 2:
            return None
        if accumulators[result] not in step.operands:
            return None
        term = step.operands[step.operands[0] is accumulators[result]]
        needed = {term}
        for op in reversed(list(self.body.ops)):
            if needed.intersection(op.results):
                needed.update(value for inner in op.walk() for value in inner.operands)
        return None if needed.intersection(accumulators) else Accumulation(step, term)

    @cached_property
    def contraction(self) -> Contraction | None:
        if not self._sums_products():
            return None
        first, second, written = map(_linear_loops, (*self.maps[:2], self.maps[-1]))
        batch, m, n, k = (
            tuple(sorted(loops))
            for loops in (
                written & first & second,
                written & first - second,
                written & second - first,
                (first | second) - written,
            )
        )
        types = element_of(self.inputs[0]), element_of(self.inputs[1])
        return Contraction(batch, m, n, k, types, self.accumulator_types[0]) if k else None

    def _sums_products(self) -> bool:
        return False


class _LinalgOp(StructuredOp):
    def __init__(self, op: Operation) -> None:
        first = len(op.operands) - count_outputs(op)
        self.op, self.inputs, self.inits = op, op.operands[:first], op.operands[first:]

    @cached_property
    def maps(self) -> tuple[AffineMap, ...]:
        return structure_of(self.op).maps

    @property
    def reducing(self) -> tuple[bool, ...]:
        return structure_of(self.op).reducing

    @property
    def body(self) -> Block:
        return self.op.regions[0].block

    def _sums_products(self) -> bool:
        if len(self.inputs) < 2 or len(self.inits) != 1 or (step := self.accumulation()) is None:
            return False
        # A further input may only state that a window has one element.
        if any(set(shape_of(value) or [0]) != {1} for value in self.inputs[2:]):
            return False
        product = before_widening(step.term).owner
        if isinstance(product, Block) or product.name != _MULTIPLICATION_FOR.get(
            step.combiner.name
        ):
            return False
        steps = [op for op in self.body.ops if op.name not in _WIDENING][:-1]
        factors = set(map(before_widening, product.operands))
        return steps == [product, step.combiner] and factors == set(self.body.args[:2])


class _TileOp(StructuredOp):
    op: ComputeOp
    broadcasts = True

    def __init__(self, op: ComputeOp) -> None:
        self.op, self.inputs, self.inits = op, op.inputs[: op.ARITY], op.inputs[op.ARITY :]
        self._combiner = COMBINERS.get(type(op))

    @property
    def identity(self) -> FloatAttr | IntegerAttr | None:
        if self._combiner is None:
            return None
        (result,) = self.result_types
        return number_attribute(neutral(self._combiner, result), result)

    @cached_property
    def maps(self) -> tuple[AffineMap, ...]:
        space = self.op.iteration_space()
        accesses = (*space.operands[: len(self.inputs)], *space.results)
        return tuple(
            [indexing_map(len(space.kinds), [i and i.loop for i in each]) for each in accesses]
        )

    @property
    def accumulator_types(self) -> list[Attribute]:
        (result,) = self.result_types
        return [result if self._combiner is None else working_type(result)]

    @cached_property
    def body(self) -> Block:
        return _block([*self.input_types, *self.accumulator_types], self._element)

    def _element(self, block: Block) -> Sequence[SSAValue]:
        *elements, accumulator = block.args
        if self.op.ONLY_MOVES:
            return elements
        read, result = Scalars(block, elements[-1].type), element_of(self.op.result)
        values = [read.retyped(each, working_type(each.type)) for each in elements]
        if self._combiner is None:
            return [read.retyped(read.elementwise(self.op, values), result)]
        if read.element != result:
            values = [read.converted(each, result) for each in values]
        add = Scalars(block, result)
        term = add.binary("mul", *values) if values[1:] else values[0]
        return [add.binary(self._combiner, accumulator, term)]

    def _sums_products(self) -> bool:
        return isinstance(self.op, MatmulOp)


class _ElementwiseOp(StructuredOp):
    def __init__(self, op: Operation) -> None:
        self.op, self.inputs = op, op.operands

    @cached_property
    def maps(self) -> tuple[AffineMap, ...]:
        loops = rank_of(self.op.results[0])
        return tuple(
            [indexing_map(loops, range(rank_of(v))) for v in (*self.inputs, *self.op.results)]
        )

    @cached_property
    def body(self) -> Block:
        return _block([*self.input_types, *self.result_types], self._element)

    def _element(self, block: Block) -> Sequence[SSAValue]:
        scalar = self.op.create(
            operands=block.args[: len(self.inputs)],
            result_types=self.result_types,
            properties=dict(self.op.properties),
        )
        block.add_op(scalar)
        return scalar.results


def structured(op: Operation) -> StructuredOp | None:
    """Returns None for any other op, for a concatenation, and for an op on memrefs or vectors.

    Of an op with an unranked tensor, the view has the types and the body, but no useful maps.
    """
    if isinstance(op, ComputeOp):
        return None if isinstance(op, ConcatOp) else _TileOp(op)
    if op.name in STRUCTURED:
        return _LinalgOp(op) if op.results and is_on_tensors(op) else None
    return _ElementwiseOp(op) if is_upstream_elementwise(op) and is_tensor(op.results[0]) else None


def iteration_space(op: Operation) -> IterationSpace | None:
    """Returns the loops of an op of any dialect, if it has ranked tensors and a tiling rule."""
    tensors = filter(is_tensor, (*op.operands, *op.results))
    if (tiling := trait_of(op, Tiling)) is not None and None not in map(shape_of, tensors):
        with suppress(Untileable):
            return tiling.loops(op)
    return None


def is_fill(op: Operation, space: IterationSpace) -> bool:
    """Tells whether the op only writes one scalar to all elements of its result."""
    # An input that is not read still has a shape, and a valid shape.
    overwritten = space.unread.intersection(space.destinations)
    inputs = [value for position, value in enumerate(op.operands) if position not in overwritten]
    return space.only_moves and len(op.results) == 1 and not any(map(is_tensor, inputs))


def gathered_tensors(op: Operation) -> list[SSAValue]:
    """Lists the tensors from which the op's body reads single elements, once for each read."""
    return [each.tensor for each in all_ops(op) if isinstance(each, tensor.ExtractOp)]


def contraction_of(op: Operation) -> Contraction | None:
    view = structured(op)
    return None if view is None else view.contraction


def as_structured(op: Operation) -> StructuredOp:
    """Gives the view of an op that is known to have one."""
    view = structured(op)
    assert view is not None, f"'{op.name}' has no structured view"
    return view


def reduces_padding(op: Operation) -> bool:
    """Linalg's reductions run over a whole axis, while the dialect's end at the valid shape."""
    return not isinstance(op, ComputeOp)


def scalar_ops(op: Operation) -> list[Operation]:
    """Lists what runs for each element. An op with no view and no region stands for itself."""
    view = structured(op)
    return (all_ops(op)[1:] or [op]) if view is None or op.regions else list(view.body.ops)


def _block(types: Sequence[Attribute], build: Callable[[Block], Sequence[SSAValue]]) -> Block:
    block = Block(arg_types=types)
    block.add_op(YieldOp(*build(block)))
    return block


def indexing_map(loops: int, axes: Sequence[int | None]) -> AffineMap:
    """`axes` has the loop along each axis. None stands for an index that is always 0."""
    results = [AffineExpr.constant(0) if i is None else AffineExpr.dimension(i) for i in axes]
    return AffineMap(loops, 0, tuple(results))


def _linear_loops(each: AffineMap) -> set[int]:
    """A loop under a `floordiv` or a `mod` does not step through the operand as a matmul's does."""
    return {loop for index in map(index_of, each.results) if index for loop, _ in index.terms}


def before_widening(value: SSAValue) -> SSAValue:
    while isinstance(value.owner, Operation) and value.owner.name in _WIDENING:
        value = value.owner.operands[0]
    return value
