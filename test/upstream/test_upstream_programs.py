"""Generated upstream programs, judged by MLIR's compiled code on the input and on each output.

`TILE_PROGRAMS=5000 pytest -s test/upstream/test_upstream_programs.py -k generated` is the long run.
"""

import os
from collections import Counter
from contextlib import contextmanager
from random import Random

import numpy as np
import pytest

from support.batches import IN_PLACE, OPTIMIZING, Failure, mlir_results
from support.checks import CONTEXT, function_of, load
from support.mlir import needs_clang
from support.tools import ROOT
from support.upstream_programs import assert_close, assert_same_bits, upstream_program
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.diagnostics import collect
from tiledialect.interpreter import run
from tiledialect.passes.convert_tensor_to_tile import ConvertTensorToTilePass
from tiledialect.passes.convert_tile_to_tensor import ConvertTileToTensorPass
from tiledialect.passes.manager import run_passes
from tiledialect.passes.tile_pipeline import TilePipelinePass
from tiledialect.text import to_text, verify

PROGRAMS = int(os.environ.get("TILE_PROGRAMS", "8"))
FIRST = int(os.environ.get("TILE_FIRST_SEED", "0"))
BATCH = 100
pytestmark = needs_clang


def pipelines(seed):
    """Each way through `--tile-pipeline`, at sizes that cut these programs into a few tiles."""
    random = Random(seed)

    def tile(*sizes):
        return tuple(random.choices(sizes, k=random.randint(1, 3)))

    return [
        TilePipelinePass(budget=random.choice([64, 128, 256, 512, 1024]), loops=True),
        TilePipelinePass(tile=tile(1, 2, 3, 4, 5), loops=True),
        TilePipelinePass(budget=random.choice([512, 1024, 2048])),
        TilePipelinePass(tile=tile(4, 5, 7, 8)),
    ]


def assert_interpreted(module, inputs, expected):
    for found, wanted in zip(run(module, inputs), expected, strict=True):
        assert found.valid == found.shape or not wanted.size, f"only {found.valid} is valid"
        assert found.defined.all(), "an element is undefined"
        assert_close(found.data, wanted)


def assert_compiled(found, expected):
    assert not isinstance(found, Failure), found
    for one, other in zip(found, expected, strict=True):
        assert_same_bits(one, other)


def lowered_after(pipeline, converted, inputs, expected, forall=True):
    """Verifies once, not after each stage, which would double the time."""
    module = converted.clone()
    with collect():
        for stage in pipeline.stages():
            stage.apply(CONTEXT, module)
        verify(module)
        assert_interpreted(module, inputs, expected)
        ConvertTileToTensorPass(forall).apply(CONTEXT, module)
    return to_text(module)


def faults_of(seeds, counts):
    programs, faults = list(map(upstream_program, seeds)), []
    outputs = {IN_PLACE: {}, OPTIMIZING: {}}

    @contextmanager
    def noted(label):
        try:
            yield
        except Exception as error:
            faults.append(f"{label}: {type(error).__name__}: {error}"[:500])
            print(faults[-1], flush=True)

    for seed, (text, inputs), expected in zip(seeds, programs, mlir_results(programs), strict=True):
        counts.update(programs=1, dynamic=int("?" in text))
        with noted(seed):
            assert not isinstance(expected, Failure), expected
            assert_interpreted(module := load(text), inputs, expected)
            run_passes(module, [ConvertTensorToTilePass()], context=CONTEXT)
            for turn, pipeline in enumerate(pipelines(seed), seed):
                with noted(label := f"{seed}, {pipeline.pipeline_pass_spec()}"):
                    output = lowered_after(pipeline, module, inputs, expected, seed % 5 > 0)
                    bufferize = OPTIMIZING if turn % 3 else IN_PLACE
                    outputs[bufferize][seed, output] = label, inputs, expected
    for bufferize, cases in outputs.items():
        batch = [(text, inputs) for (_, text), (_, inputs, _) in cases.items()]
        counts.update(compiled_outputs=len(batch))
        results = mlir_results(batch, bufferize)
        for (label, _, expected), found in zip(cases.values(), results, strict=True):
            with noted(f"{label}, compiled after {bufferize[0]}"):
                assert_compiled(found, expected)
    return faults


def test_generated_programs_give_mlirs_results_before_and_after_each_pipeline():
    seeds, counts, faults = range(FIRST, FIRST + PROGRAMS), Counter(), []
    for start in range(0, PROGRAMS, BATCH):
        faults += faults_of(seeds[start : start + BATCH], counts)
        print(dict(counts), flush=True)
    assert not faults


def test_rare_programs():
    assert not faults_of([37, 63, 146, 177, 460, 652, 1543], Counter())


@pytest.mark.parametrize(
    ("name", "shape", "formula", "pipeline"),
    [
        ("result-along-reduction", (8, 11), lambda x: x + x, {"budget": 256}),
        ("shared-start", (48,), lambda x: np.exp(x) + x, {"tile": (5,)}),
        ("first-term-starts", (32, 5), lambda x: np.add.outer(x.sum(1), x.sum(1)), {"budget": 128}),
        ("fused-outs", (16, 16), lambda x: np.exp(2 * x)[::-1, ::-1], {"budget": 256}),
    ],
)
def test_a_program_in_loops_gives_its_formula(name, shape, formula, pipeline):
    module = load((ROOT / "test" / "programs" / f"{name}.mlir").read_text())
    inputs = [np.random.default_rng(0).standard_normal(shape, np.float32)]
    assert_interpreted(module, inputs, expected := [formula(*inputs)])
    run_passes(module, [ConvertTensorToTilePass()], context=CONTEXT)
    output = lowered_after(TilePipelinePass(loops=True, **pipeline), module, inputs, expected)
    for bufferize in (IN_PLACE, OPTIMIZING):
        ((found,),) = mlir_results([(output, inputs)], bufferize)
        assert_close(found, *expected)


def test_a_loop_that_runs_and_yields_a_full_tensor_gives_a_full_one():
    text = """func.func @main(%x: tensor<4xf32>, %n: index) -> (tensor<4xf32>, tensor<4xf32>) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %empty = tensor.empty() : tensor<4xf32>
      %0 = scf.for %i = %c0 to %c1 step %c1 iter_args(%a = %empty) -> tensor<4xf32> { scf.yield %x : tensor<4xf32> }
      %1 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %empty) -> tensor<4xf32> { scf.yield %x : tensor<4xf32> }
      return %0, %1 : tensor<4xf32>, tensor<4xf32>
    }"""
    results = function_of(load(text)).get_return_op().operands
    assert list(map(ValidShapes().is_full, results)) == [True, False]


def test_the_users_of_a_second_result_know_its_size():
    module = load((ROOT / "test" / "programs" / "sizes-by-two-names.mlir").read_text())
    inputs = [x := np.arange(35, dtype=np.float32).reshape(5, 7), x]
    run_passes(module, [ConvertTensorToTilePass()], context=CONTEXT)
    pipeline, expected = TilePipelinePass(tile=(2, 3), loops=True), [2 * x.ravel()]
    assert_interpreted(load(lowered_after(pipeline, module, inputs, expected)), inputs, expected)
