"""Joining nests of loops, against their unrolled forms and against brute force.

`TILE_PROGRAMS=5000 pytest -s test/passes/test_nests.py -k random_nests` is the long run.
"""

import os
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from support.checks import CONTEXT, EXACT, check_pass, function_of, load, optimized
from support.mlir import needs_clang
from support.native import run_native
from support.nests import Program, Stage, brute_force_groups, listed, random_program, unroll
from support.tools import EXAMPLES, succeeds
from tiledialect.analysis.stats import tile_stats, total
from tiledialect.checker import compare
from tiledialect.interpreter import run
from tiledialect.passes.manager import run_passes
from tiledialect.text import to_text

PROGRAMS = int(os.environ.get("TILE_PROGRAMS", "40"))
FIRST = int(os.environ.get("TILE_FIRST_SEED", "0"))


def totals(module):
    rows = tile_stats(module)
    return [
        total(getattr(row, name) for row in rows)
        for name in ("views", "true_pairs", "false_dependencies")
    ]


def check_nests(seed):
    """Returns what happened, in words."""
    program, passes = random_program(seed), [EXACT, "split-reshape"][seed % 4 == 0]
    unrolled, module, found = load(program.text(unrolled=True)), load(program.text()), []
    if None not in (counted := totals(module)):
        assert counted == totals(unrolled)
        found.append("counted")
    said = "\n".join(note.message for note in run_passes(module, passes, context=CONTEXT))
    if any(stage.flaw == "effect" for stage in program.stages):
        assert compare(load(program.text()), module).equivalent
    else:
        numbers = np.random.default_rng(seed).random(program.stages[0].shape, np.float32)
        for old, new in zip(run(unrolled, [numbers]), run(module, [numbers]), strict=True):
            assert old.valid == new.valid and new.defined.all() and (old.data == new.data).all()
    if (
        "joined the" in said
        and "?" not in to_text(module)
        and None not in (counted := totals(module))
    ):
        assert counted == totals(unroll(module))
        found.append("counted after the split")
    one, other, *more = program.stages
    if not more and not program.dynamic and (passes == EXACT or one.shape != other.shape):
        blocks = brute_force_groups(one, other)
        if "effect" in (one.flaw, other.flaw):
            assert "side effects" in said and "joined the" not in said
        elif not one.flaw and not other.flaw:
            wanted = f"groups of {' and '.join(dict.fromkeys(map(listed, blocks)))}"
            assert ("only one group" if blocks[0] == one.shape else wanted) in said
            found.append("groups as by brute force")
    return (
        found
        + ["split"] * ("joined the" in said)
        + ["flawed"] * any(s.flaw for s in program.stages)
    )


def test_random_nests():
    found = Counter()
    for seed in range(FIRST, FIRST + PROGRAMS):
        try:
            found.update(check_nests(seed))
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    print(f"\nOf {PROGRAMS} programs: {dict(found)}")
    assert min(found[each] for each in ("split", "counted")) > PROGRAMS / 3


def pair(source, tile, result, other, returned=(1,), dynamic=False, **options):
    stages = [
        Stage(shape, step, list(range(len(shape))), position - 1, **options)
        for position, (shape, step) in enumerate([(source, tile), (result, other)])
    ]
    return Program(stages, returned, dynamic)


HEADS = (16, 16), (2, 4), (16, 8, 2), (4, 1, 2)


@pytest.mark.parametrize(
    ("sides", "groups"),
    [
        (((1024, 4096), (64, 256), (1024, 32, 128), (128, 4, 64)), "[128, 512] and [128, 4, 128]"),
        (((1024, 32, 96), (128, 1, 96), (1024, 3072), (64, 256)), "[128, 8, 96] and [128, 768]"),
        (((64, 6), (4, 3), (96, 4), (9, 2)), "[12, 6] and [18, 4]"),
        (
            ((8, 197, 768), (1, 64, 256), (1576, 768), (128, 256)),
            "[1576, 256]; consumer tiles of [197, 256] would give 24",
        ),
    ],
)
def test_the_remark_names_the_groups(sides, groups):
    assert groups in optimized(pair(*sides).text(), "split-reshape")[1]


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("result", [((6, 3, 4), (3, 1, 4)), ((18, 4), (9, 2))])
def test_a_run_time_length_may_be_any(parallel, result):
    program = pair((6, 12), (2, 4), *result, dynamic=True, parallel=parallel)
    module, said = check_pass(program.text(), "split-reshape")
    assert (
        "joined" in said
        and sum(op.name.startswith("scf.for") for op in function_of(module).body.ops) == 1
    )
    assert ("scf.for " in to_text(module)) != parallel


