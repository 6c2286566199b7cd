"""The cost model against sums done by hand and against compiled code, and what acts on it."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest

from support.checks import EXACT, check_pass, false_dependencies, function_of, load, optimized
from support.control import control_program
from support.generator import tiled_program
from support.mlir import needs_clang
from support.native import run_native
from support.nests import Program, Stage, random_program
from support.tools import refusal, succeeds
from tiledialect.analysis.cost import cost_of
from tiledialect.text import to_text

LAYER = """func.func @f(%x: tensor<8x16xf32>, %w: tensor<4x4xf32>) -> tensor<32x4xf32> {
  %0 = tile.exp %x {tile.shape = array<i64: 2, 16>} : (tensor<8x16xf32>) -> tensor<8x16xf32>
  %1 = tile.reshape %0 : tensor<8x16xf32> -> tensor<32x4xf32>
  %2 = tile.matmul %1, %w {tile.shape = array<i64: 8, 4>} : (tensor<32x4xf32>, tensor<4x4xf32>) -> tensor<32x4xf32>
  func.return %2 : tensor<32x4xf32>
}"""


def cost(module, length=None):
    return cost_of(function_of(module), length)[0]


@pytest.mark.parametrize(
    ("passes", "expected"),
    [
        # Peak, work, critical path, work before the first output, bytes copied, shortest run.
        ("dce", (512, 640, 640, 640, 0, None)),
        ("expand-function", (512 + 128, 640, 32 + 128, 128 + 128, 1024, 128)),
        ("expand-function{loops=true}", (512 + 128, 640, 32 + 128, 128 + 128, 1024, 128)),
        ("tile-pipeline", (128 + 128, 640, 32 + 128, 32 + 128, 512, 128)),
    ],
)
def test_a_small_layer(passes, expected):
    found = cost(optimized(LAYER, passes)[0])
    assert (found.peak_bytes, *found[3:6], *found[8:]) == expected


def test_nests_cost_what_their_unrolled_forms_do():
    for seed in range(60):
        program = random_program(seed)
        program.dynamic = False
        looped, unrolled = (cost(load(program.text(unrolled=each))) for each in (False, True))
        assert (looped.work, *looped[-2:]) == (unrolled.work, *unrolled[-2:]), seed


def test_spaces_aliases_and_strided_copies():
    text = """func.func @f(%x: tensor<8x8xf32, #tile.mem<ddr>>) -> tensor<8xf32> {
      %0 = tile.view %x at [0, 0] : tensor<8x8xf32, #tile.mem<ddr>> -> tensor<4x2xf32, #tile.mem<ub>>
      %1 = tile.reshape %0 : tensor<4x2xf32, #tile.mem<ub>> -> tensor<8xf32, #tile.mem<ub>>
      %2 = tile.copy_out %1 : tensor<8xf32, #tile.mem<ub>> -> tensor<8xf32, #tile.mem<l1>>
      %3 = tile.exp %2 : (tensor<8xf32, #tile.mem<l1>>) -> tensor<8xf32>
      func.return %3 : tensor<8xf32>
    }"""
    (found,) = json.loads(succeeds("tile-opt", "--print-tile-cost=json", stdin=text).stderr)
    assert (found["function"], found["peak_bytes"], found["peak_bytes_by_space"]) == (
        "f",
        64,
        {"l1": 32, "ub": 32},
    )
    assert (found["copied_bytes"], found["shortest_run_bytes"]) == (64, 8)


def nests(**options):
    sides = [((500, 256), (16, 64)), ((500, 8, 32), (32, 1, 32))]
    stages = [
        Stage(*side, list(range(len(side[0]))), i - 1, filled=True) for i, side in enumerate(sides)
    ]
    return Program(stages, [1], **options).text()


def test_a_run_time_length_is_unknown_until_it_is_given():
    module = load(nests(dynamic=True))
    assert cost(module)[1:7] == (None, {"undecided": None}, None, None, None, None)
    assert cost(module, 500) == cost(load(nests()))


@needs_clang
def test_the_peak_is_near_the_heap_of_compiled_code():
    before, after = load(nests()), optimized(nests(), "split-reshape")[0]
    heap = run_native(before, [np.ones((500, 256), np.float32)]).intermediate_bytes
    assert 0.75 * heap < cost(before).peak_bytes < 1.25 * heap
    assert cost(after).peak_bytes < heap / 8


def test_two_stages_stand_side_by_side_and_in_one_picture(tmp_path):
    text = LAYER.replace("@f", '@"a<b>&"')
    flags = "--print-tile-cost", "--tile-pipeline", "--print-tile-cost=svg=out/a.svg"
    assert "cannot write" in refusal("tile-opt", *flags, stdin=text, cwd=tmp_path)
    (tmp_path / "out").mkdir()
    lines = succeeds("tile-opt", *flags, stdin=text, cwd=tmp_path).stderr.splitlines()
    assert [line.split()[1:] for line in lines[9:11]] == [["before", "after"], ["512", "256"]]
    words = list(ElementTree.parse(tmp_path / "out" / "a.svg").getroot().itertext())
    assert {
        "Live intermediate bytes in @a<b>&",
        "before: peak 512 bytes",
        "after: peak 256 bytes",
    } <= set(words)


def test_a_split_frees_nothing_until_it_is_scheduled():
    split = "expand-function,split-reshape,canonicalize"
    assert cost(optimized(LAYER, split)[0]).peak_bytes >= 512
    assert cost(check_pass(LAYER, f"{split},schedule-tiles")[0]).peak_bytes == 256


def test_scheduling_never_raises_the_peak():
    lowered = 0
    for seed in range(60):
        text = to_text(
            optimized(control_program(seed), "expand-function{tile=1,2},split-reshape{mode=exact}")[
                0
            ]
        )
        old, new = (
            cost(module, 256).peak_bytes
            for module in (load(text), optimized(text, "schedule-tiles")[0])
        )
        assert old is None or new <= old
        lowered += old is not None and new < old
    assert lowered > 2


def test_side_effects_keep_their_order():
    lines = [f"%{i} = tile.exp %x : (tensor<4xf32>) -> tensor<4xf32>" for i in range(3)]
    lines += [
        f'"test.print"(%{i}) {{n = {n}}} : (tensor<4xf32>) -> ()' for n, i in enumerate((2, 0, 1))
    ]
    module, _ = check_pass(
        "func.func @f(%x: tensor<4xf32>) {" + "\n".join(lines) + " func.return }", "schedule-tiles"
    )
    assert [op.attributes["n"].value.data for op in module.walk() if "n" in op.attributes] == [
        0,
        1,
        2,
    ]
    assert cost(module).peak_bytes == 16


STRIPS = tiled_program((8, 784), (4, 32), (8, 28, 28), (4, 8, 4))


def test_thin_strips_are_remarked_on_and_can_be_avoided():
    thin, said = optimized(STRIPS, EXACT)
    assert "times the ops" in said and "consumer tiles of [4, 8, 28] would need no cut" in said
    wide, _ = check_pass(STRIPS, "split-reshape{mode=exact min-run-bytes=64}")
    assert cost(thin).shortest_run_bytes < 64 <= cost(wide).shortest_run_bytes
    assert false_dependencies(wide) == 0


@pytest.mark.parametrize(
    ("limit", "splits"),
    [("ub:63", False), ("ub:64,l1:1", True), ("1,ub:64", True), ("l1:999,63", False)],
)
def test_max_bytes_for_each_space(limit, splits):
    text = tiled_program((8, 8), (2, 8), (8, 2, 4), (2, 2, 4)).replace(
        "xf32>", "xf32, #tile.mem<ub>>"
    )
    said = succeeds(
        "tile-opt",
        f"--split-reshape=max-bytes={limit}",
        "--remarks",
        "--allow-unregistered-dialect",
        stdin=text,
    ).stderr
    assert ("split 4 of 4" in said) == splits == ("over max-bytes" not in said)


@needs_clang
def test_compiled_code_rounds_to_bf16():
    text = """func.func @f(%a: tensor<8xf32>, %b: tensor<4xf64>) -> (tensor<8xbf16>, tensor<4xbf16>) {
      %0 = arith.truncf %a : tensor<8xf32> to tensor<8xbf16>
      %1 = arith.truncf %b : tensor<4xf64> to tensor<4xbf16>
      func.return %0, %1 : tensor<8xbf16>, tensor<4xbf16>
    }"""
    half = 2.0**-8
    a = np.float32([1 + half, 1 + 3 * half, -0.0, 3.4e38, 1e-40, np.nan, -np.inf, 0.1])
    b = np.float64([1 + half + 1e-12, -1 - 3 * half + 1e-12, 1e300, 1 + half])
    narrow, from_f64 = run_native(load(text), [a, b]).results
    assert narrow.tobytes() == a.astype(narrow.dtype).tobytes()
    assert from_f64.tolist() == [1 + 2 * half, -1 - 2 * half, np.inf, 1]
