"""The interpreter's `arith` and `math`, and xDSL's folds, against MLIR's folder on edge values."""

from itertools import product

import ml_dtypes
import numpy as np
import pytest

from support.checks import load, optimized
from support.mlir import OPT, assert_same_numbers, call, needs_mlir
from tiledialect.arithmetic.small_floats import FORMATS
from tiledialect.interpreter import run
from tiledialect.runtime.elements import dtype_of
from tiledialect.text import parse
from tiledialect.upstream.syntax.scalar import FLOAT_PREDICATES, INTEGER_PREDICATES

INTEGERS = {"i1": 1, "i4": 4, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "index": 64}
FLOATS = ["f8E5M2", "f8E4M3FN", "f16", "bf16", "f32", "f64"]
BINARY = "addi subi muli divsi divui ceildivsi ceildivui floordivsi remsi remui andi ori xori shli shrsi shrui maxsi maxui minsi minui"
EXACT_MATH = "absf ceil floor trunc round roundeven"
OTHER_MATH = "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt cbrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh erf erfc"


def dtype(name):
    return dtype_of(
        parse(f"func.func private @f({name})").body.block.first_op.function_type.inputs.data[0]
    )


def edges(name):
    if name in INTEGERS:
        top = 2 ** (INTEGERS[name] - 1)
        return sorted({(n + top) % (2 * top) - top for n in (0, 1, -1, 3, -3, top - 1, -top)})
    info, kind = ml_dtypes.finfo(dtype(name)), dtype(name)
    numbers = [
        0.0,
        -0.0,
        1.0,
        -2.5,
        0.5,
        3e9,
        float(info.max),
        float(info.smallest_subnormal),
        np.inf,
        np.nan,
    ]
    with np.errstate(all="ignore"):
        return list(
            dict.fromkeys(
                f"0x{bits:X}" for bits in np.array(numbers).astype(kind).view(f"u{kind.itemsize}")
            )
        )


def cases(name):
    """Each is an op with `%a` and `%b` of this type, and its result's type."""
    if name in INTEGERS:
        yield from [(f"arith.{op} %a, %b : {name}", name) for op in BINARY.split()]
        yield from [(f"arith.cmpi {p}, %a, %b : {name}", "i1") for p in INTEGER_PREDICATES.split()]
        if name == "index":
            yield from [
                (f"arith.{op} %a : index to {to}", to)
                for op in ("index_cast", "index_castui")
                for to in ("i1", "i4", "i32")
            ]
            return
        yield from [(f"math.{op} %a : {name}", name) for op in ("absi", "ctlz", "cttz", "ctpop")]
        yield from [
            (f"arith.{op} %a : {name} to index", "index") for op in ("index_cast", "index_castui")
        ]
        yield from [
            (f"arith.{op} %a : {name} to {to}", to) for op in ("sitofp", "uitofp") for to in FLOATS
        ]
        for to in INTEGERS.keys() - {"index", name}:
            ops = ("extsi", "extui") if INTEGERS[to] > INTEGERS[name] else ("trunci",)
            yield from [(f"arith.{op} %a : {name} to {to}", to) for op in ops]
        return
    binary = "addf subf mulf divf remf maximumf minimumf maxnumf minnumf"
    yield from [(f"arith.{op} %a, %b : {name}", name) for op in binary.split()]
    yield from [(f"math.{op} %a, %b : {name}", name) for op in ("copysign", "atan2", "powf")]
    yield from [(f"arith.cmpf {p}, %a, %b : {name}", "i1") for p in FLOAT_PREDICATES.split()]
    yield from [(f"math.{op} %a : {name}", name) for op in f"{EXACT_MATH} {OTHER_MATH}".split()]
    yield from [
        (f"math.{op} %a : {name}", "i1") for op in ("isnan", "isinf", "isfinite", "isnormal")
    ]
    yield f"arith.negf %a : {name}", name
    yield from [
        (f"arith.{op} %a : {name} to {to}", to)
        for op in ("fptosi", "fptoui")
        for to in ("i1", "i4", "i32", "i64")
    ]
    for to in (to for to in FLOATS if dtype(to).itemsize != dtype(name).itemsize):
        yield (
            f"arith.{'extf' if dtype(to).itemsize > dtype(name).itemsize else 'truncf'} %a : {name} to {to}",
            to,
        )


