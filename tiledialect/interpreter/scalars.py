"""The arithmetic of `arith` and `math`, on numpy. Where MLIR gives poison, any value comes out."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np
from xdsl.ir import Operation

from tiledialect.runtime.elements import Array, DType, converted, dtype_of, widened
from tiledialect.tensors import element_bits, element_kind, element_of
from tiledialect.upstream.attributes import integer
from tiledialect.upstream.syntax.scalar import predicate_of

Kernel = Callable[..., Any]


def divide(a: Array, b: Array) -> Any:
    """Integers round toward zero, and give 0 for a divisor of 0."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def power(a: Array, b: Array) -> Any:
    if a.dtype.kind != "i":
        return a**b
    return np.where((b < 0) & (np.abs(a) != 1), 0, a ** np.where(b < 0, b & 1, b))


def _ordering_zeros(pick: Kernel, negative_wins: bool) -> Kernel:
    """numpy leaves open which of 0.0 and -0.0 it picks."""

    def kernel(a: Array, b: Array) -> Any:
        if np.asarray(a).dtype.kind != "f":
            return pick(a, b)
        return np.where(a == b, np.where(np.signbit(a) == negative_wins, a, b), pick(a, b))

    return kernel


maximum, minimum = _ordering_zeros(np.maximum, False), _ordering_zeros(np.minimum, True)
erf = np.vectorize(math.erf, otypes=[np.float64])


def _exact_fma(a: float, b: float, c: float) -> float:
    if not all(map(math.isfinite, (a, b, c))) or not a or not b:
        return c if math.isinf(c) and math.isfinite(a) and math.isfinite(b) else a * b + c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    return float(exact) if abs(exact) < 2**1024 - 2**970 else math.inf if exact > 0 else -math.inf


def _fma(a: Array, b: Array, c: Array) -> Any:
    if a.dtype != np.float64:
        return a.astype(np.float64) * b + c
    return np.vectorize(_exact_fma, otypes=[np.float64])(a, b, c)


def _signed(array: Array, bits: int) -> Array:
    return np.asarray((array.astype(np.int64) << 64 - bits) >> 64 - bits)


def _unsigned(array: Array, bits: int) -> Array:
    return np.asarray(array.astype(np.int64).view(np.uint64) & np.uint64(2**bits - 1))


def _same(a: Array) -> Array:
    return a


def _by_bits(function: Callable[..., int], *arrays: Array) -> Any:
    """Computes on Python's integers, for intermediate values that do not fit in 64 bits."""
    return np.vectorize(lambda *numbers: function(*map(int, numbers)) % 2**64, otypes=[np.uint64])(
        *arrays
    )


COMPARISONS: dict[str, Kernel] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_AS_IN_NUMPY = (
    "exp exp2 expm1 log log2 log10 log1p sqrt cbrt floor ceil trunc copysign isfinite isinf isnan "
    "sin cos tan sinh cosh tanh asin acos atan atan2 asinh acosh atanh"
)
_BY_SIGNEDNESS: dict[str, Kernel] = {
    "div": divide,
    "ceildiv": lambda a, b: a // b + (a % b != 0),
    "rem": np.fmod,
    "min": np.minimum,
    "max": np.maximum,
    "shr": np.right_shift,
    "ext": _same,
}
# These take their integers as unsigned. All others take them as signed.
_UNSIGNED: dict[str, Kernel] = {
    **{f"{name}ui": kernel for name, kernel in _BY_SIGNEDNESS.items()},
    **dict.fromkeys(("uitofp", "index_castui"), _same),
    "shli": np.left_shift,
    "ctpop": np.bitwise_count,
}
_KERNELS: dict[str, Kernel] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    **{f"{name}si": kernel for name, kernel in _BY_SIGNEDNESS.items()},
    **dict.fromkeys(("extf", "truncf", "trunci", "sitofp", "index_cast"), _same),
    **dict.fromkeys(("absf", "absi"), np.abs),
    **dict.fromkeys(("addf", "addi"), np.add),
    **dict.fromkeys(("subf", "subi"), np.subtract),
    **dict.fromkeys(("mulf", "muli"), np.multiply),
    **dict.fromkeys(("powf", "ipowi"), power),
    "divf": divide,
    "remf": np.fmod,
    "negf": np.negative,
    "maximumf": maximum,
    "minimumf": minimum,
    "maxnumf": _ordering_zeros(np.fmax, False),
    "minnumf": _ordering_zeros(np.fmin, True),
    "clampf": lambda a, low, high: maximum(minimum(a, high), low),
    "fptosi": lambda a: a.astype(np.int64),
    "fptoui": lambda a: a.astype(np.uint64),
    "floordivsi": np.floor_divide,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "fpowi": lambda a, n: (
        np.abs(a).astype(np.float64) ** n * np.where(np.signbit(a) & (n % 2 == 1), -1, 1)
    ),
    "fma": _fma,
    "erf": erf,
    "erfc": np.vectorize(math.erfc, otypes=[np.float64]),
    "sincos": lambda a: (np.sin(a), np.cos(a)),
    "roundeven": np.rint,
    "round": lambda a: np.trunc(a) + np.copysign(np.abs(a - np.trunc(a)) >= 0.5, a),
}


