"""Shows that a piece and a view are a true pair, by a binding at which the view reads the piece.

The network bounds each symbolic entry on its own, and takes what it does not see through to be
read. So it gives the pairs that may be true. At one binding all is static, and the trace is exact.
"""

from bisect import bisect_left
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from math import inf, prod
from random import Random
from typing import TypeVar

from xdsl.dialects.arith import IndexCastOp
from xdsl.dialects.func import FuncOp
from xdsl.dialects.tensor import EmptyOp, ExtractOp
from xdsl.ir import Block, SSAValue

from tiledialect.analysis.admissible import Fit, fits_of, symbol_ranges
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.network import Network
from tiledialect.analysis.pieces import Chain
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops, solve
from tiledialect.geometry import Box, Shape
from tiledialect.geometry.demand import Demand
from tiledialect.geometry.dim_box import DimBox
from tiledialect.geometry.flow import (
    Assembled,
    Node,
    StaticReshaped,
    StaticView,
    TracedPiece,
    Writes,
    inputs_read,
)
from tiledialect.geometry.writes import Footprint
from tiledialect.indices import IndexValue
from tiledialect.ops import AssembleOp, MoveOp, ReshapeOp, ViewOp
from tiledialect.symbolic.expr import (
    Dim,
    Dims,
    Expr,
    Interval,
    Sum,
    Symbol,
    bounds,
    constants,
    leaves,
)
from tiledialect.tensors import element_bits, shape_of

_LARGE_SYMBOL = 2**20
# Longer than what such symbols reach, and a multiple of all small numbers, so that it reshapes.
_LONG_AXIS = 720720 * 2**20
_SHORT_AXIS = 720720
_MOST_DRAWS, _MOST_AIMED = 256, 4
_Point = dict[str, Interval]
_T = TypeVar("_T")


class NoWitness(Exception):
    """The binding is not admissible, or it leaves a size or an offset open."""


def entries_of(op: MoveOp, valids: ValidShapes) -> tuple[Dims, Dims]:
    """The lengths and the offsets that decide what an op moves."""
    lengths = [n for v in (*op.tensors, op.result) for n in valids.shape(v)]
    if isinstance(op, AssembleOp):
        lengths += [*valids.written(op), *valids[op.tile]]
        lengths += () if isinstance(op.destination.owner, AssembleOp) else valids[op.destination]
    else:
        lengths += [*valids[op.operands[0]], *valids[op.result]]
    return tuple(lengths), () if isinstance(op, ReshapeOp) else valids.offset(op)


