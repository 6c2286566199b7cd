"""Element types. A float of less than 32 bits keeps its type, and is computed with in f32."""

from functools import cache

from xdsl.ir import Attribute

from tiledialect.backend.kernels.terms import Term, bits_of, is_narrow_float, make
from tiledialect.runtime.elements import Array, dtype_of
from tiledialect.tensors import element_bits, element_kind


@cache
def type_of(element: Attribute) -> str:
    """Raises Fault for a type that numpy cannot hold."""
    bits = 8 * dtype_of(element).itemsize
    if element_kind(element) == "float":
        return str(element)
    return f"i{min(bits, element_bits(element))}"


def constant_of(number: Array, element: Attribute) -> Term:
    type = type_of(element)
    return make("const", type, (), int.from_bytes(number.tobytes(), "little") % 2 ** bits_of(type))


def widened(term: Term) -> Term:
    """A narrow float as f32. Any other term stays as it is."""
    return term.cast("fpext", "f32") if is_narrow_float(term.type) else term


def narrowed(term: Term, element: Attribute) -> Term:
    """From f32 or f64 to any float, to the nearest and ties to even."""
    type = type_of(element)
    return term.cast("fpext" if type == "f64" else "fptrunc", type)
