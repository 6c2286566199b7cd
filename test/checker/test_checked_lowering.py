"""`--verify-equivalence` sees through `--convert-tile-to-tensor`, and sees a fault in it."""

from dataclasses import dataclass

import pytest

from support.checks import load, optimized
from support.pairs import function
from support.tools import EXAMPLES
from tiledialect.diagnostics import TileError
from tiledialect.interpreter import run
from tiledialect.passes.convert_tile_to_tensor import ConvertTileToTensorPass
from tiledialect.passes.manager import run_passes
from tiledialect.text import to_text

UNARY = ["exp", "log", "sqrt", "rsqrt", "sigmoid", "tanh", "sin", "cos", "erf", "gelu"]
ON_ALL = [
    *[f"%r = tile.{name} %a, %b : ($, $) -> $" for name in ("add", "mul", "maximum", "minimum")],
    "%r = tile.matmul %a, %b : ($, $) -> $",
    "%r = tile.adds %a {scalar = 1} : ($) -> $",
    "%c = tile.cast %a : ($) -> tensor<4x4xf64>\n%r = tile.cast %c : (tensor<4x4xf64>) -> $",
    '%p = tile.compare %a, %b {predicate = "le"} : ($, $) -> tensor<4x4xi1>\n'
    "%r = tile.select %p, %a, %b : (tensor<4x4xi1>, $, $) -> $",
    *[
        f"%s = tile.reduce_{name} %a {{axes = array<i64: 0>}} : ($) -> tensor<4x#>\n"
        "%r = tile.addr %b, %s, %s : ($, tensor<4x#>, tensor<4x#>) -> $"
        for name in ("sum", "max", "min")
    ],
]
ON_NUMBERS = [
    *[f"%r = tile.{name} %a : ($) -> $" for name in ("neg", "abs", "relu")],
    *[f"%r = tile.{name} %a, %b : ($, $) -> $" for name in ("sub", "div", "pow")],
    "%r = tile.muls %a {scalar = 3} : ($) -> $",
]


def program(body, element):
    return function(body.replace("#", element), kind=f"tensor<4x4x{element}>")


@pytest.mark.parametrize("element", ["f32", "bf16", "f8E4M3FN", "i32", "ui8", "i1"])
def test_each_compute_op_equals_its_lowering(element):
    bodies = ON_ALL + ON_NUMBERS * (element != "i1")
    bodies += [f"%r = tile.{name} %a : ($) -> $" for name in UNARY if "f" in element]
    text = "\n".join(program(b, element).replace("@f", f"@f{i}") for i, b in enumerate(bodies))
    assert run_passes(module := load(text), "convert-tile-to-tensor", verify_equivalence=True) == []
    assert "tile." not in to_text(module)


@pytest.mark.parametrize("forall", ["true", "false"])
@pytest.mark.parametrize("way", [True, "prove"])
def test_a_tiled_program_equals_its_lowering(forall, way):
    module = load(
        program("%m = tile.matmul %a, %b : ($, $) -> $\n%r = tile.gelu %m : ($) -> $", "f32")
    )
    run_passes(module, "tile-pipeline{budget=64 loops=true}")
    assert "scf.forall" in to_text(module)
    lowering = f"convert-tile-to-tensor{{forall={forall}}}"
    assert run_passes(module, lowering, verify_equivalence=way) == []


def test_valid_shapes_and_symbols_are_followed():
    module = load((EXAMPLES / "ragged.mlir").read_text())
    assert run_passes(module, "convert-tile-to-tensor", verify_equivalence=True) == []


@dataclass(frozen=True)
class FaultyLowering(ConvertTileToTensorPass):
    old: str = ""
    new: str = ""

    def apply(self, ctx, op):
        super().apply(ctx, op)
        text = to_text(op)
        assert self.old in text
        op.body.block.erase_op(op.body.block.first_op)
        op.body.block.add_op(load(text.replace(self.old, self.new)).body.block.first_op.clone())


@pytest.mark.parametrize(
    ("body", "old", "new"),
    [
        ("%r = tile.tanh %a : ($) -> $", "math.tanh", "math.atan"),
        (ON_ALL[2], "arith.maximumf", "arith.maxnumf"),
        (ON_ALL[4], "constant 0.0", "constant 1.0"),
        ("%r = tile.adds %a {scalar = 1} : ($) -> $", "1.000000e+00", "1.000001e+00"),
    ],
)
def test_a_fault_in_the_lowering_fails(body, old, new):
    with pytest.raises(TileError, match="changed the meaning of @f"):
        run_passes(
            load(program(body, "f32")), [FaultyLowering(old=old, new=new)], verify_equivalence=True
        )


def test_two_modules_keep_their_own_weights_under_one_name():
    text = """func.func @f() -> tensor<1xi8> {
      %w = arith.constant dense_resource<w> : tensor<1xi8>
      return %w : tensor<1xi8>
    }
    {-# dialect_resources: {builtin: {w: "0x01000000BYTE"}} #-}"""
    for byte in ("07", "09"):
        lowered, _ = optimized(text.replace("BYTE", byte), "convert-tile-to-tensor")
        assert run(lowered)[0].data.tolist() == [int(byte)]
