"""What a kernel engineer expects of a plan: its units, its traffic, its cores and its time."""

import json
import re
from random import Random

import numpy as np
import pytest

from support.checks import function_of, load, optimized
from support.queues import Device, has_race
from support.targets import attention, planned, streamed
from support.tools import EXAMPLES
from tiledialect.checker import compare
from tiledialect.diagnostics import TileError
from tiledialect.interpreter.run import arguments_for
from tiledialect.target.check import check_target
from tiledialect.target.commands.export import export_commands, unrolled_plan
from tiledialect.target.commands.program import stated_parts
from tiledialect.target.commands.timeline import Timeline
from tiledialect.target.estimate import estimate
from tiledialect.target.reading import description_of, load_target
from tiledialect.text import to_text

ASCEND, EDGE = "ascend-910b", str(EXAMPLES / "targets" / "edge.toml")
MLP = """
func.func @main(%x: tensor<256x512xi8>, %u: tensor<512x2048xi8>, %w: tensor<2048x512xi8>) -> tensor<256x512xi32> {
  %a = tile.matmul %x, %u : (tensor<256x512xi8>, tensor<512x2048xi8>) -> tensor<256x2048xi32>
  %y = tile.cast %a : (tensor<256x2048xi32>) -> tensor<256x2048xi8>
  %b = tile.matmul %y, %w : (tensor<256x2048xi8>, tensor<2048x512xi8>) -> tensor<256x512xi32>
  return %b : tensor<256x512xi32>
}"""


def matmul(size, element="f16", result="f32"):
    a, c = f"tensor<{size}x{size}x{element}>", f"tensor<{size}x{size}x{result}>"
    return f"""func.func @main(%a: {a}, %b: {a}) -> {c} {{
      %c = tile.matmul %a, %b : ({a}, {a}) -> {c}
      return %c : {c}
    }}"""


def loads(module, name):
    function, target = function_of(module), load_target(str(name))
    assert not check_target(function, target).errors
    found = estimate(function, target)
    return found, {each.name: each for each in found.loads}


def microseconds(module):
    return loads(module, ASCEND)[0].cycles / load_target(ASCEND).megahertz


@pytest.mark.parametrize(("size", "measured"), [(1536, 38.8), (6144, 1506)])
def test_a_matmul_is_estimated_near_its_published_time(size, measured):
    assert microseconds(planned(matmul(size), ASCEND)) == pytest.approx(measured, rel=0.2)


@pytest.mark.parametrize(("tokens", "measured"), [(4096, 88.9), (16384, 909)])
def test_attention_is_planned_near_the_time_of_a_hand_written_kernel(tokens, measured):
    module = streamed(attention(tokens, tokens, 128, "f16"), ASCEND)
    matmuls = [
        op for op in module.walk() if "reduction" in str(op.properties.get("iterator_types"))
    ]
    assert [op.attributes["tile.unit"].data for op in matmuls].count("cube") == 2
    common, each = stated_parts(function_of(module))["ddr"]
    assert common + 24 * each < tokens**2 * 4 / 4 and "tile.stage = 2" in to_text(module)
    assert microseconds(module) <= 1.25 * measured


def test_attention_writes_only_its_result_without_a_path_back_to_the_accumulators():
    found = loads(streamed(attention(512, 1024, 64, "f16"), EDGE), EDGE)[1]
    assert found["sram -> dram"].bytes == 512 * 64 * 4
    assert found["array"].cycles >= 2 * 512 * 1024 * 64 / 256 / 8


@pytest.mark.parametrize("option", ["reassociate=true", "peak=64MiB"])
def test_an_option_never_makes_a_plan_slower(option):
    text = attention(256, 512, 64, "f16")
    assert microseconds(planned(text, ASCEND, option)) <= microseconds(planned(text, ASCEND))


def test_what_fits_a_shared_memory_is_fetched_once():
    found, _ = loads(module := planned(MLP, EDGE), EDGE)
    assert found.home_bytes == 256 * 512 * 5 + 2 * 512 * 2048
    assert compare(load(MLP), module, prove=True).proved


