"""xDSL's parser, made to locate every op and every error, keep to the limits, and read faster."""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import (
    FileLineColLoc,
    IntAttr,
    ModuleOp,
    StringAttr,
    UnknownLoc,
    UnregisteredOp,
)
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Input, Span, Token
from xdsl.utils.mlir_lexer import (
    KIND_BY_PUNCTUATION_SPELLING,
    MLIRToken,
    MLIRTokenKind,
    StringLiteral,
)

from tiledialect.attributes import DimsAttr
from tiledialect.diagnostics import Location, TileError
from tiledialect.limits import (
    MAX_RANK,
    MAX_REGION_DEPTH,
)
from tiledialect.ops import AssembleOp, ViewOp
from tiledialect.symbolic.expr import Dims
from tiledialect.symbolic.parser import PLAIN_DIMS, parse_dims
from tiledialect.text.attribute_parser import PLAIN_TENSOR, AttributeParser
from tiledialect.upstream.ops import MLIR_DIALECTS, class_of, is_foreign, kept_generic
from tiledialect.upstream.private import LinearLexer, resume, token_of
from tiledialect.upstream.syntax import DEFINITIONS
from tiledialect.upstream.syntax.definition import DefinedOp

_T = TypeVar("_T")
_A = TypeVar("_A", bound=Attribute)
_COMMON_TOKEN = re.compile(
    r"\s*+(?:(?P<BARE_IDENT>[a-zA-Z_][\w$.]*)|(?P<PERCENT_IDENT>%(?:\d+|[a-zA-Z$._-][\w$.-]*))"
    r"|(?P<INTEGER_LIT>\d++(?![.x]))|(?P<punctuation>->|[:,()\[\]<>=}]))",
    re.ASCII,
)
_KINDS: dict[str | None, MLIRTokenKind] = dict(MLIRTokenKind.__members__.items())
_NAME, _DIMS = r"(?:\d+|[a-zA-Z_]\w*)", PLAIN_DIMS.pattern
_PLAIN_MOVE = re.compile(
    rf"%(?P<result>{_NAME}) = tile\.(?:view %(?P<viewed>{_NAME})"
    rf"|assemble %(?P<tile>{_NAME}) into %(?P<destination>{_NAME}))"
    rf" at (?P<offset>{_DIMS})(?: valid (?P<valid>{_DIMS}))?"
    rf" : (?P<first>{PLAIN_TENSOR.pattern}) (?P<link>->|into) (?P<second>{PLAIN_TENSOR.pattern})",
    re.ASCII,
)
_SMALL_INTEGERS = re.compile(rf"\[\d{{1,18}}(?:, \d{{1,18}}){{,{MAX_RANK - 1}}}\]")
_GENERIC_FORM = "give it in generic form, as `mlir-opt --mlir-print-op-generic` prints it"
_unregistered_op = cache(UnregisteredOp.with_name)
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


class _Lexer(LinearLexer):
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


class _Scopes(dict[str, tuple[SSAValue, ...]]):
    """xDSL copies all names for each region, which is quadratic. We drop a region's own instead."""

    def copy(self) -> "_Scopes":
        return self

    def keep_first(self, count: int) -> None:
        while len(self) > count:
            self.popitem()


class _OpError(ParseError):
    """An error in an op's text that no other way of reading it mends."""


