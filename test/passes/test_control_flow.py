"""Every pass, on random programs with regions, selects on constants, `?` axes and empty tensors.

`TILE_PROGRAMS=5000 pytest -s test/passes/test_control_flow.py -k every_pass` is the long run.
"""

import os
from collections import Counter

import numpy as np
import pytest

from support import mlir
from support.checks import CONTEXT, EXACT, function_of, load, optimized
from support.control import control_program
from support.mlir import assert_same_numbers, needs_mlir
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.diagnostics import TileError
from tiledialect.interpreter import run
from tiledialect.interpreter.numbers import Numbers
from tiledialect.interpreter.run import Runner
from tiledialect.passes.manager import run_passes
from tiledialect.runtime.faults import Inadmissible
from tiledialect.symbolic.expr import bounds
from tiledialect.tensors import is_tensor, shape_of
from tiledialect.text import to_text

PROGRAMS = int(os.environ.get("TILE_PROGRAMS", "40"))
FIRST = int(os.environ.get("TILE_FIRST_SEED", "0"))
# For the flag, the iterations and the symbol.
CHOICES = [0, 0, 1, 1, 1], [0, 1, 2, 3, 2], [0, 1, 2, 3, 7]
PASSES = [
    "canonicalize",
    "cse",
    "dce",
    "infer-shapes",
    "infer-valid-shapes",
    "insert-copy-out",
    "split-reshape",
    EXACT,
    "convert-tensor-to-tile",
    "expand-function{tile=2,1}",
    "expand-function{tile=2,3 loops=true}",
    "tile-pipeline{budget=48}",
    "tile-pipeline{budget=48 loops=true}",
    "schedule-tiles",
    "convert-tile-to-tensor",
]


def names_n(module):
    return "min(n," in to_text(module)


def runs_of(function, seed):
    """Seeded numbers at five bindings. Together they take each branch and each trip count."""
    random, runner = np.random.default_rng(seed), Runner(function)
    for flag, iterations, n in zip(*map(random.permutation, CHOICES), strict=True):
        arrays = [np.bool_(flag), np.int64(iterations)]
        for value in function.args[2:]:
            # Lowering makes an argument of the symbol.
            numbers = np.random.default_rng(value.index).random(shape_of(value), np.float32)
            arrays.append(numbers if is_tensor(value) else np.int64(n))
        try:
            yield runner(
                Numbers(), {"n": int(n)}, lambda arrays=arrays: list(map(np.asarray, arrays))
            )
        except Inadmissible:
            yield None


def check_every_pass(seed):
    """Returns the passes that changed the program, or "refused" for a lowering that said why not."""
    original, changed = load(control_program(seed)), []
    checked, expected = {unchanged := to_text(original)}, list(runs_of(function_of(original), seed))
    assert any(expected)
    for passes in PASSES:
        module, lowered = original.clone(), passes == "convert-tile-to-tensor"
        try:
            # The checker tries far more bindings, at ten times the cost.
            run_passes(module, passes, verify_equivalence=seed % 50 == 0, context=CONTEXT)
        except TileError as error:
            reasons = "cannot be derived", "reduces undefined elements together with data"
            assert lowered and any(each in str(error) for each in reasons), f"{passes}: {error}"
            changed.append("refused")
            continue
        changed += [passes] * ((printed := to_text(module)) != unchanged)
        if printed in checked:
            continue
        checked.add(printed)
        assert seed % 5 or to_text(load(printed)) == printed
        for old, new in zip(expected, runs_of(function_of(module), seed), strict=True):
            for a, b in zip(old, new, strict=True) if old else ():
                assert a.shape == b.shape and (lowered or a.valid == b.valid), passes
                assert b.defined[a.defined].all(), passes
                assert np.allclose(b.data[a.defined], a.data[a.defined], 1e-4, 1e-5, True), passes
    return changed


def test_every_pass_keeps_the_meaning():
    changed = Counter()
    for seed in range(FIRST, FIRST + PROGRAMS):
        try:
            changed.update(check_every_pass(seed))
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    print(f"\nOf {PROGRAMS} programs, each pass changed so many: {dict(changed)}")
    assert changed["canonicalize"] > PROGRAMS / 2 and changed["refused"] < PROGRAMS / 5


@pytest.mark.parametrize("seed", [164, 404, 897, 1049, 1111, 1577, 3449])
def test_rare_programs(seed):
    assert check_every_pass(seed)


def test_the_analysis_bounds_the_valid_shapes_of_a_run():
    exact = total = 0
    for seed in range(150):
        module = load(control_program(seed))
        values, valids = function_of(module).get_return_op().operands, ValidShapes()
        for flag, iterations, n in ((True, 0, 1), (False, 2, 3)):
            results = run(module, [flag, iterations], {"n": n} if names_n(module) else {})
            for value, result in zip(values, results, strict=True):
                for entry, found in zip(valids[value], result.valid, strict=True):
                    least, most = bounds(entry, {"n": (n, n)})
                    assert least <= found <= most, seed
                    exact, total = exact + (least == most), total + 1
    assert exact > total * 0.7


def results_of(text, passes, **symbols):
    return [run(module, symbols=symbols)[0] for module in (load(text), optimized(text, passes)[0])]


