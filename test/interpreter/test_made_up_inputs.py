"""Inputs are made up only where that is asked for, and then fit the program."""

import numpy as np
import pytest

from support.checks import load
from support.pairs import both, function, texts
from tiledialect import backend
from tiledialect.checker import compare
from tiledialect.diagnostics import TileError
from tiledialect.interpreter import run
from tiledialect.tools.tile_run import tile_run


def lookup(kind="i64", rows=50, check=""):
    return f"""func.func @f(%ids: tensor<64x{kind}>, %table: tensor<{rows}xf32>) -> $ {{
      %e = tensor.empty() : $
      %r = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}} ins(%ids : tensor<64x{kind}>) outs(%e : $) {{
      ^bb0(%id: {kind}, %o: f32):
        %i = arith.index_cast %id : {kind} to index
        {check}
        %v = tensor.extract %table[%i] : tensor<{rows}xf32>
        %two = arith.constant 2.0 : f32
        %y = <<arith.addf %v, %v|arith.mulf %v, %two>> : f32
        linalg.yield %y : f32 }} -> $
      return %r : $ }}""".replace("$", "tensor<64xf32>")


def at_least(least):
    return f"""%least = arith.constant {least} : index
      %fits = arith.cmpi sge, %i, %least : index
      cf.assert %fits, "too low" """


def files(folder, text):
    paths = folder / "first.mlir", folder / "second.mlir"
    for path, each in zip(paths, texts(text), strict=True):
        path.write_text(each)
    return list(map(str, paths))


@pytest.mark.parametrize(("kind", "rows"), [("i64", 3), ("i8", 1000), ("i4", 50), ("i32", "?")])
def test_made_up_indices_are_in_range(kind, rows):
    (found,) = run(both(lookup(kind, rows))[0])
    assert found.defined.all() and len(set(found.data)) > 1


def test_a_lookup_runs_natively_and_is_compared(tmp_path):
    first, second = files(tmp_path, text := lookup(check=at_least(0)))
    assert tile_run([first, "--native", "--compare", second]) == 0
    assert str(compare(*both(text), tolerance=1e-6)).startswith("close")


def test_a_failure_says_that_inputs_were_made_up(tmp_path):
    first, second = files(tmp_path, lookup(check=at_least("<<0|49>>")))
    for flags in ([second], [second, "--native"], [first, "--native", "--compare", second]):
        with pytest.raises(TileError, match=r"too low.*; 2 inputs were made up.*--input"):
            tile_run(flags)


def test_a_compiled_program_makes_up_nothing():
    program, ones = backend.compile(load(function("%r = arith.addf %a, %b : $"))), np.ones(64, "f")
    for inputs in ([ones], [ones, None]):
        with pytest.raises(TileError, match="takes 2 inputs, but input 1 is missing"):
            program(inputs)


def test_compiled_results_without_an_element_are_not_the_same(tmp_path, capsys):
    first, second = files(tmp_path, function("%r = tile.view <<%a|%b>> at [0] valid [n] : $ -> $"))
    assert tile_run([first, "--compare", second, "--native", "--sym", "n=0"]) == 1
    assert "cannot tell: no element was compared" in capsys.readouterr().out
