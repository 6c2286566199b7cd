"""A block of scalar ops as formulas: the body of a linalg op, of a pad or of a generate."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from types import MappingProxyType
from typing import NamedTuple

from xdsl.dialects import arith, cf, scf, tensor
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.backend.kernels.terms import (
    FALSE,
    TRUE,
    Term,
    affine_of,
    all_of,
    const,
    index,
    load,
    make,
    reindexed,
)
from tiledialect.backend.kernels.translation.builder import Builder
from tiledialect.backend.kernels.translation.elements import constant_of
from tiledialect.backend.kernels.translation.scalars import DIVISIONS, scalar_results
from tiledialect.backend.kernels.translation.values import Value
from tiledialect.runtime.constants import stored
from tiledialect.runtime.faults import Fault, Misfit, Stop
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, Dims, bounds
from tiledialect.symbolic.order import at_most
from tiledialect.tensors import element_of, is_tensor
from tiledialect.upstream.attributes import integer

# For each op that can fail, the condition under which it has.
Failures = Mapping[Operation, Term]


class Scalar(NamedTuple):
    term: Term
    defined: Term = TRUE
    failures: Failures = MappingProxyType({})
    """These may occur on the way to the value. They are harmless if a select leaves it aside."""


def joined(failures: Iterable[Failures], given: Term = TRUE) -> Failures:
    every: dict[Operation, Term] = {}
    for op, condition in (pair for each in failures for pair in each.items()):
        every[op] = every.get(op, FALSE) | (condition & given)
    return {op: condition for op, condition in every.items() if condition is not FALSE}


def forbid(builder: Builder, failures: Failures, sizes: Dims) -> None:
    """Ends the run at an op that fails, for any indices below `sizes`."""
    outer = builder.op
    for op, condition in failures.items():
        # The body of an elementwise op on tensors is no part of the program.
        builder.op = op if outer.is_ancestor(op) else outer
        if isinstance(op, cf.AssertOp):
            builder.forbid(condition, sizes, Stop, (f"an assertion fails: {op.properties['msg']}",))
        elif op.name in DIVISIONS:
            builder.forbid(condition, sizes, Misfit, ("an integer is divided by zero",))
        else:
            builder.forbid(condition, sizes, Misfit, ("an index lies outside the tensor",))
    builder.op = outer


def extent(position: Affine, sizes: Mapping[int, Dim]) -> tuple[Dim, Dim] | None:
    """Returns the least and the greatest value, if the strides' signs are known. No size is 0."""
    least = greatest = position.constant
    for axis, stride in position.terms:
        if bounds(stride)[0] >= 0:
            greatest += stride * (sizes[axis] - 1)
        elif bounds(stride)[1] <= 0:
            least += stride * (sizes[axis] - 1)
        else:
            return None
    return least, greatest


def gathered(
    builder: Builder, source: Value, indices: Sequence[Term], sizes: Mapping[int, Dim]
) -> tuple[Scalar, Term]:
    """Returns the element at these indices, and whether they are inside the tensor."""
    known: dict[int, Affine] = {}
    for axis, position in enumerate(map(affine_of, indices)):
        ends = None if position is None else extent(position, sizes)
        if position and ends and at_most(0, ends[0]) and at_most(ends[1] + 1, source.shape[axis]):
            known[axis] = position
    others = {axis: term for axis, term in enumerate(indices) if axis not in known}
    inside = all_of(term.compare("ult", index(source.shape[axis])) for axis, term in others.items())

    def element(term: Term) -> Term:
        if not others or not (term.axes or any(bounds(source.shape[a])[0] < 1 for a in others)):
            return reindexed(term, known)
        if term.op in ("const", "undefined") or inside is FALSE:
            return make("undefined", term.type) if term.axes else term
        # Outside the tensor, and in an empty one, the load goes to the start of the buffer.
        buffer, place = builder.stored(term, source.shape).detail
        rest = place.at({**known, **dict.fromkeys(others, Affine())})
        strides = {axis: stride for axis in others if (stride := place.stride(axis)) != 0}
        offsets = [others[axis] * index(stride) for axis, stride in strides.items()]
        if any(bounds(source.shape[axis])[0] < 1 for axis in others):
            offsets, rest = [*offsets, index(rest)], Affine()
        if not offsets:
            return load(buffer, rest)
        return load(buffer, rest, inside.select(reduce(Term.__add__, offsets), const(0, "i64")))

    return Scalar(element(source.data), element(source.defined)), inside


