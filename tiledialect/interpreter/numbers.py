"""Elements as numbers: the arithmetic of each op, on numpy."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Attribute, Operation

from tiledialect.compute_ops import AddrOp, CompareOp, ComputeOp, MatmulOp, ReduceOp, ScalarOp
from tiledialect.interpreter.machine import Machine
from tiledialect.interpreter.values import Array, DType, Fault, Tensor, dtype_of, widened
from tiledialect.tensors import element_of

Kernel = Callable[..., Any]


def _divide(a: Array, b: Array) -> Any:
    """Integers round toward zero, and give 0 for a divisor of 0."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind != "i":
        return a**b
    return np.where((b < 0) & (np.abs(a) != 1), 0, a ** np.where(b < 0, b & 1, b))


def _same(a: Array) -> Array:
    return a


def _unsigned(kernel: Kernel) -> Kernel:
    return lambda *arrays: kernel(*[a.view(f"u{a.itemsize}") for a in arrays])


def _signed(kernel: Kernel) -> Kernel:
    """As a signed number, an i1 that is set is -1."""
    return lambda *arrays: kernel(
        *[-a.astype(np.int8) if a.dtype == np.bool_ else a for a in arrays]
    )


_COMPARISONS: dict[str, Kernel] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}

_TILE_KERNELS: dict[str, Kernel] = {
    **{
        name: getattr(np, name)
        for name in ("exp", "log", "sqrt", "tanh", "abs", "maximum", "minimum")
    },
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sigmoid": lambda a: 1 / (1 + np.exp(-a)),
    "neg": np.negative,
    "relu": lambda a: np.maximum(a, 0),
    "cast": _same,
    "add": np.add,
    "adds": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "muls": np.multiply,
    "div": _divide,
    "pow": _power,
    "select": np.where,
    "reduce_sum": np.add,
    "reduce_max": np.maximum,
    "reduce_min": np.minimum,
}

_AS_IN_NUMPY = (
    "exp exp2 expm1 log log2 log10 log1p sqrt cbrt floor ceil trunc copysign "
    "sin cos tan sinh cosh tanh asin acos atan atan2 asinh acosh atanh"
)

_BY_SIGNEDNESS: dict[str, Kernel] = {
    "div": _divide,
    "ceildiv": lambda a, b: a // b + (a % b != 0),
    "rem": np.fmod,
    "min": np.minimum,
    "max": np.maximum,
    "shr": np.right_shift,
}

_UPSTREAM_KERNELS: dict[str, Kernel] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    **{
        name + suffix: _TILE_KERNELS[name]
        for name in ("abs", "add", "sub", "mul")
        for suffix in "fi"
    },
    **{name + "f": _TILE_KERNELS[name] for name in ("div", "neg", "pow", "maximum", "minimum")},
    **dict.fromkeys(("extf", "truncf", "fptosi", "fptoui", "index_cast", "trunci"), _same),
    **dict.fromkeys(("extsi", "sitofp"), _signed(_same)),
    **dict.fromkeys(("extui", "uitofp"), _unsigned(_same)),
    **{name + "si": _signed(kernel) for name, kernel in _BY_SIGNEDNESS.items()},
    **{name + "ui": _unsigned(kernel) for name, kernel in _BY_SIGNEDNESS.items()},
    "floordivsi": np.floor_divide,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "shli": np.left_shift,
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
    "select": np.where,
    "rsqrt": _TILE_KERNELS["rsqrt"],
    "ipowi": _power,
    "fpowi": np.power,
    "fma": lambda a, b, c: a.astype(np.float64) * b + c,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "roundeven": np.rint,
    "round": lambda a: np.trunc(a) + np.sign(a) * (np.abs(a - np.trunc(a)) >= 0.5),
}

# In the order of MLIR's predicate numbers.
_ORDERS = [_COMPARISONS[name] for name in ("lt", "le", "gt", "ge")]
_CMPI: list[Kernel] = [np.equal, np.not_equal, *map(_signed, _ORDERS), *map(_unsigned, _ORDERS)]
_CMPF = [_COMPARISONS[name] for name in ("eq", "gt", "ge", "lt", "le", "ne")]


