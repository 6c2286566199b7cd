"""`--choose-tiles`: gives each op a tile shape whose operands and results fit a budget."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import ge

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.sizes import Sizes
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import TILE_SHAPE
from tiledialect.diagnostics import remark
from tiledialect.geometry import Shape
from tiledialect.geometry.tile_search import Problem, best_tile, edges_across
from tiledialect.interfaces import Untileable
from tiledialect.limits import ASSUMED_AXIS
from tiledialect.ops import ReshapeOp
from tiledialect.passes.kinds import check_counts
from tiledialect.passes.regions.graph import Part, assumed
from tiledialect.passes.regions.plan import Item
from tiledialect.passes.regions.planning import computing, plan
from tiledialect.passes.regions.reads import read_in_place
from tiledialect.passes.tiling.tileable import Cut, Tileable, computing_ops, has_tiling, stated_tile
from tiledialect.symbolic.expr import Dims
from tiledialect.tensors import bytes_of, element_of, is_tensor, shape_of
from tiledialect.upstream.attributes import integer_array


def _assumed(shape: Dims) -> Shape:
    return tuple([size if isinstance(size, int) else ASSUMED_AXIS for size in shape])


class _Chooser:
    def __init__(self, budget: int, loops: bool) -> None:
        self._budget, self._loops, self.sizes = budget, loops, Sizes()
        self._tiles: dict[SSAValue, list[Shape]] = {}
        """The tiles in which each tensor is written or read."""

    def record(self, tileable: Tileable, tile: dict[int, int]) -> None:
        cut: Cut = {loop: (0, step) for loop, step in tile.items()}
        for position, value in enumerate((*tileable.op.operands, *tileable.op.results)):
            if is_tensor(value) and position not in tileable.space.destinations:
                tiles = self._tiles.setdefault(value, [])
                tiles += [_assumed(tileable.part(position, cut)[1])] * (len(tiles) < 2)

    def _edges(self, value: SSAValue) -> Iterator[tuple[int, int]]:
        """An axis, and a size that tiles along it should divide or be a multiple of."""
        for tile in self._tiles.get(value, ()):
            yield from enumerate(tile)
        others: list[SSAValue] = [
            use.operation.results[0] for use in value.uses if isinstance(use.operation, ReshapeOp)
        ]
        source = value
        while isinstance(source.owner, ReshapeOp) and source not in self._tiles and len(others) < 8:
            others.append(source := source.owner.source)
        for other in others[:8]:
            shape, own = shape_of(other), shape_of(value)
            if shape is not None and own is not None and None not in shape + own:
                for there in self._tiles.get(other, [None]):
                    yield from edges_across(
                        _assumed(self.sizes.shape(other)), there, _assumed(self.sizes.shape(value))
                    )

    def choose(self, tileable: Tileable) -> dict[int, int]:
        op, space = tileable.op, tileable.space
        values = (*op.operands, *op.results)
        edges: list[set[int]] = [set() for _ in tileable.sizes]
        for position, (value, access) in enumerate(
            zip(values, space.operands + space.results, strict=True)
        ):
            for axis, size in (
                self._edges(value) if access and position not in space.destinations else ()
            ):
                if (index := access[axis]) is not None and index.loop is not None:
                    edges[index.loop].add(size)
        problem = Problem(
            space,
            tuple(map(_assumed, tileable.shapes)),
            tuple([bytes_of(1, element_of(value)) * is_tensor(value) for value in values]),
            tuple(
                [
                    tileable.may_cut(i) and (self._loops or isinstance(n, int))
                    for i, n in enumerate(tileable.sizes)
                ]
            ),
            tuple(map(frozenset, edges)),
            tileable.total_bytes,
        )
        tile, needed = best_tile(problem, self._budget)
        if needed > self._budget:
            remark(op, f"no tile fits the budget of {self._budget} bytes; this one takes {needed}")
        if any(not isinstance(size, int) for size in tileable.sizes):
            remark(op, f"its tile shape takes each `?` axis for {ASSUMED_AXIS} elements")
        return dict(enumerate(tile))


@dataclass(frozen=True)
class ChooseTilesPass(ModulePass):
    name = "choose-tiles"

    budget: int
    """In bytes, for the tiles of all operands and results of one op together."""
    loops: bool = False
    """Whether to choose for regions of loops, which can also run over a `?` axis."""

    def __post_init__(self) -> None:
        check_counts(1, budget=self.budget)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        chooser, unchosen = _Chooser(self.budget, self.loops), []
        for each in filter(has_tiling, computing_ops(op)):
            try:
                tileable = Tileable.of(each, chooser.sizes)
            except Untileable as cause:
                remark(each, f"no tile shape is chosen: {cause}")
                continue
            if (stated := stated_tile(each)) is None:
                unchosen.append(tileable)
                continue
            steps = zip(tileable.listed_loops, stated, strict=False)
            chooser.record(tileable, {loop: step for loop, step in steps if loop is not None})
        planned = _tiles_of_regions(op, self.budget) if self.loops else {}
        for tileable in unchosen:
            if (tile := planned.get(tileable.op)) is not None:
                chooser.record(tileable, tile)
        for tileable in unchosen:
            if (tile := planned.get(tileable.op)) is None:
                chooser.record(tileable, tile := chooser.choose(tileable))
            _state(tileable, tile)


def _leaves(items: Iterable[Item]) -> Iterator[Part]:
    for item in items:
        yield from [item] if isinstance(item, Part) else _leaves(item.body)


def _tiles_of_regions(module: ModuleOp, budget: int) -> dict[Operation, dict[int, int]]:
    """The tile on which `--form-regions` would run each op."""
    copy, valids = module.clone(), ValidShapes()
    originals = dict(zip(all_ops(copy), all_ops(module), strict=True))
    read_in_place(copy)
    return {
        originals[part.node.op]: dict(enumerate(map(assumed, part.sizes)))
        for items in plan(computing(copy, valids)[0], valids, budget)
        for part in _leaves(items)
        if part.node.op in originals
    }


def _state(tileable: Tileable, tile: dict[int, int]) -> None:
    """Leaves the reduced loops out if none is cut."""
    shape, loops = _assumed(tileable.shapes[len(tileable.op.operands)]), tileable.listed_loops
    entries = [shape[i] if loop is None else tile[loop] for i, loop in enumerate(loops)]
    whole = [_assumed(tileable.sizes)[loop or 0] for loop in loops[len(shape) :]]
    is_whole = all(map(ge, entries[len(shape) :], whole))
    tileable.op.attributes[TILE_SHAPE] = integer_array(
        entries[: len(shape)] if is_whole else entries
    )
