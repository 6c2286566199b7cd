"""xDSL's parser, made to locate every op and every error, keep to the limits, and read faster."""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import prod
from typing import Any, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import (
    FileLineColLoc,
    IntAttr,
    IntegerType,
    ModuleOp,
    StringAttr,
    TensorType,
    UnknownLoc,
)
from xdsl.ir import Attribute, Operation, Region, SSAValue, TypeAttribute
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.parser.generic_parser import ParserState
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Input, Span, Token
from xdsl.utils.mlir_lexer import (
    KIND_BY_PUNCTUATION_SPELLING,
    MLIRLexer,
    MLIRToken,
    MLIRTokenKind,
    StringLiteral,
)

from tiledialect.attributes import DimsAttr
from tiledialect.diagnostics import Location, TileError
from tiledialect.limits import (
    MAX_BIT_WIDTH,
    MAX_CONSTANT_ELEMENTS,
    MAX_INTEGER,
    MAX_RANK,
    MAX_REGION_DEPTH,
)
from tiledialect.ops import AssembleOp, ViewOp
from tiledialect.symbolic.expr import Dims
from tiledialect.symbolic.parser import PLAIN_DIMS, parse_dims

_T = TypeVar("_T")
_A = TypeVar("_A", bound=Attribute)
_COMMON_TOKEN = re.compile(
    r"\s*+(?:(?P<BARE_IDENT>[a-zA-Z_][\w$.]*)|(?P<PERCENT_IDENT>%(?:\d+|[a-zA-Z$._-][\w$.-]*))"
    r"|(?P<INTEGER_LIT>\d++(?![.x]))|(?P<punctuation>->|[:,()\[\]<>=}]))",
    re.ASCII,
)
_KINDS: dict[str | None, MLIRTokenKind] = dict(MLIRTokenKind.__members__.items())
# No strings, aliases or comments in it, so that the same text always means the same type.
_PLAIN_TENSOR = re.compile(r"tensor<[\w?*]+(?:, #tile\.mem<\w+>)?>", re.ASCII)
_NAME, _DIMS = r"(?:\d+|[a-zA-Z_]\w*)", PLAIN_DIMS.pattern
_PLAIN_MOVE = re.compile(
    rf"%(?P<result>{_NAME}) = tile\.(?:view %(?P<viewed>{_NAME})"
    rf"|assemble %(?P<tile>{_NAME}) into %(?P<destination>{_NAME}))"
    rf" at (?P<offset>{_DIMS})(?: valid (?P<valid>{_DIMS}))?"
    rf" : (?P<first>{_PLAIN_TENSOR.pattern}) (?P<link>->|into) (?P<second>{_PLAIN_TENSOR.pattern})",
    re.ASCII,
)
_SMALL_INTEGERS = re.compile(rf"\[\d{{1,18}}(?:, \d{{1,18}}){{,{MAX_RANK - 1}}}\]")
_NUMBERED = re.compile(r"(_\d+)+$")
# The op parsers of xDSL's dialects let these escape on bad input.
_REJECTIONS = (
    DiagnosticException,
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    NotImplementedError,
    TypeError,
    ValueError,
)


class _Lexer(MLIRLexer):
    # xDSL's own pattern takes exponential time on a string that is never closed.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')

    def lex(self) -> MLIRToken:
        match = _COMMON_TOKEN.match(self.input.content, self.pos)
        if match is None:
            return self._rare_token()
        group = match.lastgroup or ""
        start, self.pos = match.span(group)
        kind = _KINDS.get(group) or KIND_BY_PUNCTUATION_SPELLING[match[group]]
        return Token(kind, Span(start, self.pos, self.input))

    def _rare_token(self) -> MLIRToken:
        token = super().lex()
        # xDSL escapes text that is not ASCII when it prints, then reads it back as raw bytes.
        if token.kind is MLIRTokenKind.BYTES_LIT and isinstance(token.span, StringLiteral):
            with suppress(UnicodeDecodeError):
                token.span.bytes_contents.decode()
                token.kind = MLIRTokenKind.STRING_LIT
        return token