def test_what_does_not_fit_a_shared_memory_passes_through_it(tmp_path):
    (path := tmp_path / "t.toml").write_text(description_of(EDGE).replace("4MiB", "1MiB"))
    assert loads(planned(MLP, path), path)[0].home_bytes > 2 * 2 * 512 * 2048


def test_a_cache_needs_no_copies_and_serves_what_is_read_again(tmp_path):
    (path := tmp_path / "t.toml").write_text(description_of(EDGE).replace("shared =", "cache ="))
    found, _ = loads(module := planned(MLP, path), path)
    assert "sram" not in to_text(module) and found.home_bytes == 256 * 512 * 5 + 2 * 512 * 2048


@pytest.mark.parametrize(
    ("element", "unit"), [("f16", "cube"), ("f64", "vector"), ("i64", "vector")]
)
def test_a_unit_runs_only_its_types(element, unit):
    module, said = optimized(matmul(64, element, element), f"tile-pipeline{{target={ASCEND}}}")
    matmuls = [op for op in module.walk() if op.name == "tile.matmul"]
    assert {op.attributes["tile.unit"].data for op in matmuls} == {unit}
    assert (f"unit cube has no rate for {element}" in said) == (unit == "vector")


def test_the_check_refuses_a_type_that_the_unit_lacks():
    text = to_text(planned(matmul(32, "f32"), ASCEND)).replace("f32", "i32")
    errors = check_target(function_of(load(text)), load_target(ASCEND)).errors
    assert "which runs no i32" in errors[0].message


def test_an_op_that_only_looks_like_a_matmul_gets_a_remark():
    text = """func.func @main(%a: tensor<32x32xf32>, %b: tensor<32x32xf32>, %c: tensor<32x32xf32>) -> tensor<32x32xf32> {
      %r = linalg.generic {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
          iterator_types = ["parallel", "parallel", "reduction"]} ins(%a, %b : tensor<32x32xf32>, tensor<32x32xf32>) outs(%c : tensor<32x32xf32>) {
      ^bb0(%x: f32, %y: f32, %sum: f32):
        %distance = arith.subf %x, %y : f32
        %more = arith.addf %sum, %distance : f32
        linalg.yield %more : f32
      } -> tensor<32x32xf32>
      return %r : tensor<32x32xf32>
    }"""
    said = optimized(text, f"tile-pipeline{{target={ASCEND}}}")[1]
    assert "runs on unit vector: unit cube runs only" in said


def test_an_accumulating_matmul_runs_on_the_matrix_unit_and_keeps_its_bits():
    a, c = "tensor<1024x1024xbf16>", "tensor<1024x1024xf32>"
    text = f"""func.func @main(%a: {a}, %b: {a}, %c: {c}) -> {c} {{
      %r = linalg.matmul ins(%a, %b : {a}, {a}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}"""
    module = planned(text, ASCEND)
    assert not loads(module, ASCEND)[1]["vector"].cycles
    assert microseconds(module) < 1.5 * microseconds(planned(matmul(1024, "bf16"), ASCEND))
    assert compare(load(text), module, prove=True).proved


def test_two_units_of_a_kind_halve_their_work(tmp_path):
    (path := tmp_path / "t.toml").write_text(description_of(ASCEND).replace("count = 2", ""))
    module = planned((EXAMPLES / "matmul-gelu.mlir").read_text(), ASCEND)
    one, two = (loads(module, each)[1]["vector"].cycles for each in (path, ASCEND))
    assert one == pytest.approx(2 * two, rel=0.05)


@pytest.mark.parametrize(
    ("text", "target", "options"),
    [
        (matmul(1536), ASCEND, ""),
        (MLP, EDGE, ""),
        (attention(1024, 1024, 128, "f16"), ASCEND, "reassociate=true"),
        ((EXAMPLES / "matmul-gelu.mlir").read_text(), ASCEND, ""),
    ],
    ids=["matmul", "shared", "stages", "tiles"],
)
def test_the_estimate_agrees_with_the_timeline(text, target, options):
    module, machine = planned(text, target, options), load_target(str(target))
    simulated = Timeline(unrolled_plan(function_of(module), machine).runs, machine).cycles
    assert loads(module, target)[0].cycles == pytest.approx(simulated, rel=0.1)


