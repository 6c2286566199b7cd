"""Seeded programs whose offsets and sizes are known only at run time, and their check.

A reshape is drawn one axis group at a time. Each group says how pieces and views lie along it, and
the tiles are the combinations of those.
"""

import re
from functools import cache
from itertools import product
from math import prod
from random import Random
from typing import NamedTuple

from support import oracle
from support.checks import CONTEXT, function_of, load, optimized
from support.generator import dims, random_tile
from tiledialect.analysis.stats import dependency_groups
from tiledialect.geometry import tiling
from tiledialect.passes.manager import run_passes
from tiledialect.text import to_text

# The largest value of each name that can matter.
LARGEST = {"t": 8, "u": 8, "b": 1, "n": 6}
SHAPES = [
    *[((4,), (4,)), ((4,), (2, 2)), ((2, 3), (6,)), ((6,), (3, 2))],
    *[((2, 3), (3, 2)), ((2, 2, 2), (4, 2)), ((2, 4), (4, 2)), ((3,), (3, 1)), ((1, 4), (4,))],
]


class Tile(NamedTuple):
    """An entry of `size` that is no number makes a `?` axis."""

    offset: tuple
    size: tuple
    valid: tuple


class Group(NamedTuple):
    source: tuple
    result: tuple
    pieces: list
    views: list


def _tiles(random, shape, base=()):
    boxes = tiling(shape, random_tile(random, shape, 3))
    bases = [*base, *[0] * len(shape)]
    return [
        Tile(tuple(f"{b} + {at}" if b else at for b, at in zip(bases, o, strict=False)), size, size)
        for o, size in boxes
    ]


def _longer(shape, times):
    return (shape[0] * times if isinstance(times, int) else f"{times} * {shape[0]}", *shape[1:])


def _static(random):
    source, result = random.choice(SHAPES)
    return Group(source, result, _tiles(random, source), _tiles(random, result))


def _at_one_base(random):
    """All lie in the block `t` of a longer tensor, whose length may be a `?`."""
    source, result = random.choice(SHAPES)
    pieces = _tiles(random, source, [f"t * {source[0]}"])
    views = _tiles(random, result, [f"t * {result[0]}"])
    times = random.choice([3, 3, "%n"])
    return Group(_longer(source, times), _longer(result, times), pieces, views)


def _rows(random, base, ragged):
    """Four rows from `base` on, of which only the first `n` may be valid."""
    step = random.choice([1, 2, 2, 3, 4])
    return [
        Tile((f"{base} + {at}",), (step,), (f"min(max(n - {at}, 0), {step})" if ragged else step,))
        for at in range(0, 4, step)
    ]


def _at_a_token(random):
    base, ragged = random.choice(["t", "t", "t * 2", "min(t, 2)", "t - 1"]), random.random() < 0.4
    pieces, views = (
        _rows(random, base, ragged),
        _rows(random, base, ragged and random.random() < 0.7),
    )
    return Group((10,), (10,), pieces, views)


def _at_an_inner_base(random):
    inner = [
        t._replace(offset=("b", *t.offset), size=(1, *t.size)) for t in _rows(random, "t", False)
    ]
    inner, flat = [t._replace(valid=t.size) for t in inner], _rows(random, "b * 7 + t", False)
    return random.choice([Group((2, 7), (14,), inner, flat), Group((14,), (2, 7), flat, inner)])


def _of_any_length(random):
    """Tiles take all of a `?` axis, or some rows of it."""
    source, result = random.choice(SHAPES)

    def tiles(shape):
        if random.random() < 0.3:
            return _tiles(random, shape)
        length = _longer(shape, "%n")[0]
        inner = _tiles(random, shape[1:]) if shape[1:] else [Tile((), (), ())]
        return [Tile((0, *t.offset), (length, *t.size), (length, *t.size)) for t in inner]

    return Group(_longer(source, "%n"), _longer(result, "%n"), tiles(source), tiles(result))


def _with_a_symbolic_stride(random):
    rows = [Tile((k, 0), (1, "%n"), (1, "%n")) for k in (0, 1)]
    flat = [Tile((at,), ("%n",), ("%n",)) for at in (0, "%n")]
    sides = [((2, "%n"), rows), (("%n * 2",), flat)]
    (source, pieces), (result, views) = random.sample(sides, 2)
    return Group(source, result, pieces, views)


def _in_any_order(random):
    source, result = random.choice(SHAPES)

    def tiles(shape):
        found = []
        for tile in _tiles(random, shape):
            axis, base = (
                random.randrange(len(shape)),
                random.choice([0, "t", "u", "t * 2", "t + u"]),
            )
            axis = 0 if random.random() < 0.7 else axis
            offset = tuple(f"{base} + {o}" if a == axis else o for a, o in enumerate(tile.offset))
            size = tile.size[0]
            valid = (f"min(u, {size})", *tile.size[1:]) if random.random() < 0.2 else tile.size
            found.append(Tile(offset, tile.size, valid))
        return found

    times = random.choice([2, 2, 2, "%n"])
    return Group(_longer(source, times), _longer(result, times), tiles(source), tiles(result))


_SHARING = [_at_one_base, _at_a_token, _at_an_inner_base, _of_any_length, _with_a_symbolic_stride]


def _type(shape):
    return "tensor<" + "".join(f"{n if isinstance(n, int) else '?'}x" for n in shape) + "f32>"


