"""The elements of an `arith.constant`, as an array."""

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import (
    DenseIntOrFPElementsAttr,
    DenseResourceAttr,
    FloatAttr,
    IntegerAttr,
)
from xdsl.ir import Attribute

from tiledialect.runtime.elements import Array, DType, converted, dtype_of
from tiledialect.runtime.faults import Fault
from tiledialect.tensors import element_of
from tiledialect.upstream.attributes import Verbatim, blob_of


def _decoded(attribute: Attribute, dtype: DType) -> Array | None:
    if isinstance(attribute, IntegerAttr):
        return converted(np.uint64(attribute.value.data % 2**64), dtype)
    if isinstance(attribute, FloatAttr):
        return np.frombuffer(attribute.type.pack([attribute.value.data]), dtype)
    if isinstance(attribute, Verbatim) and attribute.text.data.startswith("0x"):
        raw = int(attribute.text.data, 16).to_bytes(dtype.itemsize, "little")
    elif isinstance(attribute, DenseIntOrFPElementsAttr):
        raw = attribute.data.data
    elif isinstance(attribute, DenseResourceAttr) and (blob := blob_of(attribute)) is not None:
        raw = bytes.fromhex(blob[10:])
    else:
        return None
    if len(raw) % dtype.itemsize:
        return None
    is_narrow = dtype == np.bool_ or dtype.name in ("int4", "uint4")
    return converted(np.frombuffer(raw, np.int8), dtype) if is_narrow else np.frombuffer(raw, dtype)


def stored(op: arith.ConstantOp) -> Array | None:
    """Returns all elements, or a splat's one. Returns None if they are elided or not numbers."""
    try:
        return _decoded(op.value, dtype_of(element_of(op.result)))
    except Fault:
        return None
