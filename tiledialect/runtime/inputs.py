"""Takes a caller's data as elements of a type, if they fit it."""

from typing import Any

import ml_dtypes
import numpy as np

from tiledialect.runtime.dlpack import as_array
from tiledialect.runtime.elements import Array, DType, converted, is_native, widened
from tiledialect.runtime.faults import Fault

_finfo: Any = ml_dtypes.finfo
_iinfo: Any = ml_dtypes.iinfo


def _refuse(unfit: Any, array: Array, reason: str, form: str = "") -> None:
    if np.any(unfit):
        where = np.unravel_index(np.argmax(unfit), array.shape)
        place = f" at {list(map(int, where))}" if where else ""
        raise Fault(f"{array[where]:{form}}{place} {reason}")


def _integer_range(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype == np.bool_ else (int(_iinfo(dtype).min), int(_iinfo(dtype).max))


def _rounded(array: Array, dtype: DType) -> Array:
    """Rounds to the nearest float, and refuses what would overflow, saturate or turn into NaN."""
    info = _finfo(dtype)
    with np.errstate(all="ignore"):
        near = converted(array, dtype)
        back = near.astype(array.dtype)
        # Numbers round to the greatest one up to half a unit of its last place above it.
        limit = np.float64(info.max) + np.ldexp(float(info.eps), info.maxexp - 2)
        in_range = np.isfinite(back) & (np.abs(array) < limit)
    same = (back == array) | (np.isnan(back) & np.isnan(array))
    _refuse(~(in_range | same), array, f"is outside the range of {dtype}", "g")
    return near


def _narrowed(array: Array, dtype: DType) -> Array:
    if array.dtype.kind == "f":
        return _rounded(array, dtype)
    least, greatest = _integer_range(dtype)
    _refuse((array < least) | (array > greatest), array, f"is not in [{least}, {greatest}]")
    return array.astype(dtype)


def _of_number(number: float, dtype: DType) -> Array:
    if dtype.kind == "c":
        return _of_number(number, _finfo(dtype).dtype).astype(dtype)
    if widened(dtype).kind == "f":
        return _rounded(np.array(float(number)), dtype)
    if isinstance(number, float) and not number.is_integer():
        raise Fault(f"{number} is not a whole number")
    least, greatest = _integer_range(dtype)
    if not least <= number <= greatest:
        raise Fault(f"{number} is not in [{least}, {greatest}]")
    return np.array(int(number), dtype)


def _without_spare_bits(array: Array) -> Array:
    """An element of less than a byte has zeros in the other bits, or copies of its sign."""
    dtype = array.dtype
    if dtype.itemsize > 1 or (is_native(dtype) and dtype != np.bool_):
        return array
    bits = (
        1 if dtype == np.bool_ else (_finfo if widened(dtype).kind == "f" else _iinfo)(dtype).bits
    )
    raw = array.view(np.uint8)
    if bits == 8 or raw.max(initial=0) < 2**bits:
        return array
    extended = (raw >= 256 - 2 ** (bits - 1)) & (dtype.name == "int4")
    _refuse((raw >= 2**bits) & ~extended, raw, f"is a byte that holds no {dtype}", "#04x")
    return np.asarray(raw % 2**bits).view(dtype)


def as_elements(given: Any, dtype: DType) -> Array:
    """Takes a Python number, an array or a DLPack producer. Raises Fault."""
    if type(given) in (bool, int, float):
        return _of_number(given, dtype)
    array = as_array(given)
    # A .npy file holds types that numpy lacks as raw bytes, or widened.
    if not is_native(dtype) and array.dtype == f"V{dtype.itemsize}":
        array = array.view(dtype)
    elif not is_native(dtype) and array.dtype == widened(dtype):
        array = _narrowed(array, dtype)
    elif array.dtype == dtype.newbyteorder():
        array = array.astype(dtype, copy=False)
    if array.dtype != dtype:
        raise Fault(f"its elements are {array.dtype}")
    return _without_spare_bits(array)
