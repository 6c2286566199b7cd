"""Describes one op as a stage."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import gcd, prod
from typing import NamedTuple

from xdsl.dialects import cf, tensor
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.analysis.aliasing import aliased
from tiledialect.analysis.buffers import is_placeable, updated_by
from tiledialect.analysis.nests import is_spelled
from tiledialect.analysis.structure import scalar_ops
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops, values_from_outside
from tiledialect.attributes import VALID
from tiledialect.geometry.iteration import LoopKind
from tiledialect.indices import IndexValue
from tiledialect.interfaces import Tiling, Untileable
from tiledialect.ops import AssembleOp, MoveOp, ReshapeOp, ViewOp
from tiledialect.schedule.schedule import Operand, Result, Stage
from tiledialect.schedule.stated import steps_of
from tiledialect.schedule.streaming.streams import Stream
from tiledialect.schedule.tileable import Tileable, has_tiling, is_own, stated_tile
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Binary, Dim, Dims, Sum, linear_terms
from tiledialect.target.work import Work
from tiledialect.tensors import element_bytes, is_tensor, shape_of
from tiledialect.upstream.attributes import integer
from tiledialect.upstream.structured import sum_block_of
from tiledialect.upstream.traits import trait_of

# An op whose name contains one of these is undefined for some operands.
_PARTIAL = ("divsi", "divui", "remsi", "remui", "fpto", "ipowi", "assert", "extract")


class Gather(NamedTuple):
    op: tensor.ExtractOp
    axes: tuple[Affine[int] | None, ...]


@dataclass(eq=False)
class Site:
    """Ties a node of the search to its op and its tensors."""

    op: Operation
    stage: Stage
    tensors: list[SSAValue]
    """There is one tensor for each operand of the stage."""
    sizes: Dims = ()
    tileable: Tileable | None = None
    gathers: Sequence[Gather] = ()
    stream: Stream | None = None

    def destination(self, result: SSAValue) -> SSAValue | None:
        """Returns the tensor that the result updates, unless the op only overwrites that."""
        position = self.stage.results[self.op.results.index(result)].destination
        is_read = position is not None and self.stage.operands[position].is_read
        return self.tensors[position or 0] if is_read else None

    def only_updated(self, result: SSAValue) -> SSAValue | None:
        """Returns the destination if no other op reads it, and this one only where it writes."""
        source, operands = (
            self.destination(result),
            zip(self.tensors, self.stage.operands, strict=True),
        )
        reads = {(each.axes, each.is_gathered) for value, each in operands if value is source}
        is_own = source is not None and _readers(source) == {self.op}
        return source if is_own and len(reads) == 1 else None


def _readers(value: SSAValue) -> set[Operation]:
    return {use.operation for use in value.uses if not isinstance(use.operation, tensor.DimOp)}


def may_be_cut(op: Operation) -> bool:
    is_copy = isinstance(op, ViewOp) and op.moves_data
    return has_tiling(op) or (isinstance(op, MoveOp) and not is_copy)


def _width(value: SSAValue) -> int:
    return element_bytes(value) if is_tensor(value) else 0


def _unknown_axes(value: SSAValue) -> tuple[None, ...]:
    return (None,) * len((is_tensor(value) and shape_of(value)) or ())


def read_whole(value: SSAValue) -> Operand:
    return Operand(_unknown_axes(value), _width(value))


def _plain(loops: Iterable[int]) -> tuple[Affine[int], ...]:
    return tuple([Affine(((loop, 1),)) for loop in loops])


def _read_of(index: Affine[int] | None) -> Affine[int] | None:
    """A tile of an op keeps its indexing map, so its box begins where the loops do."""
    return None if index is None or index.constant > 0 else index


def loop_indexed_by(dim: Dim) -> int | None:
    """Returns the loop if the expression is the result of a `linalg.index`."""
    op = dim.value.owner if isinstance(dim, IndexValue) else None
    return integer(op, "dim") if isinstance(op, Operation) and op.name == "linalg.index" else None


def gathered_read(
    index: SSAValue, size: Dim, loops: Dims, valids: ValidShapes
) -> Affine[int] | None:
    """Describes an index of a `tensor.extract` in a body, if it is affine in the op's loops."""
    dim, divisor = valids.index(index), 1
    if isinstance(dim, Binary) and dim.operator == "floordiv":
        if isinstance(by := dim.operands[1], int):
            dim, divisor = dim.operands[0], by
    if isinstance(dim, int):
        return None
    found = [(loop_indexed_by(term), factor) for term, factor in linear_terms(dim)]
    known = tuple(sorted((loop, factor) for loop, factor in found if loop is not None))
    if len(dict(known)) < len(found):
        return None
    read = Affine(known, dim.constant if isinstance(dim, Sum) else 0, divisor=divisor)
    return read._replace(clipped=read.loop is None or loops[read.loop] != size)