def test_the_ops_do_not_depend_on_the_iterations():
    small, large = (
        pair((16 * n, 16), (2, 4), (16 * n, 8, 2), (4, 1, 2)).text() for n in (100, 10**8)
    )
    sizes = [len(list(optimized(text, "split-reshape")[0].walk())) for text in (small, large)]
    assert sizes[0] == sizes[1]
    assert totals(load(large)) == [32 * 10**8, 64 * 10**8, 32 * 32 * 10**16 - 64 * 10**8]


def test_a_second_run_changes_nothing():
    for seed in range(40):
        once = to_text(optimized(random_program(seed).text(), EXACT)[0])
        assert to_text(optimized(once, EXACT)[0]) == to_text(load(once)), seed


@pytest.mark.parametrize(
    ("program", "options", "words"),
    [
        (pair(*HEADS, returned=(0, 1)), "", "also written whole, for func.return"),
        (pair(*HEADS, returned=(0, 1)), "partial=false", "not joined: partial=false"),
        (pair(*HEADS), "max-bytes=63", "64 bytes, over max-bytes=63"),
        (pair(*HEADS), "max-pieces=1", "2 pieces, over max-pieces=1"),
        (pair(*HEADS, flaw="effect"), "", "side effects"),
        (pair((16,), (2,), (8, 2), (2, 2), flaw="neighbour"), "", "may depend on each other"),
        (pair((3, 5), (2, 2), (5, 3), (2, 2)), "", "only one group"),
    ],
)
def test_what_stays_has_a_cause(program, options, words):
    module, said = check_pass(program.text(), f"split-reshape{{{options}}}")
    assert words in said
    assert (to_text(module) == to_text(load(program.text()))) == ("not joined" in said)


def test_only_exact_mode_joins_nests_without_a_reshape():
    text = pair((8, 8), (2, 8), (8, 8), (4, 4)).text()
    assert to_text(optimized(text, "split-reshape")[0]) == to_text(load(text))
    assert "2 groups of [4, 8]" in check_pass(text, EXACT)[1]


def test_several_readers_share_one_loop_and_the_big_tensor_goes():
    program = pair(*HEADS, returned=(1, 2))
    program.stages.append(replace(program.stages[1], shape=(16, 2, 8), tile=(8, 1, 4)))
    module, _ = check_pass(program.text(), "split-reshape{partial=false}")
    assert to_text(module).count("tensor.empty() : tensor<16x") == 2


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        # Only the last iteration of the inner loop would leave its tile.
        (r"into (%v\d+)o1 at", r"into \1o0 at", "such as an accumulator"),
        (
            r"(tile.view %v\d+ at \[%v\d+i0), (%v\d+i1), (%v\d+i2)",
            r"\1, 7 - \2, \3",
            "4 groups of [4, 16]",
        ),
    ],
)
def test_nests_that_only_look_regular(old, new, words):
    text = re.sub(old, new, pair(*HEADS).text(), count=1)
    assert words in check_pass(text, "split-reshape")[1]


LAYER = """func.func @f(%x: tensor<ROWSx8xf32> VALID) -> tensor<ROWSx2x4xf32> {
  %0 = tile.exp %x {tile.shape = array<i64: 2, 4>} : (tensor<ROWSx8xf32>) -> tensor<ROWSx8xf32>
  %1 = tile.reshape %0 : tensor<ROWSx8xf32> -> tensor<ROWSx2x4xf32>
  %2 = tile.neg %1 {tile.shape = array<i64: 3, 1, 4>} : (tensor<ROWSx2x4xf32>) -> tensor<ROWSx2x4xf32>
  func.return %2 : tensor<ROWSx2x4xf32>
}"""


@pytest.mark.parametrize(
    ("rows", "valid"), [("?", ""), ("14", ""), ("14", "{tile.valid = #tile.dims<[n, 8]>}")]
)
def test_the_pipeline_writes_and_joins_loops(rows, valid):
    text = LAYER.replace("ROWS", rows).replace("VALID", valid)
    module, said = check_pass(text, "tile-pipeline{loops=true}")
    assert "groups of [6, 4] and [6, 1, 4]" in said
    assert not [
        n
        for n in run_passes(module, "convert-tile-to-tensor", verify_equivalence=True)
        if n.severity == "warning"
    ]


def test_what_cannot_be_counted_is_unknown():
    text = pair(*HEADS, dynamic=True).text()
    assert succeeds("tile-opt", "--print-tile-stats", stdin=text).stderr.count("unknown") == 6
    assert (
        '"false_dependencies": null'
        in succeeds("tile-opt", "--print-tile-stats=json", stdin=text).stderr
    )


