"""Builtin attributes of MLIR that xDSL cannot hold as they are, and small ways to read them."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeVar

from xdsl.dialect_interfaces.op_asm import OpAsmDialectInterface
from xdsl.dialects.builtin import (
    ArrayAttr,
    Builtin,
    DenseArrayBase,
    DenseResourceAttr,
    DictionaryAttr,
    IntegerAttr,
    StringAttr,
    i64,
)
from xdsl.ir import Attribute, BuiltinAttribute, Operation, ParametrizedAttribute, TypedAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.printer import Printer

from tiledialect.geometry import Shape

_Attribute = TypeVar("_Attribute", bound=Attribute)
_Found = TypeVar("_Found")


@irdl_attr_definition
class Verbatim(TypedAttribute, BuiltinAttribute):
    """A constant that is kept as its text: an f128, an i24 tensor, a signalling NaN, `sparse<>`."""

    name = "verbatim"

    text: StringAttr
    type: Attribute

    def print_without_type(self, printer: Printer) -> None:
        printer.print_string(self.text.data)

    def print_builtin(self, printer: Printer) -> None:
        self.print_without_type(printer)
        printer.print_string(" : ")
        printer.print_attribute(self.type)


@irdl_attr_definition
class Spelled(ParametrizedAttribute, BuiltinAttribute):
    """An attribute without a type that is kept as its text."""

    name = "spelled"

    text: StringAttr

    def print_builtin(self, printer: Printer) -> None:
        printer.print_string(self.text.data)


@irdl_attr_definition
class SourceRange(ParametrizedAttribute, BuiltinAttribute):
    """The metadata of a fused location that stands for `"file":1:2 to 3:4`."""

    name = "source_range"

    text: StringAttr

    def print_builtin(self, printer: Printer) -> None:
        printer.print_attribute(self.text)


def set_blob(handle: StringAttr, hexadecimal: str) -> None:
    """The data travels with the attribute. xDSL's store is global, and renames a key seen twice."""
    vars(handle)["blob"] = hexadecimal


def blob_of(resource: DenseResourceAttr) -> str | None:
    """`0x`, four bytes of alignment, then the data. None if the file left it out."""
    handle, store = resource.resource_handle, Builtin.get_interface(OpAsmDialectInterface)
    blob: str | None = vars(handle).get("blob", store and store.lookup(handle.data))
    return blob or None


def elided_resources(op: Operation) -> list[DenseResourceAttr]:
    """Those that it states without data. Two of them may differ, even under one name."""
    stated, found = [*op.properties.values(), *op.attributes.values()], []
    for each in stated:
        if isinstance(each, ArrayAttr | DictionaryAttr):
            stated += each.data if isinstance(each.data, tuple) else each.data.values()
        elif isinstance(each, DenseResourceAttr) and blob_of(each) is None:
            found.append(each)
    return found


def kept_on_attribute(read: Callable[[_Attribute], _Found]) -> Callable[[_Attribute], _Found]:
    """Caches as `cached_property` does. Any other cache would hash the attribute, which is slow."""
    name = read.__qualname__

    @wraps(read)
    def kept(attribute: _Attribute) -> _Found:
        known: dict[str, _Found] = vars(attribute)
        if name not in known:
            known[name] = read(attribute)
        return known[name]

    return kept


@kept_on_attribute
def _integers_in(array: DenseArrayBase[Any]) -> Shape:
    return tuple(map(int, array.get_values()))


def integer_array(values: Iterable[int]) -> DenseArrayBase:
    return DenseArrayBase.from_list(i64, list(values))


def integers(op: Operation, name: str) -> Shape:
    """A property that is an `array<i64: ...>`. One that is absent is empty."""
    attribute = op.properties.get(name)
    return _integers_in(attribute) if type(attribute) is DenseArrayBase else ()


def integer(op: Operation, name: str) -> int:
    attribute = op.properties[name]
    assert isinstance(attribute, IntegerAttr), f"'{name}' must be an integer"
    return int(attribute.value.data)