def _cmpf(predicate: int, a: Array, b: Array) -> Any:
    unordered = np.isnan(a) | np.isnan(b)
    if 1 <= predicate <= 6:
        return _CMPF[predicate - 1](a, b) & ~unordered
    if 8 <= predicate <= 13:
        return _CMPF[predicate - 8](a, b) | unordered
    return {0: unordered & False, 7: ~unordered, 14: unordered, 15: unordered | True}[predicate]


def upstream_kernel(op: Operation) -> Kernel | None:
    name, predicate = op.name.partition(".")[2], op.properties.get("predicate")
    if isinstance(predicate, IntegerAttr) and 0 <= predicate.value.data < (
        10 if name == "cmpi" else 16
    ):
        number = int(predicate.value.data)
        return _CMPI[number] if name == "cmpi" else lambda a, b: _cmpf(number, a, b)
    if name == "bitcast":
        return lambda a: a.astype(dtype_of(element_of(op.operands[0]))).view(
            dtype_of(element_of(op.results[0]))
        )
    return _UPSTREAM_KERNELS.get(name)


def _scalar(op: ComputeOp, name: str, dtype: DType) -> Array:
    number = op.number(name)
    return np.array(int(number) % 2**64 if dtype.kind in "iu" else float(number)).astype(dtype)


def _neutral(kernel: Kernel, element: DType) -> Any:
    if kernel is np.add or element == np.bool_:
        return kernel is np.minimum
    if widened(element).kind == "f":
        return np.inf if kernel is np.minimum else -np.inf
    info = ml_dtypes.iinfo(element)  # type: ignore[no-untyped-call]
    return info.max if kernel is np.minimum else info.min


def contract(lhs: Array, rhs: Array) -> Any:
    """Sums the product over the last loop, as a matrix product wherever the shapes make it one."""
    if lhs.ndim >= 3 and lhs.shape[-2] == 1 and rhs.shape[-3] == 1:
        return lhs[..., 0, :] @ np.swapaxes(rhs[..., 0, :, :], -1, -2)
    return (lhs[..., None, :] @ rhs[..., None])[..., 0, 0]


class Numbers:
    def dtype(self, element: Attribute) -> DType:
        return dtype_of(element)

    def constant(self, numbers: Array, is_tensor: bool) -> Array:
        return numbers

    def integer(self, scalar: Tensor, choices: int) -> int:
        return int(scalar.data)

    def combine(self, op: ComputeOp, operands: Sequence[Array], rank: int) -> Array:
        result = dtype_of(element_of(op.result))
        arrays = [array.astype(widened(array.dtype), copy=False) for array in operands]
        working, name = arrays[-1].dtype, op.name.removeprefix("tile.")
        if isinstance(op, MatmulOp):
            data = contract(*[array.astype(widened(result), copy=False) for array in arrays])
        elif isinstance(op, ReduceOp):
            kernel: Any = _TILE_KERNELS[name]
            reduced = tuple(range(rank, arrays[0].ndim))
            data = kernel.reduce(arrays[0], reduced, working, initial=_neutral(kernel, result))
        elif isinstance(op, AddrOp):
            data = _scalar(op, "alpha", working) * arrays[1] * arrays[2]
            data = data if op.ignores(0) else _scalar(op, "beta", working) * arrays[0] + data
        elif isinstance(op, ScalarOp):
            data = _TILE_KERNELS[name](arrays[0], _scalar(op, "scalar", working))
        elif isinstance(op, CompareOp):
            data = _COMPARISONS[op.predicate.data](*arrays)
        else:
            data = _TILE_KERNELS[name](*arrays)
        return np.asarray(data).astype(result, copy=False)

    def upstream(self, op: Operation, operands: Sequence[Array]) -> list[Array]:
        if (kernel := upstream_kernel(op)) is None:
            raise Fault("the interpreter has no arithmetic for it")
        arrays = [array.astype(widened(array.dtype), copy=False) for array in operands]
        result = dtype_of(element_of(op.results[0]))
        if result == np.bool_ and op.name in ("arith.addi", "arith.subi", "arith.trunci"):
            return [(kernel(*[array.astype(np.int64) for array in arrays]) & 1).astype(result)]
        return [np.asarray(kernel(*arrays)).astype(result, copy=False)]

    def unknown(self, machine: Machine, op: Operation, operands: Sequence[Tensor]) -> list[Tensor]:
        raise Fault("the interpreter has no function for it; only --compare can take it as unknown")