class Bindings:
    """Admissible bindings of a function's symbols, `index` arguments, `?` axes and tables."""

    def __init__(
        self,
        function: FuncOp,
        moves: Sequence[MoveOp],
        valids: ValidShapes,
        trips: Sequence[Fit] = (),
    ) -> None:
        """`trips` has trip counts, each with the number of tiles that its loop has room for."""
        fits, entries = fits_of(function, valids), [entries_of(op, valids) for op in moves]
        self._trips = _by_symbol([(fit.entry, fit) for fit in trips])
        lengths = {dim for each, _ in entries for dim in each}
        offsets = {dim for _, each in entries for dim in each}
        others = offsets | {dim for fit in (*fits, *trips) for dim in fit}
        self._in_offsets = {leaf.text for dim in offsets for leaf in leaves(dim)}
        self._lengths = _by_symbol([(dim, dim) for dim in lengths])
        self._fits = _by_symbol([(dim, fit) for fit in fits for dim in fit])
        self._sizes: _Point = {}
        self._ranges: dict[str, tuple[int, int]] = {}
        narrowed = symbol_ranges(fits)
        is_free = _takes_any_arguments(function, moves)
        in_sizes, self._in_rooms = _names_in_sizes(moves, valids)
        names = sorted({leaf for dim in lengths | others for leaf in leaves(dim)}, key=str)
        self._ranges |= _table_entries(names, valids) if is_free else {}
        for leaf in names:
            is_symbol = type(leaf) is Symbol
            if not is_symbol and not (is_free and (leaf.text in valids.axes or _is_argument(leaf))):
                continue
            least, most = narrowed.get(leaf.text, (0 if leaf.lo == -inf else leaf.lo, inf))
            self._ranges[leaf.text] = int(least), int(min(most, least + _LARGE_SYMBOL))
            if leaf.text in in_sizes and leaf.text not in self._trips and most == inf:
                self._sizes[leaf.text] = _LONG_AXIS, _LONG_AXIS

    def starts(self) -> Iterator[_Point]:
        """With the fullest tiles, then with those at the least offsets, then with the emptiest.

        `?` axes are all equally long at first. Then those of tiles are shorter than the others.
        """
        names = [name for name in self._ranges if name not in self._sizes]
        short = {n: (_SHORT_AXIS, _SHORT_AXIS) for n in self._sizes if n not in self._in_rooms}
        points: list[_Point] = []
        for sizes in (self._sizes, self._sizes | short):
            least = sizes | {name: (self._ranges[name][0],) * 2 for name in names}
            fullest = self._fullest(least)
            nearest = fullest | {name: least[name] for name in names if name in self._in_offsets}
            points += [each for each in (fullest, nearest, least) if each not in points]
        return filter(self._is_admissible, points)

    def filling(self) -> _Point:
        """One at which each loop takes all the tiles that it can, and those are as full as can be.

        It leaves `?` axes open, since no length of them is the largest. It may be empty.
        """
        names = [name for name in self._ranges if name not in self._sizes]
        point: _Point = {name: (self._ranges[name][0],) * 2 for name in names}
        for name in filter(self._trips.__contains__, names):
            if not any(name in _against(fit.entry) for fit in self._trips[name]):
                point = self._changed(point, {name: self._most_that_fits(point, name)})
        point = self._fullest(point, self._trips)
        return point if self._is_admissible(point) else {}

    def _most_that_fits(self, point: _Point, name: str) -> int:
        def overruns(value: int) -> bool:
            trial = point | {name: (value, value)}
            return not all(_may_hold(fit, trial) for fit in self._trips[name])

        values = range(self._ranges[name][0], self._ranges[name][1] + 1)
        return values[max(bisect_left(values, True, key=overruns) - 1, 0)]

    def aimed(self, start: _Point, demand: Demand) -> Iterator[_Point]:
        """Bindings near `start` at which a demand on a piece begins at that piece's start."""
        points = [start]
        for base, run in zip(demand.base, demand.regions[-1], strict=True):
            names = sorted(self._ranges.keys() & base.symbols) if isinstance(base, Expr) else ()
            moved = [self._solved(at, name, base + run.start) for at in points for name in names]
            points = moved[:_MOST_AIMED] or points
        return filter(self._is_admissible, [point for point in points if point != start])

    def _solved(self, point: _Point, name: str, dim: Dim) -> _Point:
        """Brings `dim` to 0 or just past it by one name, in which it should be monotone."""
        values = range(self._ranges[name][0], self._ranges[name][1] + 1)

        def at(value: int) -> float:
            return bounds(dim, point | {name: (value, value)})[0]

        if at(values[0]) > at(values[-1]):
            values = values[::-1]
        value = values[min(bisect_left(values, 0.0, key=at), len(values) - 1)]
        return point | {name: (value, value)}

    def drawn(self, start: _Point) -> Iterator[_Point]:
        """Bindings that differ from `start` in some names, by chance."""
        random, names = Random(0), list(self._ranges)
        for _ in range(_MOST_DRAWS if names else 0):
            chosen = random.sample(names, random.randint(0, len(names)))
            point = self._changed(
                start, {name: _some(random, *self._ranges[name]) for name in chosen}
            )
            yield from filter(self._is_admissible, [point])

    def _fullest(self, point: _Point, settled: Container[str] = ()) -> _Point:
        """In `min(max(n - i * 8, 0), 8)`, `n` is raised and `i` is not."""
        shortening = {name for each in self._lengths.values() for n in each for name in _against(n)}
        tops = {
            name: most
            for name, (_, most) in self._ranges.items()
            if name in self._lengths and name not in self._sizes and name not in settled
        }
        point = self._changed(point, {k: top for k, top in tops.items() if k not in shortening})
        for name in filter(shortening.__contains__, tops):
            trial, lengths = self._changed(point, {name: tops[name]}), self._lengths[name]
            before, after = (sum(bounds(n, at)[0] > 0 for n in lengths) for at in (point, trial))
            point = trial if after > before else point
        return point

    def _changed(self, point: _Point, values: dict[str, int]) -> _Point:
        """Applies each of the values, unless that breaks more fits."""
        for name, value in values.items():
            trial = point | {name: (value, value)}
            point = trial if self._broken(name, trial) <= self._broken(name, point) else point
        return point

    def _broken(self, name: str, point: _Point) -> int:
        return sum(not _may_hold(fit, point) for fit in self._fits.get(name, ()))

    def _is_admissible(self, point: _Point) -> bool:
        return not any(self._broken(name, point) for name in point)


def _names_in_sizes(moves: Sequence[MoveOp], valids: ValidShapes) -> tuple[set[str], set[str]]:
    """Those in the shape of any tensor that is moved, and those in that of an assembled one."""

    def names(values: Iterable[SSAValue]) -> set[str]:
        sizes = {size for value in values for size in valids.shape(value)}
        return {name for size in sizes if isinstance(size, Expr) for name in size.symbols}

    assembled = [op.result for op in moves if isinstance(op, AssembleOp)]
    return names(v for op in moves for v in (*op.tensors, op.result)), names(assembled)


def _by_symbol(items: Sequence[tuple[Dim, _T]]) -> dict[str, set[_T]]:
    found: dict[str, set[_T]] = {}
    for dim, item in items:
        for name in dim.symbols if isinstance(dim, Expr) else ():
            found.setdefault(name, set()).add(item)
    return found


def _against(dim: Dim) -> Iterator[str]:
    """The symbols that are subtracted somewhere in it."""
    if isinstance(dim, Expr):
        signs = dim.coefficients if isinstance(dim, Sum) else [1] * len(dim.operands)
        for operand, sign in zip(dim.operands, signs, strict=True):
            yield from _against(operand) if sign > 0 else map(str, leaves(operand))


