"""The numbers on which programs with different arithmetic are compared."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import permutations
from math import prod

import ml_dtypes
import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import Attribute, Operation

from tiledialect.compute_ops import ComputeOp
from tiledialect.geometry import Shape
from tiledialect.interpreter.run import random_array
from tiledialect.runtime.constants import stored
from tiledialect.runtime.elements import Array, DType, converted, dtype_of, widened
from tiledialect.tensors import element_kind

# Positive ones too, or a logarithm would hide half of the elements behind NaN.
ORDINARY_KINDS = ("usual", "positive", "equal", "ties")
KINDS = (*ORDINARY_KINDS, "constants", "extremes", "sprinkled", "wide", "bits")
_HUGE = ("extremes", "sprinkled", "wide", "bits")
_MOST_ELEMENTS_OF_A_CONSTANT = 256
_MOST_COMBINED_CONSTANTS = 12
_LONGEST_SWEEP = 256


def is_float(dtype: DType) -> bool:
    return widened(dtype).kind == "f"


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
    def __init__(self, ops: Sequence[Operation], seed: int, one_sign: bool = False) -> None:
        """With `one_sign`, huge floats do not cancel: no sum of them would survive a new order."""
        self._constants, self._seed, self._one_sign = [0, 1, *_constants(ops)], seed, one_sign
        self._swept = cache(self._all_near_constants)

    def _met(self, dtype: DType) -> Array:
        """What one op with a constant turns into another constant, and its neighbours."""
        some = [n for n in self._constants[2:] if 0 < abs(n) < 2**64][-_MOST_COMBINED_CONSTANTS:]
        pairs = list(permutations(some if is_float(dtype) else map(int, some), 2))
        met = [n for a, b in pairs for n in (a + b, a - b, a * b)]
        if is_float(dtype):
            at = np.array(met + [a / b for a, b in pairs], np.float64).astype(dtype)
            return np.concatenate([at, *[_neighbours(at[at != 0], step) for step in (1, -1)]])
        met += [n for a, b in pairs if b for n in (a // b, int(a) ^ int(b))]
        near = [(int(n) + step) % 2**64 for n in met for step in (-1, 0, 1)]
        return converted(np.array(near, np.uint64), dtype)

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

    def _all_near_constants(self, element: Attribute) -> Array:
        with np.errstate(all="ignore"):
            dtype = dtype_of(element)
            numbers = np.concatenate([self._near_constants(dtype), self._met(dtype)])
        _, first = np.unique(numbers.view(f"u{numbers.itemsize}"), return_index=True)
        return numbers[np.sort(first)]

    def sweep(self, arguments: Sequence[tuple[Shape, Attribute]]) -> int:
        """How many turns of the kind `swept` give each argument each constant."""
        turns = [
            -(-len(self._swept(element)) // prod(shape))
            for shape, element in arguments
            if prod(shape) and element_kind(element) not in ("bool", "other")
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
        if kind == "swept":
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
            drawn = np.asarray(makers.get(kind, lambda: usual)()).astype(dtype)
            if self._one_sign and kind in _HUGE and is_float(dtype):
                return np.asarray(np.abs(drawn) if turn % 2 else -np.abs(drawn))
            return drawn
