"""The numpy type of each element type, and conversions between them."""

from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Attribute

from tiledialect.runtime.faults import Fault

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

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
    """Takes an element type as MLIR spells it."""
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
    """Gives the type that arithmetic is done in. Narrow floats are rounded once, from f32."""
    if dtype.name in ("int4", "uint4"):
        return np.dtype(np.int8)
    return np.dtype(np.float32) if dtype == np.float16 or not is_native(dtype) else dtype


def converted(array: Any, dtype: DType) -> Array:
    """Integers wrap, and floats are rounded once."""
    array = np.asarray(array)
    if array.dtype == dtype:
        return np.asarray(array)
    if dtype == np.bool_ or dtype.name in ("int4", "uint4"):
        low = array.astype(np.int64) & (1 if dtype == np.bool_ else 15)
        signed = np.where(low > 7, low - 16, low) if dtype.name == "int4" else low
        return np.asarray(signed).astype(dtype)
    if not is_native(dtype) and array.dtype.itemsize >= 4 and array.dtype != np.float32:
        # These types are reached through f32. Rounding to odd on the way keeps ties apart.
        near = array.astype(np.float32)
        wide = np.longdouble if array.dtype.kind in "iu" else np.float64
        rounded, exact = near.astype(wide), array.astype(wide)
        off = np.isfinite(near) & (rounded != exact) & (near.view(np.uint32) % 2 == 0)
        toward = np.where(rounded < exact, np.inf, -np.inf).astype(np.float32)
        array = np.where(off, np.nextafter(near, toward), near)
    return np.asarray(array.astype(dtype))
