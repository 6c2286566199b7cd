"""Reads and writes numbers bit for bit: scalars, `dense<>` and `array<>`.

xDSL takes a float in hexadecimal for an integer inside these, spells out a splat, and lays out
`i1` otherwise than MLIR. What it has no room for is kept as its text.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import isfinite, prod
from typing import Any

from xdsl.dialects.builtin import (
    AnyFloat,
    BytesAttr,
    ComplexType,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    ShapedType,
    StringAttr,
    i1,
)
from xdsl.ir import Attribute
from xdsl.printer import Printer

from tiledialect.limits import MAX_CONSTANT_ELEMENTS
from tiledialect.upstream.attributes import Spelled, Verbatim

# A splat of more elements holds one.
_LONGEST_SPELLED_SPLAT = 1024
_LONGEST_LIST = 100
_TOKEN = re.compile(r"//.*|-?\s*[\w.]+(?:(?<=\d[eE]|\.[eE])[-+]\d+)?|\S")
_FLOAT = re.compile(r"-?\d+(?:\.\d*(?:[eE][-+]?\d+)?)?", re.ASCII)
_INTEGER = re.compile(r"-?(?:\d+|0x[0-9A-Fa-f]+)", re.ASCII)


def is_storable(element: Attribute) -> bool:
    """Whether xDSL's bytes for the type are MLIR's."""
    if isinstance(element, ComplexType):
        return element.element_type != i1 and is_storable(element.element_type)
    if isinstance(element, IntegerType):
        return -(-element.bitwidth // 8) in (1, 2, 4, 8)
    return isinstance(element, IndexType) or (
        isinstance(element, AnyFloat) and element.name not in ("f80", "f128", "tf32")
    )


def _encoded(literal: str, element: Any) -> bytes:
    literal = "".join(literal.split())
    if isinstance(element, AnyFloat):
        if literal.startswith("0x"):
            if (bits := int(literal, 16)).bit_length() > element.bitwidth:
                raise ValueError(f"{literal} has too many bits for {element}")
            return bits.to_bytes(element.compile_time_size, "little")
        if _FLOAT.fullmatch(literal):
            return bytes(element.pack([element.round(float(literal))]))
    elif _INTEGER.fullmatch(literal) or (literal in ("true", "false") and element == i1):
        number = (
            int(literal == "true")
            if literal[0] in "tf"
            else int(literal, 16 if "x" in literal else 10)
        )
        if isinstance(element, IntegerType):
            return element.pack([element.get_normalized_value(number)])
        if -(2**63) <= number < 2**64:
            return (number % 2**64).to_bytes(8, "little")
    raise ValueError(f"'{literal[:40]}' is no value of {element}")


def scalar(literal: str, element: Attribute) -> Attribute:
    """A float of a stated type."""
    assert isinstance(element, AnyFloat)
    if is_storable(element):
        raw = _encoded(literal, element)
        (number,) = element.unpack(raw, 1)
        if element.pack([number]) == raw:
            return FloatAttr(number, element)
    return Verbatim(StringAttr(literal), element)


def _elements(tokens: Iterator[str], token: str, found: list[str]) -> list[int]:
    """Reads a nested list into `found`, and returns its shape."""
    if token == "(":
        real, comma, imaginary, end = (next(tokens, "") for _ in range(4))
        if (comma, end) != (",", ")"):
            raise ValueError("expected a complex number as (real, imaginary)")
        found += real, imaginary
    elif token != "[":
        found.append(token)
    else:
        shapes = []
        while token != "]" and (token := next(tokens, "")) != "]":
            shapes.append(_elements(tokens, token, found))
            if (token := next(tokens, "")) not in (",", "]"):
                raise ValueError("expected ',' or ']' in a dense constant")
        if any(shape != shapes[0] for shape in shapes):
            raise ValueError("the rows of a dense constant differ in length")
        return [len(shapes), *(shapes[0] if shapes else ())]
    return []


def _tokens(body: str) -> Iterator[str]:
    return (token for token in _TOKEN.findall(body) if not token.startswith("//"))


def _from_hexadecimal(digits: str, element: Any, count: int) -> bytes:
    raw = bytes.fromhex(digits)
    if element == i1:
        if raw in (b"\0", b"\xff"):
            return raw
        if len(raw) != -(-count // 8):
            raise ValueError(f"expected {count} bits in a dense constant")
        return bytes([255 * (raw[i // 8] >> i % 8 & 1) for i in range(count)])
    if isinstance(element, IntegerType) and element.bitwidth % 8:
        numbers = element.iter_unpack(raw)
        return element.pack(
            [
                IntegerAttr(n % 2**element.bitwidth, element, truncate_bits=True).value.data
                for n in numbers
            ]
        )
    return raw


def dense(body: str, shaped: Any) -> Attribute:
    """`body` is what stands between the angle brackets."""
    if not isinstance(shaped, ShapedType) or min(shaped.get_shape(), default=0) < 0:
        raise ValueError("a dense constant needs a type of static shape")
    typed: Any = shaped
    element, count = typed.get_element_type(), prod(shaped.get_shape())
    if not is_storable(element):
        return Verbatim(StringAttr(f"dense<{body.strip()}>"), typed)
    if body.strip().startswith('"0x'):
        raw = _from_hexadecimal(body.strip()[3:-1], element, count)
    else:
        tokens, found = _tokens(body), list[str]()
        shape = _elements(tokens, first, found) if (first := next(tokens, "")) else []
        if next(tokens, None) or (shape and count and shape != list(shaped.get_shape())):
            raise ValueError(
                f"the dense constant does not have the shape {list(shaped.get_shape())}"
            )
        part = element.element_type if isinstance(element, ComplexType) else element
        raw = b"".join([_encoded(literal, part) for literal in found])
    stored, rest = divmod(len(raw), element.compile_time_size)
    if rest or stored not in (1, count):
        raise ValueError(f"expected {count} elements in the dense constant, but found {stored}")
    if stored > MAX_CONSTANT_ELEMENTS:
        raise ValueError(f"the constant is past the limit of {MAX_CONSTANT_ELEMENTS} elements")
    if stored == 1 and count <= _LONGEST_SPELLED_SPLAT:
        raw *= count
    return DenseIntOrFPElementsAttr(typed, BytesAttr(raw))


def float_array(body: str, element: Any) -> Attribute:
    """`body` is what follows the type in `array<f32: 1.0>`."""
    if not is_storable(element):
        return Spelled(StringAttr(f"array<{element}{body}>"))
    literals = [token for token in _tokens(body) if token not in ",:"]
    return DenseArrayBase(
        element, BytesAttr(b"".join([_encoded(each, element) for each in literals]))
    )


@lru_cache(maxsize=4096)
def spelled(raw: bytes, element: Any) -> str:
    """One element."""
    if isinstance(element, ComplexType):
        half = len(raw) // 2
        real, imaginary = (spelled(part, element.element_type) for part in (raw[:half], raw[half:]))
        return f"({real},{imaginary})"
    (number,) = element.unpack(raw, 1)
    if not isinstance(element, AnyFloat):
        return str(bool(number)).lower() if element == i1 else str(number)
    for text in (f"{number:.5e}".replace("e", "0e"), f"{number:.9g}", f"{number:.17g}"):
        if isfinite(number) and "." in text and _encoded(text, element) == raw:
            return text
    return f"0x{raw[::-1].hex().upper()}"


def _split(raw: bytes, element: Any) -> list[str]:
    size = element.compile_time_size
    return [spelled(raw[start : start + size], element) for start in range(0, len(raw), size)]


def _nested(items: Sequence[str], shape: Sequence[int]) -> str:
    if shape[1:]:
        step = len(items) // shape[0]
        items = [_nested(items[i : i + step], shape[1:]) for i in range(0, len(items), step)]
    return f"[{', '.join(items)}]"


def write_dense(printer: Printer, constant: DenseIntOrFPElementsAttr) -> None:
    raw, element = constant.data.data, constant.get_element_type()
    first = raw[: element.compile_time_size]
    if not raw or raw == first * len(constant):
        body = spelled(first, element) if raw else ""
    elif len(constant) <= _LONGEST_LIST or (
        isinstance(element, IntegerType) and element.bitwidth % 8
    ):
        body = _nested(_split(raw, element), constant.get_shape())
    else:
        body = f'"0x{raw.hex().upper()}"'
    printer.print_string(f"dense<{body}> : ")
    printer.print_attribute(constant.type)


def write_float_array(printer: Printer, array: DenseArrayBase) -> None:
    items = ", ".join(_split(array.data.data, array.elt_type))
    printer.print_string(f"array<{array.elt_type}{': ' if items else ''}{items}>")
