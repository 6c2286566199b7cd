"""The recurring parts of custom forms, each with its reader and its writer."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from xdsl.dialects import arith
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    ArrayAttr,
    DenseArrayBase,
    IndexType,
    IntegerAttr,
    IntegerType,
    UnitAttr,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import IsTerminator

from tiledialect.upstream.attributes import integer_array, integers
from tiledialect.upstream.private import token_of
from tiledialect.upstream.syntax.definition import SEGMENTS, Draft

INDEX = IndexType()
_T = TypeVar("_T")
_DELIMITERS = {"[": Parser.Delimiter.SQUARE, "(": Parser.Delimiter.PAREN}
_RESULT_NAMES = re.compile(r"(?:%[\w$.-]++(?::\d++)?\s*+,?\s*+)++=")
_DEFAULTS = {
    "fastmath": arith.FastMathFlagsAttr("none"),
    "overflowFlags": arith.IntegerOverflowAttr("none"),
}


def next_is(parser: Parser, text: str) -> bool:
    return token_of(parser).text == text


def listed(parser: Parser, read: Callable[[], _T], bracket: str = "(") -> list[_T]:
    return parser.parse_comma_separated_list(_DELIMITERS[bracket], read)


def read_operands(parser: Parser) -> list[UnresolvedOperand]:
    """`%a, %b`, or nothing. The names of the next op's results are not taken for operands."""
    if _RESULT_NAMES.match(parser.lexer.input.content, parser.pos):
        return []
    found = parser.parse_optional_undelimited_comma_separated_list(
        parser.parse_optional_unresolved_operand, parser.parse_unresolved_operand
    )
    return found or []


def read_types(parser: Parser) -> list[Attribute]:
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)


def read_typed(parser: Parser, draft: Draft, group: str) -> None:
    """`(%a, %b : i1, f32)`"""
    with parser.in_parens():
        operands, types = read_operands(parser), list[Attribute]()
        if operands:
            parser.parse_punctuation(":")
            types = read_types(parser)
    draft.operands.setdefault(group, []).extend(operands)
    draft.types.setdefault(group, []).extend(types)


def write_typed(printer: Printer, keyword: str, values: Sequence[SSAValue]) -> None:
    if values:
        printer.print_string(f"{keyword}(")
        printer.print_list(values, printer.print_operand)
        printer.print_string(" : ")
        write_types(printer, values)
        printer.print_string(")")


def write_types(printer: Printer, values: Iterable[SSAValue]) -> None:
    printer.print_list([value.type for value in values], printer.print_attribute)


def read_results(parser: Parser, draft: Draft) -> list[Attribute]:
    """`-> type`, `-> (type, type)`, or nothing."""
    types: list[Attribute] = []
    if parser.parse_optional_punctuation("->"):
        types = listed(parser, parser.parse_type) if next_is(parser, "(") else [parser.parse_type()]
    draft.types["result"] = types
    return types


def write_results(printer: Printer, op: Operation, parenthesized: bool = False) -> None:
    if op.results:
        parenthesized = parenthesized or len(op.results) > 1
        printer.print_string(" -> (" if parenthesized else " -> ")
        write_types(printer, op.results)
        printer.print_string(")" if parenthesized else "")


def read_attributes(parser: Parser, draft: Draft) -> None:
    draft.attributes |= parser.parse_optional_attr_dict()


def has_property(op: Operation, name: str) -> bool:
    return name in op.properties and op.properties[name] != _DEFAULTS.get(name)


def other_attributes(op: Operation, written: Collection[str] = ()) -> dict[str, Attribute]:
    """The attributes, and the properties that the form has no place of their own for."""
    rest = [name for name in op.properties if name != SEGMENTS and name not in written]
    return {name: op.properties[name] for name in rest if has_property(op, name)} | op.attributes


def write_attributes(printer: Printer, op: Operation, written: Collection[str] = ()) -> None:
    printer.print_op_attributes(other_attributes(op, written))


def add_indices(draft: Draft, group: str, operands: Sequence[UnresolvedOperand]) -> None:
    draft.operands.setdefault(group, []).extend(operands)
    draft.types.setdefault(group, []).extend([INDEX] * len(operands))


def read_mixed(parser: Parser, draft: Draft, group: str, static: str, bracket: str) -> None:
    """`[%i, 4]`"""
    entries = listed(
        parser,
        lambda: parser.parse_optional_unresolved_operand() or parser.parse_integer(False),
        bracket,
    )
    add_indices(draft, group, [entry for entry in entries if not isinstance(entry, int)])
    numbers = [entry if isinstance(entry, int) else DYNAMIC_INDEX for entry in entries]
    draft.properties[static] = integer_array(numbers)


def mixed(op: Operation, static: str, dynamic: Iterable[_T]) -> list[int | _T]:
    """The entries of a property, with the given values in place of its dynamic ones."""
    values = iter(dynamic)
    return [next(values) if entry == DYNAMIC_INDEX else entry for entry in integers(op, static)]