def test_the_estimate_counts_the_blocks_that_a_branch_skips():
    text, target = (EXAMPLES / "causal-attention.mlir").read_text(), EXAMPLES / "targets/small.toml"
    module, machine = planned(text, target, "reassociate=true"), load_target(str(target))
    simulated = Timeline(unrolled_plan(function_of(module), machine).runs, machine).cycles
    assert simulated < loads(module, target)[0].cycles < 1.25 * simulated


def test_a_task_waits_for_its_tiles_and_not_for_the_whole_loop():
    module = planned((EXAMPLES / "matmul-gelu.mlir").read_text(), ASCEND)
    commands = json.loads(export_commands(function_of(module), load_target(ASCEND)))["commands"]
    last_store = max(each["end"] for each in commands if each["queue"] == "l0c -> ddr")
    assert min(each["start"] for each in commands if each["queue"] == "vector") < last_store


def test_split_tiles_are_tasks_on_all_cores_with_their_intermediates_on_chip():
    path = EXAMPLES / "targets" / "small.toml"
    text = """func.func @main(%x: tensor<64x1024xf32>) -> tensor<64x8x128xf32> {
      %y = tile.exp %x {tile.shape = array<i64: 16, 256>} : (tensor<64x1024xf32>) -> tensor<64x1024xf32>
      %heads = tile.reshape %y : tensor<64x1024xf32> -> tensor<64x8x128xf32>
      %z = tile.sqrt %heads {tile.shape = array<i64: 16, 1, 128>} : (tensor<64x8x128xf32>) -> tensor<64x8x128xf32>
      return %z : tensor<64x8x128xf32>
    }"""
    tiled = optimized(text, "expand-function")[0]
    module = planned(to_text(tiled), path)
    assert set(re.findall(r"tile.core = (\d+)", to_text(module))) == set("0123")
    assert stated_parts(function_of(module))["ddr"] == (0, 0)
    assert compare(tiled, module, prove=True).proved


def test_a_loop_that_only_starts_from_an_argument_leaves_it_alone():
    text = """func.func @main(%h: tensor<48x48xf32>, %w: tensor<48x48xf32>) -> tensor<48x48xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c6 = arith.constant 6 : index
      %r = scf.for %i = %c0 to %c6 step %c1 iter_args(%a = %h) -> (tensor<48x48xf32>) {
        %m = tile.matmul %a, %w : (tensor<48x48xf32>, tensor<48x48xf32>) -> tensor<48x48xf32>
        %t = tile.tanh %m : (tensor<48x48xf32>) -> tensor<48x48xf32>
        scf.yield %t : tensor<48x48xf32>
      }
      return %r : tensor<48x48xf32>
    }"""
    plan = json.loads(export_commands(function_of(planned(text, ASCEND)), load_target(ASCEND)))
    written = [e for each in plan["commands"] for e in each["writes"] if e["space"] == "ddr"]
    for given in plan["arguments"]:
        assert not [e for e in written if 0 <= e["address"] - given["address"] < given["bytes"]]


def test_a_binding_that_puts_a_tile_outside_its_tensor_is_refused():
    text = """func.func @main(%cache: tensor<256x64xf32>, %row: tensor<1x64xf32>) -> tensor<256x64xf32> {
      %new = tile.exp %row : (tensor<1x64xf32>) -> tensor<1x64xf32>
      %r = tile.assemble %new into %cache at [n, 0] : tensor<1x64xf32> into tensor<256x64xf32>
      return %r : tensor<256x64xf32>
    }"""
    function, target = function_of(planned(text, ASCEND)), load_target(ASCEND)
    plan = json.loads(export_commands(function, target, {"n": 255}))
    assert plan["commands"][-1]["writes"][0]["address"] == plan["results"][0]["address"] + 255 * 256
    with pytest.raises(TileError, match="along axis 0, it takes 1 from 256 on, of 256"):
        export_commands(function, target, {"n": 256})


