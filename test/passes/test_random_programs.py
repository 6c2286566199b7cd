"""Properties of each pass, on seeded random programs.

`TILE_PROGRAMS=20000 pytest -s test/passes/test_random_programs.py -k no_false` is the long run.
"""

import os
from statistics import mean

import numpy as np
import pytest

from support import oracle
from support.checks import (
    EXACT,
    check_advice,
    check_exact,
    check_pass,
    false_dependencies,
    function_of,
    load,
    optimized,
)
from support.generator import random_program
from support.layers import Layer
from tiledialect.interpreter import run
from tiledialect.text import to_text

PROGRAMS = int(os.environ.get("TILE_PROGRAMS", "60"))


def test_exact_mode_leaves_no_false_dependency_and_stays_small():
    results = []
    for seed in range(PROGRAMS):
        try:
            results.append(check_exact(random_program(seed)))
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    costs = [result.ops_per_pair for result in results]
    had_false = sum(result.false_before > 0 for result in results)
    print(
        f"\n{PROGRAMS} programs, {had_false} with false dependencies.",
        f"{sum(r.symbolic_overlap for r in results)} have overlapping symbolic writes,",
        f"and {sum(r.false_after > 0 for r in results)} of those keep one.",
        f"New ops for each true pair and view: mean {mean(costs):.2f}, most {max(costs):.2f}.",
    )
    assert had_false > PROGRAMS / 2
    assert mean(costs) < 3
    assert sum(result.symbolic_overlap for result in results) < PROGRAMS / 6


def test_a_nested_assemble_behind_a_gapped_window_is_split_once():
    assert check_exact(random_program(8306)).false_after == 0


def test_following_the_advice_splits():
    assert sum(map(check_advice, range(200))) > 50


@pytest.mark.parametrize(
    "passes",
    [
        "split-reshape",
        "split-reshape{partial=false}",
        EXACT,
        "split-reshape{mode=exact max-pieces=2 max-bytes=200}",
        "canonicalize",
        "infer-valid-shapes",
        "insert-copy-out",
        "infer-shapes",
        "tile-pipeline",
    ],
)
def test_output_verifies_round_trips_is_equivalent_and_is_final(passes):
    changed = 0
    for seed in range(1000, 1025):
        printed = to_text(check_pass(text := random_program(seed), passes)[0])
        assert to_text(optimized(printed, passes)[0]) == printed, seed
        changed += printed != to_text(load(text))
    # The programs have all their shapes.
    assert bool(changed) == (passes != "infer-shapes")


def test_leaving_the_dialect_and_coming_back_keeps_the_data():
    checked = 0
    for seed in range(30):
        text = random_program(seed, symbols=False)
        lowered, _ = optimized(text, "convert-tile-to-tensor")
        if "linalg.generic" in (upstream := to_text(lowered)):
            continue
        back, _ = check_pass(upstream, f"convert-tensor-to-tile,{EXACT}")
        assert "_slice" not in to_text(back)
        for expected, found in zip(run(load(text)), run(back), strict=True):
            np.testing.assert_array_equal(
                expected.numpy(), np.where(expected.defined, found.data, 0)
            )
        checked += 1
    assert checked > 15


def test_the_interpreter_moves_elements_as_the_definitions_say():
    for seed in range(60):
        module = load(random_program(seed))
        function = function_of(module)
        binding = oracle.bindings_of(function)[-1]
        values, _ = oracle.trace(function, binding)
        inputs = [values[argument].elements.astype(np.float32) for argument in function.args]
        for value, result in zip(
            function.get_return_op().operands, run(module, inputs, binding), strict=True
        ):
            elements = values[value].elements
            assert result.valid == values[value].valid
            np.testing.assert_array_equal(result.defined, elements != oracle.UNDEFINED)
            moved = (elements >= 0) & (elements < len(inputs) * oracle.ELEMENTS_PER_INPUT)
            np.testing.assert_array_equal(result.data[moved], elements[moved].astype(np.float32))


def test_layers_give_numpys_result_before_and_after_tiling():
    for seed in range(80):
        layer = Layer(seed)
        for module in (load(layer.text), optimized(layer.text, "tile-pipeline{tile=2,3}")[0]):
            np.testing.assert_allclose(
                run(module, layer.inputs)[0].data, layer.expected, rtol=1e-4, atol=1e-4
            )


@pytest.mark.parametrize("passes", ["expand-function{tile=1,4,2}", "tile-pipeline{tile=2,2}"])
def test_tiling_keeps_symbolic_valid_shapes(passes):
    for seed in range(40):
        module, _ = check_pass(Layer(seed, symbolic=True).text, passes)
        assert passes.startswith("expand") or false_dependencies(module) == 0


@pytest.mark.parametrize(
    "passes", ["cse", "expand-function{tile=2,2,2}", "expand-function{tile=2,2,2 loops=true}"]
)
def test_what_is_defined_is_what_numpy_computes_from_the_valid_parts_alone(passes):
    """NaN in the padding marks what depends on it, by no rule of ours."""
    checked = 0
    for seed in range(120):
        layer = Layer(seed, symbolic=True, poisoned=2)
        if layer.ignores_padding:
            continue
        module = optimized(layer.text, passes)[0]
        (result,) = run(module, layer.inputs, {"n": 2} if "min(n" in layer.text else {})
        np.testing.assert_array_equal(result.defined, ~np.isnan(layer.expected))
        if not layer.rearranges and result.defined.any():
            assert result.valid == tuple(np.argwhere(result.defined).max(0) + 1)
        checked += not result.defined.all()
    assert checked > 10
