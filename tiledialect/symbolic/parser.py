"""Reads the entries of `#tile.dims`, at the precedence of MLIR's affine expressions."""

import re
from collections.abc import Callable

from xdsl.context import Context
from xdsl.parser import AttrParser, Parser
from xdsl.utils.exceptions import ParseError

from tiledialect.limits import MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_SIZE, MAX_RANK
from tiledialect.symbolic.expr import (
    BINARY_OPERATORS,
    KEYWORDS,
    Dim,
    Dims,
    ExprError,
    Operand,
    Symbol,
    check_limits,
    linear,
    maximum,
    minimum,
)
from tiledialect.upstream.private import resume, token_of

# Without comments in it, so that the first `]` ends it.
PLAIN_DIMS = re.compile(r"\[[\w$.,()*+ -]*\]", re.ASCII)
# Real kernels repeat a few long expressions on thousands of ops.
_RECENT: dict[str, Dims] = {}
_MOST_RECENT = 4096


class _DimParser:
    def __init__(self, parser: AttrParser, value: Callable[[], Dim] | None = None) -> None:
        self._parser, self._value = parser, value
        self._symbols = 0

    def entry(self) -> Dim:
        start = self._parser.pos
        try:
            return self._sum(0)
        except ExprError as error:
            self._parser.raise_error(str(error), start)

    def _sum(self, depth: int) -> Dim:
        terms = [(self._product(depth), 1)]
        take = self._parser.parse_optional_characters
        while sign := take("+") or take("-"):
            terms.append((self._product(depth), 1 if sign == "+" else -1))
        return check_limits(linear(terms) if terms[1:] else terms[0][0])

    def _product(self, depth: int) -> Dim:
        product = self._factor(depth)
        while name := next(filter(self._parser.parse_optional_characters, BINARY_OPERATORS), None):
            product = check_limits(BINARY_OPERATORS[name](product, self._factor(depth)))
        return product

    def _factor(self, depth: int) -> Dim:
        parser = self._parser
        if depth > MAX_EXPRESSION_DEPTH:
            raise ExprError(
                f"the expression is nested past the limit of {MAX_EXPRESSION_DEPTH} levels"
            )
        number = parser.parse_optional_integer(allow_boolean=False, allow_negative=False)
        if number is not None:
            return check_limits(number)
        if parser.parse_optional_characters("-"):
            return -self._factor(depth + 1)
        if parser.parse_optional_characters("("):
            inner = self._sum(depth + 1)
            parser.parse_punctuation(")")
            return inner
        start = parser.pos
        self._count_term()
        if self._value is not None and token_of(parser).text.startswith("%"):
            return self._value()
        name = parser.parse_optional_identifier()
        if name == "operand" and self._value is None and parser.parse_optional_characters("("):
            position = parser.parse_integer(allow_boolean=False, allow_negative=False)
            parser.parse_punctuation(")")
            return Operand(position)
        if name in ("min", "max"):
            with parser.in_parens():
                lhs = self._sum(depth + 1)
                parser.parse_punctuation(",")
                rhs = self._sum(depth + 1)
            return check_limits((minimum if name == "min" else maximum)(lhs, rhs))
        if name is None or name in KEYWORDS:
            parser.raise_error("expected an integer, a symbol, min, max or '('", start)
        return Symbol(name)

    def _count_term(self) -> None:
        self._symbols += token_of(self._parser).text not in ("min", "max")
        if self._symbols > MAX_EXPRESSION_SIZE:
            raise ExprError(f"the expression is past the limit of {MAX_EXPRESSION_SIZE} terms")


def parse_dims(parser: AttrParser, value: Callable[[], Dim] | None = None) -> Dims:
    """Reads `[entry, ...]`. In an op's own syntax, `value` reads a `%name`."""
    start = parser.pos
    plain = PLAIN_DIMS.match(parser.lexer.input.content, start)
    if plain and plain[0] in _RECENT:
        resume(parser, plain.end())
        return _RECENT[plain[0]]
    dims = parser.parse_comma_separated_list(
        parser.Delimiter.SQUARE, lambda: _DimParser(parser, value).entry()
    )
    if len(dims) > MAX_RANK:
        parser.raise_error(f"rank {len(dims)} is past the limit of {MAX_RANK}", start)
    if plain and "operand(" not in plain[0].replace(" ", ""):
        if len(_RECENT) >= _MOST_RECENT:
            _RECENT.clear()
        _RECENT[plain[0]] = tuple(dims)
    return tuple(dims)


def parse_dim(text: str) -> Dim:
    """Reads one entry, such as `n` or `min(n - 4, 8)`."""
    try:
        parser = Parser(Context(), text)
        dim = _DimParser(parser).entry()
        if parser.pos < len(text):
            parser.raise_error("expected the end of the expression")
    except ParseError as error:
        raise ExprError(f"in {text!r}: {error.msg}") from None
    return dim
