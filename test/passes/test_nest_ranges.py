"""Joining nests whose loops start anywhere, end at run time, or fill only a part of a buffer.

`TILE_PROGRAMS=2000 pytest -s test/passes/test_nest_ranges.py -k random` is the long run.
"""

import os
from collections import Counter
from itertools import count
from random import Random

import numpy as np
import pytest

from support.checks import EXACT, function_of, load, optimized
from support.nests import listed, type_of
from tiledialect.analysis.stats import tile_stats
from tiledialect.checker import compare
from tiledialect.diagnostics import TileError
from tiledialect.interpreter import run
from tiledialect.text import to_text

PROGRAMS = int(os.environ.get("TILE_PROGRAMS", "24"))
# The first axes of a reshape's two sides. The last number is the axis that a loop covers in part.
SHAPES = [
    *[((12, 4), (12, 2, 2), 0, 0), ((12, 4), (24, 2), 0, 0), ((24, 2), (6, 4, 2), 0, 0)],
    *[((12, 4), (12, 4), 0, 0), ((13, 2), (26,), 0, 0), ((2, 12, 2), (24, 2), 1, 0)],
]
# The lower bound, the upper bound and the offset of a loop, for tiles of T rows of N.
RANGES = {
    "all": ("0", "N", "T", "I"),
    "some tiles": ("0", "n", "1", "I * T"),
    "some rows": ("0", "n * 2", "T", "I"),
    "half": ("0", "N floordiv 2", "T", "I"),
    "from a constant": ("1", "3", "1", "I * T"),
    "from a tile": ("s", "n", "1", "I * T"),
    "from a row": ("s", "s + n", "T", "I"),
    "shifted": ("0", "n", "1", "I * T + %s"),
    "from one": ("1", "n + 1", "1", "I * T - T"),
}


class Writer:
    def __init__(self):
        self.lines, self.names = [], count()

    def op(self, text):
        self.lines.append(f"%v{(name := next(self.names))} = {text}")
        return f"%v{name}"

    def index(self, formula):
        return self.op(f"affine.apply affine_map<(s, n) -> ({formula})>(%s, %n)")

    def nest(self, source, shape, axis, rows, kind, start="empty", parallel=False, packs=False):
        """With `packs`, the first iteration writes the first tile, wherever it reads."""
        big, name = type_of(shape), f"%v{next(self.names)}"
        tile = [rows if a == axis else 1 if a < axis else n for a, n in enumerate(shape)]
        tile[-1] = 1 if axis < len(shape) - 1 and rows % 2 else tile[-1]
        *ends, offset = (
            each.replace("T", str(rows)).replace("N", str(shape[axis])) for each in RANGES[kind]
        )
        ranges = {a: ["0", str(shape[a]), "1"] for a in range(len(shape)) if tile[a] < shape[a]}
        ranges = {a: list(map(self.index, each)) for a, each in (ranges | {axis: ends}).items()}
        at = [f"{name}i{a}" if a in ranges else 0 for a in range(len(shape))]
        written = [*at]
        at[axis] = offset.replace("I", f"{name}i{axis}")
        first = offset.replace("I", ranges[axis][0])
        written[axis] = f"{at[axis]} - ({first})" if packs else at[axis]
        value = self.op(f"tensor.empty() : {big}")
        if start == "filled":
            value = self.op(f"linalg.fill ins(%half : f32) outs({value} : {big}) -> {big}")

        def write(into):
            small = type_of(tile)
            view = self.op(f"tile.view {source} at {listed(at)} : {big} -> {small}")
            made = self.op(f"math.sin {view} : {small}")
            return f"{made} into {into} at {listed(written)} : {small} into {big}"

        if parallel:
            lower, upper, step = (", ".join(each) for each in zip(*ranges.values(), strict=True))
            counters = ", ".join(f"{name}i{a}" for a in ranges)
            self.lines.append(
                f"{name} = scf.forall ({counters}) = ({lower}) to ({upper}) step ({step}) shared_outs({name}o = {value}) -> ({big}) {{"
            )
            last = write(f"{name}o")
            self.lines.append(f"scf.forall.in_parallel {{ tile.parallel_assemble {last} }} }}")
            return name
        for a, (lower, upper, step) in ranges.items():
            self.lines.append(
                f"{name}r{a} = scf.for {name}i{a} = {lower} to {upper} step {step} iter_args({name}o{a} = {value}) -> ({big}) {{"
            )
            value = f"{name}o{a}"
        value = self.op(f"tile.assemble {write(value)}")
        for a in reversed(ranges):
            self.lines.append(f"scf.yield {value} : {big} }}")
            value = f"{name}r{a}"
        return value


