"""An input is taken as it is, or rounded to the nearest float, or refused."""

import re

import ml_dtypes
import numpy as np
import pytest

from support.checks import load
from support.tools import tool
from tiledialect.diagnostics import TileError
from tiledialect.interpreter import run
from tiledialect.runtime.elements import dtype_of

NARROW_FLOATS = "bf16 f8E5M2 f8E4M3 f8E4M3FN f8E3M4 f8E5M2FNUZ f8E4M3FNUZ f8E4M3B11FNUZ f8E8M0FNU f6E2M3FN f6E3M2FN f4E2M1FN"


def identity(kind):
    return f"func.func @main(%a: {kind}) -> {kind} {{ return %a : {kind} }}"


def passed(element, given):
    kind = f"tensor<?x{element}>" if np.ndim(given) else element
    return run(load(identity(kind)), [given])[0].data


def raw(*numbers):
    return np.array(numbers, np.uint8).view("V1")


def test_tile_run_refuses_integers_that_would_wrap(tmp_path):
    np.save(tmp_path / "i8.npy", np.int8([1, 100, -9]))
    done = tool("tile-run", "-", "--input", tmp_path / "i8.npy", stdin=identity("tensor<3xi4>"))
    assert (done.returncode, done.stdout) == (1, "")
    assert (
        "1:1: error: input 0 does not fit tensor<3xi4>: 100 at [1] is not in [-8, 7]" in done.stderr
    )


@pytest.mark.parametrize(
    ("element", "given", "message"),
    [
        ("si4", np.int8([-9]), "-9 at [0] is not in [-8, 7]"),
        ("ui4", np.int8([0, -1]), "-1 at [1] is not in [0, 15]"),
        ("ui4", np.int8([16]), "16 at [0] is not in [0, 15]"),
        ("f8E4M3FN", np.float32([1000]), "1000 at [0] is outside the range"),
        ("f8E4M3FN", np.float32([np.inf]), "inf at [0] is outside the range"),
        ("f4E2M1FN", np.float32([np.nan]), "nan at [0] is outside the range"),
        ("f4E2M1FN", np.float32([-7]), "-7 at [0] is outside the range"),
        ("f8E8M0FNU", np.float32([-1]), "-1 at [0] is outside the range"),
        ("f8E8M0FNU", np.float32([0]), "0 at [0] is outside the range"),
        ("bf16", np.float32([3.4e38]), "is outside the range"),
        ("i4", raw(1, 0x64), "0x64 at [1] is a byte that holds no int4"),
        ("ui4", raw(0xFF), "0xff at [0] is a byte"),
        ("f6E2M3FN", raw(0x40), "0x40 at [0] is a byte"),
        ("f4E2M1FN", raw(0x14).view(ml_dtypes.float4_e2m1fn), "0x14 at [0] is a byte"),
        ("i1", raw(1, 2).view(np.bool_), "0x02 at [1] is a byte that holds no bool"),
        ("i1", np.int8([1]), "its elements are int8"),
        ("i1", 2, "2 is not in [0, 1]"),
        ("i1", 0.5, "0.5 is not a whole number"),
        ("i4", 8, "8 is not in [-8, 7]"),
        ("ui8", -1, "-1 is not in [0, 255]"),
        ("i32", 1.5, "1.5 is not a whole number"),
        ("i32", float("nan"), "nan is not a whole number"),
        ("i32", 3e9, "is not in [-2147483648, 2147483647]"),
        ("index", 2**63, "is not in"),
        ("f16", 65520, "65520 is outside the range of float16"),
        ("f32", 1e39, "1e+39 is outside the range of float32"),
        ("f64", 10**400, "too large"),
        ("complex<f32>", 1e39, "is outside the range of float32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_does_not_fit_is_refused(element, given, message):
    with pytest.raises(TileError, match=f"input 0 does not fit .*{re.escape(message)}"):
        passed(element, given)


@pytest.mark.parametrize(
    ("element", "given", "expected"),
    [
        ("i4", np.int8([-8, 7]), [-8, 7]),
        ("ui4", np.int8([0, 15]), [0, 15]),
        ("i4", raw(0x0F, 0xFF, 0xF8, 7), [-1, -1, -8, 7]),
        ("bf16", np.float32([1.001, -np.inf]), [1, -np.inf]),
        ("f8E4M3FN", np.float32([460, 1e-9]), [448, 0]),
        ("bf16", 1 + 2**-8 + 2**-40, 1 + 2**-7),
        ("f16", 65519, 65504),
        ("f64", 1.7976931348623157e308, 1.7976931348623157e308),
        ("i32", 2.0, 2),
        ("i32", True, 1),
        ("ui64", 2**64 - 1, 2**64 - 1),
        ("i1", 1, True),
        ("complex<f32>", 2, 2),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_fits_is_taken(element, given, expected):
    assert passed(element, given).tolist() == expected


@pytest.mark.parametrize("element", NARROW_FLOATS.split())
def test_each_narrow_float_comes_back_from_f32(element):
    dtype = dtype_of(load(identity(element)).body.block.first_op.args[0].type)
    every = np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}").view(dtype)
    wide = every.astype(np.float32)
    np.testing.assert_array_equal(passed(element, wide).astype(np.float32), wide)


def test_a_symbol_is_an_integer():
    text = identity("tensor<4xf32>").replace(")", " {tile.valid = #tile.dims<[n]>})", 1)
    with pytest.raises(TileError, match=r"symbol 'n' must be an integer, not 1\.5"):
        run(load(text), symbols={"n": 1.5})
