"""Writes an `scf.forall` as a nest of `scf.for`, for compilers that take no parallel loop.

The same is done where the valid shape of a result has to be worked out at run time.
"""

from collections.abc import Sequence

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tiledialect.analysis.buffers import SLICE_PARTS, place_of
from tiledialect.analysis.loops import Loop, carrier_of
from tiledialect.analysis.sizes import Sizes
from tiledialect.analysis.valid_shapes import ValidShapes, yielded_by
from tiledialect.analysis.walks import all_ops
from tiledialect.compute_ops import AccumulatingOp
from tiledialect.diagnostics import TileError
from tiledialect.interfaces import name_of
from tiledialect.ops import AssembleOp, ParallelAssembleOp
from tiledialect.passes.emitter import INDEX, Emitter
from tiledialect.passes.mutation import replace_values
from tiledialect.symbolic.expr import Dims, leaves
from tiledialect.tensors import shape_of
from tiledialect.upstream.ops import groups_of, make


def _read_inits(loop: Loop, sizes: Sizes) -> None:
    """No iteration may see another's writes. One that reads its own tile can stay in place."""
    for position, (argument, init) in enumerate(zip(loop.arguments, loop.inits, strict=True)):
        writes = loop.parallel_writes(position)
        own = [
            place_of(write, sizes) for write in writes if not isinstance(write, ParallelAssembleOp)
        ]
        for use in list(argument.uses):
            user = use.operation
            is_write = user in writes and use.index == 1
            reads_own = user.name == "tensor.extract_slice" and place_of(user, sizes) in own
            if not (is_write or reads_own or user.name == "tensor.dim"):
                user.operands[use.index] = init


def _sequential_write(write: Operation, into: SSAValue) -> Operation:
    if isinstance(write, ParallelAssembleOp):
        return AssembleOp.create(
            operands=[write.operands[0], into, *write.operands[2:]],
            result_types=[into.type],
            properties=write.properties,
        )
    static = {f"static_{part}": write.properties[f"static_{part}"] for part in SLICE_PARTS}
    return make("tensor.insert_slice", groups_of(write) | {"tensor": [into]}, [into.type], static)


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
        insert = _sequential_write(write, written[output])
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


def _entries_computed(op: Operation, valids: ValidShapes) -> Dims:
    """Lists the valid entries that the lowering of an op turns into `index` values."""
    if isinstance(op, AssembleOp | ParallelAssembleOp):
        return valids.written(op)
    if not isinstance(op, AccumulatingOp) or None in map(shape_of, (*op.operands, op.result)):
        return ()
    shapes, shape = list(map(valids.shape, op.operands)), valids.shape(op.result)
    counts = op.valid_iterations([valids[each] for each in op.operands], shapes, shape)
    return tuple([count for loop, count in counts.items() if loop >= len(shape)])


def _loops_that_must_count(ops: Sequence[Operation]) -> list[Loop]:
    """Finds each `scf.forall` whose result has a needed valid shape that only a run can tell."""
    valids, seen, found = ValidShapes(), set[str](), dict[Operation, Loop]()
    pending = [entry for op in ops for entry in _entries_computed(op, valids)]
    while pending:
        for name in sorted({leaf.text for leaf in leaves(pending.pop())} - seen):
            seen.add(name)
            if (origin := valids.carried.get(name) or valids.parallel.get(name)) is None:
                continue
            value, axis = origin
            if (carrier := carrier_of(value)) is None:
                assert isinstance(value.owner, scf.IfOp)
                sources = yielded_by(value.owner, value)
            elif (loop := carrier[0]).is_parallel:
                found[loop.op], sources = loop, [loop.inits[carrier[1]]]
            else:
                sources = [loop.inits[carrier[1]], loop.terminator.operands[carrier[1]]]
            pending += [valids[source][axis] for source in sources]
    return [found[op] for op in ops if op in found]


def count_valid_shapes_in_order(root: Operation) -> None:
    """Runs before any op is lowered. An `scf.for` can carry a valid shape beside its tensor."""
    ops = all_ops(root)
    if not any(isinstance(op, ParallelAssembleOp) for op in ops):
        return
    for found in _loops_that_must_count(ops):
        # An earlier loop may have been its init.
        loop = Loop.of(found.op)
        assert loop is not None
        writes = loop.terminator.regions[0].block.ops
        if loop.counters and all(isinstance(write, ParallelAssembleOp) for write in writes):
            _read_inits(loop, Sizes())
            _sequential(loop)