class TileParser(Parser):
    """Gives each op that has no `loc(...)` its place in the text, which starts at `first_line`."""

    def __init__(
        self, ctx: Context, text: str, name: str = "<string>", first_line: int = 1
    ) -> None:
        super().__init__(ctx, "", name)
        self._text, self._name, self._first_line = text, StringAttr(name), first_line
        self._line_starts = [0, *[match.end() for match in re.finditer("\n", text)]]
        self._types: dict[str, TypeAttribute] = {}
        self._dims: dict[str, DimsAttr] = {}
        self._early_uses: dict[str, int] = {}
        self._op_start: int | None = None
        self._depth = 0
        lexer = _Lexer(Input(text, name))
        self._parser_state = self._located(lambda: ParserState(lexer))

    def parse_module(self, allow_implicit_module: bool = True) -> ModuleOp:
        """Raises TileError. Text without any op is an empty module."""
        if self._current_token.kind is MLIRTokenKind.EOF:
            return ModuleOp([])
        module = self._located(lambda: Parser.parse_module(self, allow_implicit_module))
        if isinstance(module.location, UnknownLoc):
            module.location = FileLineColLoc(self._name, IntAttr(self._first_line), IntAttr(1))
        return module

    def _location(self, position: int) -> Location:
        line = bisect_right(self._line_starts, position) - 1
        column = position - self._line_starts[line] + 1
        return Location(self._name.data, line + self._first_line, column)

    def _located(self, parse: Callable[[], _T]) -> _T:
        try:
            return parse()
        except ParseError as error:
            position, message = error.span.start, error.msg
            if message.startswith("values used but not defined"):
                name = next(iter(self.forward_ssa_references))
                position, message = self._early_uses[name], f"%{name} is never defined"
            elif self._op_start is not None and position == self.pos:
                position = self._in_this_op(position)
        except RecursionError:
            position, message = self.pos, "the text is nested past the limit of Python's stack"
        except _REJECTIONS as error:
            position = self.pos if self._op_start is None else self._op_start
            message = str(error) or "malformed text"
        raise TileError(self._location(position), " ".join(message.split()))

    def _in_this_op(self, position: int) -> int:
        """What an op lacks at its end is noticed on the next line. Report it on the op's own."""
        before = self._text[self._op_start : position]
        code = re.sub(r"(?m)^\s*//.*", lambda comment: " " * len(comment[0]), before).rstrip()
        return position - len(before) + len(code) if "\n" in before[len(code) :] else position

    def _get_op_by_name(self, name: str) -> type[Operation]:
        try:
            return super()._get_op_by_name(name)
        except ParseError:
            hint = "" if name.startswith("tile.") else " (see --allow-unregistered-dialect)"
            self.raise_error(f"op '{name}' is not registered{hint}", self._op_start)

    def parse_operation(self) -> Operation:
        start = self._op_start = self.pos
        op = self._plain_move(start) or super().parse_operation()
        self._op_start = None
        if type(op.location) is UnknownLoc:
            _, line, column = self._location(start)
            op.location = FileLineColLoc(self._name, IntAttr(line), IntAttr(column))
        return op

    def _plain_move(self, start: int) -> Operation | None:
        """Reads a view or an assemble in one step, if it is as we print it and all is known.

        Whatever is unusual, or wrong, is left to the op's own parser.
        """
        match = _PLAIN_MOVE.match(self._text, start)
        if match is None or (match["viewed"] is None) != (match["link"] == "into"):
            return None
        types = [self._types.get(match[name]) for name in ("first", "second")]
        names = [match["viewed"]] if match["viewed"] else [match["tile"], match["destination"]]
        operands = [value for name in names for value in self.ssa_values.get(name, ())[:1]]
        if len(operands) < len(names) or types[1] is None:
            return None
        if any(value.type is not known for value, known in zip(operands, types, strict=False)):
            return None
        properties: dict[str, Attribute] = {}
        for name in ("offset", "valid"):
            if (text := match[name]) is not None:
                properties[name] = self._dims.get(text) or self._new_dims(text, match.start(name))
        kind = ViewOp if match["viewed"] else AssembleOp
        op = kind.create(operands=operands, result_types=(types[1],), properties=properties)
        self._register_ssa_definition(
            match["result"], op.results, Span(start, match.end("result"), self.lexer.input)
        )
        self._resume_from(match.end())
        op.location = self.parse_optional_location() or op.location
        return op

    def _new_dims(self, text: str, position: int) -> DimsAttr:
        if _SMALL_INTEGERS.fullmatch(text):
            dims: Dims = tuple(map(int, text[1:-1].split(",")))
        else:
            self._resume_from(position)
            dims = parse_dims(self)
        return self._dims.setdefault(text, DimsAttr(dims))

    def parse_optional_region(
        self, arguments: Sequence[Parser.Argument] | None = None
    ) -> Region | None:
        if self._depth >= MAX_REGION_DEPTH:
            self.raise_error(f"regions are nested past the limit of {MAX_REGION_DEPTH} levels")
        self._depth, self._op_start = self._depth + 1, None
        region = super().parse_optional_region(arguments)
        self._depth -= 1
        return region

    def resolve_operand(self, operand: UnresolvedOperand, type: _A) -> SSAValue[_A]:
        name = operand.operand_name
        if name not in self.ssa_values and name not in self.forward_ssa_references:
            self._early_uses[name] = operand.span.start
        return super().resolve_operand(operand, type)

    def _register_ssa_definition(self, name: str, values: Sequence[SSAValue], span: Span) -> None:
        super()._register_ssa_definition(name, values, span)
        # xDSL strips one suffix only, so `%a_1_2, %a, %a_7` would print `%a_1` twice.
        for value in values if "_" in name else ():
            value.name_hint = _NUMBERED.sub("", value.name_hint or "") or None

    def parse_optional_attribute(self) -> Attribute | None:
        if self._text.startswith("tensor<", self.pos):
            return self.parse_optional_type()
        return super().parse_optional_attribute()

    def parse_optional_type(self) -> TypeAttribute | None:
        start = self.pos
        plain = _PLAIN_TENSOR.match(self._text, start)
        if plain and (known := self._types.get(plain[0])) is not None:
            self._resume_from(plain.end())
            return known
        parsed = super().parse_optional_type()
        if isinstance(parsed, TensorType):
            if (rank := parsed.get_num_dims()) > MAX_RANK:
                self.raise_error(f"rank {rank} is past the limit of {MAX_RANK}", start)
            if max(parsed.get_shape(), default=0) > MAX_INTEGER:
                self.raise_error("the size of an axis is past the limit of 2^63 - 1", start)
        if plain and parsed is not None:
            self._types[plain[0]] = parsed
        return parsed

    def _parse_optional_integer_or_float_type(self) -> TypeAttribute | None:
        start = self.pos
        parsed = super()._parse_optional_integer_or_float_type()
        if isinstance(parsed, IntegerType) and parsed.bitwidth > MAX_BIT_WIDTH:
            self.raise_error(f"the width is past the limit of {MAX_BIT_WIDTH} bits", start)
        return parsed

    def _parse_dense_literal_type(self) -> Any:
        start = self.pos
        parsed = super()._parse_dense_literal_type()
        # xDSL writes out every element of a splat.
        if prod(parsed.get_shape()) > MAX_CONSTANT_ELEMENTS:
            limit = MAX_CONSTANT_ELEMENTS
            self.raise_error(f"the constant is past the limit of {limit} elements", start)
        return parsed
