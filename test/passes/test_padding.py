"""A lowered reduction gives the value of the valid elements, or the lowering refuses it."""

from contextlib import nullcontext
from math import prod
from random import Random

import numpy as np
import pytest

from support.checks import load, optimized
from support.tools import EXAMPLES
from tiledialect.checker import compare
from tiledialect.diagnostics import TileError
from tiledialect.interpreter import run
from tiledialect.text import to_text


def program(body, valid="2, 3", shape="2x4", result="tensor<f32>"):
    argument = f"%a: tensor<{shape}xf32> {{tile.valid = #tile.dims<[{valid}]>}}"
    return f"func.func @main({argument}) -> {result} {{\n{body}\nreturn %s : {result}\n}}"


def total(of, shape, op="sum"):
    axes = ", ".join(map(str, range(shape.count("x") + 1)))
    return f"\n%s = tile.reduce_{op} {of} {{axes = array<i64: {axes}>}} : (tensor<{shape}xf32>) -> tensor<f32>"


FLAT = "%r = tile.reshape %a : tensor<2x4xf32> -> tensor<8xf32>"
EMPTY = "%e = tensor.empty() : tensor<6x4xf32>\n"
UPSTREAM_SUM = """%z = arith.constant dense<0.0> : tensor<f32>
  %s = linalg.reduce { arith.addf } ins(%a : tensor<2x4xf32>) outs(%z : tensor<f32>) dimensions = [0, 1]"""


def stacked(second):
    return f"""{EMPTY}%0 = tile.assemble %a into %e at [0, 0] : tensor<2x4xf32> into tensor<6x4xf32>
  %r = tile.assemble %a into %0 at [{second}, 0] : tensor<2x4xf32> into tensor<6x4xf32>"""


def in_a_loop(step):
    return f"""{EMPTY}%r = scf.forall (%i) = (0) to (5) step ({step}) shared_outs(%o = %e) -> (tensor<6x4xf32>) {{
    scf.forall.in_parallel {{ tile.parallel_assemble %a into %o at [%i, 0] : tensor<2x4xf32> into tensor<6x4xf32> }}
  }}
  %v = tile.view %r at [0, 0] valid [6, 4] : tensor<6x4xf32> -> tensor<6x4xf32>"""


LEAKS = {
    "reshape": program(FLAT + total("%r", "8")),
    "symbolic": program(FLAT + total("%r", "8", "max"), "2, n"),
    "elementwise": program(FLAT + "\n%x = tile.exp %r : (tensor<8xf32>) -> tensor<8xf32>" + total("%x", "8")),
    "matmul": program(
        """%r = tile.reshape %a : tensor<2x4xf32> -> tensor<1x8xf32>
        %w = arith.constant dense<1.0> : tensor<8x2xf32>
        %s = tile.matmul %r, %w : (tensor<1x8xf32>, tensor<8x2xf32>) -> tensor<1x2xf32>""",
        result="tensor<1x2xf32>",
    ),
    "stated": program("%r = tile.view %a at [0, 0] valid [2, 4] : tensor<2x4xf32> -> tensor<2x4xf32>" + total("%r", "2x4")),
    "gap": program(stacked(3) + total("%r", "6x4")),
    "symbolic gap": program(stacked(2) + total("%r", "6x4"), "n, 4"),
    "gap in a loop": program(in_a_loop(4) + total("%v", "6x4"), "2, 4"),
    "concat": program("%r = tile.concat %a, %a {axis = 1} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x8xf32>" + total("%r", "2x8")),
    "upstream sum": program(UPSTREAM_SUM),
    "upstream reshape": program("%r = tensor.collapse_shape %a [[0, 1]] : tensor<2x4xf32> into tensor<8xf32>" + total("%r", "8")),
    "call": program("%s = func.call @sum(%a) : (tensor<2x4xf32>) -> tensor<f32>")
    + f"func.func private @sum(%a: tensor<2x4xf32>) -> tensor<f32> {{ {total('%a', '2x4')} return %s : tensor<f32> }}",
}  # fmt: skip
SAFE = {
    "box": (program(total("%a", "2x4")), 6),
    "whole rows": (program(FLAT + total("%r", "8"), "1, 4"), 4),
    "no gap": (program(stacked(2) + total("%r", "6x4")), 12),
    "no gap in a loop": (program(in_a_loop(2) + total("%v", "6x4"), "2, 4"), 24),
    "there and back": (
        program(FLAT + "\n%b = tile.reshape %r valid [2, 3] : tensor<8xf32> -> tensor<2x4xf32>" + total("%b", "2x4")),
        6,
    ),
}  # fmt: skip
PIPELINES = [
    "dce",
    "tile-pipeline",
    "tile-pipeline{tile=1}",
    "tile-pipeline{tile=1,3 loops=true}",
    "tile-pipeline{budget=32 loops=true}",
]


@pytest.mark.parametrize("passes", PIPELINES)
@pytest.mark.parametrize("name", LEAKS)
def test_a_reduction_of_data_and_padding_is_refused(name, passes):
    with pytest.raises(TileError, match=r"test.mlir:\d+:\d+: .* reduces undefined elements"):
        optimized(LEAKS[name], f"{passes},convert-tile-to-tensor")