def test_the_example_is_counted_after_the_split():
    module, _ = optimized((EXAMPLES / "loops.mlir").read_text(), "split-reshape")
    assert totals(module) == [64 * 2, 64 * 4, 0]


@needs_clang
@pytest.mark.parametrize("parallel", [False, True])
def test_compiled_code_gives_the_same_bits_in_a_fraction_of_the_memory(parallel):
    text = pair(
        (500, 256), (16, 64), (500, 8, 32), (32, 1, 32), filled=True, parallel=parallel
    ).text()
    numbers = [np.random.default_rng(0).random((500, 256), np.float32)]
    old, new = (run_native(m, numbers) for m in (load(text), optimized(text, "split-reshape")[0]))
    assert old.results[0].tobytes() == new.results[0].tobytes()
    assert new.intermediate_bytes < old.intermediate_bytes / 8


def test_a_size_with_two_names_stays_fully_valid():
    text = """func.func @f(%a: tensor<?x4xf32>, %n: index) -> tensor<?x2x2xf32> {
      %e = tensor.empty(%n) : tensor<?x4xf32>
      %0 = linalg.exp ins(%a : tensor<?x4xf32>) outs(%e : tensor<?x4xf32>) -> tensor<?x4xf32>
      %1 = tile.reshape %0 : tensor<?x4xf32> -> tensor<?x2x2xf32>
      %2 = tile.neg %1 : (tensor<?x2x2xf32>) -> tensor<?x2x2xf32>
      func.return %2 : tensor<?x2x2xf32>
    }"""
    module, said = check_pass(text, "tile-pipeline{tile=2 loops=true}")
    run_passes(module, "convert-tile-to-tensor")
    assert "joined the nests" in said


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("returned", [(1,), (0, 1)])
def test_a_nest_may_go_on_writing_what_another_wrote(parallel, returned):
    text = pair(
        (6, 8), (2, 4), (6, 4, 2), (4, 1, 2), returned, filled=True, parallel=parallel
    ).text()
    reshaped = re.search(r"(%v\d+) = tile.reshape", text)[1]
    filled = re.findall(r"(%v\d+) = linalg.fill", text)[1]
    module, said = check_pass(text.replace(f"= {filled})", f"= {reshaped})"), "split-reshape")
    assert (
        "4 groups" in said and sum("scf.for" in op.name for op in function_of(module).body.ops) == 1
    )


@pytest.mark.parametrize(
    ("middle", "words"),
    [
        ("tile.neg %a", "joined the nests into a loop over 16 groups"),
        (
            "tile.transpose %a {perm = array<i64: 1, 0>}",
            "two views lead from one group to different ones",
        ),
    ],
)
def test_a_tensor_that_is_read_along_two_ways(middle, words):
    kind = "tensor<8x8xf32>"
    text = f"""func.func @f(%x: {kind}) -> {kind} {{
      %a = tile.exp %x : ({kind}) -> {kind}
      %b = {middle} : ({kind}) -> {kind}
      %c = tile.sub %a, %b : ({kind}, {kind}) -> {kind}
      func.return %c : {kind}
    }}"""
    assert words in check_pass(text, "tile-pipeline{tile=2,2 loops=true}")[1]


@pytest.mark.parametrize(
    ("used", "words"), [("%x", "also written whole"), ("%all", "computed from all of it")]
)
def test_an_op_between_the_nests_that_reads_the_whole_tensor(used, words):
    kind = "tensor<8x8xf32>"
    text = f"""func.func @f(%x: {kind}) -> ({kind}, {kind}) {{
      %a = tile.exp %x {{tile.shape = array<i64: 2>}} : ({kind}) -> {kind}
      %all = tile.matmul %a, %a : ({kind}, {kind}) -> {kind}
      %c = tile.sub %a, {used} {{tile.shape = array<i64: 4>}} : ({kind}, {kind}) -> {kind}
      func.return %c, %all : {kind}, {kind}
    }}"""
    assert words in check_pass(text, "tile-pipeline{loops=true}")[1]


def test_a_group_of_a_dynamic_axis_is_not_cut_into_one_group_again():
    text = """func.func @f(%x: tensor<?x8xf32>) -> tensor<?x2x4xf32> {
      %a = math.exp %x {tile.shape = array<i64: 2, 4>} : tensor<?x8xf32>
      %r = tile.reshape %a : tensor<?x8xf32> -> tensor<?x2x4xf32>
      %b = math.sin %r {tile.shape = array<i64: 3, 1, 4>} : tensor<?x2x4xf32>
      func.return %b : tensor<?x2x4xf32>
    }"""
    module, _ = check_pass(text, "expand-function{loops=true},split-reshape")
    assert to_text(module).count("scf.for %group") == 2