def program(name):
    lines = [f"%c{i} = arith.constant {edge} : {name}" for i, edge in enumerate(edges(name))]
    applied = []
    for text, result in cases(name):
        for a, b in product(range(len(lines)), repeat=2):
            if "%b" in text or b == 0:
                applied.append((text.replace("%a", f"%c{a}").replace("%b", f"%c{b}"), result))
    body = [f"%r{i} = {text}" for i, (text, _) in enumerate(applied)]
    names, types = ", ".join(f"%r{i}" for i in range(len(body))), ", ".join(t for _, t in applied)
    return "\n".join(
        [f"func.func @f() -> ({types}) {{", *lines, *body, f"return {names} : {types} }}"]
    ), applied


def is_poison(text, name):
    """MLIR folds some of these to whatever is handy."""
    op, *operands = text.replace(",", "").split(" : ")[0].split()
    numbers = [edges(name)[int(each[2:])] for each in operands if each.startswith("%c")]
    if name in INTEGERS and ("div" in op or "rem" in op):
        return numbers[1] == 0 or ("si" in op and numbers == [-(2 ** (INTEGERS[name] - 1)), -1])
    if op == "math.atan2":
        # Its folder gives NaN at the origin, where compiled code follows C.
        return all(int(n, 16) << 1 & 256 ** dtype(name).itemsize - 1 == 0 for n in numbers)
    return "arith.sh" in op and not 0 <= numbers[1] % 2 ** INTEGERS[name] < INTEGERS[name]


@needs_mlir
@pytest.mark.parametrize("name", [*INTEGERS, *FLOATS])
def test_edge_values_give_what_mlir_folds_them_to(name):
    text, applied = program(name)
    folded = load(call([OPT, "--canonicalize"], text))
    is_constant = [
        value.owner.name == "arith.constant"
        for value in folded.body.block.first_op.get_return_op().operands
    ]
    expected, wrong = run(folded), []
    for module in (load(text), optimized(text, "canonicalize")[0]):
        for (op, _), known, theirs, ours in zip(
            applied, is_constant, expected, run(module), strict=True
        ):
            a, b = (
                each.data.astype(np.float64) if "float" in each.data.dtype.name else each.data
                for each in (ours, theirs)
            )
            is_rounded = op.split()[0].removeprefix("math.") in f"{OTHER_MATH} atan2 powf".split()
            same = (
                ours.data.tobytes() == theirs.data.tobytes()
                or (a != a and b != b)
                or (is_rounded and np.isclose(a, b, 1e-6, 1e-44))
            )
            if known and not same and not is_poison(op, name):
                wrong.append(f"{op} gives {a}, not {b}")
    assert not wrong, wrong[:8]
    assert sum(is_constant) > len(applied) / 2


@needs_mlir
@pytest.mark.parametrize("name", FORMATS)
def test_floats_of_8_bits_lower_to_what_ml_dtypes_computes(name):
    every = np.arange(256, dtype=np.uint8).view(dtype(name))
    steps = np.unique(every.astype(np.float32))
    steps = steps[np.isfinite(steps)]
    middles = (steps[1:] + steps[:-1]) / 2
    wide = np.concatenate(
        [middles, np.nextafter(middles, np.float32(9e9)), steps * 1.07, [np.inf, np.nan, -1e-30]]
    ).astype(np.float32)
    small, large = f"tensor<256x{name}>", f"tensor<{wide.size}xf32>"
    text = f"""func.func @f(%a: {small}, %b: {large}) -> (tensor<256xf32>, {large}) {{
      %0 = tile.cast %a : ({small}) -> tensor<256xf32>
      %1 = tile.cast %b : ({large}) -> tensor<{wide.size}x{name}>
      %2 = tile.cast %1 : (tensor<{wide.size}x{name}>) -> {large}
      func.return %0, %2 : tensor<256xf32>, {large}
    }}"""
    assert_same_numbers(text, inputs=[every, wide], tolerance=0)
