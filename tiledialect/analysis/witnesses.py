"""Shows that a piece and a view are a true pair, by a binding at which the view reads the piece.

The network bounds each symbolic entry on its own, and takes what it does not see through to be
read. So it gives the pairs that may be true. At one binding all is static, and the trace is exact.
"""

from collections.abc import Hashable, Iterator, Sequence
from math import prod
from random import Random
from typing import TypeVar

from xdsl.dialects.func import FuncOp
from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Block, SSAValue

from tiledialect.analysis.admissible import Fit, fits_of, symbol_ranges
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.network import Network
from tiledialect.analysis.pieces import Chain
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops, solve
from tiledialect.geometry import Box, Shape
from tiledialect.geometry.flow import (
    Assembled,
    Node,
    Reshaped,
    Slice,
    TracedPiece,
    Writes,
    inputs_read,
)
from tiledialect.geometry.writes import Footprint
from tiledialect.indices import IndexValue
from tiledialect.ops import AssembleOp, MoveOp, ReshapeOp, ViewOp
from tiledialect.symbolic.expr import Dim, Dims, Expr, Interval, Sum, Symbol, bounds, leaves
from tiledialect.tensors import shape_of

_LARGE_SYMBOL = 2**20
# Longer than what such symbols reach, and a multiple of all small numbers, so that it reshapes.
_LONG_AXIS = 720720 * 2**20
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
    """Admissible bindings of a function's symbols, `index` arguments and `?` axes."""

    def __init__(self, function: FuncOp, moves: Sequence[MoveOp], valids: ValidShapes) -> None:
        fits, entries = fits_of(function, valids), [entries_of(op, valids) for op in moves]
        lengths = {dim for each, _ in entries for dim in each}
        offsets = {dim for _, each in entries for dim in each}
        others = offsets | {dim for fit in fits for dim in fit}
        self._in_offsets = {leaf.text for dim in offsets for leaf in leaves(dim)}
        self._lengths = _by_symbol([(dim, dim) for dim in lengths])
        self._fits = _by_symbol([(dim, fit) for fit in fits for dim in fit])
        self._axes: _Point = {}
        self._ranges: dict[str, tuple[int, int]] = {}
        narrowed = symbol_ranges(fits)
        is_free = _takes_any_arguments(function, moves)
        for leaf in sorted({leaf for dim in lengths | others for leaf in leaves(dim)}, key=str):
            if is_free and leaf.text in valids.axes:
                self._axes[leaf.text] = _LONG_AXIS, _LONG_AXIS
            elif (type(leaf) is Symbol and leaf.text not in valids.axes) or (
                is_free and _is_argument(leaf)
            ):
                least, most = narrowed.get(leaf.text, (0, _LARGE_SYMBOL))
                self._ranges[leaf.text] = int(least), int(min(most, least + _LARGE_SYMBOL))

    def draw(self, count: int) -> Iterator[_Point]:
        """First with the fullest tiles, then with those at the least offsets, the emptiest, any."""
        random, names = Random(0), list(self._ranges)
        least = self._axes | {name: (lo, lo) for name, (lo, _) in self._ranges.items()}
        fullest = self._fullest(least)
        nearest = fullest | {name: least[name] for name in names if name in self._in_offsets}
        seen = [fullest, *[point for point in (nearest, least) if point != fullest]]
        yield from filter(self._is_admissible, seen)
        for _ in range(count):
            chosen = random.sample(names, random.randint(0, len(names)))
            values = {name: _some(random, *self._ranges[name]) for name in chosen}
            if (point := self._changed(seen[0], values)) not in seen:
                seen.append(point)
                yield from filter(self._is_admissible, [point])

    def _fullest(self, point: _Point) -> _Point:
        """In `min(max(n - i * 8, 0), 8)`, `n` is raised and `i` is not."""
        shortening = {name for each in self._lengths.values() for n in each for name in _against(n)}
        tops = {name: most for name, (_, most) in self._ranges.items() if name in self._lengths}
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


def _is_argument(leaf: Symbol) -> bool:
    block = leaf.value.owner if isinstance(leaf, IndexValue) else None
    return isinstance(block, Block) and isinstance(block.parent_op(), FuncOp)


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
                writes.add(TracedPiece(tile, box.offset, Footprint(written, written)))
            return Assembled(shape, writes, count)
        valid = self._box((0,) * len(shape), valids[value], value).size
        if isinstance(op, ViewOp):
            offset = self._box(valids.offset(op), valid, op.source).offset
            return Slice(valid, self._nodes[op.source], offset)
        if isinstance(op, ReshapeOp):
            if prod(source := self._shape(op.source)) != prod(shape):
                raise NoWitness
            return Reshaped(valid, self._nodes[op.source], source, shape)
        return Node(valid, frozenset(() if type(op) is EmptyOp else (value,)))
