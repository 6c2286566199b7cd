"""The numbers on which programs with different arithmetic are compared, and how closely."""

from collections.abc import Callable, Sequence
from math import prod

import ml_dtypes
import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import Attribute, Operation

from tiledialect.compute_ops import ComputeOp, MatmulOp, ReduceSumOp
from tiledialect.geometry import Shape
from tiledialect.interpreter.computes import stored
from tiledialect.interpreter.run import random_array
from tiledialect.interpreter.scalars import converted
from tiledialect.interpreter.values import Array, DType, dtype_of, widened
from tiledialect.tensors import element_kind, element_of
from tiledialect.upstream.structured import STRUCTURED, structure_of

# Positive ones too, or a logarithm would hide half of the elements behind NaN.
KINDS = ("usual", "positive", "equal", "ties", "constants", "extremes", "sprinkled", "wide", "bits")
# These aim at the edge of a comparison, where the last place matters and excuses nothing.
ON_EDGES = ("equal", "ties", "constants", "swept")
_MOST_ELEMENTS_OF_A_CONSTANT = 256
# An argument with fewer elements could miss a constant by chance, so it goes through them in turn.
_FEW_ELEMENTS = 64
_LONGEST_SWEEP = 256
# In units of the last place: without a sum of many terms, and with one.
_TOLERANCES = {8: (0, 0), 16: (2, 8), 32: (8, 128), 64: (8, 128)}


def is_float(dtype: DType) -> bool:
    return widened(dtype).kind == "f"


def sums(ops: Sequence[Operation]) -> bool:
    """Whether any may add up many floats, and so round by the order in which it does."""
    return any(
        element_kind(element_of(op.operands[-1])) == "float"
        for op in ops
        if isinstance(op, MatmulOp | ReduceSumOp)
        or (op.name in STRUCTURED and any(structure_of(op).reducing))
    )


def _constants(ops: Sequence[Operation]) -> list[int | float]:
    found: list[int | float] = []
    for op in ops:
        if isinstance(op, ComputeOp):
            stated = op.properties.values()
            found += [a.value.data for a in stated if isinstance(a, IntegerAttr | FloatAttr)]
        elif isinstance(op, arith.ConstantOp) and (array := stored(op)) is not None:
            some = array.reshape(-1)[:_MOST_ELEMENTS_OF_A_CONSTANT]
            found += some.astype(widened(some.dtype)).real.tolist()
    return list(dict.fromkeys(found))


def _neighbours(array: Array, step: int | Array) -> Array:
    """The numbers that are so many places from these."""
    bits = array.view(f"u{array.itemsize}")
    return np.asarray(bits + np.asarray(step).astype(bits.dtype)).view(array.dtype)