def write_mixed(printer: Printer, entries: Iterable[int | SSAValue], bracket: str) -> None:
    with printer.delimited(bracket, "]" if bracket == "[" else ")"):
        printer.print_list(
            entries,
            lambda e: printer.print_int(e) if isinstance(e, int) else printer.print_operand(e),
        )


def read_argument(parser: Parser) -> Parser.UnresolvedArgument:
    argument = parser.parse_argument(expect_type=False)
    parser.parse_optional_location()
    return argument


def read_carried(parser: Parser, draft: Draft, group: str) -> list[Parser.UnresolvedArgument]:
    """`(%argument = %first, ...)`. Returns the arguments."""

    def one() -> Parser.UnresolvedArgument:
        argument = read_argument(parser)
        parser.parse_punctuation("=")
        draft.operands.setdefault(group, []).append(parser.parse_unresolved_operand())
        return argument

    return listed(parser, one)


def write_carried(
    printer: Printer, keyword: str, arguments: Sequence[SSAValue], first: Sequence[SSAValue]
) -> None:
    def one(pair: tuple[SSAValue, SSAValue]) -> None:
        printer.print_operand(pair[0])
        printer.print_string(" = ")
        printer.print_operand(pair[1])

    if first:
        with printer.delimited(f" {keyword}(", ")"):
            printer.print_list(zip(arguments, first, strict=True), one)


def read_body(
    parser: Parser,
    draft: Draft,
    terminator: Callable[[], Operation] | None,
    arguments: Sequence[Parser.UnresolvedArgument] | None = None,
    types: Sequence[Attribute] = (),
) -> None:
    """A region, which gets its terminator if the text leaves that out."""
    if arguments is not None and len(arguments) != len(types):
        parser.raise_error(f"expected {len(arguments)} types for the region's arguments")
    named = (
        None
        if arguments is None
        else list(map(Parser.UnresolvedArgument.resolve, arguments, types))
    )
    draft.regions.append(region := parser.parse_region(named))
    if terminator is not None:
        if not region.blocks:
            region.add_block(Block())
        block = region.blocks[-1]
        if not block.last_op or not block.last_op.has_trait(
            IsTerminator, value_if_unregistered=False
        ):
            block.add_op(terminator())


def write_body(printer: Printer, region: Region) -> None:
    """Leaves out the arguments, and a terminator that says nothing."""
    last = region.block.last_op
    printer.print_string(" ")
    says_more = last is None or bool(last.operands or last.attributes or last.regions)
    printer.print_region(region, False, False, says_more)


class Spelling(NamedTuple):
    """How a property is written, and what it must be."""

    read: Callable[[Parser], Attribute]
    write: Callable[[Printer, Any], None]
    accepts: Callable[[Any], bool]


def _integer_list(element: IntegerType) -> Spelling:
    return Spelling(
        lambda p: DenseArrayBase.from_list(element, listed(p, p.parse_integer, "[")),
        lambda printer, array: printer.print_string(str(list(array.get_values()))),
        lambda array: isinstance(array, DenseArrayBase) and array.elt_type == element,
    )


def keywords(names: str, element: IntegerType) -> Spelling:
    """An integer that is written as the word at its position."""
    words = names.split()

    def read(parser: Parser) -> Attribute:
        start, word = parser.pos, parser.parse_identifier_or_str_literal()
        if word not in words:
            parser.raise_error(f"expected one of {', '.join(words)}", start)
        return IntegerAttr(words.index(word), element)

    return Spelling(
        read,
        lambda printer, number: printer.print_string(words[number.value.data]),
        lambda number: isinstance(number, IntegerAttr) and 0 <= number.value.data < len(words),
    )


def flags(kind: Any) -> Spelling:
    return Spelling(
        lambda parser: kind(kind.parse_parameter(parser)),
        lambda printer, attribute: attribute.print_parameter(printer),
        lambda attribute: isinstance(attribute, kind),
    )


def _is_nested_list(groups: Any) -> bool:
    return isinstance(groups, ArrayAttr) and all(
        isinstance(group, ArrayAttr) and all(isinstance(axis, IntegerAttr) for axis in group)
        for group in groups
    )


SPELLINGS = {
    "attribute": Spelling(
        lambda parser: parser.parse_attribute(),
        lambda printer, attribute: printer.print_attribute(attribute),
        lambda attribute: True,
    ),
    "integer": Spelling(
        lambda parser: IntegerAttr(parser.parse_integer(False), i64),
        lambda printer, number: printer.print_int(number.value.data),
        lambda number: isinstance(number, IntegerAttr),
    ),
    "integers": _integer_list(i64),
    "integers32": _integer_list(i32),
    "groups": Spelling(
        lambda parser: parser.parse_attribute(),
        lambda printer, groups: printer.print_string(
            str([[axis.value.data for axis in group] for group in groups])
        ),
        _is_nested_list,
    ),
    "unit": Spelling(
        lambda parser: UnitAttr(), lambda printer, unit: None, lambda unit: unit == UnitAttr()
    ),
    "fastmath": flags(arith.FastMathFlagsAttr),
    "overflow": flags(arith.IntegerOverflowAttr),
}
