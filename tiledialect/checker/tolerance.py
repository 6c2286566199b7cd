"""How far a user lets the numbers of two programs lie apart."""

from math import inf
from typing import NamedTuple

import numpy as np

from tiledialect.interpreter.values import Array, widened

Stated = float | tuple[float, float]
"""RTOL, or (RTOL, ATOL)."""


class Tolerance(NamedTuple):
    relative: float
    absolute: float = 0.0

    @classmethod
    def of(cls, stated: Stated) -> "Tolerance":
        """Raises ValueError."""
        parts = tuple(stated) if isinstance(stated, tuple | list) else (stated,)
        if len(parts) not in (1, 2) or not all(0 <= part < inf for part in parts):
            raise ValueError(f"a tolerance is RTOL or (RTOL, ATOL), of 0 or more, not {stated}")
        return cls(*map(float, parts))

    def __str__(self) -> str:
        return f"rtol {self.relative:g} and atol {self.absolute:g}"

    def admits(self, expected: Array, found: Array) -> Array:
        """Element by element. Integers, infinities and NaN must be met exactly."""
        if widened(expected.dtype).kind not in "fc":
            return np.asarray(expected == found)
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        with np.errstate(all="ignore"):
            return np.asarray(
                np.isclose(found.astype(wide), expected.astype(wide), *self, equal_nan=True)
            )