def test_the_error_names_a_binding():
    with pytest.raises(TileError, match=r"with data at n=[123];"):
        optimized(LEAKS["symbolic"], "convert-tile-to-tensor")


@pytest.mark.parametrize("passes", PIPELINES[:3])
@pytest.mark.parametrize("name", SAFE)
def test_padding_that_no_reduction_reads_stays_out(name, passes):
    text, expected = SAFE[name]
    returned = load(text.replace("-> tensor<f32> {", "-> (tensor<f32>, tensor<2x4xf32>) {").replace("%s : tensor<f32>\n}", "%s, %a : tensor<f32>, tensor<2x4xf32>\n}"))  # fmt: skip
    data = np.where(run(returned)[1].defined, 1, 1000).astype(np.float32)
    lowered, _ = optimized(text, f"{passes},convert-tile-to-tensor")
    assert run(lowered, [data])[0].data == expected


@pytest.mark.parametrize("passes", PIPELINES)
def test_rows_of_padding_may_be_reduced_beside_rows_of_data(passes):
    body = """%r = tile.reshape %a : tensor<2x3x4xf32> -> tensor<6x4xf32>
      %s = tile.reduce_sum %r {axes = array<i64: 1>} : (tensor<6x4xf32>) -> tensor<6xf32>"""
    text = program(body, "2, 2, 4", "2x3x4", "tensor<6xf32>")
    lowered, _ = optimized(text, f"{passes},convert-tile-to-tensor")
    assert run(lowered, [np.ones((2, 3, 4), np.float32)])[0].data[[0, 1, 3, 4]].tolist() == [4] * 4


def test_a_leak_too_large_to_run_is_refused():
    body = "%r = tile.reshape %a : tensor<65536x65536xf32> -> tensor<4294967296xf32>"
    text = program(body + total("%r", "4294967296"), "65536, 3", "65536x65536")
    with pytest.raises(TileError, match="no run could tell"):
        optimized(text, "convert-tile-to-tensor")


def random_moves(seed):
    """A program that moves a padded tensor about, one that also sums it, and the axis."""
    random, lines, values = Random(seed), [], [("%a", (3, 4))]

    def typed(shape):
        return f"tensor<{''.join(f'{n}x' for n in shape)}f32>"

    def box(shape):
        return [random.choice([n, random.randint(1, n)]) for n in shape]

    for step in range(random.randint(1, 4)):
        (x, shape), kind = values[-1], random.randrange(6)
        stated = random.random() < 0.3
        if kind < 2:
            rows = random.choice([n for n in range(1, prod(shape) + 1) if prod(shape) % n == 0])
            new = rows, prod(shape) // rows
            op = f"tile.reshape {x} {f'valid {box(new)}' * stated} : {typed(shape)} ->"
        elif kind == 2:
            new = tuple(box(shape))
            at = [random.randint(0, n - m) for n, m in zip(shape, new, strict=True)]
            op = f"tile.view {x} at {at} {f'valid {box(new)}' * stated} : {typed(shape)} ->"
        elif kind == 3:
            new, op = shape[::-1], f"tile.transpose {x} {{perm = array<i64: 1, 0>}} : ({typed(shape)}) ->"  # fmt: skip
        elif kind == 4:
            new, op = (2 * shape[0], shape[1]), f"tile.concat {x}, {x} {{axis = 0}} : ({typed(shape)}, {typed(shape)}) ->"  # fmt: skip
        else:
            y, other = random.choice(values)
            new = shape[0] + other[0], max(shape[1], other[1])
            lines += [
                f"%e{step} = tensor.empty() : {typed(new)}",
                f"%w{step} = tile.assemble {x} into %e{step} at [0, 0] : {typed(shape)} into {typed(new)}",
            ]
            op = f"tile.assemble {y} into %w{step} at [{random.randint(0, shape[0])}, 0] : {typed(other)} into"
        lines.append(f"%v{step} = {op} {typed(new)}")
        values.append((f"%v{step}", new))
    (x, shape), axis, valid = values[-1], random.randrange(2), str(box((3, 4)))[1:-1]
    moves, sums = "\n".join(lines), typed([shape[1 - axis]])
    summed = (
        f"\n%s = tile.reduce_sum {x} {{axes = array<i64: {axis}>}} : ({typed(shape)}) -> {sums}"
    )
    operand = program(f"{moves}\n%s = tensor.cast {x} : {typed(shape)} to {typed(shape)}", valid, "3x4", typed(shape))  # fmt: skip
    return operand, program(moves + summed, valid, "3x4", sums), axis


def test_random_sums_are_refused_just_if_they_mix_data_and_padding():
    refused = 0
    for seed in range(200):
        operand, text, axis = random_moves(seed)
        (terms,) = run(load(operand))
        defined = terms.defined[: terms.valid[0], : terms.valid[1]]
        mixes = (defined.any(axis) & ~defined.all(axis)).any()
        with pytest.raises(TileError, match="reduces undefined") if mixes else nullcontext():
            optimized(text, "convert-tile-to-tensor")
        refused += mixes
    assert 20 < refused < 180