def selected(condition: Scalar, then: Scalar, otherwise: Scalar) -> Scalar:
    chosen, known = condition.term, condition.defined
    failures = [
        condition.failures,
        joined([then.failures], chosen & known),
        joined([otherwise.failures], ~chosen & known),
    ]
    defined = known & chosen.select(then.defined, otherwise.defined)
    return Scalar(chosen.select(then.term, otherwise.term), defined, joined(failures))


def computed(op: Operation, operands: Sequence[Scalar]) -> list[Scalar]:
    """Translates an op of `arith`, `math` or `affine` on scalars."""
    if isinstance(op, arith.SelectOp):
        return [selected(*operands)]
    defined = all_of(each.defined for each in operands)
    failures = [each.failures for each in operands]
    if op.name in DIVISIONS:
        failures.append({op: operands[1].term.compare("eq", 0) & defined})
    terms = scalar_results(op, [each.term for each in operands])
    return [Scalar(term, defined, joined(failures)) for term in terms]


class BodyTranslator:
    """`indices` has the value of each loop, and `sizes` the size of each axis that they name."""

    def __init__(
        self, builder: Builder, indices: Sequence[Affine] = (), sizes: Mapping[int, Dim] = {}
    ) -> None:
        self._builder, self._indices, self._sizes = builder, indices, sizes
        self._values: dict[SSAValue, Scalar] = {}
        self.assertions: Failures = {}

    def __getitem__(self, value: SSAValue) -> Scalar:
        if value not in self._values:
            outside = self._builder.shared(self._builder[value])
            self._values[value] = Scalar(outside.data, outside.mask)
        return self._values[value]

    def run(self, block: Block, arguments: Sequence[Scalar], taken: Term = TRUE) -> list[Scalar]:
        """Returns the operands of the terminator."""
        self._values.update(zip(block.args, arguments, strict=True))
        *ops, last = block.ops
        for op in ops:
            self._values.update(zip(op.results, self.results(op, taken), strict=True))
        return [self[value] for value in last.operands]

    def results(self, op: Operation, taken: Term = TRUE) -> Sequence[Scalar]:
        builder = self._builder
        if op.name == "linalg.index":
            return [Scalar(index(self._indices[integer(op, "dim")]))]
        if isinstance(op, scf.IfOp):
            return self._branch(op, taken)
        if isinstance(op, tensor.DimOp):
            return [Scalar(index(size_along(builder, builder[op.source], self[op.index].term)))]
        if isinstance(op, tensor.ExtractOp):
            indices, source = (
                [self[each] for each in op.indices],
                builder.shared(builder[op.tensor]),
            )
            element, inside = gathered(builder, source, [i.term for i in indices], self._sizes)
            known = all_of(each.defined for each in indices)
            failures = joined([*[each.failures for each in indices], {op: ~inside & known}])
            return [Scalar(element.term, known & element.defined, failures)]
        if op.regions or any(map(is_tensor, (*op.operands, *op.results))):
            raise Fault(f"the back end cannot compile {op.name} for each element")
        if isinstance(op, arith.ConstantOp) and (number := stored(op)) is not None:
            return [Scalar(constant_of(number, element_of(op.result)))]
        operands = [self[value] for value in op.operands]
        if isinstance(op, cf.AssertOp):
            holds, defined, failures = operands[0]
            failing = joined([failures, {op: ~holds & defined}], taken)
            self.assertions = joined([self.assertions, failing])
            return []
        if not op.results:
            raise Fault(f"the back end cannot compile {op.name} for each element")
        return computed(op, operands)

    def _branch(self, op: scf.IfOp, taken: Term) -> list[Scalar]:
        """Computes both sides, and selects."""
        condition = self[op.cond]
        sides = [
            self.run(region.block, (), taken & condition.defined & here) if region.blocks else []
            for region, here in zip(op.regions, (condition.term, ~condition.term), strict=True)
        ]
        return [selected(condition, *choices) for choices in zip(*sides, strict=True)]

    def check(self, results: Iterable[Scalar], sizes: Dims) -> None:
        failures = joined([self.assertions, *[each.failures for each in results]])
        forbid(self._builder, failures, sizes)


def size_along(builder: Builder, source: Value, axis: Term) -> Dim:
    if axis.axes:
        raise Fault("the back end cannot compile a tensor.dim whose axis differs between elements")
    number, rank = builder.number(axis), len(source.shape)
    builder.require([number, rank - 1 - number], source.shape, " has no axis ", (number,))
    if isinstance(number, int):
        return source.shape[number] if 0 <= number < rank else 0
    size = index(0)
    for position, each in enumerate(source.shape):
        size = axis.compare("eq", position).select(index(each), size)
    return builder.number(size)
