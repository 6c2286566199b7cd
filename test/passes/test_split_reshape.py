"""What FileCheck cannot say well: counts of dependencies, scale, and the Python API."""

import json
import re

import pytest
from xdsl.dialects.builtin import ModuleOp, f32
from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Block

from support.checks import EXACT, check_exact, check_pass, false_dependencies, load, optimized
from support.generator import Builder, tiled_program
from support.tools import EXAMPLES, succeeds
from tiledialect.analysis.pieces import are_views_of_one_tensor
from tiledialect.analysis.stats import tile_stats
from tiledialect.geometry import Box, tiling
from tiledialect.ops import AssembleOp, CopyOutOp, ReshapeOp, ViewOp
from tiledialect.tensors import tensor_type
from tiledialect.text import to_text

UNCHANGED = {
    "the piece that it reads is not rectangular after": (
        [1, 1, 2, 8],
        [1, 1, 2, 4],
        [1, 16],
        [1, 4],
    ),
    "the view is not rectangular before": ([1, 16], [1, 4], [1, 1, 2, 8], [1, 1, 2, 4]),
    "do not line up": ([64, 6], [32, 2], [96, 4], [32, 2]),
    "many pieces to many views": ([8, 8], [2, 4], [16, 4], [4, 2]),
    "a symbol on axis 3": (
        [2, 2, 4],
        [2, 2, 2],
        [2, 2, 2, 2],
        [Box((0, 0, i, 0), (2, 2, 1, 2)) for i in (0, 1)],
        [2, 2, 2, "a"],
    ),
}


@pytest.mark.parametrize("cause", UNCHANGED)
def test_only_exact_mode_splits(cause):
    text = tiled_program(*UNCHANGED[cause])
    module, remarks = optimized(text, "split-reshape")
    assert to_text(module) == to_text(load(text))
    assert cause in remarks
    measured = check_exact(text)
    assert measured.false_before > 0 == measured.false_after
    check_pass(text, EXACT)


@pytest.mark.parametrize(
    ("case", "false"),
    [
        (([2, 32, 512], [1, 32, 512], [2, 32, 8, 64], [1, 16, 8, 64]), 4),
        (([197, 768], [64, 256], [197, 12, 64], [48, 3, 64]), 198),
        (([8, 128, 64], [1, 64, 64], [8, 128, 32, 2], [1, 64, 32, 2]), 240),
    ],
)
def test_kernel_shapes(case, false):
    text = tiled_program(*case)
    assert false_dependencies(load(text)) == false
    assert false_dependencies(check_pass(text, EXACT)[0]) == 0


def test_exact_mode_leaves_a_reshape_without_false_dependencies():
    text = tiled_program([4, 4], [4, 2], [4, 2, 2], [2, 2, 2])
    module, remarks = optimized(text, EXACT)
    assert to_text(module) == to_text(load(text))
    assert "no false dependency" in remarks


@pytest.mark.parametrize("option", ["max-pieces=1", "max-bytes=64"])
def test_limits_leave_views_alone_with_a_remark(option):
    module, remarks = check_pass(
        (EXAMPLES / "ragged.mlir").read_text(), f"split-reshape{{mode=exact {option}}}"
    )
    assert f"over {option}" in remarks if option == "max-pieces=1" else "split 4 of 4" in remarks
    assert false_dependencies(module) == (1 if option == "max-pieces=1" else 0)


def test_max_bytes_refuses_a_larger_intermediate():
    _, remarks = optimized(
        (EXAMPLES / "ragged.mlir").read_text(), "split-reshape{mode=exact max-bytes=63}"
    )
    assert "split 0 of 4 views" in remarks
    assert "a tensor of 64 bytes, over max-bytes=63" in remarks


def test_a_long_chain_needs_no_recursion():
    module, remarks = optimized(tiled_program([5000, 2], [1, 2], [10000], [2]), EXACT)
    assert remarks == "split 5000 of 5000 views"
    assert to_text(module).count("tile.reshape") == 5000