def _takes_any_arguments(function: FuncOp, moves: Sequence[MoveOp]) -> bool:
    """Whether no caller, assertion or branch narrows the arguments with which the moves run."""
    for op in moves:
        around = op.parent_op()
        while around is not None and Loop.of(around) is not None:
            around = around.parent_op()
        if around is not function:
            return False
    is_private = function.sym_visibility is not None and function.sym_visibility.data == "private"
    return not is_private and not any(op.name == "cf.assert" for op in all_ops(function))


def _is_argument(value: Symbol | SSAValue) -> bool:
    value = value.value if isinstance(value, IndexValue) else value
    block = value.owner if isinstance(value, SSAValue) else None
    return isinstance(block, Block) and isinstance(block.parent_op(), FuncOp)


def _table_entries(names: Iterable[Symbol], valids: ValidShapes) -> dict[str, tuple[int, int]]:
    """The ranges to try for values that are cast or read from an argument, as a page's number is.

    If two of them may be the same element, all stay 0, which a table of zeros gives.
    """
    elements: dict[str, tuple[SSAValue, Shape | None]] = {}
    most = _LARGE_SYMBOL
    for name in (each for each in names if isinstance(each, IndexValue)):
        value = name.value
        if isinstance(cast := value.owner, IndexCastOp):
            value, most = cast.input, min(most, 2 ** (element_bits(cast.input.type) - 1) - 1)
            if _is_argument(value):
                elements[name.text] = value, ()
        if isinstance(read := value.owner, ExtractOp) and _is_argument(read.tensor):
            elements[name.text] = read.tensor, constants(tuple(map(valids.index, read.indices)))
    apart = {element for element in elements.values() if element[1] is not None}
    return dict.fromkeys(elements, (0, most if len(apart) == len(elements) else 0))


def _may_hold(fit: Fit, point: _Point) -> bool:
    least, most = bounds(fit.entry, point)
    return most >= 0 and least <= bounds(fit.room, point)[1]


def _some(random: Random, least: int, most: int) -> int:
    """Small values are as likely as large ones, since they are the ones that fall into a tile."""
    return least + random.randint(
        0, (most - least) >> random.randint(0, (most - least).bit_length())
    )


class BoundNetwork:
    """The network at one binding."""

    def __init__(self, network: Network, point: _Point) -> None:
        self._network, self._valids, self._point = network, network.valids, point
        self._nodes: dict[SSAValue, Node] = {}
        self._writes: dict[Chain, Writes] = {}
        self._known: dict[Dims, Shape] = {}

    def inputs_read(self, output: SSAValue) -> set[Hashable]:
        """Raises NoWitness or TooIntricate."""
        node = solve(output, self._nodes, self._needs, self._node)
        return inputs_read(node, len(self._network.moves))

    def _numbers(self, dims: Dims) -> Shape:
        if dims not in self._known:
            ends = [bounds(dim, self._point) for dim in dims]
            if any(least != most or least < 0 for least, most in ends):
                raise NoWitness
            self._known[dims] = tuple([int(least) for least, _ in ends])
        return self._known[dims]

    def _shape(self, value: SSAValue) -> Shape:
        if shape_of(value) is None:
            raise NoWitness
        return self._numbers(self._valids.shape(value))

    def _box(self, offset: Dims, valid: Dims, tensor: SSAValue) -> Box:
        box = Box(self._numbers(offset), self._numbers(valid))
        if len(box.offset) != len(box.size) or (box.volume and not box.inside(self._shape(tensor))):
            raise NoWitness
        return box

    def _needs(self, value: SSAValue) -> Sequence[SSAValue]:
        if not isinstance(op := value.owner, AssembleOp):
            return op.tensors if isinstance(op, MoveOp) else ()
        chain, count = self._network.chains[value]
        done = len(self._writes.setdefault(chain, Writes()).writes)
        return [piece.tile for piece in chain.pieces[done:count]]

    def _node(self, value: SSAValue) -> Node:
        op, valids, shape = value.owner, self._valids, self._shape(value)
        if isinstance(op, AssembleOp):
            chain, count = self._network.chains[value]
            writes = self._writes[chain]
            for piece in chain.pieces[len(writes.writes) : count]:
                box = self._box(piece.offset, piece.written, value)
                written = box if box.volume else None
                tile = self._nodes[piece.tile]
                writes.add(TracedPiece(tile, DimBox(*box), Footprint(written, written)))
            return Assembled(shape, writes, count, shape)
        valid = self._box((0,) * len(shape), valids[value], value).size
        if isinstance(op, ViewOp):
            offset = self._box(valids.offset(op), valid, op.source).offset
            return StaticView(valid, self._nodes[op.source], offset)
        if isinstance(op, ReshapeOp):
            if prod(source := self._shape(op.source)) != prod(shape):
                raise NoWitness
            return StaticReshaped(valid, self._nodes[op.source], source, shape)
        return Node(valid, frozenset(() if type(op) is EmptyOp else (value,)))
