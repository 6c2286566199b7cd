"""What the analysis of holes claims, compared with what the interpreter finds.

`TILE_PROGRAMS=1000 pytest test/analysis/test_holes.py` is the long run.
"""

import os
import re
from contextlib import suppress

import pytest

from support import generator, nests
from support.checks import load, optimized
from support.control import control_program
from support.tools import EXAMPLES
from tiledialect.analysis.calls import entry_function, functions, reachable_ops, returns_of
from tiledialect.analysis.holes import Holes
from tiledialect.analysis.symbols import check_known
from tiledialect.analysis.valid_shapes import ValidShapes, stated_valid
from tiledialect.interpreter import run
from tiledialect.runtime.faults import Inadmissible

SEEDS = range(int(os.environ.get("TILE_PROGRAMS", "20")))


def claims(module):
    """For each result, whether all its shape is defined, and whether all its valid shape is."""
    function = entry_function(module, None)
    holes = Holes(reachable_ops(function), ValidShapes())
    (end,) = returns_of(function)
    return [(holes.counts_as_defined(v), not holes.may_have_holes(v)) for v in end.operands]


def assert_claims_hold(module, calls):
    claimed, names = claims(module), check_known(list(module.walk()), {})
    for inputs, number in calls:
        with suppress(Inadmissible):
            results = run(module, inputs, dict.fromkeys(names, number))
            for (is_whole, is_dense), result in zip(claimed, results, strict=True):
                assert not is_whole or result.defined.all()
                assert not is_dense or result.defined[tuple(map(slice, result.valid))].all()


@pytest.mark.parametrize("seed", SEEDS)
def test_claims_on_random_moves_loops_and_nests(seed):
    text = generator.random_program(seed)
    for module in (load(text), optimized(text, "split-reshape")[0]):
        assert_claims_hold(module, [((), n) for n in (0, 1, 2, 5)])
    cases = (True, 0, 1), (False, 2, 3), (True, 3, 0), (False, 1, 2)
    assert_claims_hold(load(control_program(seed)), [((f, t), n) for f, t, n in cases])
    nest = re.sub(r'"test.print".*', "", nests.random_program(seed).text())
    assert_claims_hold(load(nest), [((), 1)])


def tiles(start, end, first="%c0", last="%n", write="assemble"):
    """A loop over `%i` that copies the rows from `start` to `end`, which may name `%n` too."""
    applied = "affine.apply affine_map<(d0, d1) -> (d1 - d0)>(%start, %end)"
    tile = "%t into %o at [%start] : tensor<?xf32> into tensor<?xf32>"
    written = {
        "assemble": f"tile.assemble {tile}",
        "slice": "tensor.insert_slice %t into %o[%start] [%size] [1] : tensor<?xf32> into tensor<?xf32>",
    }[write]
    return load(f"""func.func @main(%x: tensor<?xf32>, %m: index) -> tensor<?xf32> {{
      %c0 = arith.constant 0 : index
      %c4 = arith.constant 4 : index
      %before = arith.constant -8 : index
      %n = tensor.dim %x, %c0 : tensor<?xf32>
      %e = tensor.empty(%n) : tensor<?xf32>
      %r = scf.for %i = {first} to {last} step %c4 iter_args(%o = %e) -> tensor<?xf32> {{
        %low = affine.max affine_map<(i, n) -> ({start}, 0)>(%i, %n)
        %high = affine.max affine_map<(i, n) -> ({end}, 0)>(%i, %n)
        %start = arith.minsi %low, %n : index
        %end = arith.minsi %high, %n : index
        %size = {applied}
        %t = tensor.extract_slice %x[%start] [%size] [1] : tensor<?xf32> to tensor<?xf32>
        %w = {written}
        scf.yield %w : tensor<?xf32>
      }}
      return %r : tensor<?xf32>
    }}""")


@pytest.mark.parametrize("write", ["assemble", "slice"])
@pytest.mark.parametrize(
    ("loop", "fills"),
    [
        (("i", "i + 4"), True),
        (("i", "i + 5"), True),
        (("i + 2", "i + 6", "%before"), True),
        (("i", "i + 3"), False),
        (("i + 1", "i + 5"), False),
        (("i - 1", "i + 3"), False),
        (("i", "i + 4", "%c4"), False),
        (("i", "i + 4", "%c0", "%m"), False),
        (("0", "n", "%c0", "%m"), False),
    ],
    ids=str,
)
def test_tiles_that_fill_an_axis_of_any_size(loop, fills, write):
    ((is_whole, _),) = claims(tiles(*loop, write=write))
    assert is_whole == fills


@pytest.mark.parametrize(
    ("maps", "kinds", "is_whole"),
    [("(i) -> (i)", "parallel", True), ("(i) -> (i floordiv 2)", "reduction", False)],
)
def test_an_output_that_is_written_in_part_keeps_its_holes(maps, kinds, is_whole):
    module = load(f"""func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{
      %e = tensor.empty() : tensor<4xf32>
      %r = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>, affine_map<{maps}>], iterator_types = ["{kinds}"]}}
          ins(%x : tensor<4xf32>) outs(%e : tensor<4xf32>) {{
        ^bb0(%a: f32, %b: f32):
          linalg.yield %a : f32
      }} -> tensor<4xf32>
      return %r : tensor<4xf32>
    }}""")
    assert claims(module) == [(is_whole, is_whole)]


def test_an_empty_write_may_widen_the_valid_shape_over_a_hole():
    t = "tensor<2x4xf32>"
    module = load(f"""func.func @main(%a: {t} {{tile.valid = #tile.dims<[2, 2]>}}, %b: {t}) -> {t} {{
      %r = tile.assemble %b into %a at [0, 0] valid [0, 4] : {t} into {t}
      return %r : {t}
    }}""")
    assert claims(module) == [(False, False)] and not run(module)[0].defined.all()


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.mlir")), ids=lambda path: path.stem)
def test_every_example_can_be_analysed(example):
    """Among them are unranked tensors and calls."""
    module = load(example.read_text())
    for function in functions(module):
        holes = Holes(reachable_ops(function), ValidShapes())
        given = [each for each in function.args if stated_valid(each) is None]
        assert all(map(holes.counts_as_defined, given))


def test_pieces_of_any_sizes_that_follow_each_other_leave_a_tensor_full():
    t = "tensor<?xf32>"
    module = load(f"""func.func @main(%a: {t}, %b: {t}) -> {t} {{
      %c0 = arith.constant 0 : index
      %m = tensor.dim %a, %c0 : {t}
      %n = tensor.dim %b, %c0 : {t}
      %size = arith.addi %m, %n : index
      %e = tensor.empty(%size) : {t}
      %first = tile.assemble %a into %e at [0] : {t} into {t}
      %r = tile.assemble %b into %first at [%m] : {t} into {t}
      return %r : {t}
    }}""")
    (end,) = returns_of(entry_function(module, None))
    assert ValidShapes().is_full(end.operands[0]) and claims(module) == [(True, True)]