def test_each_row_that_is_gathered_misses_a_cold_cache():
    text = """func.func @main(%table: tensor<9000x96xf32>, %rows: tensor<3000xi32>) -> tensor<3000x96xf32> {
      %empty = tensor.empty() : tensor<3000x96xf32>
      %r = linalg.generic {indexing_maps = [affine_map<(a, b) -> (a)>, affine_map<(a, b) -> (a, b)>], iterator_types = ["parallel", "parallel"]}
          ins(%rows : tensor<3000xi32>) outs(%empty : tensor<3000x96xf32>) {
      ^bb0(%entry: i32, %unused: f32):
        %row = arith.index_cast %entry : i32 to index
        %column = linalg.index 1 : index
        %found = tensor.extract %table[%row, %column] : tensor<9000x96xf32>
        linalg.yield %found : f32
      } -> tensor<3000x96xf32>
      return %r : tensor<3000x96xf32>
    }"""
    found = loads(planned(text, ASCEND), ASCEND)[1]
    assert found["ddr -> l2"].bytes == pytest.approx(3000 * 97 * 4)


def test_a_unit_that_is_named_scalar_takes_its_own_time(tmp_path):
    (path := tmp_path / "t.toml").write_text(
        description_of(EDGE).replace("unit.array", "unit.scalar")
    )
    text = matmul(256, "i8", "i32")
    assert loads(planned(text, path), path)[0].cycles == loads(planned(text, EDGE), EDGE)[0].cycles


def test_a_path_has_one_rate(tmp_path):
    twice = 'paths = [["dram", "sram", 1], ["dram", "sram", 2], '
    (path := tmp_path / "t.toml").write_text(description_of(EDGE).replace("paths = [", twice))
    with pytest.raises(TileError, match="two rates for the path from dram to sram"):
        load_target(str(path))


def test_attention_under_a_finite_mask_has_commands():
    text = (EXAMPLES / "causal-attention.mlir").read_text().replace("0xFF800000", "-1.0e30")
    assert "-1.0e30" in text
    module = planned(text, ASCEND, "reassociate=true")
    assert json.loads(export_commands(function_of(module), load_target(ASCEND)))["commands"]


def test_a_cache_update_writes_one_row_where_the_argument_lies():
    text = """func.func @main(%cache: tensor<64x32xf32>, %row: tensor<1x32xf32>, %at: tensor<1xi64>) -> tensor<64x32xf32> {
      %zero = arith.constant 0 : index
      %entry = tensor.extract %at[%zero] : tensor<1xi64>
      %position = arith.index_cast %entry : i64 to index
      %new = tile.exp %row : (tensor<1x32xf32>) -> tensor<1x32xf32>
      %r = tile.assemble %new into %cache at [%position, 0] : tensor<1x32xf32> into tensor<64x32xf32>
      return %r : tensor<64x32xf32>
    }"""
    plan = json.loads(export_commands(function_of(planned(text, ASCEND)), load_target(ASCEND)))
    (write,) = [e for c in plan["commands"] for e in c["writes"] if e["space"] == "ddr"]
    assert (write["bytes"], write["offset"]) == (128, "%position * 128")
    assert plan["results"][0]["address"] == plan["arguments"][0]["address"] == write["address"]
    number, *_, store = plan["commands"]
    assert number["queue"] == "scalar" and number["id"] in store["waits"]


def test_an_argument_that_is_not_returned_is_not_overwritten():
    text = """func.func @main(%x: tensor<8x32xf32>, %row: tensor<1x32xf32>) -> tensor<8x32xf32> {
      %y = tile.assemble %row into %x at [3, 0] : tensor<1x32xf32> into tensor<8x32xf32>
      %r = tile.exp %y : (tensor<8x32xf32>) -> tensor<8x32xf32>
      return %r : tensor<8x32xf32>
    }"""
    module = planned(text, ASCEND)
    plan = json.loads(export_commands(function_of(module), load_target(ASCEND)))
    device = Device(module, plan, ["ddr"], inputs := arguments_for(function_of(module), (), {}, 0))
    assert device.agrees(Random(0)) and not has_race(plan, ["ddr"])
    assert np.array_equal(device.at(plan["arguments"][0]), inputs[0])
