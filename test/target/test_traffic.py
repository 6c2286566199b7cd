"""That plans keep data on the core, and that the bounds on their traffic are true ones."""

import pytest

from support.checks import function_of, keeps_meaning, load
from support.simulator import agree
from support.targets import planned
from tiledialect.checker import compare
from tiledialect.interpreter import run
from tiledialect.interpreter.run import arguments_for
from tiledialect.target.bound import least_traffic
from tiledialect.target.check import check_target
from tiledialect.target.estimate import estimate
from tiledialect.target.reading import load_target
from tiledialect.text import to_text

MACHINE = """
name = "small"
cores = {cores}
home = "dram"
paths = [["dram", "sram"], ["sram", "dram"], ["sram", "buffer"], ["buffer", "sram"]]
memory.dram = {{ bytes_per_cycle = 0.25 }}
memory.sram = {{ size = "32KiB", bytes_per_cycle = 64 }}
memory.buffer = {{ size = "8KiB", bytes_per_cycle = 64 }}
unit.vector = {{ runs = "any", reads = ["{near}"], writes = "{near}", per_cycle = 256 }}
"""


def machine(folder, near, cores=1):
    (path := folder / "small.toml").write_text(MACHINE.format(near=near, cores=cores))
    return str(path)


def tensor(*shape, element="f32"):
    return f"tensor<{'x'.join(map(str, shape))}x{element}>"


def matmul(m, n, k, result="f32"):
    a, b, c, out = tensor(m, k), tensor(k, n), tensor(m, n), tensor(m, n, element=result)
    finish = "math.absf %c :" if result == "f32" else f"arith.truncf %c : {c} to"
    return f"""func.func @main(%a: {a}, %b: {b}) -> {out} {{
      %c = tile.matmul %a, %b : ({a}, {b}) -> {c}
      %d = {finish} {out}
      return %d : {out} }}"""


def convolution(side, channels):
    x, y = tensor(1, side + 2, side + 2, channels), tensor(1, side, side, channels)
    w = tensor(3, 3, channels, channels)
    return f"""func.func @main(%x: {x}, %w: {w}) -> {y} {{
      %zero = arith.constant 0.0 : f32
      %empty = tensor.empty() : {y}
      %start = linalg.fill ins(%zero : f32) outs(%empty : {y}) -> {y}
      %y = linalg.conv_2d_nhwc_hwcf ins(%x, %w : {x}, {w}) outs(%start : {y}) -> {y}
      return %y : {y} }}"""


def traffic(text, path):
    """Gives the bytes of a checked plan over their bound."""
    module, given, target = planned(text, path), load(text), load_target(path)
    assert not check_target(function_of(module), target).faults
    assert "tile.panel" not in to_text(module)
    inputs = arguments_for(function_of(given), (), {}, 0)
    assert agree(run(module, inputs), run(given, inputs), 1e-2)
    assert keeps_meaning(outcome := compare(given, module, prove=True)), outcome
    moved = estimate(function_of(module), target).home_bytes
    return moved / least_traffic(function_of(given), target)


@pytest.mark.parametrize("near", ["sram", "buffer"])
@pytest.mark.parametrize("shape", [(301, 64, 70), (64, 301, 70)])
def test_the_small_factor_of_a_matmul_is_read_once(near, shape, tmp_path):
    assert traffic(matmul(*shape), machine(tmp_path, near)) == 1


def test_each_core_keeps_a_panel_of_its_own(tmp_path):
    assert 1 <= traffic(matmul(600, 64, 70), machine(tmp_path, "sram", cores=2)) < 1.1


@pytest.mark.parametrize("near", ["sram", "buffer"])
def test_a_convolution_reads_its_image_hardly_more_than_once(near, tmp_path):
    assert 1 <= traffic(convolution(23, 16), machine(tmp_path, near)) < 1.2


def test_sums_are_finished_in_the_larger_memory(tmp_path):
    text, path = matmul(128, 64, 512, "f16"), machine(tmp_path, "buffer")
    assert traffic(text, path) >= 1 and "dram = array<i64: 0, 0>" in to_text(planned(text, path))


def chain(second):
    t = tensor(1024, 1024)
    return function_of(
        load(f"""func.func @main(%a: {t}, %b: {t}, %w: {t}, %row: tensor<1024xf32>) -> {t} {{
          %c = tile.matmul %a, %b : ({t}, {t}) -> {t}
          %relu = tile.relu %c : ({t}) -> {t}
          %empty = tensor.empty() : {t}
          %spread = linalg.broadcast ins(%row : tensor<1024xf32>) outs(%empty : {t})
            dimensions = [0]
          %d = tile.matmul {second} : ({t}, {t}) -> {t}
          %sum = arith.addf %c, %d : {t}
          return %sum : {t} }}""")
    )


def test_the_bound_adds_up_the_matmuls_that_cannot_share_their_loads(tmp_path):
    target = load_target(machine(tmp_path, "sram"))
    one = least_traffic(function_of(load(matmul(1024, 1024, 1024))), target)
    assert 1.8 * one < least_traffic(chain("%relu, %w"), target) < 2 * one
    for second in ("%a, %b", "%b, %w", "%spread, %w"):
        assert least_traffic(chain(second), target) == one


def test_a_cache_counts_as_room_on_the_chip():
    function = function_of(load(matmul(2048, 2048, 2048)))
    assert least_traffic(function, load_target("ascend-910b")) == 3 * 4 * 2048**2


def test_only_the_tile_counts_where_an_argument_is_viewed_and_updated(tmp_path):
    whole, tile = tensor(1024, 8), tensor(4, 8)
    text = f"""func.func @main(%x: {whole}, %cache: {whole}) -> {whole} {{
      %tile = tile.view %x at [t, 0] valid [4, 8] : {whole} -> {tile}
      %once = math.exp %tile : {tile}
      %twice = math.exp %once : {tile}
      %new = tile.assemble %twice into %cache at [t, 0] : {tile} into {whole}
      return %new : {whole} }}"""
    target = load_target(machine(tmp_path, "sram"))
    assert least_traffic(function_of(load(text)), target) == 2 * 4 * 8 * 4
