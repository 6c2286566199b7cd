"""How far a user lets the numbers of two programs lie apart."""

from math import inf
from typing import NamedTuple

import numpy as np

from tiledialect.runtime.elements import Array, widened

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


def same_numbers(expected: Array, found: Array) -> Array:
    """Element by element. The sign of a zero counts, and all NaNs are alike."""
    if expected.dtype.kind == "c":
        real, imaginary = (same_numbers(part(expected), part(found)) for part in (np.real, np.imag))
        return np.asarray(real & imaginary)
    with np.errstate(all="ignore"):
        a, b = (each.astype(widened(each.dtype)) for each in (expected, found))
    if a.dtype.kind != "f":
        return np.asarray(a == b)
    return np.asarray((a == b) & (np.signbit(a) == np.signbit(b)) | np.isnan(a) & np.isnan(b))