def test_long_runs_of_reshapes_and_views_are_seen_through():
    builder = Builder()
    tensor = builder.empty((8, 4))
    for box in tiling((8, 4), (4, 4)):
        tensor = builder.assemble(builder.argument(box.size), tensor, box.offset)
    for shape in [(32,), (2, 16), (4, 8)] * 400:
        tensor = builder.reshape(tensor, shape)
    for _ in range(1200):
        tensor = builder.view(tensor, Box((0, 0), (2, 8)))
    text = builder.finish([tensor])
    assert (false_dependencies(load(text)), false_dependencies(check_pass(text, EXACT)[0])) == (
        1,
        0,
    )


@pytest.mark.parametrize(
    "case",
    [
        ([2**20, 2**20], [2**19, 2**19], [2**20, 2**18, 4], [2**20 // 3, 2**17, 2]),
        ([2**40], [2**40 // 3], [2**20, 2**20], [2**19, 2**20 // 3]),
        ([2**38, 6], [2**37, 2], [3 * 2**37, 4], [2**37, 2]),
    ],
)
def test_tensors_of_2_to_the_40_elements(case):
    text = tiled_program(*case)
    assert false_dependencies(load(text)) > 0
    assert false_dependencies(optimized(text, EXACT)[0]) == 0


def test_too_many_unaligned_rows_are_left_with_a_remark():
    n = 2**20
    _, remarks = optimized(
        tiled_program([n, n + 1], [n, n // 2], [n + 1, n], [n + 1, n // 2]), EXACT
    )
    assert "past the limit of 100000 steps" in remarks


def test_statistics_before_and_after():
    done = succeeds("tile-opt", EXAMPLES / "ragged.mlir", "--print-tile-stats=json")
    location = f"{EXAMPLES / 'ragged.mlir'}:9:3"
    figures = {
        "pieces": 3,
        "views": 4,
        "true_pairs": 5,
        "false_dependencies": 7,
        "largest_bytes": 256,
        "copied_bytes": 256,
    }
    assert json.loads(done.stderr) == [{"location": location, **figures}]
    after = tile_stats(optimized((EXAMPLES / "ragged.mlir").read_text(), EXACT)[0])
    assert [row[1:5] for row in after] == [(2, 3, 4, 0), (1, 1, 1, 0)]


def test_the_graph_tells_edges_apart_collapses_and_quotes():
    text = (
        (EXAMPLES / "ragged.mlir")
        .read_text()
        .replace("-> tensor<8x2x4xf32>", r'-> tensor<8x2x4xf32> loc("a\"];\\N&lt;":1:1)', 1)
    )
    graph = succeeds("tile-opt", "--view-tile-graph", stdin=text).stderr
    assert (len(re.findall(r"_p\d -> ", graph)), graph.count("dashed")) == (12, 7)
    assert r'label="a\"];\\N&amp;lt;:1:1' in graph
    collapsed = succeeds("tile-opt", "--view-tile-graph=max-edges=11", stdin=text).stderr
    assert re.findall(r'label=" (\d+ \w+)"', collapsed) == ["5 true", "7 false"]


def test_constructors_take_ints_and_names():
    first, second = (EmptyOp((), tensor_type([4, 4], f32, "ub")) for _ in range(2))
    view = ViewOp(first, ["i * 2", 0], [2, 4], valid=["n", 4])
    assemble = AssembleOp(view, second, [0, 0])
    copy = CopyOutOp(assemble, "ddr")
    text = to_text(
        ModuleOp([first, second, view, assemble, copy, ReshapeOp(copy, [16], ["n * 4"])])
    )
    assert (
        "at [i * 2, 0] valid [n, 4] : tensor<4x4xf32, #tile.mem<ub>> -> tensor<2x4xf32, #tile.mem<ub>>"
        in text
    )
    assert (
        "valid [n * 4] : tensor<4x4xf32, #tile.mem<ddr>> -> tensor<16xf32, #tile.mem<ddr>>" in text
    )
    assert to_text(load(text)) == text


def test_views_of_one_tensor():
    a, b = Block(arg_types=[tensor_type([4], f32)] * 2).args
    low, high, other = (ViewOp(source, [at], [2]).result for source, at in ((a, 0), (a, 2), (b, 0)))
    assert are_views_of_one_tensor([])
    assert are_views_of_one_tensor([low])
    assert are_views_of_one_tensor([low, high])
    assert not are_views_of_one_tensor([low, high, other])
