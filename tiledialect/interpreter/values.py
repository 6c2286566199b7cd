"""Values at run time."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Attribute

from tiledialect.diagnostics import TileError
from tiledialect.geometry import Box, Shape

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]


class Fault(Exception):
    """An op cannot run. The machine adds its location."""


class Misfit(Fault):
    """An op cannot run at this binding, or on inputs of these shapes."""


class Stop(Misfit):
    """An assertion fails."""


class Excess(Fault):
    """A run is past a limit on its length."""


class Inadmissible(TileError):
    """A located `Misfit`."""


class Stopped(Inadmissible):
    """A located `Stop`."""


class TooLarge(TileError):
    """The program needs more elements or iterations than the limits allow."""


_DTYPES: dict[str, Any] = {
    "i1": np.bool_,
    "index": np.int64,
    **{f"{sign}i{bits}": f"int{bits}" for sign in ("", "s") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "complex<f32>": np.complex64,
    "complex<f64>": np.complex128,
    "i4": ml_dtypes.int4,
    "si4": ml_dtypes.int4,
    "ui4": ml_dtypes.uint4,
    "bf16": ml_dtypes.bfloat16,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E4M3": ml_dtypes.float8_e4m3,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E3M4": ml_dtypes.float8_e3m4,
    "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E4M3B11FNUZ": ml_dtypes.float8_e4m3b11fnuz,
    "f8E8M0FNU": ml_dtypes.float8_e8m0fnu,
    "f6E2M3FN": ml_dtypes.float6_e2m3fn,
    "f6E3M2FN": ml_dtypes.float6_e3m2fn,
    "f4E2M1FN": ml_dtypes.float4_e2m1fn,
}


def dtype_named(name: str) -> DType:
    """For an element type as MLIR spells it."""
    if name not in _DTYPES:
        raise Fault(f"numpy has no type for {name}")
    dtype: DType = np.dtype(_DTYPES[name])
    return dtype


@cache
def dtype_of(element: Attribute) -> DType:
    return dtype_named(str(element))


def is_native(dtype: DType) -> bool:
    """Whether numpy itself, and so the .npy format, knows the type."""
    return dtype.type.__module__ == "numpy"


def widened(dtype: DType) -> DType:
    """The type that arithmetic is done in: narrow floats are rounded once, from f32."""
    if dtype.name in ("int4", "uint4"):
        return np.dtype(np.int8)
    return np.dtype(np.float32) if dtype == np.float16 or not is_native(dtype) else dtype


def slices(box: Box) -> tuple[Any, ...]:
    # The ellipsis keeps the result an array at rank 0.
    return (*[slice(lo, hi) for lo, hi in box.spans], ...)


@dataclass(eq=False, slots=True)
class Tensor:
    """A tensor, or at rank 0 a scalar. `data` means nothing where `defined` is false."""

    data: Array
    valid: Shape
    mask: Array | None = None
    """Which elements are defined. None stands for all of them."""
    owned: bool = False
    """Whether nothing else sees its memory, so that its last user may write to it."""

    @staticmethod
    def of(data: Any) -> "Tensor":
        array = np.asarray(data)
        return Tensor(array, array.shape)

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @property
    def defined(self) -> Array:
        return np.broadcast_to(True, self.shape) if self.mask is None else self.mask

    def numpy(self) -> Array:
        """The data, with 0 for each undefined element."""
        if self.mask is None:
            return self.data
        return np.where(self.mask, self.data, np.zeros((), self.data.dtype))

    def limited_to(self, valid: Iterable[int]) -> "Tensor":
        """The same memory under another valid shape, outside of which nothing is defined."""
        self.owned = False
        valid = tuple(valid)
        if (
            len(valid) != len(self.shape)
            or not Box.whole(valid).inside(self.shape)
            or min(valid, default=0) < 0
        ):
            raise Misfit(f"the valid shape {list(valid)} does not fit the shape {list(self.shape)}")
        if valid == self.shape:
            return Tensor(self.data, valid, self.mask)
        mask, inside = np.zeros(self.shape, np.bool_), slices(Box.whole(valid))
        mask[inside] = self.defined[inside]
        return Tensor(self.data, valid, mask)
