"""Our traits for MLIR's ops. They are in a table, since xDSL's classes are not ours to change."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

from xdsl.dialects import arith, cf
from xdsl.dialects.builtin import IndexType, IntegerAttr
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
)
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import OpTrait

from tiledialect.geometry.iteration import Access, Index, IterationSpace, LoopKind, along
from tiledialect.interfaces import Elementwise, Tile, Tiling, Untileable, ValidShape, same_op
from tiledialect.symbolic.expr import Dims, clip, maximum, minimum
from tiledialect.tensors import is_tensor, shape_of
from tiledialect.upstream.attributes import integer
from tiledialect.upstream.dependence import sources_of_results
from tiledialect.upstream.effects import is_side_effect_free
from tiledialect.upstream.ops import class_of
from tiledialect.upstream.structured import (
    STRUCTURED,
    Structure,
    count_outputs,
    is_on_tensors,
    structure_of,
)
from tiledialect.upstream.syntax.scalar import ELEMENTWISE


def _elementwise_loops(op: Operation) -> IterationSpace:
    rank = len(shape_of(op.results[0]) or ())
    every = along(*range(rank))
    operands = tuple([every if is_tensor(value) else () for value in op.operands])
    kinds: tuple[LoopKind, ...] = ("parallel",)
    return IterationSpace(kinds * rank, operands, (every,) * len(op.results))


def _terms(expr: AffineExpr) -> dict[int | None, int] | None:
    """Maps each loop to its factor, and None to the constant. A nonlinear sum gives None."""
    if isinstance(expr, AffineConstantExpr):
        return {None: expr.value}
    if isinstance(expr, AffineDimExpr):
        return {expr.position: 1}
    assert isinstance(expr, AffineBinaryOpExpr)
    lhs, rhs = _terms(expr.lhs), _terms(expr.rhs)
    if lhs is None or rhs is None:
        return None
    if expr.kind is AffineBinaryOpKind.Add:
        return {key: lhs.get(key, 0) + rhs.get(key, 0) for key in lhs | rhs}
    for scaled, scale in ((lhs, rhs), (rhs, lhs)) if expr.kind is AffineBinaryOpKind.Mul else ():
        if list(scale) == [None]:
            return {key: factor * scale[None] for key, factor in scaled.items()}
    return None


def index_of(expr: AffineExpr) -> Index | None:
    terms = _terms(expr)
    if terms is None or min(terms.values()) < 0:
        return None
    loops = sorted(
        [(loop, factor) for loop, factor in terms.items() if loop is not None and factor]
    )
    return Index(tuple(loops), terms.get(None, 0))


def _accesses(
    structure: Structure, outputs: int
) -> tuple[tuple[LoopKind, ...], tuple[Access, ...]]:
    accesses = tuple([tuple(map(index_of, each.results)) for each in structure.maps])
    written = [
        [i.loop for i in access if i is not None] for access in accesses[len(accesses) - outputs :]
    ]
    tangled = {
        dim.position
        for each, access in zip(structure.maps, accesses, strict=True)
        for expr, index in zip(each.results, access, strict=True)
        for dim in (expr.dfs() if index is None else ())
        if isinstance(dim, AffineDimExpr)
    }

    def kind(loop: int) -> LoopKind:
        counts = {loops.count(loop) for loops in written}
        if loop in tangled or counts not in ({0}, {1}):
            return "whole"
        return "parallel" if counts == {1} else "reducing"

    return tuple(map(kind, range(len(structure.reducing)))), accesses


def _structured_loops(op: Operation) -> IterationSpace:
    if not is_on_tensors(op):
        raise Untileable("it does not work on tensors alone")
    block, shapes = op.regions[0].block, tuple([shape_of(value) or () for value in op.operands])
    unused = frozenset([argument.index for argument in block.args if argument.first_use is None])
    only_yields = block.first_op is block.last_op
    return _space_of(structure_of(op), shapes, len(op.results), unused, only_yields)


@lru_cache(maxsize=4096)
def _space_of(
    structure: Structure,
    shapes: tuple[tuple[int | None, ...], ...],
    outputs: int,
    unused: frozenset[int],
    only_yields: bool,
) -> IterationSpace:
    """`unused` has the operands whose elements the body does not use."""
    kinds, accesses = _accesses(structure, outputs)
    first = len(shapes) - outputs
    for access, shape in zip(accesses[first:], shapes[first:], strict=True):
        loops = [index.loop for index in access if index is not None and index.loop is not None]
        units = [n for i, n in zip(access, shape, strict=True) if i == Index()]
        if len(set(loops)) + units.count(1) < len(access):
            raise Untileable("its indexing map may leave elements of an output unwritten")
    # A loop that reduces may make no iteration, and then the output stays as it was.
    running = {
        index.loop
        for access, shape in zip(accesses, shapes, strict=True)
        for index, size in zip(access, shape, strict=False)
        if index is not None and size
    }
    may_skip = any(
        set(range(len(kinds))) - running - {index.loop for index in access if index is not None}
        for access in accesses[first:]
    )
    unread = unused.intersection(range(first)) if may_skip else unused
    only_moves = only_yields and set(kinds) <= {"parallel"}
    destinations = tuple(range(first, len(shapes)))
    return IterationSpace(kinds, accesses, accesses[first:], unread, destinations, only_moves)


def _loops_to_tile(op: Operation) -> IterationSpace:
    space = _structured_loops(op)
    if op.name == "linalg.fill_rng_2d":
        raise Untileable(
            "its numbers depend on their place, and its name has no room for an offset"
        )
    for inner in op.regions[0].block.ops:
        if not isinstance(inner, cf.AssertOp) and not is_side_effect_free(inner):
            raise Untileable("its body may have side effects, whose order would change")
    return space


def _indices(op: Operation) -> list[Operation]:
    return [each for each in op.regions[0].block.ops if each.name == "linalg.index"]


def _structured_tile(op: Operation, tile: Tile) -> Operation:
    small = same_op(op, tile)
    for index in _indices(small):
        offset, uses = tile.offsets[integer(index, "dim")], list(index.results[0].uses)
        new: list[Operation] = []
        if offset == 0:
            continue
        if not isinstance(offset, SSAValue):
            new.append(arith.ConstantOp(IntegerAttr(offset, IndexType())))
            offset = new[0].results[0]
        new.append(shifted := arith.AddiOp(index.results[0], offset))
        for each in new:
            each.location = index.location
        Rewriter.insert_op(new, InsertPoint.after(index))
        for use in uses:
            use.operation.operands[use.index] = shifted.result
    return small


def _structured_valid(
    op: Operation, valids: Sequence[Dims], shapes: Sequence[Dims], results: Sequence[Dims]
) -> Sequence[Dims]:
    """A result is limited by the inputs that it is made from, and the `outs` that it surely needs.

    So a `tensor.empty` that is only overwritten limits nothing.
    """
    body, first = op.regions[0].block, len(op.operands) - count_outputs(op)
    # Of a tensor without elements nothing is read, so it limits nothing.
    valids = [
        shape if 0 in (shape_of(value) or ()) else valid
        for value, valid, shape in zip(op.operands, valids, shapes, strict=True)
    ]
    if all(valids[a.index] == shapes[a.index] or a.first_use is None for a in body.args):
        return results
    try:
        space = _structured_loops(op)
    except Untileable:
        return results
    sizes, found = space.sizes([*shapes, *results]), []
    for position, sources in enumerate(sources_of_results(body, first)):
        limiting = sources.sure | {operand for operand in sources.possible if operand < first}
        unread = frozenset(range(len(op.operands))) - limiting
        valid = space._replace(unread=unread).valid(valids, shapes, results)[position]
        # Without an iteration, the result is its `outs`.
        own = {index.loop for index in space.results[position] if index is not None}
        runs = prod([clip(size, 0, 1) for loop, size in enumerate(sizes) if loop not in own])
        entries = zip(valid, valids[first + position], results[position], strict=True)
        found.append(
            tuple(
                entry if runs == 1 or entry in (kept, size) else maximum(entry, kept * (1 - runs))
                for entry, kept, size in entries
            )
        )
    return found


def _select_valid(
    op: Operation, valids: Sequence[Dims], shapes: Sequence[Dims], results: Sequence[Dims]
) -> Sequence[Dims]:
    """On a scalar condition it yields one tensor, and does not read the other."""
    if is_tensor(op.operands[0]):
        return [tuple(map(minimum, *valids))]
    return [tuple(map(maximum, *valids[1:]))]


def _cast_valid(
    op: Operation, valids: Sequence[Dims], shapes: Sequence[Dims], results: Sequence[Dims]
) -> Sequence[Dims]:
    return valids


def _softmax_loops(op: Operation) -> IterationSpace:
    if not op.results:
        raise Untileable("it does not work on tensors alone")
    rank, axis = len(shape_of(op.results[0]) or ()), integer(op, "dimension")
    kinds: list[LoopKind] = ["whole" if loop == axis else "parallel" for loop in range(rank)]
    every = along(*range(rank))
    return IterationSpace(tuple(kinds), (every, every), (every,), frozenset([1]), (1,))


_ELEMENTWISE = (Elementwise(), Tiling(_elementwise_loops, needs_offsets=lambda op: False))
_STRUCTURED = (
    Tiling(_loops_to_tile, _structured_tile, lambda op: bool(_indices(op))),
    ValidShape(_structured_valid),
)
RULES: dict[type[Operation], tuple[OpTrait, ...]] = {
    **{class_of(name): _ELEMENTWISE for name in ELEMENTWISE},
    **{class_of(name): _STRUCTURED for name in STRUCTURED},
    arith.SelectOp: (*_ELEMENTWISE, ValidShape(_select_valid)),
    class_of("linalg.softmax"): (
        Tiling(_softmax_loops, needs_offsets=lambda op: False),
        ValidShape(lambda op, valids, shapes, results: results),
    ),
    class_of("tensor.cast"): (ValidShape(_cast_valid),),
}
