"""Seeded random programs in compiled code, against the interpreter and MLIR's compiled code.

`TILE_PROGRAMS=1000 pytest -n auto test/backend/test_backend_random.py` is the long run.
"""

import os
import re
from random import Random

import numpy as np
import pytest

from support import generator, nests
from support.batches import Failure, mlir_results
from support.checks import EXACT, function_of, load, optimized
from support.compiled import assert_as_interpreted, assert_same_results
from support.control import control_program
from support.graphs import Graph
from support.layers import Layer
from support.mlir import needs_clang
from support.run_time_programs import Program
from support.upstream_programs import assert_close, upstream_program
from tiledialect.analysis.symbols import check_known
from tiledialect.tensors import is_tensor, static_shape

FIRST = int(os.environ.get("TILE_FIRST_SEED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("TILE_PROGRAMS", "10")))
BATCH = 10


def bound(module, value):
    return dict.fromkeys(check_known(list(module.walk()), {}), value)


def tiled(text, seed):
    budget, loops = Random(seed).choice([64, 128, 256, 1024]), seed % 4 > 0
    pipeline = f"tile-pipeline{{budget={budget if loops else 2048} loops={str(loops).lower()}}}"
    lowering = ",convert-tile-to-tensor{forall=false}" * (seed % 4 == 1 and "valid" not in text)
    return optimized(text, f"convert-tensor-to-tile,{pipeline}{lowering}")[0]


@needs_clang
@pytest.mark.parametrize(
    "seeds", [SEEDS[i : i + BATCH] for i in range(0, len(SEEDS), BATCH)], ids=str
)
def test_upstream_programs_give_mlirs_results_and_the_same_bits_in_tiles(seeds):
    programs = list(map(upstream_program, seeds))
    for seed, (text, inputs), expected in zip(seeds, programs, mlir_results(programs), strict=True):
        print(f"seed {seed}")
        assert not isinstance(expected, Failure), expected
        (whole,) = assert_as_interpreted(load(text), [(inputs, {})], threads=1)
        for found, wanted in zip(whole, expected, strict=True):
            assert_close(found.data, wanted)
        assert_same_results(*assert_as_interpreted(tiled(text, seed), [(inputs, {})]), whole)


@pytest.mark.parametrize("seed", SEEDS)
def test_moves_with_holes_and_symbols(seed):
    text = generator.random_program(seed)
    module = optimized(text, "split-reshape")[0] if seed % 2 else load(text)
    assert_as_interpreted(module, [((), bound(module, n)) for n in (0, 1, 2, 5)])


@pytest.mark.parametrize("seed", SEEDS)
def test_loops_and_branches_that_carry_valid_shapes(seed):
    module = load(control_program(seed))
    cases = (True, 0, 1), (False, 2, 3), (True, 3, 0), (False, 1, 2)
    assert any(assert_as_interpreted(module, [((f, t), bound(module, n)) for f, t, n in cases]))


@pytest.mark.parametrize("seed", SEEDS)
def test_our_compute_ops_with_padding(seed):
    module = load(Layer(seed, symbolic=True).text)
    assert all(assert_as_interpreted(module, [((), bound(module, n)) for n in (0, 1, 3, 9)]))


@pytest.mark.parametrize("seed", SEEDS)
def test_graphs_in_tiles(seed):
    graph = Graph(seed)
    module = tiled(graph.text, seed) if not graph.is_dynamic else load(graph.text)
    assert all(assert_as_interpreted(module, [(graph.inputs, bound(module, 1))]))


@pytest.mark.parametrize("seed", SEEDS)
def test_nests_as_given_and_joined(seed):
    text = re.sub(r'"test.print".*', "", nests.random_program(seed).text())
    modules = load(text), optimized(text, "split-reshape")[0]
    (given,), (joined,) = (assert_as_interpreted(each, [((), {})]) for each in modules)
    if "?" not in text:
        assert_same_results(joined, given)


@pytest.mark.parametrize("seed", SEEDS)
def test_splits_at_run_time_offsets(seed):
    program = Program(seed)
    module, calls = optimized(program.text, EXACT if seed % 2 else "split-reshape")[0], []
    for binding in Random(seed).sample(program.bindings(), min(len(program.bindings()), 4)):
        numbers, arguments = np.random.default_rng(seed), function_of(module).args
        inputs = [
            numbers.random(static_shape(each), np.float32)
            if is_tensor(each)
            else np.array(binding[each.name_hint])
            for each in arguments
        ]
        calls.append((inputs, {name: binding[name] for name in bound(module, 0)}))
    assert None not in assert_as_interpreted(module, calls)
