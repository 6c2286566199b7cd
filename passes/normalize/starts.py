"""Rewrites `C += A B` as `C + A B`, for a matrix unit whose accumulators cannot be loaded."""

from xdsl.dialects import arith
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr
from xdsl.dialects.linalg.ops import GenericOp
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.analysis.structure import StructuredOp, structured
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.arithmetic.scalars import Scalars, working_type
from tiledialect.compute_ops import MatmulOp
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.generics import generic
from tiledialect.passes.normalize.replacing import filled, replace, unpadded
from tiledialect.passes.tiling.rows import reassociated
from tiledialect.schedule.tileable import Tileable, constant_maker
from tiledialect.target.assignment import input_types
from tiledialect.target.description import Target
from tiledialect.tensors import element_kind, element_of


def _needs_a_path(view: StructuredOp, found: Tileable, target: Target) -> bool:
    """Tells whether a matrix unit could run the op, if only a path led to its accumulators."""
    assert view.contraction is not None
    elements, groups = input_types(view.op, found.space), view.contraction.groups
    able = [
        unit
        for unit in target.units
        if unit.runs == "contraction"
        and unit.lacks(elements) is None
        and all(
            group or n == 1 for group, n in zip(groups, unit.on(elements).multiple, strict=False)
        )
    ]
    return bool(able) and all(target.route(target.home, unit.writes) is None for unit in able)


def _is_spread(view: StructuredOp, valids: ValidShapes) -> bool:
    """Tells whether the start is a fill or a bias, from which a unit starts without a path."""
    op = view.inits[0].owner
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, DenseIntOrFPElementsAttr):
        return bool(view.op.regions) and op.value.is_splat()
    return constant_maker(view.inits[0], valids) is not None


def _make_fill(start: SSAValue) -> None:
    """A generic that yields a constant counts as a fill only if the constant stands outside it."""
    if isinstance(op := start.owner, GenericOp) and op.parent is not None:
        *constants, _ = op.body.block.ops
        if len(constants) == 1 and isinstance(constants[0], arith.ConstantOp):
            op.parent.insert_op_before(op.body.block.detach_op(constants[0]), op)


def _may_reorder(view: StructuredOp, reassociates: bool) -> bool:
    """A promise that no sum overflows need not hold for the new partial sums."""
    step = view.accumulation()
    if step is not None and isinstance(step.combiner, arith.AddiOp):
        return not step.combiner.overflow_flags.data
    return reassociates and step is not None and isinstance(step.combiner, arith.AddfOp)


def _from_zero(emit: Emitter, op: Operation, start: SSAValue) -> SSAValue:
    element, shape, summing = element_of(start), emit.shape(start), op.clone()
    if isinstance(op, MatmulOp):
        summing.operands = op.operands[:-1]
    else:
        zeros = emit.cast(filled(emit, shape, element, 0), start.type)
        summing.operands = [*op.operands[:-1], zeros]
    total = emit(summing)

    def added(block: Block) -> SSAValue:
        add = Scalars(block, element)
        if element_kind(element) == "float":
            return add(reassociated(arith.AddfOp, *block.args[:2]))
        signless = [add.retyped(each, working_type(element)) for each in block.args[:2]]
        return add.retyped(add.binary("add", *signless), element)

    inputs = [(each, range(len(shape))) for each in (start, total)]
    return generic(emit, inputs, emit.empty(shape, element), added)


def add_starts_afterwards(
    root: Operation, valids: ValidShapes, target: Target | None, reassociates: bool
) -> None:
    """This is exact for integers. Floats are rounded otherwise, so they need `reassociates`."""
    for op in all_ops(root):
        view = structured(op)
        if not (view and view.inits and view.contraction and (found := unpadded(op, valids))):
            continue
        if target is not None and not _needs_a_path(view, found, target):
            continue
        _make_fill(view.inits[0])
        if not _is_spread(view, valids) and _may_reorder(view, reassociates):
            emit = Emitter(op, valids, None)
            replace(emit, op, _from_zero(emit, op, view.inits[0]))
