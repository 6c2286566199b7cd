"""Element types. A float of less than 32 bits is held as its bits, and computed with in f32."""

from functools import cache

import numpy as np
from xdsl.ir import Attribute

from tiledialect.backend.terms import Affine, Buffer, Term, load, make
from tiledialect.interpreter.values import Array, dtype_of
from tiledialect.tensors import element_bits, element_kind


@cache
def type_of(element: Attribute) -> str:
    """Raises Fault for a type that numpy cannot hold."""
    bits = 8 * dtype_of(element).itemsize
    if element_kind(element) == "float":
        return f"f{bits}" if bits >= 32 else f"i{bits}"
    return f"i{min(bits, element_bits(element))}"


def constant_of(number: Array, element: Attribute) -> Term:
    type = type_of(element)
    return make("const", type, (), int.from_bytes(number.tobytes(), "little") % 2 ** int(type[1:]))


@cache
def _tables(element: Attribute) -> tuple[Buffer, Buffer]:
    """For a float in one byte: the f32 of each code, and the code for each upper half of an f32."""
    with np.errstate(all="ignore"):
        values = np.arange(2**8, dtype=np.uint8).view(dtype_of(element)).astype(np.float32)
        codes = (np.arange(2**16, dtype=np.uint32) << 16).view(np.float32).astype(dtype_of(element))
    return Buffer("f32", values.size, constant=values), Buffer("i8", codes.size, constant=codes)


def widened(term: Term, element: Attribute) -> Term:
    """A float as f32 or f64."""
    if term.is_float:
        return term
    if element.name == "f16":
        return term.cast("bitcast", "f16").cast("fpext", "f32")
    if element.name == "bf16":
        return term.cast("zext", "i32").apply("shl", 16).cast("bitcast", "f32")
    return load(_tables(element)[0], Affine(), term.cast("zext", "i64"))


def _rounded_to_odd(wide: Term) -> Term:
    """From f64 to an f32 that keeps ties apart, so that rounding it again is rounding once."""
    near = wide.cast("fptrunc", "f32")
    back, bits = near.cast("fpext", "f64"), near.cast("bitcast", "i32")
    toward_zero = bits - back.call("fabs").compare("ogt", wide.call("fabs")).cast("zext", "i32")
    return back.compare("one", wide).select(toward_zero | 1, bits).cast("bitcast", "f32")


def narrowed(term: Term, element: Attribute) -> Term:
    """From f32 or f64 to any float, to the nearest and ties to even."""
    type = type_of(element)
    if type[0] == "f":
        return term.cast("fpext" if type == "f64" else "fptrunc", type)
    single = term if term.type == "f32" else _rounded_to_odd(term)
    if element.name == "f16":
        return single.cast("fptrunc", "f16").cast("bitcast", "i16")
    bits = single.cast("bitcast", "i32")
    upper = bits.apply("lshr", 16)
    if element.name == "bf16":
        rounded = (bits + 0x7FFF + (upper & 1)).apply("lshr", 16)
        return single.compare("uno", single).select(upper | 0x40, rounded).cast("trunc", "i16")
    odd = upper | (bits & 0xFFFF).compare("ne", 0).cast("zext", "i32")
    return load(_tables(element)[1], Affine(), odd.cast("zext", "i64"))
