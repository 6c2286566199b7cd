"""Rewrites sums so that they can stream, as `reassociate=true` allows. See docs/streaming.md."""

from collections.abc import Callable
from math import inf

from xdsl.dialects.func import FuncOp
from xdsl.dialects.linalg.ops import GenericOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tiledialect.analysis.equal_sizes import with_equal_sizes
from tiledialect.analysis.structure import structured
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.diagnostics import collect
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.lowering.computes import as_generic
from tiledialect.passes.mutation import erase_unused
from tiledialect.passes.normalize.headroom import make_headroom, may_be_reordered
from tiledialect.passes.normalize.picks import pick_by_reductions
from tiledialect.passes.normalize.softmax import decomposed_softmax
from tiledialect.passes.normalize.sums import from_zero, scale_afterwards, spread_inputs
from tiledialect.schedule.streaming.streams import Stream, streams_in
from tiledialect.schedule.streaming.terms import Graph, reduced_loops
from tiledialect.schedule.tileable import blocks_to_plan
from tiledialect.symbolic.products import product
from tiledialect.tensors import is_tensor, shape_of, space_name


def _generalize(block: Block, valids: ValidShapes) -> None:
    """Turns ops into `linalg.generic`s, whose bodies the later steps read and change."""
    for op in list(block.ops):
        tensors = list(filter(is_tensor, (*op.operands, *op.results)))
        is_softmax = op.name == "linalg.softmax"
        if not is_softmax and (op.regions or structured(op) is None):
            continue
        if op.attributes or len(op.results) != 1 or len(tensors) <= len(op.operands):
            continue
        # A softmax only overwrites its `outs`.
        read = op.operands[:1] if is_softmax else tensors
        is_plain = all(shape_of(v) is not None and space_name(v) == "undecided" for v in tensors)
        if is_plain and all(map(valids.is_full, read)):
            emit = Emitter(op, valids, None)
            new = (decomposed_softmax if is_softmax else as_generic)(emit, op)
            new.name_hint = op.results[0].name_hint
            op.results[0].replace_all_uses_with(emit.cast(new, op.results[0].type))
            Rewriter.erase_op(op)


def _copy_row_ops(stream: Stream) -> None:
    """In the loop, these ops see the maximum so far. Their other users need the last one."""
    values = dict[SSAValue, SSAValue]()
    for op in stream.rows:
        Rewriter.insert_op(op.clone(values), InsertPoint.after(op))
    for op in (*stream.terms, *stream.sums):
        op.operands = [values.get(value, value) for value in op.operands]


def _drop_unused_results(op: Operation) -> None:
    """PyTorch exports an argmax beside each maximum."""
    unused, block = op.results[1:], op.regions[0].block
    if not unused or any(each.first_use for each in unused) or not isinstance(op, GenericOp):
        return
    assert block.last_op is not None
    block.last_op.operands = block.last_op.operands[:1]
    erase_unused(op)
    for argument in block.args[-len(unused) :]:
        block.erase_arg(argument)
    maps, start = op.indexing_maps.data[: -len(unused)], op.outputs[0]
    new = GenericOp(op.inputs, [start], op.detach_region(0), maps, op.iterator_types, [start.type])
    op.results[0].replace_all_uses_with(Emitter(op, ValidShapes(), None)(new))
    Rewriter.erase_op(op)


def _sink_row_ops(graph: Graph) -> None:
    """Moves the ops that compute one number for each row down to their first user.

    The reduction behind them can then end the same loop as a later sum.
    """
    rows: dict[Operation, None] = {}
    for op in graph.block.ops:
        tileable = graph.structured(op)
        if (tileable and not reduced_loops(tileable)) or op.name == "tile.reshape":
            count = product(graph.valids.shape(op.results[0]))
            for value in (
                v for v in op.operands if is_tensor(v) and isinstance(v.owner, Operation)
            ):
                maker = graph.structured(value.owner)
                is_row = value.owner in rows or (
                    maker and value.owner.name in _REDUCTIONS and reduced_loops(maker)
                )
                if is_row and product(graph.valids.shape(value)) == count:
                    rows[op] = None
    places: dict[Operation, tuple[float, ...]] = {op: (n, inf) for op, n in graph.positions.items()}
    for serial, op in enumerate(reversed(rows)):
        if users := [user for result in op.results for user in graph.users(result)]:
            first = min(users, key=places.__getitem__)
            graph.block.insert_op_before(graph.block.detach_op(op), first)
            # It goes behind those that have moved there earlier.
            places[op] = *places[first][:-1], serial, inf


_REDUCTIONS = ("linalg.generic", "linalg.reduce")


def _move_behind_sums(
    block: Block,
    valids: ValidShapes,
    may_move: Callable[[Operation, Operation], bool],
    is_condition: bool,
) -> list[dict[Operation, Operation]]:
    """`may_move` is asked about an op and the reduction that its input comes from.

    For each input that has moved, returns the scalar op that now scales each of its sums.
    """
    graph, moved = Graph(block, valids), []
    for op in reversed(list(block.ops)):
        for position, reduction in reversed(list(spread_inputs(graph, op))) if op.parent else ():
            if not (op.parent and op.results[0].first_use and may_move(op, reduction)):
                continue
            if (steps := scale_afterwards(graph, op, position, is_condition)) is not None:
                if op.parent and not op.results[0].first_use:
                    Rewriter.erase_op(op)
                graph = Graph(block, valids)
                moved.append(steps)
    return moved


def _normalise_afterwards(block: Block, valids: ValidShapes) -> dict[Operation, Operation]:
    """Moves only a softmax's divisor and its kin. Without other factors, terms may overflow."""
    with collect():
        streams = {op: each for each in streams_in(Graph(block, valids)) for op in each.parts}

    def is_normaliser(op: Operation, reduction: Operation) -> bool:
        sums = streams[op].sums if op in streams else {}
        return reduction in sums and sums[reduction][1].is_normaliser

    # Of several that scale one sum, the last to move is the first to be applied.
    moved = _move_behind_sums(block, valids, is_normaliser, False)
    return {total: step for steps in moved for total, step in steps.items()}


def _reassociate(function: FuncOp, block: Block, valids: ValidShapes) -> bool:
    """Returns whether a sum can now share a loop that it could not before."""
    _generalize(block, valids)
    graph = Graph(block, valids)
    for op in list(block.ops):
        pick_by_reductions(graph, op)
    erase_unused(function)
    reordered = set(filter(may_be_reordered, block.ops))
    _move_behind_sums(block, valids, lambda op, reduction: True, True)
    erase_unused(function)
    steps = _normalise_afterwards(block, valids)
    erase_unused(function)
    streams = streams_in(graph := Graph(block, valids))
    for stream in streams:
        _copy_row_ops(stream)
    for op in [op for stream in streams for op in stream.sums]:
        from_zero(graph, op)
    for stream in streams:
        _drop_unused_results(stream.maximum.op)
    erase_unused(function)
    with collect():
        for stream in streams_in(graph := Graph(block, valids)) if streams else ():
            make_headroom(graph, stream, reordered, steps)
            graph = Graph(block, valids)
    _sink_row_ops(Graph(block, valids))
    return bool(streams)


def reassociate(function: FuncOp) -> None:
    """A function in which nothing is found stays as it is."""
    given = function.body.clone()
    blocks = blocks_to_plan(function)
    if not sum(_reassociate(function, block, with_equal_sizes(block)) for block in blocks):
        function.detach_region(function.body).erase()
        function.add_region(given)