def _takes_any_data(op: Operation) -> bool:
    return not any(part in each.name for each in scalar_ops(op) for part in _PARTIAL)


def _whole_blocks(tileable: Tileable) -> tuple[int, list[int]]:
    """A sum in blocks keeps its bits if it is cut only between blocks.

    Returns the multiple at which its outermost reduced loop may be cut, and the loops inside that.
    """
    if (block := sum_block_of(tileable.op)) is None:
        return 1, []
    kinds, sizes = tileable.space.kinds, tileable.sizes
    inner = [i for i, kind in enumerate(kinds) if kind == "reducing" and sizes[i] != 1][1:]
    known = prod(size for i in inner if isinstance(size := sizes[i], int))
    return block // gcd(block, known), inner


def fixed_site(op: Operation, made: Iterable[SSAValue] = ()) -> Site:
    """Describes an op that is never cut. It also waits for those of its scalars in `made`."""
    used = dict.fromkeys([*op.operands, *(values_from_outside(op) if op.regions else ())])
    tensors = [v for v in used if is_tensor(v) or v in made]
    starts = {v.index: tensors.index(old) for v in op.results if (old := updated_by(v)) in tensors}
    results = [
        Result(
            _unknown_axes(v),
            _width(v) * (not isinstance(op, tensor.EmptyOp) and aliased(v) is None),
            starts.get(v.index),
            is_view=aliased(v) is not None,
        )
        for v in op.results
    ]
    return Site(op, Stage("fixed", (), tuple(map(read_whole, tensors)), tuple(results)), tensors)


