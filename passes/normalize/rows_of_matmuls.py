"""Merges the axes that are all rows, or all columns, of one contraction, and of the ops after it.

`[64, 197, 768] x [768, 768]` becomes `[12608, 768] x [768, 768]`. Blocks are powers of two, so 197
rows would waste a quarter of each, and two axes of rows could not be one box for the copy engine.
"""

from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import AffineMapAttr
from xdsl.dialects.linalg.ops import FillOp, GenericOp
from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineExpr, AffineMap
from xdsl.rewriter import Rewriter

from tiledialect.analysis.aliasing import unreshaped
from tiledialect.analysis.equal_sizes import with_equal_sizes
from tiledialect.analysis.structure import contraction_of
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.ops import ViewOp
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.mutation import erase_unused
from tiledialect.schedule.tileable import Tileable, blocks_to_plan
from tiledialect.symbolic.expr import Dims, constants
from tiledialect.symbolic.products import matching_axes, product
from tiledialect.tensors import element_of, is_tensor, space_name
from tiledialect.upstream.structured import structure_of


def _is_strided(value: SSAValue, valids: ValidShapes) -> bool:
    """Tells whether the value is a slice or a transpose, whose axes merge only in a copy."""
    op = unreshaped(value).owner
    if isinstance(op, ViewOp):
        # A view of all of an argument only gives its `?` axes other names.
        return (
            isinstance(op.source.owner, Operation)
            or any(valids.offset(op))
            or op.source.type != op.result.type
        )
    if not isinstance(op, Operation) or (tileable := Tileable.find(op, valids)) is None:
        return False
    return tileable.space.only_moves and any(map(is_tensor, op.operands[:-1]))


def _axes_of(run: Sequence[int], each: AffineMap) -> range | None:
    """Finds the axes that have these loops. An operand must have none, or all side by side."""
    plain = list(map(AffineExpr.dimension, run))
    used = [axis for axis, expr in enumerate(each.results) if expr.used_dims() & set(run)]
    axes = range(used[0], used[0] + len(run)) if used else range(0)
    return axes if used == list(axes) and [each.results[i] for i in axes] in (plain, []) else None


def _may_merge(op: GenericOp, run: Sequence[int], valids: ValidShapes) -> bool:
    axes = [_axes_of(run, each) for each in structure_of(op).maps]
    pairs = zip(op.operands, axes, strict=True)
    return all(own is not None and not (own and _is_strided(value, valids)) for value, own in pairs)


def _runs(op: GenericOp, loops: Sequence[int], valids: ValidShapes) -> Iterator[list[int]]:
    """Splits the loops, in their order, into the longest runs that can be merged."""
    run: list[int] = []
    for loop in loops:
        if run and not _may_merge(op, [*run, loop], valids):
            yield run
            run = []
        run.append(loop)
    yield run


def _reshaped(emit: Emitter, value: SSAValue, shape: Dims) -> SSAValue:
    source = unreshaped(value)
    if isinstance(op := source.owner, EmptyOp):
        return emit.empty(shape, element_of(value))
    if isinstance(op, FillOp):
        room = emit.empty(shape, element_of(value))
        return emit(FillOp([op.operands[0]], [room], [room.type]))
    source = source if emit.valids.is_full(source) else value
    if emit.valids.shape(source) == shape:
        return source
    return emit.reshape(source, shape, None if constants(shape) is not None else shape)


def _merge(op: GenericOp, runs: Sequence[Sequence[int]], valids: ValidShapes) -> SSAValue:
    """Returns the new result. The old one's users get a reshape of it."""
    emit, (old,), maps = Emitter(op, valids, None), op.results, structure_of(op).maps
    dropped = {loop for run in runs for loop in run[1:]}
    kept = [loop for loop in range(maps[0].num_dims) if loop not in dropped]
    renamed = [
        AffineExpr.dimension(kept.index(i) if i in kept else 0) for i in range(maps[0].num_dims)
    ]
    operands, new_maps = [], []
    for value, each in zip(op.operands, maps, strict=True):
        groups: list[list[int]] = []
        for axis, expr in enumerate(each.results):
            if isinstance(expr, AffineDimExpr) and expr.position in dropped:
                groups[-1].append(axis)
            else:
                groups.append([axis])
        results = [each.results[group[0]].replace_dims_and_symbols(renamed, ()) for group in groups]
        new_maps.append(AffineMapAttr(AffineMap(len(kept), 0, tuple(results))))
        if len(groups) < len(each.results):
            sizes = valids.shape(value)
            value = _reshaped(emit, value, tuple([product(sizes[i] for i in g) for g in groups]))
        operands.append(value)
    kinds, (*inputs, output) = [op.iterator_types.data[loop] for loop in kept], operands
    new = emit(GenericOp(inputs, [output], op.body.clone(), new_maps, kinds, [output.type]))
    new.name_hint = old.name_hint
    old.replace_all_uses_with(emit.cast(_reshaped(emit, new, valids.shape(old)), old.type))
    Rewriter.erase_op(op)
    return new


def _wanted(tileable: Tileable, after: set[SSAValue], valids: ValidShapes) -> list[list[int]]:
    """Lists the loops to merge: a contraction's M and N, or those that a reshape has split."""
    op, space = tileable.op, tileable.space
    written = [i.loop for i in space.results[0] if i is not None and i.loop is not None]
    if contraction := contraction_of(op):
        # The batch of attention has masks behind it, which need their own axes.
        is_batched = any(tileable.sizes[i] != 1 for i in contraction.batch)
        sides = () if is_batched else (contraction.m, contraction.n)
        return [[i for i in written if i in side] for side in sides]
    for value, access in zip(op.operands, space.operands, strict=True):
        source, loops = unreshaped(value), [index and index.loop for index in access]
        if source in after and "reducing" not in space.kinds:
            shapes = valids.shape(source), valids.shape(value)
            cut = [
                range(new[0], new[-1] + 1) for old, new in matching_axes(*shapes) if len(old) == 1
            ]
            return [[loop for axis in axes if (loop := loops[axis]) is not None] for axes in cut]
    return []


def _merge_in(block: Block, valids: ValidShapes) -> None:
    # This holds the results of contractions, and of the elementwise ops that follow them.
    after: set[SSAValue] = set()
    for op in list(block.ops):
        if (tileable := Tileable.find(op, valids)) is None or op.results[1:]:
            continue
        is_contraction = contraction_of(op) is not None
        follows = is_contraction or any(unreshaped(each) in after for each in op.operands)
        read = [
            v for i, v in enumerate(op.operands) if i not in tileable.space.unread and is_tensor(v)
        ]
        is_plain = (
            isinstance(op, GenericOp)
            and not op.attributes
            and all(map(valids.is_full, (*read, *op.results)))
            and all(space_name(each) == "undecided" for each in (*read, *op.results))
            and not any(each.name == "linalg.index" for each in all_ops(op))
            and not tileable.space.only_moves
        )
        result: SSAValue = op.results[0]
        if isinstance(op, GenericOp) and is_plain and follows:
            wanted = _wanted(tileable, after, valids)
            runs = [run for loops in wanted for run in _runs(op, loops, valids)]
            if runs := [run for run in runs if sum(tileable.sizes[i] != 1 for i in run) > 1]:
                result = _merge(op, runs, valids)
        if is_contraction or (follows and is_plain and "reducing" not in tileable.space.kinds):
            after.add(result)


def merge_rows_of_matmuls(root: Operation) -> None:
    for block in blocks_to_plan(root):
        _merge_in(block, with_equal_sizes(block))
        erase_unused(root)
