"""Elements as numbers: the arithmetic of each op of the dialect, on numpy."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import ml_dtypes
import numpy as np
from xdsl.ir import Attribute, Operation

from tiledialect import compute_ops as tile
from tiledialect.compute_ops import ComputeOp
from tiledialect.geometry import Shape
from tiledialect.interpreter.machine import Machine
from tiledialect.interpreter.scalars import (
    COMPARISONS,
    Kernel,
    divide,
    erf,
    maximum,
    minimum,
    power,
    upstream_kernel,
)
from tiledialect.runtime.elements import Array, DType, converted, dtype_of, widened
from tiledialect.runtime.faults import Fault, Stop
from tiledialect.runtime.tensors import Tensor
from tiledialect.tensors import element_of

# Takes the op, its operands with an axis for each loop, and the result's rank. A start has the
# result's axes only.
_Rule = Callable[[Any, Sequence[Array], int], Any]


def _each(kernel: Kernel) -> _Rule:
    return lambda op, arrays, rank: kernel(*arrays)


def _scalar(op: ComputeOp, name: str, dtype: DType) -> Array:
    number = op.number(name)
    return np.array(int(number) % 2**64 if dtype.kind in "iu" else float(number)).astype(dtype)


def _with_scalar(kernel: Kernel) -> _Rule:
    return lambda op, arrays, rank: kernel(arrays[0], _scalar(op, "scalar", arrays[0].dtype))


def _neutral(kernel: Kernel, element: DType) -> Any:
    if kernel is np.add or element == np.bool_:
        return kernel is np.minimum
    if widened(element).kind == "f":
        return np.inf if kernel is np.minimum else -np.inf
    info = ml_dtypes.iinfo(element)  # type: ignore[no-untyped-call]
    return info.max if kernel is np.minimum else info.min


def _reduced(kernel: Any, terms: Array, axes: tuple[int, ...], **options: Any) -> Any:
    """Takes -0 as less than +0, which numpy leaves open."""
    total = kernel.reduce(terms, axes, terms.dtype, **options)
    is_least = kernel in (np.minimum, np.fmin)
    is_extreme = is_least or kernel in (np.maximum, np.fmax)
    if not is_extreme or widened(terms.dtype).kind != "f" or not np.any(total == 0):
        return total
    wins = ((terms == 0) & (np.signbit(terms) == is_least)).any(axes).reshape(np.shape(total))
    return np.where((total == 0) & wins, np.array(-0.0 if is_least else 0.0, terms.dtype), total)


def _reducing(kernel: Any, resume: Kernel) -> _Rule:
    def rule(op: ComputeOp, arrays: Sequence[Array], rank: int) -> Any:
        first = _neutral(kernel, dtype_of(element_of(op.result)))
        terms, *start = arrays
        if start and kernel is np.add and terms.dtype.kind == "f":
            first = -0.0  # Which leaves a start of either zero as it is.
        total = _reduced(kernel, terms, tuple(range(rank, terms.ndim)), initial=first)
        return resume(*start, total) if start else total

    return rule


def _addr(op: ComputeOp, arrays: Sequence[Array], rank: int) -> Any:
    x, u, v = arrays
    outer = _scalar(op, "alpha", v.dtype) * u * v
    return outer if op.ignores(0) else _scalar(op, "beta", v.dtype) * x + outer


def _matmul(op: ComputeOp, arrays: Sequence[Array], rank: int) -> Any:
    wide = widened(dtype_of(element_of(op.result)))
    lhs, rhs, *start = [array.astype(wide, copy=False) for array in arrays]
    total = start[0] if start else np.zeros((), wide)
    lengths = {rank: np.broadcast_shapes(lhs.shape[-1:], rhs.shape[-1:])[0]}
    return total + _products_to_add(total, lhs, rhs, lengths)[..., 0]


def _cast(op: ComputeOp, arrays: Sequence[Array], rank: int) -> Any:
    (array,), result = arrays, dtype_of(element_of(op.result))
    if result == np.bool_:
        return array != 0
    # Through i64, so that what a narrow type cannot hold wraps.
    truncates = array.dtype.kind == "f" and widened(result).kind in "iu" and result != np.uint64
    return array.astype(np.int64) if truncates else array


# An op that only moves elements needs no entry.
KERNELS: dict[type[ComputeOp], _Rule] = {
    tile.ExpOp: _each(np.exp),
    tile.LogOp: _each(np.log),
    tile.SqrtOp: _each(np.sqrt),
    tile.RsqrtOp: _each(lambda a: 1 / np.sqrt(a)),
    tile.SigmoidOp: _each(lambda a: 1 / (1 + np.exp(-a))),
    tile.TanhOp: _each(np.tanh),
    tile.ErfOp: _each(erf),
    tile.GeluOp: _each(lambda a: a * 0.5 * (1 + erf(a * 0.5**0.5).astype(a.dtype))),
    tile.SinOp: _each(np.sin),
    tile.CosOp: _each(np.cos),
    tile.NegOp: _each(np.negative),
    tile.AbsOp: _each(np.abs),
    tile.ReluOp: _each(lambda a: maximum(a, np.zeros((), a.dtype))),
    tile.CastOp: _cast,
    tile.AddOp: _each(np.add),
    tile.SubOp: _each(np.subtract),
    tile.MulOp: _each(np.multiply),
    tile.DivOp: _each(divide),
    tile.MaximumOp: _each(maximum),
    tile.MinimumOp: _each(minimum),
    tile.PowOp: _each(power),
    tile.AddsOp: _with_scalar(np.add),
    tile.MulsOp: _with_scalar(np.multiply),
    tile.CompareOp: lambda op, arrays, rank: COMPARISONS[op.predicate.data](*arrays),
    tile.SelectOp: _each(np.where),
    tile.AddrOp: _addr,
    tile.ReduceSumOp: _reducing(np.add, np.add),
    tile.ReduceMaxOp: _reducing(np.maximum, maximum),
    tile.ReduceMinOp: _reducing(np.minimum, minimum),
    tile.MatmulOp: _matmul,
}

# The ops by which a linalg op can reduce in any order.
FOLDS: dict[str, Any] = {
    **dict.fromkeys(("arith.addf", "arith.addi"), np.add),
    **dict.fromkeys(("arith.mulf", "arith.muli"), np.multiply),
    **dict.fromkeys(("arith.maximumf", "arith.maxsi"), np.maximum),
    **dict.fromkeys(("arith.minimumf", "arith.minsi"), np.minimum),
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
}


def stretched(array: Array, lengths: dict[int, int]) -> Array:
    return np.broadcast_to(array, [lengths.get(axis, n) for axis, n in enumerate(array.shape)])


def sum_of_products(lhs: Array, rhs: Array, lengths: dict[int, int]) -> Array:
    """Over the axes in `lengths`, which stay as axes of 1. It is done as one matrix product."""
    lhs, rhs, summed = stretched(lhs, lengths), stretched(rhs, lengths), list(lengths)
    kept = [axis for axis in range(lhs.ndim) if axis not in lengths]
    batch = [axis for axis in kept if lhs.shape[axis] == rhs.shape[axis]]
    rows = [axis for axis in kept if axis not in batch and rhs.shape[axis] == 1]
    columns = [axis for axis in kept if axis not in batch + rows]

    def matrices(array: Array, first: list[int], second: list[int], absent: list[int]) -> Array:
        sizes = [prod(array.shape[axis] for axis in axes) for axes in (batch, first, second)]
        return array.transpose(batch + first + second + absent).reshape(sizes)

    product = matrices(lhs, rows, summed, columns) @ matrices(rhs, summed, columns, rows)
    shape: Shape = (*[lhs.shape[a] for a in batch + rows], *[rhs.shape[a] for a in columns])
    arranged = product.reshape(shape + (1,) * len(summed))
    return np.asarray(arranged.transpose(np.argsort(batch + rows + columns + summed)))


def _products_to_add(total: Array, lhs: Array, rhs: Array, lengths: dict[int, int]) -> Array:
    """A total of -0 stays so only if each product is -0, and BLAS does not keep that sign."""
    products = sum_of_products(lhs, rhs, lengths)
    if products.dtype.kind != "f" or not ((total == 0) & np.signbit(total)).any():
        return products
    signs = sum_of_products(np.copysign(1, lhs), np.copysign(1, rhs), lengths)
    zeros = np.where(signs == -prod(lengths.values()), -0.0, 0.0).astype(products.dtype)
    return np.where(products == 0, zeros, products)


class Numbers:
    def __init__(self) -> None:
        self._kernels: dict[Operation, Callable[..., Sequence[Array]] | None] = {}

    def dtype(self, element: Attribute) -> DType:
        return dtype_of(element)

    def constant(self, numbers: Array, is_tensor: bool) -> Array:
        return numbers

    def known(self, elements: Array) -> Array | None:
        return elements

    def integer(self, scalar: Tensor, choices: int) -> int:
        return int(scalar.data)

    def combine(self, op: ComputeOp, operands: Sequence[Array], rank: int) -> Array:
        arrays = [array.astype(widened(array.dtype), copy=False) for array in operands]
        if (kernel := KERNELS.get(type(op))) is None:
            raise Fault("the interpreter has no arithmetic for it")
        return converted(kernel(op, arrays, rank), dtype_of(element_of(op.result)))

    def kernel(self, op: Operation) -> Callable[..., Sequence[Array]] | None:
        if op not in self._kernels:
            self._kernels[op] = upstream_kernel(op)
        return self._kernels[op]

    def upstream(self, op: Operation, operands: Sequence[Array]) -> list[Array]:
        if (kernel := self.kernel(op)) is None:
            raise Fault(f"the interpreter has no arithmetic for {op.name}")
        return list(kernel(*operands))

    def fold(
        self,
        ops: Sequence[Operation],
        total: Array,
        terms: Sequence[Array],
        lengths: dict[int, int],
    ) -> Array:
        if terms[1:]:
            folded = _products_to_add(total, terms[0], terms[1], lengths)
        else:
            first = {"initial": -0.0} if ops[0].name == "arith.addf" else {}
            spread, kernel = stretched(terms[0], lengths), FOLDS[ops[0].name]
            folded = _reduced(kernel, spread, tuple(lengths), keepdims=True, **first)
        return self.upstream(ops[0], [total, folded])[0]

    def select(self, condition: Array, then: Array, otherwise: Array) -> Array:
        return np.where(condition, then, otherwise)

    def gather(self, op: Operation, source: Tensor, indices: Sequence[Array]) -> Array:
        raise AssertionError("numbers are always known")

    def require(self, op: Operation, condition: Array) -> None:
        if not condition.all():
            raise Stop(f"an assertion fails: {op.properties['msg']}")

    def unknown(self, machine: Machine, op: Operation, operands: Sequence[Tensor]) -> list[Tensor]:
        raise Fault("the interpreter has no function for it; only --compare can take it as unknown")
