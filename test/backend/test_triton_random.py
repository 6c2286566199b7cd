"""Seeded random programs as Triton kernels, against MLIR's compiled code and the interpreter.

`TILE_PROGRAMS=300 pytest -n auto test/backend/test_triton_random.py` is the long run.
"""

import os
import re
from random import Random

import numpy as np
import pytest

from support import generator, nests
from support.batches import Failure, mlir_results
from support.checks import load, optimized
from support.control import control_program
from support.gpu import Kernels, planned
from support.graphs import Graph
from support.layers import Layer
from support.mlir import needs_clang
from support.networks import Network
from support.upstream_programs import assert_close, upstream_program
from tiledialect.analysis.calls import entry_function
from tiledialect.analysis.symbols import check_known
from tiledialect.interpreter import run
from tiledialect.interpreter.run import arguments_for
from tiledialect.runtime.faults import Inadmissible
from tiledialect.target.reading import description_of
from tiledialect.upstream.structured import STRUCTURED, structure_of

FIRST = int(os.environ.get("TILE_FIRST_SEED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("TILE_PROGRAMS", "4")))


@pytest.fixture(scope="module")
def for_slow_gpu(tmp_path_factory):
    """Its multiprocessors are so slow that even small tensors are worth many programs."""
    path = tmp_path_factory.mktemp("target") / "slow.toml"
    slow = description_of("h100").replace("\nper_cycle = 128", "\nper_cycle = 0.001")
    path.write_text(slow.replace("cores = 132", "cores = 6"))
    return f'convert-tensor-to-tile,tile-pipeline{{target="{path}"}}'


def assert_as_interpreted(module, calls, original=None):
    """Each call is some first inputs, and the value of all symbols."""
    kernels, original = Kernels.of(module), original or module
    for given, value in calls:
        symbols = dict.fromkeys(check_known(list(original.walk()), {}), value)
        inputs = arguments_for(entry_function(original, None), given, symbols, 0)
        try:
            expected = run(original, inputs, symbols)
        except Inadmissible:
            with pytest.raises(RuntimeError, match="error: "):
                kernels.on_arrays(inputs, symbols)
            continue
        for found, wanted in zip(kernels.on_arrays(inputs, symbols), expected, strict=True):
            assert found.shape == wanted.shape
            assert_close(found[wanted.defined], wanted.data[wanted.defined])
    kernels.assert_fits()


def has_narrow_totals(text):
    return any(
        op.name in STRUCTURED and any(structure_of(op)[1]) and "f16" in str(op.result_types[0])
        for op in load(text).walk()
    )


@needs_clang
@pytest.mark.parametrize(
    "seed", sorted({*SEEDS, 523})
)  # Its scratch tiles have two ragged `?` axes.
def test_upstream_programs_give_mlirs_results(seed, for_slow_gpu):
    text, inputs = upstream_program(seed)
    (expected,) = mlir_results([(text, inputs)])
    assert not isinstance(expected, Failure), expected
    for_cpu = "convert-tensor-to-tile,tile-pipeline{budget=256 loops=true}"
    for pipeline in (for_slow_gpu, for_cpu if seed % 2 else "cse"):
        kernels = Kernels.of(planned(text, pipeline))
        for found, wanted in zip(kernels.on_arrays(inputs), expected, strict=True):
            # Kernels keep a total of narrow floats in f32, where MLIR rounds it at each step.
            if has_narrow_totals(text):
                assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
                found, wanted = found.astype(float), wanted.astype(float)
                scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
                # A comparison of such a total may come out the other way.
                is_far = ~np.isclose(found, wanted, rtol=0, atol=scale / 32, equal_nan=True)
                assert is_far.sum() <= found.size // 100
            else:
                assert_close(found, wanted)
        kernels.assert_fits()


@pytest.mark.parametrize("seed", SEEDS)
def test_networks(seed, for_slow_gpu):
    network = Network(seed, Random(seed).choice([None, None, 7, 50]))
    module = planned(network.text, for_slow_gpu) if seed % 3 else planned(network.text)
    assert_as_interpreted(module, [(network.inputs, 1)], load(network.text))


@pytest.mark.parametrize("seed", SEEDS)
def test_graphs(seed, for_slow_gpu):
    graph = Graph(seed)
    assert_as_interpreted(planned(graph.text, for_slow_gpu), [(graph.inputs, 1)], load(graph.text))


@pytest.mark.parametrize("seed", SEEDS)
def test_moves_with_holes_and_symbols(seed):
    text = generator.random_program(seed)
    module = optimized(text, "split-reshape")[0] if seed % 2 else load(text)
    assert_as_interpreted(module, [((), n) for n in (0, 1, 2, 5)])


@pytest.mark.parametrize("seed", SEEDS)
def test_loops_and_branches_that_carry_valid_shapes(seed):
    cases = (True, 0, 1), (False, 2, 3), (True, 3, 0), (False, 1, 2)
    calls = [((np.bool_(flag), count), n) for flag, count, n in cases]
    assert_as_interpreted(load(control_program(seed)), calls)


@pytest.mark.parametrize("seed", SEEDS)
def test_our_compute_ops_with_padding(seed, for_slow_gpu):
    text = Layer(seed, symbolic=True).text
    assert_as_interpreted(planned(text, for_slow_gpu), [((), n) for n in (0, 1, 3, 9)], load(text))


@pytest.mark.parametrize("seed", SEEDS)
def test_loops_that_were_written_by_hand(seed):
    text = re.sub(r'"test.print".*', "", nests.random_program(seed).text())
    assert_as_interpreted(
        optimized(text, "split-reshape")[0] if seed % 2 else load(text), [((), 0)]
    )
