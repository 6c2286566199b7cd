"""The structured view gives the same answers for an op, whichever dialect it is written in."""

import pytest

from tiledialect.analysis.structure import contraction_of, structured
from tiledialect.text import parse


def last_op(arguments, text):
    module = parse(f"func.func @f({arguments}) {{\n %r = {text}\n func.return\n}}")
    return module.body.block.first_op.body.block.last_op.prev_op


def generic(maps, kinds, body, types=("4x8xf32", "8x2xf32", "4x2xf32")):
    a, b, c = (f"tensor<{each}>" for each in types)
    x, y, z = (each.rpartition("x")[2] for each in types)
    listed = ", ".join(f"affine_map<(m, n, k) -> ({each})>" for each in maps)
    return last_op(
        f"%a: {a}, %b: {b}, %c: {c}",
        f"""linalg.generic {{indexing_maps = [{listed}], iterator_types = [{kinds}]}}
          ins(%a, %b : {a}, {b}) outs(%c : {c}) {{
          ^bb0(%x: {x}, %y: {y}, %s: {z}):
            {body}
            linalg.yield %t : {z}
          }} -> {c}""",
    )


MATMUL = ("m, k", "k, n", "m, n"), '"parallel", "parallel", "reduction"'
OPERANDS = "%a: tensor<4x8xf16>, %b: tensor<8x2xf16>, %c: tensor<4x2xf32>"
MATMULS = [
    "tile.matmul %a, %b : (tensor<4x8xf16>, tensor<8x2xf16>) -> tensor<4x2xf32>",
    "linalg.matmul ins(%a, %b : tensor<4x8xf16>, tensor<8x2xf16>) outs(%c : tensor<4x2xf32>)"
    " -> tensor<4x2xf32>",
]


def names(view):
    return [op.name for op in view.body.ops]


@pytest.mark.parametrize("text", MATMULS)
def test_a_matmul_has_one_view_in_both_dialects(text):
    view = structured(last_op(OPERANDS, text))
    assert [str(each).partition("-> ")[2] for each in view.maps] == [
        "(d0, d2)",
        "(d2, d1)",
        "(d0, d1)",
    ]
    assert view.reducing == (False, False, True)
    assert names(view) == ["arith.extf", "arith.extf", "arith.mulf", "arith.addf", "linalg.yield"]
    assert view.accumulation().term.owner.name == "arith.mulf"
    found = view.contraction
    assert (found.batch, *found.groups) == ((), (0,), (1,), (2,))
    assert (str(found.factor_type), str(found.accumulator_type)) == ("f16", "f32")


@pytest.mark.parametrize(
    "text", ["tile.exp %a : (tensor<4xf32>) -> tensor<4xf32>", "math.exp %a : tensor<4xf32>"]
)
def test_an_elementwise_op_has_one_view_in_both_dialects(text):
    view = structured(last_op("%a: tensor<4xf32>", text))
    assert list(map(str, view.maps)) == ["(d0) -> (d0)"] * 2
    assert names(view) == ["math.exp", "linalg.yield"]
    assert (view.reducing, view.identity, view.contraction) == ((False,), None, None)


def test_a_narrow_reduction_accumulates_in_f32_from_its_identity():
    text = "tile.reduce_max %a {axes = array<i64: 0>} : (tensor<4x3xbf16>) -> tensor<3xbf16>"
    view = structured(last_op("%a: tensor<4x3xbf16>", text))
    assert str(view.maps[0]) == "(d0, d1) -> (d1, d0)"
    assert list(map(str, view.accumulator_types + view.result_types)) == ["f32", "bf16"]
    assert view.identity.value.data == float("-inf")
    assert view.accumulation().combiner.name == "arith.maximumf"


def test_a_batch_axis_that_one_input_broadcasts_belongs_to_the_other():
    a, b = "tensor<5x3x4x8xi8>", "tensor<5x1x8x2xi8>"
    text = f"tile.matmul %a, %b : ({a}, {b}) -> tensor<5x3x4x2xi32>"
    found = contraction_of(last_op(f"%a: {a}, %b: {b}", text))
    assert (found.batch, *found.groups) == ((0,), (1, 2), (3,), (4,))


def test_a_convolution_is_a_contraction_and_a_pool_is_not():
    image, result = "tensor<1x6x6x3xf32>", "tensor<1x4x4x3xf32>"

    def windowed(name, window):
        text = f"linalg.{name} ins(%a, %b : {image}, {window}) outs(%c : {result}) -> {result}"
        return contraction_of(last_op(f"%a: {image}, %b: {window}, %c: {result}", text))

    assert windowed("conv_2d_nhwc_hwcf", "tensor<3x3x3x3xf32>").groups == (
        (0, 1, 2),
        (3,),
        (4, 5, 6),
    )
    assert windowed("pooling_nhwc_sum", "tensor<3x3xf32>") is None


def test_inputs_of_two_types_are_multiplied_in_the_type_of_the_accumulator():
    body = """%w = arith.extf %y : bf16 to f32
        %p = arith.mulf %w, %x : f32
        %t = arith.addf %p, %s : f32"""
    found = contraction_of(generic(*MATMUL, body, ("4x8xf32", "8x2xbf16", "4x2xf32")))
    assert [*map(str, found.input_types), str(found.factor_type)] == ["f32", "bf16", "f32"]


@pytest.mark.parametrize(
    "body",
    [
        "%p = arith.mulf %x, %x : f32\n %t = arith.addf %s, %p : f32",
        "%p = arith.mulf %x, %s : f32\n %t = arith.addf %s, %p : f32",
        "%p = arith.addf %x, %y : f32\n %t = arith.addf %s, %p : f32",
        "%p = arith.mulf %x, %y : f32\n %t = arith.maximumf %s, %p : f32",
        "%p = arith.mulf %x, %y : f32\n %t = arith.addf %x, %p : f32",
    ],
)
def test_other_reductions_of_two_inputs_are_no_contractions(body):
    assert contraction_of(generic(*MATMUL, body)) is None


@pytest.mark.parametrize(
    "text",
    [
        "tile.concat %a, %a {axis = 0} : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>",
        "arith.addf %x, %x : f32",
    ],
)
def test_ops_without_loops_over_tensors_have_no_view(text):
    assert structured(last_op("%a: tensor<4xf32>, %x: f32", text)) is None
