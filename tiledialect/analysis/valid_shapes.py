"""The valid shape of each value, as expressions over the symbols."""

from collections.abc import Iterable, Sequence
from itertools import count

from xdsl.dialects import tensor
from xdsl.dialects.builtin import ArrayAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, BlockArgument, Operation, OpResult, SSAValue

from tiledialect.analysis.walks import solve
from tiledialect.attributes import VALID, DimsAttr
from tiledialect.compute_ops import ComputeOp, ConcatOp
from tiledialect.geometry.valid import (
    Reach,
    clamp_valid,
    concat_offsets,
    join_valid,
    loop_valid,
    reshape_valid,
)
from tiledialect.interfaces import is_upstream_elementwise
from tiledialect.ops import AssembleOp, CopyOutOp, MoveOp, ReshapeOp, ViewOp, assemble_chain
from tiledialect.symbolic.expr import Dim, Dims, Unnamed, constants, minimum, within_limits
from tiledialect.tensors import is_tensor, shape_of

_LABELS = count()


def valid_attribute(value: SSAValue) -> Attribute | None:
    """What `tile.valid` says of an argument or a result. An op may give a list, one a result."""
    if isinstance(value, OpResult):
        stated = value.op.attributes.get(VALID)
        if isinstance(stated, ArrayAttr) and len(stated) == len(value.op.results):
            stated = stated.data[value.index]
        return stated
    assert isinstance(value, BlockArgument)
    function = value.block.parent_op()
    if isinstance(function, FuncOp) and value.block is function.body.first_block:
        attributes = function.arg_attrs.data if function.arg_attrs else ()
        if value.index < len(attributes):
            return attributes[value.index].data.get(VALID)
    return None


def stated_valid(value: SSAValue) -> Dims | None:
    """The valid shape of a value where the IR spells it out."""
    if type(op := value.owner) is ViewOp or type(op) is ReshapeOp:
        return op.stated_valid
    stated = valid_attribute(value)
    return stated.data if isinstance(stated, DimsAttr) else None


def valid_trips(
    op: ComputeOp, valids: Sequence[Dims], shapes: Sequence[Dims], result: Dims
) -> dict[int, Dim]:
    """For each loop of the op, how many trips are valid. The first ones are the result's axes."""
    if isinstance(op, ConcatOp):
        offsets = concat_offsets(shapes, op.joined_axis(len(result)))
        return dict(enumerate(join_valid((0,) * len(result), zip(valids, offsets, strict=True))))
    valids = [shapes[i] if op.ignores(i) else valid for i, valid in enumerate(valids)]
    return loop_valid(valids, shapes, op.loops(list(map(len, shapes)), len(result)), result)


def _carries_valid(op: object) -> bool:
    return isinstance(op, MoveOp | ComputeOp | CopyOutOp | tensor.CastOp) or (
        isinstance(op, Operation) and is_upstream_elementwise(op)
    )