class TileParser(AttributeParser):
    """Gives each op that has no `loc(...)` its place in the text, which starts at `first_line`."""

    def __init__(
        self, ctx: Context, text: str, name: str = "<string>", first_line: int = 1
    ) -> None:
        super().__init__(ctx, text, name)
        self._name, self._first_line = StringAttr(name), first_line
        self.ssa_values = self._scopes = _Scopes()
        self._line_starts = [0, *[match.end() for match in re.finditer("\n", text)]]
        self._dims: dict[str, DimsAttr] = {}
        self._early_uses: dict[str, int] = {}
        self._op_start: int | None = None
        self._depth = 0
        lexer = _Lexer(Input(text, name))
        self._located(lambda: self.use_lexer(lexer))

    def parse_module(self, allow_implicit_module: bool = True) -> ModuleOp:
        """Raises TileError. Text without any op is an empty module."""
        module = self._located(lambda: self._module(allow_implicit_module))
        if isinstance(module.location, UnknownLoc):
            module.location = FileLineColLoc(self._name, IntAttr(self._first_line), IntAttr(1))
        return module

    def _module(self, allow_implicit_module: bool) -> ModuleOp:
        ops = []
        while (kind := token_of(self).kind) is not MLIRTokenKind.EOF:
            if kind in (MLIRTokenKind.HASH_IDENT, MLIRTokenKind.EXCLAMATION_IDENT):
                self.parse_alias()
            elif kind is MLIRTokenKind.FILE_METADATA_BEGIN:
                self.parse_metadata()
            else:
                ops.append(self.expect(self.parse_optional_operation, "expected an op"))
        for name in self.forward_ssa_references:
            self.raise_error(f"%{name} is never defined", self._early_uses[name])
        if len(ops) == 1 and isinstance(ops[0], ModuleOp):
            return ops[0]
        if not allow_implicit_module:
            self.raise_error("expected one builtin.module", 0)
        return ModuleOp(ops)

    def _place(self, position: int) -> Location:
        line = bisect_right(self._line_starts, position) - 1
        column = position - self._line_starts[line] + 1
        return Location(self._name.data, line + self._first_line, column)

    def _located(self, parse: Callable[[], _T]) -> _T:
        try:
            return parse()
        except ParseError as error:
            position, message = error.span.start, error.msg
            if self._op_start is not None and position == self.pos:
                position = self._in_this_op(position)
        except RecursionError:
            position, message = self.pos, "the text is nested past the limit of Python's stack"
        except _REJECTIONS as error:
            position = self.pos if self._op_start is None else self._op_start
            message = str(error) or "malformed text"
        raise TileError(self._place(position), " ".join(message.split()))

    def _in_this_op(self, position: int) -> int:
        """What an op lacks at its end is noticed on the next line. Report it on the op's own."""
        before = self.text[self._op_start : position]
        code = re.sub(r"(?m)^\s*//.*", lambda comment: " " * len(comment[0]), before).rstrip()
        return position - len(before) + len(code) if "\n" in before[len(code) :] else position

    def op_class(self, name: str) -> type[Operation]:
        """Also of ops that only MLIR knows. A bare name is looked up in the dialects around it."""
        for full in (name, *[f"{dialect}.{name}" for dialect in reversed(self.dialect_stack)]):
            if full in DEFINITIONS:
                return class_of(full)
        kind = self.ctx.get_optional_op(name, dialect_stack=self.dialect_stack)
        return _unregistered_op(name) if kind is None else kind

    def _any_op(self) -> Operation:
        start, names = self.pos, self.parse_result_names()
        custom = self.parse_optional_identifier()
        name = custom or self.expect(self.parse_optional_str_literal, "expected the name of an op")
        kind, dialect = self.op_class(name), name.partition(".")[0]
        if issubclass(kind, UnregisteredOp):
            if custom or not (self.ctx.allow_unregistered or dialect in MLIR_DIALECTS):
                advice = [_GENERIC_FORM] * bool(custom)
                advice += ["see --allow-unregistered-dialect"] * (dialect not in MLIR_DIALECTS)
                hint = "" if dialect == "tile" else f": {', and '.join(advice)}"
                raise _OpError(self._span(start), f"op '{name}' is not registered{hint}")
        elif dialect == "tm_tensor" and not custom:
            # mlir-opt reads these only in generic form, so they must not lose it here.
            kind = kept_generic(name)
        self.dialect_stack.append(kind.dialect_name())
        try:
            op = self._custom(kind) if custom else self.parse_generic(kind)
        finally:
            self.dialect_stack.pop()
        if kind.name in DEFINITIONS:
            DEFINITIONS[kind.name].sort_attributes(op)
        op.location = (custom and self.parse_optional_location()) or op.location
        if (count := sum(size for _, size in names)) not in (0, len(op.results)):
            self.raise_error(f"the op has {len(op.results)} results, but {count} are named", start)
        end = 0
        for span, size in names:
            self.define(span.text[1:], op.results[end : (end := end + size)], span)
        return op

    def _span(self, position: int) -> Span:
        return Span(position, position, self.lexer.input)

    def _custom(self, kind: type[Operation]) -> Operation:
        start, op_start = self.pos, self._op_start
        definition = DEFINITIONS.get(kind.name)
        try:
            return kind.parse(self) if definition is None else definition.parse(self, kind)
        except _OpError:
            raise
        except ParseError as error:
            failure, end, failed_in = error, self.pos, self._op_start
        # Earlier releases printed xDSL's forms, which are not all MLIR's.
        if definition is not None and not issubclass(kind, DefinedOp):
            with suppress(ParseError, *_REJECTIONS):
                resume(self, start)
                self._op_start = op_start
                return kind.parse(self)
            resume(self, end)
            self._op_start = failed_in
        hint = f"; for '{kind.name}', {_GENERIC_FORM}" if is_foreign(kind) else ""
        raise _OpError(failure.span, failure.msg + hint)

    def parse_operation(self) -> Operation:
        start = self._op_start = self.pos
        op = self._plain_move(start) or self._any_op()
        self._op_start = None
        if type(op.location) is UnknownLoc:
            _, line, column = self._place(start)
            op.location = FileLineColLoc(self._name, IntAttr(line), IntAttr(column))
        return op

    def _plain_move(self, start: int) -> Operation | None:
        """Reads a view or an assemble in one step, if it is as we print it and all is known.

        Whatever is unusual, or wrong, is left to the op's own parser.
        """
        match = _PLAIN_MOVE.match(self.text, start)
        if match is None or (match["viewed"] is None) != (match["link"] == "into"):
            return None
        types = [self.known_types.get(match[name]) for name in ("first", "second")]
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
        self.define(match["result"], op.results, Span(start, match.end("result"), self.lexer.input))
        resume(self, match.end())
        op.location = self.parse_optional_location() or op.location
        return op

    def _new_dims(self, text: str, position: int) -> DimsAttr:
        if _SMALL_INTEGERS.fullmatch(text):
            dims: Dims = tuple(map(int, text[1:-1].split(",")))
        else:
            resume(self, position)
            dims = parse_dims(self)
        return self._dims.setdefault(text, DimsAttr(dims))

    def parse_optional_region(
        self, arguments: Sequence[Parser.Argument] | None = None
    ) -> Region | None:
        if self._depth >= MAX_REGION_DEPTH:
            self.raise_error(f"regions are nested past the limit of {MAX_REGION_DEPTH} levels")
        self._depth, self._op_start = self._depth + 1, None
        outside = len(self._scopes)
        try:
            return super().parse_optional_region(arguments)
        finally:
            self._depth -= 1
            self._scopes.keep_first(outside)

    def resolve_operand(self, operand: UnresolvedOperand, type: _A) -> SSAValue[_A]:
        name = operand.operand_name
        if name not in self.ssa_values and name not in self.forward_ssa_references:
            self._early_uses[name] = operand.span.start
        return super().resolve_operand(operand, type)

    def define(self, name: str, values: Sequence[SSAValue], span: Span) -> None:
        super().define(name, values, span)
        # xDSL strips one suffix only, so `%a_1_2, %a, %a_7` would print `%a_1` twice.
        for value in values if "_" in name else ():
            value.name_hint = _NUMBERED.sub("", value.name_hint or "") or None