class Draws:
    def __init__(self, ops: Sequence[Operation], seed: int) -> None:
        self._constants, self._seed = [0, 1, *_constants(ops)], seed

    def _near_constants(self, dtype: DType) -> Array:
        if not is_float(dtype):
            whole = [int(n) for n in self._constants if abs(n) < 2**64]
            near = [
                (sign * n + step) % 2**64 for n in whole for sign in (1, -1) for step in (-1, 0, 1)
            ]
            return converted(np.array(near, np.uint64), dtype)
        exact = np.array(self._constants, np.float64)
        at = np.concatenate([exact, -exact]).astype(dtype)
        others = np.concatenate([exact + 1, exact - 1, exact * 2, exact / 2]).astype(dtype)
        return np.concatenate(
            [at, at, others, *[_neighbours(at[at != 0], step) for step in (1, -1)]]
        )

    def _extremes(self, dtype: DType) -> Array:
        """Of this type, and of the narrower ones that it may pass through."""
        ends = [
            2**bits + step for bits in (0, 7, 8, 15, 16, 24, 31, 32, 53, 63) for step in (-1, 0, 1)
        ]
        if not is_float(dtype):
            return converted(np.array([*ends, *[-n % 2**64 for n in ends]], np.uint64), dtype)
        info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
        own = [0, np.inf, np.nan, info.max, info.smallest_normal, info.smallest_subnormal, info.eps]
        positive = np.array([*own * 4, *ends], np.float64)
        return np.concatenate([positive, -positive]).astype(dtype)

    def _swept(self, element: Attribute) -> Array:
        with np.errstate(all="ignore"):
            numbers = self._near_constants(dtype_of(element))
        _, first = np.unique(numbers.view(f"u{numbers.itemsize}"), return_index=True)
        return numbers[np.sort(first)]

    def sweep(self, arguments: Sequence[tuple[Shape, Attribute]]) -> int:
        """How many turns of the kind `swept` give each small argument each constant."""
        turns = [
            -(-len(self._swept(element)) // prod(shape))
            for shape, element in arguments
            if 0 < prod(shape) < _FEW_ELEMENTS and element_kind(element) not in ("bool", "other")
        ]
        return min(max(turns, default=0), _LONGEST_SWEEP)

    def __call__(
        self, kind: str, turn: int, argument: int, shape: Shape, element: Attribute
    ) -> Array:
        """In the kind `equal`, arguments of one shape get the same numbers."""
        random = np.random.default_rng([self._seed, turn, 0 if kind == "equal" else argument])
        dtype, usual = dtype_of(element), random_array(shape, element, random)
        if dtype == np.bool_ or dtype.kind == "c":
            return usual
        if kind == "swept" and usual.size < _FEW_ELEMENTS:
            places = np.arange(usual.size).reshape(shape) + turn * usual.size + argument
            return np.asarray(self._swept(element).take(places, mode="wrap"))

        def bits() -> Array:
            drawn = random.integers(0, 2**64, shape, np.uint64)
            if not is_float(dtype):
                return converted(drawn, dtype)
            width = ml_dtypes.finfo(dtype).bits  # type: ignore[no-untyped-call]
            return (
                np.asarray(drawn >> np.uint64(64 - width)).astype(f"u{dtype.itemsize}").view(dtype)
            )

        def wide() -> Array:
            if is_float(dtype):
                return np.asarray(
                    random.standard_normal(shape) * 2 ** random.uniform(-12, 12, shape)
                )
            return converted(
                random.integers(-(2**63), 2**63, shape) >> random.integers(0, 64, shape), dtype
            )

        makers: dict[str, Callable[[], Array]] = {
            "positive": lambda: np.abs(usual),
            "ties": lambda: converted(random.integers(-1, 3, shape), dtype),
            "constants": lambda: random.choice(self._near_constants(dtype), shape),
            "extremes": lambda: random.choice(self._extremes(dtype), shape),
            "sprinkled": lambda: np.where(
                random.random(shape) < 0.02, random.choice(self._extremes(dtype), shape), usual
            ),
            "wide": wide,
            "bits": bits,
        }
        with np.errstate(all="ignore"):
            return np.asarray(makers.get(kind, lambda: usual)()).astype(dtype)


def nudged(array: Array, seed: int) -> Array:
    """Floats, each changed in its last place or not at all."""
    if not is_float(array.dtype):
        return array
    steps = np.random.default_rng(seed).integers(-1, 2, array.shape)
    return _neighbours(np.array(array), np.where(np.isfinite(array) & (array != 0), steps, 0))


def close(one: Array, other: Array, has_sums: bool, noise: Array | float = 0) -> Array:
    """Equal up to rounding. `noise` is how far rounding in the inputs has moved `one`."""
    if one.dtype.kind == "c":
        return np.asarray(
            close(one.real, other.real, has_sums) & close(one.imag, other.imag, has_sums)
        )
    if not is_float(one.dtype):
        return np.asarray(one == other)
    with np.errstate(all="ignore"):
        a, b = one.astype(np.float64), other.astype(np.float64)
        unit = float(ml_dtypes.finfo(one.dtype).eps)  # type: ignore[no-untyped-call]
        tolerance, finite = (
            _TOLERANCES[8 * one.itemsize][has_sums] * unit,
            np.abs(a[np.isfinite(a)]),
        )
        # A small difference of larger terms has their error.
        usual = float(np.median(finite)) if finite.size else 0
        error = tolerance * (np.abs(a) + (usual if has_sums else min(usual, 1)))
        near = np.isfinite(a) & (np.abs(a - b) <= error) | (a == b) | np.isnan(a) & np.isnan(b)
        other_zero = (a == 0) & (b == 0) & (np.signbit(a) != np.signbit(b))
        return np.asarray(near & ~other_zero | (np.abs(a - b) < 16 * noise) | np.isinf(noise))
