"""The cost model, and that the search and the report both follow it."""

from dataclasses import replace

import pytest

from support.checks import function_of, load, optimized
from support.networks import Network
from support.tools import EXAMPLES, ROOT, refusal
from tiledialect.diagnostics import TileError
from tiledialect.passes.tiling import planning
from tiledialect.target.check import check_target
from tiledialect.target.cost import CostModel
from tiledialect.target.estimate import estimate
from tiledialect.target.reading import description_of, load_target, target_with_cache
from tiledialect.text import to_text

SYSTOLIC = str(EXAMPLES / "targets" / "systolic.toml")
ONE_CORE = target_with_cache(2**20)


def matmul(m, n, k, element="f32", tile=None):
    a, b, c = (f"tensor<{i}x{j}x{element}>" for i, j in [(m, k), (k, n), (m, n)])
    stated = f"{{tile.shape = array<i64: {tile}>}}" if tile else ""
    return f"""func.func @main(%a: {a}, %b: {b}) -> {c} {{
      %c = tile.matmul %a, %b {stated} : ({a}, {b}) -> {c}
      return %c : {c} }}"""


def cycles(text, target=ONE_CORE, passes="expand-function{loops=true}"):
    return estimate(function_of(optimized(text, passes)[0]), target).cycles


def test_a_tile_of_few_rows_pays_for_packing_its_weights_again():
    few, many = (cycles(matmul(256, 256, 256, tile=f"{rows}, 256")) for rows in (4, 256))
    products = 256**3 / 32
    assert products < many < 1.25 * products and few > 2 * products


def test_wide_elements_halve_the_lanes_and_narrow_ones_gain_none():
    f16, f32, f64 = (cycles(matmul(256, 256, 256, each)) for each in ("f16", "f32", "f64"))
    assert f64 == pytest.approx(2 * f32, rel=0.05) and f16 == pytest.approx(f32, rel=0.05)


def test_the_last_round_leaves_cores_idle_unless_its_ops_can_be_shared():
    cached, accelerator = CostModel(ONE_CORE), CostModel(load_target("ascend-910b"))
    assert [accelerator.rounds(n, 1e9, 24) for n in (1, 24, 25)] == [1, 1, 2]
    assert cached.rounds(5, 100, 4) == 2 and 1.25 < cached.rounds(5, 1e9, 4) < 1.5


def test_a_shared_cache_serves_what_fits_it(tmp_path):
    text = """func.func @main(%x: tensor<SIZExf32>) -> tensor<SIZExf32> {
      %y = arith.negf %x : tensor<SIZExf32>
      return %y : tensor<SIZExf32> }"""
    host = load_target("host").resized("l3", 2**24)
    without = replace(host, memories={n: m for n, m in host.memories.items() if not m.cache})
    small, large = (function_of(load(text.replace("SIZE", str(n)))) for n in (2**20, 2**24))
    assert estimate(small, host).cycles < 0.75 * estimate(small, without).cycles
    assert estimate(large, host).cycles == estimate(large, without).cycles


def test_an_accelerator_may_have_only_one_shared_cache(tmp_path):
    cache = "[memory.l3]\ncache = true\nsize = 4096\nbytes_per_cycle = 64\n"
    (path := tmp_path / "cached.toml").write_text(description_of("ascend-910b") + cache)
    with pytest.raises(TileError, match=r"memory\.l3\.cache"):
        load_target(str(path))


@pytest.mark.parametrize("name", ["host", "ascend-910b", SYSTOLIC])
def test_the_search_and_the_report_agree_on_a_plan(name, monkeypatch):
    found, search = [], planning.best_schedule
    monkeypatch.setattr(
        planning, "best_schedule", lambda *args: found.append(search(*args)) or found[-1]
    )
    network = Network(1, shape=(8192, 256), steps=["unary", "normalize", "unary"])
    passes, target = f'convert-tensor-to-tile,tile-pipeline{{target="{name}"}}', load_target(name)
    reported = cycles(network.text, target, passes)
    # On an accelerator, the search overlaps the copies of each op, and the report those of a loop.
    assert found[0].cost.cycles / target.cores == pytest.approx(reported, rel=0.15)


def test_a_budget_stands_for_twice_the_cache_of_a_target():
    text = matmul(1024, 1024, 1024)
    twice = 2 * int(load_target("host").memories["l2"].size)
    plain, same, small = (
        to_text(optimized(text, f"tile-pipeline{{target=host {budget}}}")[0])
        for budget in ("", f"budget={twice}", "budget=16KiB")
    )
    assert plain == same != small
    said = refusal("tile-opt", "--tile-pipeline=target=ascend-910b,budget=1KiB", stdin=text)
    assert "ascend-910b has no cache" in said


EXP = """func.func @main(%x: tensor<?x?xf32> ATTRIBUTE) -> tensor<?x?xf32> {
  %y = math.exp %x : tensor<?x?xf32>
  return %y : tensor<?x?xf32> }"""


