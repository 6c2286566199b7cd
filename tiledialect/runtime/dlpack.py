"""Takes arrays from any DLPack producer."""

import ctypes
from typing import Any

import ml_dtypes
import numpy as np

from tiledialect.runtime.elements import Array

_UINT_CODE = 1
# Numpy refuses the types that have these codes in dlpack.h.
_FOREIGN: dict[int, Any] = {
    4: ml_dtypes.bfloat16,
    7: ml_dtypes.float8_e3m4,
    8: ml_dtypes.float8_e4m3,
    9: ml_dtypes.float8_e4m3b11fnuz,
    10: ml_dtypes.float8_e4m3fn,
    11: ml_dtypes.float8_e4m3fnuz,
    12: ml_dtypes.float8_e5m2,
    13: ml_dtypes.float8_e5m2fnuz,
    14: ml_dtypes.float8_e8m0fnu,
}
# The versioned struct has a version, two pointers and flags before its DLTensor.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 16 + 2 * ctypes.sizeof(ctypes.c_void_p)}
_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    """Mirrors the start of the struct in dlpack.h."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


class _AsBits:
    """Relabels a type that numpy refuses as an unsigned integer on the way in."""

    def __init__(self, producer: Any) -> None:
        self.__dlpack_device__ = producer.__dlpack_device__
        self._producer = producer
        self.relabelled: Any = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options)
        for name, offset in _TENSOR_OFFSETS.items():
            if _is_capsule(capsule, name):
                address = _capsule_pointer(capsule, name)
                tensor = _DLTensor.from_address(address + offset)
                if tensor.code in _FOREIGN:
                    tensor.code, self.relabelled = _UINT_CODE, _FOREIGN[tensor.code]
        return capsule


def as_array(producer: Any) -> Array:
    """Returns an array that shares the producer's memory."""
    if isinstance(producer, np.ndarray) or not hasattr(producer, "__dlpack__"):
        return np.asarray(producer)
    # DLPack has no flag for a sign that torch has only noted, and not yet applied.
    for pending in ("resolve_neg", "resolve_conj"):
        producer = getattr(producer, pending)() if hasattr(producer, pending) else producer
    exporter: Any = _AsBits(producer)
    array: Array = np.from_dlpack(exporter)
    return array.view(exporter.relabelled) if exporter.relabelled else array