def test_padding_that_joined_loops_carry_along_is_no_leak():
    text = (EXAMPLES / "attention.mlir").read_text()
    lowered, _ = optimized(text, "tile-pipeline{tile=8,16 loops=true},convert-tile-to-tensor")
    assert "tile." not in to_text(lowered)


ROW = "tensor<100xf32>"
BOUNDS = "".join(f"%c{n} = arith.constant {n} : index\n" for n in (0, 1, 100))
# 99 where n = 2 * m + 17, and else 100.
RARELY_SHORT = "100 - max(0, 1 - max(n - 2 * m - 17, 2 * m + 17 - n)) * min(m, 1)"


def on_a_row(body, valid="n", result="tensor<f32>"):
    view = f"%v = tile.view %a at [0] valid [{valid}] : {ROW} -> {ROW}\n"
    return program(BOUNDS + view + body, "100", "100", result)


def summed_in_a_loop(end="%c100"):
    return f"""%z = arith.constant 0.0 : f32
      %s = scf.for %i = %c0 to {end} step %c1 iter_args(%t = %z) -> f32 {{
        %e = tensor.extract %v[%i] : {ROW}
        %u = arith.addf %t, %e : f32
        scf.yield %u : f32 }}"""


GENERATED = f"""%r = tensor.generate {{ ^bb0(%i: index):
    %e = tensor.extract %v[%i] : {ROW}
    tensor.yield %e : f32 }} : {ROW}""" + total("%r", "100")
JOINED = f"%r = tile.concat %v, %a {{axis = 0}} : ({ROW}, {ROW}) -> tensor<200xf32>" + total("%r", "200")  # fmt: skip
HIDDEN = {
    "generate": (GENERATED, "tensor<f32>"),
    "concat": (JOINED, "tensor<f32>"),
    "loop": (summed_in_a_loop(), "f32"),
    "scalar": (
        f"""%c99 = arith.constant 99 : index
        %e = tensor.extract %v[%c99] : {ROW}
        %n = arith.negf %e : f32
        %r = tensor.insert %n into %a[%c0] : {ROW}""" + total("%r", "100"),
        "tensor<f32>",
    ),
    "gather in a body": (
        f"""%z = arith.constant dense<0.0> : tensor<f32>
        %s = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>], iterator_types = ["reduction"]}} ins(%a : {ROW}) outs(%z : tensor<f32>) {{
        ^bb0(%unused: f32, %t: f32):
          %i = linalg.index 0 : index
          %e = tensor.extract %v[%i] : {ROW}
          %u = arith.addf %t, %e : f32
          linalg.yield %u : f32 }} -> tensor<f32>""",
        "tensor<f32>",
    ),
    "softmax": (f"%s = linalg.softmax dimension(0) ins(%v : {ROW}) outs(%a : {ROW}) -> {ROW}", ROW),
}  # fmt: skip


@pytest.mark.parametrize(("valid", "at"), [("n", r"n=\d+"), (RARELY_SHORT, "m=1, n=19")])
@pytest.mark.parametrize("name", HIDDEN)
def test_padding_is_followed_through_scalars_and_to_rare_bindings(name, valid, at):
    body, result = HIDDEN[name]
    with pytest.raises(TileError, match=f"reduces undefined elements together with data at {at};"):
        optimized(on_a_row(body, valid, result), "convert-tile-to-tensor")


def test_a_loop_that_stops_at_the_padding_is_lowered():
    body = "%end = arith.constant 50 : index\n" + summed_in_a_loop("%end")
    lowered, _ = optimized(on_a_row(body, "min(n + 50, 100)", "f32"), "convert-tile-to-tensor")
    assert run(lowered, [np.ones(100, np.float32)])[0].data == 50


def test_holes_that_no_binding_opens_are_ruled_out():
    optimized(on_a_row(JOINED, "100 - min(n mod 2, (n + 1) mod 2)"), "convert-tile-to-tensor")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("reduction", [total("%r", "8"), UPSTREAM_SUM.replace("%a : tensor<2x4", "%r : tensor<8").replace("0, 1", "0")])  # fmt: skip
def test_a_rewrite_that_changes_the_total_of_the_valid_elements_does_not_pass(reduction, order):
    fewer = "%v = tile.view %a at [0, 0] valid [2, n - n mod 4 floordiv 3] : tensor<2x4xf32> -> tensor<2x4xf32>\n"
    flat = FLAT.replace("%a", "%a valid [8]") + "\n"
    bodies = flat + reduction, fewer + flat.replace("%a", "%v") + reduction
    first, second = [load(program(body, "2, n")) for body in bodies][::order]
    assert "reads undefined elements, which compiled code leaves out" in str(compare(first, second))
    assert not compare(first, second, prove=True).passed


@pytest.mark.parametrize("passes", PIPELINES[1:4])
def test_tiles_keep_the_total_of_the_valid_elements(passes):
    outcome = compare(load(LEAKS["symbolic"]), optimized(LEAKS["symbolic"], passes)[0])
    assert outcome.equivalent and "undefined elements left out of a reduction" in str(outcome)