def program(shapes, writer, reader, returns_both=False):
    """Each nest is given by its rows and then by the other options of `Writer.nest`."""
    (source, result, *axes), text = shapes, Writer()
    first = text.nest("%x", source, axes[0], *writer)
    reshaped = text.op(f"tile.reshape {first} : {type_of(source)} -> {type_of(result)}")
    results = [(text.nest(reshaped, result, axes[1], *reader), result)]
    results += [(first, source)] * returns_both
    types = ", ".join(type_of(shape) for _, shape in results)
    head = f"func.func @f(%x: {type_of(source)}, %s: index, %n: index) -> ({types}) {{"
    end = f"func.return {', '.join(name for name, _ in results)} : {types}"
    return "\n".join([head, "%half = arith.constant 0.5 : f32", *text.lines, end, "}"])


def random_program(seed):
    random = Random(seed)
    shapes, kinds = random.choice(SHAPES), [random.choice(list(RANGES)) for _ in range(2)]
    kinds[1] = kinds[0] if random.random() < 0.4 else kinds[1]
    if random.random() < 0.3:
        shapes = (shapes[1], shapes[0], shapes[3], shapes[2])
    nests = [
        (
            random.randint(1, 4),
            kind,
            random.choice(["empty", "filled"]),
            random.random() < 0.3,
            random.random() < 0.15,
        )
        for kind in kinds
    ]
    return program(shapes, *nests, returns_both=random.random() < 0.2), shapes[0]


def check_runs_alike(before, after, shape, random):
    numbers = np.random.default_rng(0).random(shape, np.float32)
    for s, n in [
        (0, 0),
        (0, 3),
        (-3, -4),
        *[(random.randint(0, 6), random.randint(0, 14)) for _ in range(6)],
    ]:
        try:
            expected = run(before, [numbers, s, n])
        except TileError:
            continue
        for old, new in zip(expected, run(after, [numbers, s, n]), strict=True):
            assert old.valid == new.valid, (s, n)
            assert new.defined[old.defined].all(), (s, n)
            assert (old.data == new.data)[old.defined].all(), (s, n)


def test_random_ranges():
    outcomes = Counter()
    for seed in range(PROGRAMS):
        text, shape = random_program(seed)
        try:
            module, said = optimized(text, EXACT)
            check_runs_alike(load(text), module, shape, Random(seed))
            assert to_text(optimized(printed := to_text(module), EXACT)[0]) == to_text(
                load(printed)
            )
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        outcomes["joined" if "joined the" in said else said.split("\n")[0].split(";")[0]] += 1
    print(f"\nOf {PROGRAMS} programs: {dict(outcomes)}")
    assert outcomes["joined"] > PROGRAMS / 2


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("kind", RANGES)
def test_each_kind_of_range_is_joined_and_proved(kind, parallel):
    text = program(SHAPES[0], (2, kind, "empty", parallel), (4, kind, "empty", parallel))
    module, said = optimized(text, "split-reshape")
    assert "groups of [4, 4] and [4, 2, 2]" in said
    assert [op.name for op in function_of(module).body.ops if op.regions] == [
        "scf.forall" if parallel else "scf.for"
    ]
    assert "tensor<12x4xf32>" not in to_text(module).replace("%x: tensor<12x4xf32>", "").replace(
        ": tensor<12x4xf32> ->", ""
    )
    assert (outcome := compare(load(text), module, prove=True)).proved, outcome


def test_only_the_groups_that_have_iterations_run():
    text = program(SHAPES[0], (2, "from a constant"), (2, "from a constant"))
    assert "a loop over 2 groups" in optimized(text, "split-reshape")[1]


def test_nests_that_start_at_unrelated_elements_say_so():
    text = program(((24,), (12, 2), 0, 0), (4, "from a row"), (2, "some tiles"))
    module, said = optimized(text, "split-reshape")
    assert "not known to start at the same element" in said
    assert to_text(module) == to_text(load(text))


def pairs_of(module):
    return [row[1:5] for row in tile_stats(module)]


def test_nests_that_take_a_part_of_a_tensor_are_counted_for_that_part():
    text = program(SHAPES[0], (2, "half"), (2, "half"))
    assert pairs_of(load(text)) == [(3, 3, 3, 6)]
    assert pairs_of(optimized(text, EXACT)[0])[0] == (3, 3, 3, 0)
    assert all(None not in row for row in pairs_of(optimized(text, EXACT)[0]))


def test_pairs_are_unknown_where_the_tensor_that_a_nest_starts_from_may_show():
    text = program(SHAPES[0], (2, "some tiles", "filled"), (2, "all"))
    assert [row[2:] for row in pairs_of(load(text))] == [(None, None)]


def test_a_page_table_in_the_reading_nest_is_named_as_the_cause():
    text = program(SHAPES[0], (2, "all"), (2, "some tiles"))
    view = "%v14 = tile.view %v8 at [%v9i0 * 2"
    paged = "%page = arith.remui %v9i0, %n : index\n%v14 = tile.view %v8 at [%page * 2"
    said = optimized(text.replace(view, paged), EXACT)[1]
    assert "apply a page table where the tiles are written" in said