def test_a_select_on_a_constant_keeps_the_greater_valid_shape():
    text = """func.func @f(%a: tensor<8xf32> {tile.valid = #tile.dims<[n]>}, %b: tensor<8xf32>) -> tensor<8xf32> {
      %c = arith.constant true
      %r = arith.select %c, %a, %b : tensor<8xf32>
      func.return %r : tensor<8xf32>
    }"""
    assert [result.valid for result in results_of(text, "canonicalize", n=3)] == [(8,), (8,)]
    assert "select" not in to_text(optimized(text.replace("[n]", "[8]"), "canonicalize")[0])


@pytest.mark.parametrize(
    ("body", "valid"),
    [
        (
            "scf.for %i = %c0 to %c1 step %c1 iter_args(%x = %e) -> (tensor<8xf32>) { WRITE %x AT }",
            2,
        ),
        ("scf.if %yes -> (tensor<8xf32>) { WRITE %e AT } else { scf.yield %e : tensor<8xf32> }", 2),
        (
            "scf.for %i = %c0 to %c1 step %c1 iter_args(%x = %e) -> (tensor<8xf32>) { WRITE %x AT } {tile.valid = #tile.dims<[1]>}",
            1,
        ),
    ],
)
def test_folding_a_region_keeps_the_valid_shape(body, valid):
    body = body.replace("WRITE", "%w = tile.assemble %t into").replace(
        "AT", "at [0] : tensor<2xf32> into tensor<8xf32> scf.yield %w : tensor<8xf32>"
    )
    text = f"""func.func @f(%t: tensor<2xf32>) -> tensor<8xf32> {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %yes = arith.constant true
      %e = tensor.empty() : tensor<8xf32>
      %r = {body}
      func.return %r : tensor<8xf32>
    }}"""
    assert [result.valid for result in results_of(text, "canonicalize")] == [(valid,), (valid,)]
    assert ("scf." in to_text(optimized(text, "canonicalize")[0])) == ("tile.valid" in body)


@pytest.mark.parametrize(
    "lines",
    [
        "%r = scf.execute_region -> tensor<8xf32> { scf.yield %a : tensor<8xf32> }",
        "cf.br ^next(%a : tensor<8xf32>) ^next(%r: tensor<8xf32>):",
        "%c = arith.cmpf oeq, %a, %a : tensor<8xf32> %i = arith.cmpi eq, %c, %c : tensor<8xi1> %r = arith.uitofp %i : tensor<8xi1> to tensor<8xf32>",
    ],
)
def test_other_folds_are_held_back(lines):
    text = f"func.func @f(%a: tensor<8xf32> {{tile.valid = #tile.dims<[3]>}}) -> tensor<8xf32> {{ {lines} func.return %r : tensor<8xf32> }}"
    assert to_text(optimized(text, "canonicalize")[0]) == to_text(load(text))


def test_a_reshape_without_elements_has_one_valid_shape():
    text = """func.func @f(%a: tensor<5x0xf32> {tile.valid = #tile.dims<[n, 0]>}) -> tensor<0x5xf32> {
      %r = tile.reshape %a : tensor<5x0xf32> -> tensor<0x5xf32>
      func.return %r : tensor<0x5xf32>
    }"""
    assert {r.valid for n in (2, 5) for r in results_of(text, "infer-valid-shapes", n=n)} == {
        (0, 5)
    }


@needs_mlir
def test_lowered_programs_run_in_upstream_mlir(monkeypatch):
    # MLIR cannot keep a loop in place whose iterations choose among several tensors.
    monkeypatch.setattr(mlir, "BUFFERIZE", f"{mlir.BUFFERIZE} allow-return-allocs-from-loops")
    ran = 0
    for seed in range(14):
        text = (
            control_program(seed)
            .replace("%flag: i1, %iterations: index, ", "")
            .replace("%flag: i1, %iterations: index", "")
        )
        text = text.replace(
            "{\n", "{\n%flag = arith.constant false\n%iterations = arith.constant 2 : index\n", 1
        )
        try:
            assert_same_numbers(text, symbols={"n": 2} if names_n(load(text)) else {})
            ran += 1
        except TileError as error:
            assert "cannot be derived" in str(error)
    assert ran > 10


@needs_mlir
def test_a_loop_may_compute_on_what_it_carries_and_swap_it():
    assert_same_numbers("""func.func @f(%a: tensor<4xf32>, %b: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %r:2 = scf.for %i = %c0 to %c3 step %c1 iter_args(%x = %a, %y = %b) -> (tensor<4xf32>, tensor<4xf32>) {
        %z = tile.tanh %y : (tensor<4xf32>) -> tensor<4xf32>
        scf.yield %z, %x : tensor<4xf32>, tensor<4xf32>
      }
      func.return %r#0, %r#1 : tensor<4xf32>, tensor<4xf32>
    }""")


@needs_mlir
def test_an_empty_tile_may_lie_at_the_end():
    text = """func.func @f(%t: tensor<4xf32> {tile.valid = #tile.dims<[max(n - 8, 0)]>}, %d: tensor<8xf32>) -> tensor<8xf32> {
      %r = tile.assemble %t into %d at [8] : tensor<4xf32> into tensor<8xf32>
      func.return %r : tensor<8xf32>
    }"""
    assert_same_numbers(
        text, symbols={"n": 5}, inputs=[np.ones(4, np.float32), np.arange(8, dtype=np.float32)]
    )
