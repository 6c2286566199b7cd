"""A gather of one element from each row, as a loss has for its labels, needs no whole row.

It moves back through the ops that wait for a reduction of the row, and then becomes a reduction
itself, which can share their loop.
"""

from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import i64
from xdsl.dialects.linalg.ops import IndexOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from tiledialect.arithmetic.scalars import Scalars
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.generics import generic
from tiledialect.passes.mutation import erase_unused
from tiledialect.passes.normalize.reads import compute_in_gather, elementwise_maker, read_captured
from tiledialect.passes.normalize.sums import spread_inputs
from tiledialect.schedule.sites import gathered_read
from tiledialect.schedule.streaming.terms import Graph
from tiledialect.schedule.tileable import Tileable
from tiledialect.symbolic.expr import Dims, minimum
from tiledialect.tensors import element_kind

_DEEPEST = 4


def _waits(graph: Graph, value: SSAValue, depth: int = _DEEPEST) -> bool:
    """Tells whether the value is computed from a tensor of its shape and from a reduction."""
    if not depth or (maker := elementwise_maker(value, graph.valids)) is None:
        return False
    operands = zip(maker.op.operands[:-1], maker.op.regions[0].block.args, strict=False)
    shape_of = graph.valids.shape
    alike = [v for v, each in operands if each.first_use and shape_of(v) == shape_of(value)]
    is_spread = any(spread_inputs(graph, maker.op))
    return any(is_spread or _waits(graph, each, depth - 1) for each in alike)


def _loops_of(graph: Graph, extract: tensor.ExtractOp, loops: Dims) -> list[int | None]:
    """Gives the loop along each axis of the tensor. An axis that data picks gets a new loop."""
    found: list[int | None] = []
    for index, size in zip(extract.indices, graph.valids.shape(extract.tensor), strict=True):
        read = gathered_read(index, size, loops, graph.valids)
        loop = read and read._replace(clipped=False).loop
        is_unit = (graph.valids.index(index), size) == (0, 1)
        found.append(None if is_unit else len(loops) if loop is None else loop)
    return found


def _is_pick(graph: Graph, extract: tensor.ExtractOp, loops: Dims) -> bool:
    along = _loops_of(graph, extract, loops)
    has_all = all(loop in along for loop, size in enumerate(loops) if size != 1)
    is_plain = has_all and len(set(along) - {None}) == len(along) - along.count(None)
    return (
        is_plain and along.count(len(loops)) == 1 and element_kind(extract.result.type) == "float"
    )


def _as_reduction(graph: Graph, gather: Tileable, extract: tensor.ExtractOp) -> None:
    op, loops = gather.op, gather.sizes
    emit, along = Emitter(op, graph.valids, None), _loops_of(graph, extract, loops)
    index, given = extract.indices[along.index(len(loops))], op.regions[0].block
    needed, ops = {index}, list[Operation]()
    for each in reversed(list(given.ops)):
        if needed.intersection(each.results):
            ops.insert(0, each)
            needed.update(value for inner in each.walk() for value in inner.operands)
    read = [argument for argument in given.args if argument in needed]

    def label(block: Block) -> SSAValue:
        values = dict[SSAValue, SSAValue](zip(read, block.args, strict=False))
        block.add_ops([each.clone(values) for each in ops])
        return Scalars(block, i64).retyped(values.get(index, index), i64)

    def picked(block: Block) -> SSAValue:
        add = Scalars(block, i64)
        is_here = add.compare("eq", add.retyped(add(IndexOp(len(loops))), i64), block.args[1])
        return add(arith.SelectOp(is_here, block.args[0], block.args[2]))

    def zero(block: Block) -> SSAValue:
        add = Scalars(block, extract.result.type)
        return add.retyped(add.number(0), extract.result.type)

    inputs = [
        (op.operands[a.index], [i and i.loop for i in gather.space.operands[a.index]]) for a in read
    ]
    labels = generic(emit, inputs, emit.empty(loops, i64), label)
    lengths = dict(zip(along, graph.valids.shape(extract.tensor), strict=True))
    rows = tuple([lengths.get(loop, 1) for loop in range(len(loops))])
    if rows != loops:
        # Nothing says that there is a label for each row.
        origin, common = (0,) * len(rows), tuple(map(minimum, rows, loops))
        others = generic(emit, [], emit.empty(rows, i64), lambda b: Scalars(b, i64).number(0))
        labels = emit.assemble(emit.view(labels, origin, common, common), others, origin)
    start = generic(emit, [], emit.empty((*rows, 1), extract.result.type), zero)
    inputs = [(extract.tensor, along), (labels, [*range(len(loops))])]
    found = generic(emit, inputs, start, picked, [*range(len(loops)), None])
    inside = emit.at(extract)
    at = [inside(IndexOp(loop)) for loop in range(len(loops))]
    # A label outside its row leaves the last axis, and so fails wherever it did before.
    is_in_row = inside(arith.CmpiOp(index, emit.index(lengths[len(loops)]), "ult"))
    at.append(inside(arith.SelectOp(is_in_row, emit.index(0), emit.index(1))))
    extract.result.replace_all_uses_with(inside(tensor.ExtractOp(found, at, extract.result.type)))
    Rewriter.erase_op(extract)


def pick_by_reductions(graph: Graph, op: Operation) -> bool:
    """Returns whether the op had such a gather."""

    def picks() -> list[tensor.ExtractOp]:
        extracts = [each for each in block.ops if isinstance(each, tensor.ExtractOp)]
        return [each for each in extracts if _is_pick(graph, each, loops)]

    is_gather = op.name == "linalg.generic" and any(
        isinstance(each, tensor.ExtractOp) for each in op.regions[0].block.ops
    )
    gather = graph.structured(op) if is_gather else None
    if gather is None or "reducing" in gather.space.kinds:
        return False
    loops = gather.sizes
    block, accesses = op.regions[0].block, [i for access in gather.space.operands for i in access]
    if not all(
        i is not None and (i.loop is not None or not (i.terms or i.constant)) for i in accesses
    ):
        return False
    if len(found := picks()) != 1 or not (
        found[0].tensor.has_one_use() and _waits(graph, found[0].tensor)
    ):
        return False
    while waiting := [each for each in picks() if _waits(graph, each.tensor)]:
        maker = elementwise_maker(waiting[0].tensor, graph.valids)
        assert maker is not None
        compute_in_gather(waiting[0], maker, graph.valids)
    for extract in picks():
        _as_reduction(graph, gather, extract)
    erase_unused(op)
    read_captured(op, gather.sizes, graph.valids)
    return True
