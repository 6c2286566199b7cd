"""Writes an `scf.forall` as a nest of `scf.for`, for compilers that take no parallel loop."""

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tiledialect.analysis.loops import Loop
from tiledialect.analysis.sizes import Sizes
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.diagnostics import TileError
from tiledialect.interfaces import name_of
from tiledialect.passes.emitter import INDEX, Emitter
from tiledialect.passes.mutation import replace_values
from tiledialect.symbolic.expr import Dims
from tiledialect.upstream.ops import groups_of, make
from tiledialect.upstream.syntax.parts import mixed

_SLICE_PARTS = ("offsets", "sizes", "strides")


def _place(op: Operation, sizes: Sizes) -> list[Dims]:
    groups = groups_of(op)
    return [tuple(map(sizes.index, mixed(op, f"static_{p}", groups[p]))) for p in _SLICE_PARTS]


def _read_inits(loop: Loop, sizes: Sizes) -> None:
    """No iteration may see another's writes. One that reads its own tile can stay in place."""
    for position, (argument, init) in enumerate(zip(loop.arguments, loop.inits, strict=True)):
        writes = loop.parallel_writes(position)
        own = [_place(write, sizes) for write in writes]
        for use in list(argument.uses):
            user = use.operation
            is_write = user in writes and use.index == 1
            reads_own = user.name == "tensor.extract_slice" and _place(user, sizes) in own
            if not (is_write or reads_own or user.name == "tensor.dim"):
                user.operands[use.index] = init


def _sequential(loop: Loop) -> None:
    emit, carried = Emitter(loop.op, ValidShapes(), None), loop.inits
    ranges = [
        [emit.index(n) if isinstance(n, int) else n for n in counter[1:]]
        for counter in loop.counters
    ]
    replacements: dict[SSAValue, SSAValue] = {}
    for counter, (lower, upper, step) in zip(loop.counters, ranges, strict=True):
        body = Block([end := scf.YieldOp()], arg_types=[INDEX, *loop.op.result_types])
        nested = scf.ForOp(lower, upper, step, carried, body)
        nested.location = end.location = loop.op.location
        emit.add(nested)
        if emit.op is loop.op:
            nested.attributes = dict(loop.op.attributes)
            replacements.update(zip(loop.op.results, nested.results, strict=True))
        else:
            emit.op.operands = nested.results
        replacements[counter.value], *carried = body.args
        emit = emit.at(end)
    replacements.update(zip(loop.arguments, carried, strict=True))

    written = dict(zip(loop.arguments, carried, strict=True))
    writes = list(loop.terminator.regions[0].block.ops)
    for write in writes:
        output = write.operands[1]
        groups = groups_of(write) | {"tensor": [written[output]]}
        static = {f"static_{part}": write.properties[f"static_{part}"] for part in _SLICE_PARTS}
        insert = make("tensor.insert_slice", groups, [output.type], static)
        insert.location, insert.attributes = write.location, dict(write.attributes)
        written[output] = emit.add(insert).results[0]
    emit.op.operands = list(written.values())
    Rewriter.erase_op(loop.terminator)
    assert emit.op.parent is not None
    Rewriter.inline_block(
        loop.body, InsertPoint.at_start(emit.op.parent), [replacements[a] for a in loop.body.args]
    )
    replace_values(replacements)
    Rewriter.erase_op(loop.op)


def lower_foralls(root: Operation) -> None:
    """All tile ops must have been lowered."""
    ops, sizes = [op for op in all_ops(root) if op.name == "scf.forall"], Sizes()
    for loop in filter(None, map(Loop.of, ops)):
        if not loop.counters:
            raise TileError.at(loop.op, "an scf.forall without a loop cannot become an scf.for")
        for write in loop.terminator.regions[0].block.ops:
            if write.name != "tensor.parallel_insert_slice":
                raise TileError.at(write, f"'{name_of(write)}' op: it has no form for an scf.for")
        _read_inits(loop, sizes)
    for loop in filter(None, map(Loop.of, ops)):
        _sequential(loop)