def test_a_typical_shape_that_fits_needs_no_loop_unless_a_peak_must_hold():
    def has_loop(attribute, options=""):
        passes = f"tile-pipeline{{budget=1MiB loops=true {options}}}"
        return "scf.for" in to_text(optimized(EXP.replace("ATTRIBUTE", attribute), passes)[0])

    small = "{tile.typical_shape = array<i64: 8, 8>}"
    assert has_loop("") and not has_loop(small) and has_loop(small, "peak=1GiB")


@pytest.mark.parametrize("stated", ["array<i64: 8>", "array<i64: 8, -1>", "[8, 8]", '"8x8"'])
def test_a_malformed_typical_shape_is_a_located_error(stated):
    text = EXP.replace("ATTRIBUTE", f"{{tile.typical_shape = {stated}}}")
    with pytest.raises(TileError, match=r":1:1: error: 'tile.typical_shape' of argument 0"):
        optimized(text, "form-regions{budget=1MiB}")


def test_a_typical_shape_may_not_contradict_a_static_axis():
    text = EXP.replace("?x?", "?x8").replace("ATTRIBUTE", "{tile.typical_shape = array<i64: 8, 9>}")
    with pytest.raises(TileError, match="a possible size or 0 for each axis"):
        optimized(text, "form-regions{budget=1MiB}")


def test_the_home_memory_is_no_cache(tmp_path):
    text = description_of("host").replace("[memory.dram]", "[memory.dram]\ncache = true")
    (path := tmp_path / "odd.toml").write_text(text)
    with pytest.raises(TileError, match="cannot be true for the home memory"):
        load_target(str(path))


def test_without_a_cache_of_its_own_a_core_moves_each_byte_once():
    bare = replace(ONE_CORE, memories={"dram": ONE_CORE.memories["dram"]}, paths=())
    assert estimate(function_of(load(matmul(8, 8, 8))), bare).home_bytes == 3 * 4 * 64


def test_a_target_with_caches_reports_no_path_that_it_does_not_declare():
    def rows(target):
        module, _ = optimized(matmul(64, 64, 64, tile="8, 8"), "expand-function{loops=true}")
        loads = estimate(function_of(module), target).loads
        return {each.name: each.bytes for each in loads if each.bytes is not None}

    declared, undeclared = rows(ONE_CORE), rows(replace(ONE_CORE, paths=()))
    assert list(declared) == ["dram -> cache", "cache -> dram", "within cache"]
    assert list(undeclared) == ["read from dram", "written to dram", "within cache"]
    assert list(declared.values()) == list(undeclared.values())


def test_a_fill_that_starts_a_sum_is_free_in_any_spelling():
    text = """func.func @main(%a: TYPE, %b: TYPE) -> TYPE {
      %zero = arith.constant 0.0 : f32
      %empty = tensor.empty() : TYPE
      %start = FILL -> TYPE
      %c = linalg.matmul ins(%a, %b : TYPE, TYPE) outs(%start : TYPE) -> TYPE
      return %c : TYPE }"""
    named = "linalg.fill ins(%zero : f32) outs(%empty : TYPE)"
    generic = """linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>],
        iterator_types = ["parallel", "parallel"]} outs(%empty : TYPE) {
      ^bb0(%old: f32):
        linalg.yield %zero : f32 }"""
    first, second = (
        function_of(load(text.replace("FILL", fill).replace("TYPE", "tensor<64x64xf32>")))
        for fill in (named, generic)
    )
    assert estimate(first, ONE_CORE) == estimate(second, ONE_CORE)


def test_a_matmul_with_inner_tiles_stays_out_of_a_loop_whose_sums_fill_the_accumulators():
    x, up, down, wide = (
        f"tensor<{s}xf32>" for s in ("4096x256", "256x1024", "1024x256", "4096x1024")
    )
    text = f"""func.func @main(%x: {x}, %up: {up}, %down: {down}) -> {x} {{
      %hidden = tile.matmul %x, %up : ({x}, {up}) -> {wide}
      %active = tile.relu %hidden : ({wide}) -> {wide}
      %y = tile.matmul %active, %down : ({wide}, {down}) -> {x}
      return %y : {x} }}"""
    module, _ = optimized(text, f'tile-pipeline{{target="{SYSTOLIC}" peak=1GiB}}')
    assert not check_target(function_of(module), load_target(SYSTOLIC)).faults


def test_the_search_ends_for_a_convolution_whose_rows_are_padded_many_times_over():
    text = (ROOT / "test" / "programs" / "padded-convolution.mlir").read_text()
    module, _ = optimized(text, f'convert-tensor-to-tile,tile-pipeline{{target="{SYSTOLIC}"}}')
    assert not check_target(function_of(module), load_target(SYSTOLIC)).faults