class ValidShapes:
    """Computes on demand and remembers. It stays right across rewrites that keep valid shapes.

    What the IR cannot spell (the size of a `?` axis, an expression past the limits) becomes an
    `Unnamed` symbol. An unranked tensor has the valid shape `()` unless one is stated.
    """

    def __init__(self) -> None:
        self._valid: dict[SSAValue, Dims] = {}
        self._reaches: dict[SSAValue, list[Reach]] = {}
        self._shapes: dict[SSAValue, Dims] = {}
        self.axes: dict[str, tuple[SSAValue, int]] = {}
        """For each unnamed symbol that is the size of a `?` axis, that axis."""

    def __getitem__(self, value: SSAValue) -> Dims:
        if (known := self._valid.get(value)) is not None:
            return known
        return solve(value, self._valid, self._needs, self._compute)

    def shape(self, value: SSAValue) -> Dims:
        """The shape, with a symbol for each `?` axis."""
        if (known := self._shapes.get(value)) is None:
            sizes = enumerate(shape_of(value) or ())
            known = tuple([self._unnamed((value, i)) if n is None else n for i, n in sizes])
            self._shapes[value] = known
        return known

    def written(self, op: AssembleOp) -> Dims:
        """The part of its tile that an assemble writes."""
        if (stated := op.stated_valid) is not None:
            return stated
        valid, rank = self[op.operands[0]], len(op.offset.data)
        return valid if len(valid) == rank else tuple([self._unnamed() for _ in range(rank)])

    def derived(self, op: ViewOp | ReshapeOp) -> Dims:
        """The valid shape that the op would have if it stated none."""
        source, shape = op.operands[0], self.shape(op.results[0])
        valid, source_shape = self[source], self.shape(source)
        if shape_of(source) is None:
            return self._unknown(shape)
        if isinstance(op, ViewOp):
            return clamp_valid(valid, op.offset.data, shape)
        old, new = constants(source_shape), constants(shape)
        if old is not None and new is not None and shape_of(op.result) is not None:
            return reshape_valid(valid, old, new)
        return shape if valid == source_shape else self._unknown(shape)

    def _unnamed(self, axis: tuple[SSAValue, int] | None = None) -> Dim:
        symbol = Unnamed(str(next(_LABELS)))
        if axis is not None:
            self.axes[symbol.text] = axis
        return symbol

    def _unknown(self, shape: Dims) -> Dims:
        return tuple([minimum(self._unnamed(), size) for size in shape])

    def _needs(self, value: SSAValue) -> Iterable[SSAValue]:
        op = value.owner
        if type(op) is AssembleOp:
            base, chain = assemble_chain(value, self._reaches)
            return [base, *[write.operands[0] for write in chain if write.stated_valid is None]]
        if stated_valid(value) is None and _carries_valid(op):
            assert isinstance(op, Operation)
            return filter(is_tensor, op.operands)
        return ()

    def _compute(self, value: SSAValue) -> Dims:
        if (stated := stated_valid(value)) is not None:
            return stated
        if shape_of(value) is None:
            return ()
        valid = self._by_rule(value)
        if all(map(within_limits, valid)):
            return valid
        unknown = self._unknown(self.shape(value))
        return tuple([v if within_limits(v) else u for v, u in zip(valid, unknown, strict=True)])

    def _by_rule(self, value: SSAValue) -> Dims:
        op, shape = value.owner, self.shape(value)
        if type(op) is AssembleOp:
            return self._joined(value)
        if type(op) is ViewOp or type(op) is ReshapeOp:
            return self.derived(op)
        if type(op) is tensor.EmptyOp:
            return (0,) * len(shape)
        if not _carries_valid(op):
            return shape
        assert isinstance(op, Operation)
        operands = [operand for operand in op.operands if is_tensor(operand)]
        if any(shape_of(operand) is None for operand in operands):
            return self._unknown(shape)
        valids, shapes = [self[operand] for operand in operands], list(map(self.shape, operands))
        if valids == shapes:
            return shape
        if isinstance(op, ComputeOp):
            trips = valid_trips(op, valids, shapes, shape)
            return tuple([trips[axis] for axis in range(len(shape))])
        if any(len(valid) != len(shape) for valid in valids):
            return self._unknown(shape)
        return tuple(map(minimum, *valids)) if valids[1:] else valids[0]

    def _joined(self, value: SSAValue) -> Dims:
        base, chain = assemble_chain(value, self._reaches)
        if base in self._reaches:
            reaches = [reach.copy() for reach in self._reaches[base]]
        else:
            reaches = [Reach() for _ in self[base]]
            for reach, entry in zip(reaches, self[base], strict=True):
                reach.add(entry, 0)
        for op in chain:
            for reach, entry, start in zip(reaches, self.written(op), op.offset.data, strict=True):
                reach.add(entry, start)
        self._reaches[value] = reaches
        return tuple([reach.total() for reach in reaches])