def _cmpf(predicate: str, a: Array, b: Array) -> Any:
    unordered = np.isnan(a) | np.isnan(b)
    if (compare := COMPARISONS.get(predicate[1:])) is not None:
        return compare(a, b) & ~unordered if predicate[0] == "o" else compare(a, b) | unordered
    return {
        "false": unordered & False,
        "ord": ~unordered,
        "uno": unordered,
        "true": unordered | True,
    }[predicate]


def _kernel(op: Operation, name: str, bits: int) -> tuple[Kernel | None, bool]:
    """Returns the op's kernel, and whether that takes its integers as unsigned."""
    if name == "cmpi":
        predicate = predicate_of(op)
        return COMPARISONS[predicate[-2:]], predicate[0] == "u"
    if name == "cmpf":
        return lambda a, b: _cmpf(predicate_of(op), a, b), False
    if name == "isnormal":
        tiny = ml_dtypes.finfo(dtype_of(element_of(op.operands[0]))).smallest_normal  # type: ignore[no-untyped-call]
        return lambda a: np.isfinite(a) & (np.abs(a) >= float(tiny)), False
    if name == "truncf" and "roundingmode" in op.properties and integer(op, "roundingmode"):
        return None, False
    by_width: dict[str, Kernel] = {
        "ctlz": lambda a: _by_bits(lambda x: bits - x.bit_length(), a),
        "cttz": lambda a: _by_bits(lambda x: (x & -x).bit_length() - 1 if x else bits, a),
        "addui_extended": lambda a, b: (a + b, _by_bits(lambda x, y: x + y >> bits, a, b)),
        "mului_extended": lambda a, b: (a * b, _by_bits(lambda x, y: x * y >> bits, a, b)),
    }
    if name == "mulsi_extended":
        return by_width["mului_extended"], False
    unsigned = by_width.get(name) or _UNSIGNED.get(name)
    return unsigned or _KERNELS.get(name), unsigned is not None


def _reinterpreted(array: Array, dtype: DType) -> Array:
    if array.dtype.itemsize == dtype.itemsize and np.bool_ not in (array.dtype, dtype):
        return np.asarray(array).view(dtype)
    return converted(array, dtype)


def upstream_kernel(op: Operation) -> Callable[..., Sequence[Array]] | None:
    """Maps an array for each operand to one for each result, all of the op's own types."""
    dialect, _, name = op.name.partition(".")
    if name == "select" and dialect == "arith":
        return lambda *arrays: [np.where(*arrays)]
    if op.name in ("arith.bitcast", "builtin.unrealized_conversion_cast"):
        widths = [element_bits(element_of(value)) for value in (*op.operands, *op.results)]
        if len(op.operands) != 1 or widths[1:] != widths[:1]:
            return None
        return lambda a: [_reinterpreted(a, dtype_of(element_of(op.results[0])))]
    if dialect not in ("arith", "math") or not op.operands:
        return None
    elements = list(map(element_of, op.operands))
    kernel, unsigned = _kernel(op, name, element_bits(elements[0]))
    if kernel is None:
        return None
    results = [dtype_of(element_of(result)) for result in op.results]
    as_integer = _unsigned if unsigned else _signed

    def run(*arrays: Array) -> list[Array]:
        found = kernel(
            *[
                array.astype(widened(array.dtype), copy=False)
                if element_kind(element) == "float"
                else as_integer(array, element_bits(element))
                for array, element in zip(arrays, elements, strict=True)
            ]
        )
        return list(map(converted, found if results[1:] else [found], results))

    return run