class Program:
    def __init__(self, seed):
        random = self.random = Random(seed)
        self.shares_a_base = random.random() < 0.65
        groups = [random.choice(_SHARING if self.shares_a_base else [_in_any_order])(random)]
        for _ in range(random.choice([0, 1, 1, 1])):
            groups.insert(random.randint(0, len(groups)), _static(random))
        self.arguments, self.lines = [], []
        source, result = (sum((group[side] for group in groups), ()) for side in (0, 1))
        tensor = self.assembled(source, self.combined([group.pieces for group in groups]))
        views = self.combined([group.views for group in groups])
        if random.random() < 0.1:
            views, result = self.combined([group.pieces for group in groups]), source
        else:
            if random.random() < 0.1 and "%n" not in str(source):
                tensor, source = self.reshape(tensor, source, (prod(source),)), (prod(source),)
            tensor = self.reshape(tensor, source, result)
        self.text = self.finish([self.reader(tensor, result, view) for view in views])

    def combined(self, choices):
        tiles = [
            Tile(*[sum(each, ()) for each in zip(*parts, strict=True)])
            for parts in product(*choices)
        ]
        tiles = [tile for tile in tiles if self.random.random() < 0.9] or tiles
        return self.random.sample(tiles, min(len(tiles), 6))

    def op(self, text):
        self.lines.append(f"  %{len(self.lines)} = {text}")
        return f"%{len(self.lines) - 1}"

    def data(self, shape):
        """An input of this shape. A `?` axis is cut from a longer argument."""
        longest = tuple(n if isinstance(n, int) else 6 * LARGEST["n"] for n in shape)
        self.arguments.append(f"%a{len(self.arguments)}: {_type(longest)}")
        value = f"%a{len(self.arguments) - 1}"
        if longest != shape:
            value = self.view(value, longest, Tile((0,) * len(shape), shape, shape), states=True)
        return self.op(f"math.exp {value} : {_type(shape)}")

    def empty(self, shape):
        sizes = [
            self.op(f"affine.apply affine_map<(n) -> ({n.replace('%', '')})>(%n)")
            for n in shape
            if not isinstance(n, int)
        ]
        return self.op(f"tensor.empty({', '.join(sizes)}) : {_type(shape)}")

    def view(self, source, shape, tile, states=False):
        size = f" size {dims(tile.size)}" if "?" in _type(tile.size) else ""
        valid = f" valid {dims(tile.valid)}" if states or tile.valid != tile.size else ""
        types = f"{_type(shape)} -> {_type(tile.size)}"
        return self.op(f"tile.view {source} at {dims(tile.offset)}{size}{valid} : {types}")

    def reshape(self, value, source, result):
        return self.op(f"tile.reshape {value} : {_type(source)} -> {_type(result)}")

    def assembled(self, shape, tiles, may_nest=True):
        tensor = self.data(shape) if self.random.random() < 0.3 else self.empty(shape)
        for offset, size, valid in tiles:
            if may_nest and "?" not in _type(size) and self.random.random() < 0.08:
                piece = self.assembled(size, _tiles(self.random, size), may_nest=False)
            else:
                piece = self.data(size)
            stated = f" valid {dims(valid)}" if valid != size else ""
            types = f"{_type(size)} into {_type(shape)}"
            tensor = self.op(
                f"tile.assemble {piece} into {tensor} at {dims(offset)}{stated} : {types}"
            )
        return tensor

    def reader(self, tensor, shape, tile):
        value = self.view(tensor, shape, tile)
        if "?" not in _type(tile.size) and self.random.random() < 0.1:
            inner = self.random.choice(_tiles(self.random, tile.size))
            return self.view(value, tile.size, inner), inner.size
        return value, tile.size

    def finish(self, results):
        """Some of the symbols become `index` arguments."""
        names, types = ", ".join(r[0] for r in results), ", ".join(_type(r[1]) for r in results)
        body = "\n".join([*self.lines, f"  func.return {names} : {types}"])
        for name in "tub":
            if self.random.random() < 0.4:
                body = re.sub(rf"\b{name}\b", f"%{name}", body)
        indices = [f"%{name}: index" for name in LARGEST if re.search(rf"%{name}\b", body)]
        return (
            f"func.func @main({', '.join(self.arguments + indices)}) -> ({types}) {{\n{body}\n}}\n"
        )

    @cache  # noqa: B019
    def bindings(self):
        """The admissible ones, of all that are small."""
        names = [name for name in LARGEST if re.search(rf"\b{name}\b", self.text)]
        values = [range(-4 if f"%{n}:" in self.text else 0, LARGEST[n] + 1) for n in names]
        every = [dict(zip(names, each, strict=True)) for each in product(*values)]
        function = function_of(load(self.text))
        return [binding for binding in every if oracle.is_admissible(function, binding)]


class Checked(NamedTuple):
    false_before: int
    false_after: int
    unknown_pairs: int
    """Those that the statistics can call neither true nor false, before and after."""
    remarks: str


def check_split(program, passes):
    """By brute force: no element is wrong, and the statistics call no pair what it is not."""
    before, after, bindings = load(program.text), load(program.text), program.bindings()
    remarks = "\n".join(each.message for each in run_passes(after, passes, context=CONTEXT))
    printed = to_text(after)
    assert to_text(load(printed)) == printed
    some = Random(0).sample(bindings, min(len(bindings), 24))
    if to_text(again := optimized(printed, passes)[0]) != printed:
        assert not program.shares_a_base, "a second run changed it"
        oracle.assert_equivalent(function_of(before), function_of(again), some)
    oracle.assert_equivalent(function_of(before), function_of(after), some)
    counts, unknown_pairs = [], 0
    for module in (before, after):
        counts.append(oracle.dependencies(function_of(module), bindings))
        pairs = [group.pairs for group in dependency_groups(module)]
        _, false, unknown = map(sum, zip((0, 0, 0), *pairs, strict=True))
        assert false <= counts[-1].false, "a true pair counts as false"
        unknown_pairs += unknown
    return Checked(counts[0].false, counts[1].false, unknown_pairs, remarks)