class Sites:
    """Describes the ops of one block, which must be given in their order."""

    def __init__(self, valids: ValidShapes) -> None:
        self._valids = valids
        self._ends_of_chains: dict[SSAValue, SSAValue] = {}
        self._pinned: set[SSAValue] = set()

    def of(self, op: Operation) -> Site:
        """Raises Untileable if the op cannot be cut."""
        valids = self._valids
        site = self._move(op) if isinstance(op, MoveOp) else self.computing(Tileable.of(op, valids))
        if any(is_own(n, result, valids) for result in op.results for n in valids.shape(result)):
            raise Untileable("the size of its result is known only once it has run")
        if not all(is_spelled(valids[result], valids) for result in op.results):
            raise Untileable("its valid shape is known only once it has run")
        stated = stated_tile(op) if site.tileable else None
        steps = (
            site.tileable and stated is not None and steps_of(site.tileable, stated, True, valids)
        )
        is_pinned = any(map(self._is_argument, filter(None, map(site.destination, op.results))))
        self._pinned.update(op.results if is_pinned else ())
        read = [
            v for v, each in zip(site.tensors, site.stage.operands, strict=True) if each.is_read
        ]
        read = [v for v in read if not (isinstance(op, AssembleOp) and v is op.destination)]
        site.stage = replace(
            site.stage,
            is_repeatable=not site.stage.has_checks and stated is None,
            is_final=VALID in op.attributes,
            is_pinned=is_pinned,
            takes_any_data=_takes_any_data(op) and all(map(valids.is_full, (*read, *op.results))),
            stated_steps=tuple(steps.items()) if isinstance(steps, dict) else None,
        )
        return site

    def _is_argument(self, value: SSAValue) -> bool:
        """Tells whether the value lies in an argument that no other op needs."""
        block = value.owner
        is_given = isinstance(block, Block) and isinstance(block.parent_op(), FuncOp)
        return (is_given or value in self._pinned) and len(_readers(value)) == 1

    def _move(self, op: MoveOp) -> Site:
        valids, width = self._valids, _width(op.result)
        if any(shape_of(v) is None or 0 in valids.shape(v) for v in (*op.tensors, op.result)):
            raise Untileable("it has a tensor of unknown rank, or without elements")
        source, result = valids.shape(op.tensors[0]), valids.shape(op.result)
        sizes = source + result if isinstance(op, ReshapeOp) else result
        kinds: list[LoopKind] = ["parallel" for _ in sizes]
        reads = list[Affine[int] | None](_plain(range(len(source))))
        is_plain = valids.is_full(op.tensors[0]) and self._ends_full(op)
        for axis, start in enumerate(() if isinstance(op, ReshapeOp) else valids.offset(op)):
            if (start, source[axis]) == (0, result[axis]):
                continue
            if not (is_plain and isinstance(start, int)):
                kinds[axis], reads[axis] = "whole", None
            elif isinstance(op, ViewOp):
                reads[axis] = Affine(((axis, 1),), start)
            else:
                reads[axis] = Affine(((axis, 1),), -start, clipped=True)
        operands = Operand(tuple(reads), width), Operand(_plain(range(len(result))), width)
        loops = tuple(range(len(sizes) - len(result), len(sizes)))
        if isinstance(op, AssembleOp):
            stage = Stage("assemble", tuple(kinds), operands, (Result(loops, width, 1),))
            stage = replace(stage, starts_empty=isinstance(op.destination.owner, tensor.EmptyOp))
        else:
            stage = Stage(
                "view" if isinstance(op, ViewOp) else "reshape",
                tuple(kinds),
                operands[:1],
                (Result(loops, width),),
            )
        return Site(op, stage, list(op.tensors), sizes)

    def _ends_full(self, op: MoveOp) -> bool:
        """Tells whether the result is all valid, or starts assembling a tensor that is."""
        valids = self._valids
        if not isinstance(op, AssembleOp):
            return valids.is_full(op.result)
        value = self._ends_of_chains.get(op.destination, op.result)
        while isinstance(user := value.get_user_of_unique_use(), AssembleOp):
            if user.destination is not value:
                break
            value = user.result
        if value is not op.result:
            self._ends_of_chains[op.result] = value
        return valids.written(op) == valids.shape(op.operands[0]) and valids.is_full(value)

    def _gathers(self, op: Operation, loops: Dims) -> list[Gather]:
        valids, found = self._valids, []
        for each in op.regions[0].block.ops if op.regions else ():
            if isinstance(each, tensor.ExtractOp) and not op.is_ancestor(each.tensor.owner):
                axes = zip(each.indices, valids.shape(each.tensor), strict=True)
                reads = tuple([gathered_read(index, size, loops, valids) for index, size in axes])
                is_full = valids.is_full(each.tensor)
                found.append(Gather(each, reads if is_full else _unknown_axes(each.tensor)))
        return found

    def computing(self, tileable: Tileable) -> Site:
        op, space, gathers = tileable.op, tileable.space, self._gathers(tileable.op, tileable.sizes)
        positions = [i for i, value in enumerate(op.operands) if is_tensor(value)]
        accesses = list(zip(op.operands, space.operands, strict=True))
        read = [access for i, access in enumerate(accesses) if i not in space.unread]
        overwritten = {i for i in space.destinations if accesses[i] not in read}
        operands = [
            Operand(
                tuple(map(_read_of, space.operands[i])),
                _width(op.operands[i]),
                i not in overwritten,
            )
            for i in positions
        ]
        operands += [Operand(each.axes, _width(each.op.tensor), True, True) for each in gathers]
        starts = space.destinations or [i for i in positions[-1:] if i == space.resumes_at]
        destinations = dict(enumerate(map(positions.index, starts)))
        results = [
            Result(
                tuple([index and index.loop for index in access]),
                _width(v),
                destinations.get(v.index),
                is_placeable=is_placeable(v, self._valids),
            )
            for access, v in zip(space.results, op.results, strict=True)
        ]
        tiling = trait_of(op, Tiling)
        multiple, uncut = _whole_blocks(tileable)
        kinds: list[LoopKind] = [
            kind if tileable.may_loop_over(i) and i not in uncut else "whole"
            for i, kind in enumerate(space.kinds)
        ]
        stage = Stage(
            "compute",
            tuple(kinds),
            tuple(operands),
            tuple(results),
            Work.of(op, space),
            has_checks=any(isinstance(each, cf.AssertOp) for each in all_ops(op)),
            needs_static_tiles=tiling is not None and tiling.static_tiles(op),
            total_bytes=tileable.total_bytes if tileable.resumes and not starts else 0,
            carried_multiple=multiple,
        )
        tensors = [op.operands[i] for i in positions] + [each.op.tensor for each in gathers]
        return Site(op, stage, tensors, tileable.sizes, tileable, gathers)
