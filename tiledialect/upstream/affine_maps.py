"""Affine maps and sets, read and written as MLIR does.

xDSL's parser multiplies sums out, which MLIR then prints differently, and refuses `d0 * s0`.
"""

from collections.abc import Callable

from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineConstraintExpr,
    AffineConstraintKind,
    AffineExpr,
    AffineMap,
    AffineSet,
)
from xdsl.parser import AttrParser

from tiledialect.limits import MAX_AFFINE_TERMS

_Kind = AffineBinaryOpKind
_PRODUCTS = {"*": _Kind.Mul, "floordiv": _Kind.FloorDiv, "ceildiv": _Kind.CeilDiv, "mod": _Kind.Mod}


def _negated(expr: AffineExpr) -> AffineExpr:
    if isinstance(expr, AffineConstantExpr):
        return AffineConstantExpr(-expr.value)
    return AffineBinaryOpExpr(_Kind.Mul, expr, AffineConstantExpr(-1))


def parse_expr(parser: AttrParser, variable: Callable[[], AffineExpr]) -> AffineExpr:
    """`variable` reads a dimension or a symbol."""
    take, terms = parser.parse_optional_characters, 0

    def total() -> AffineExpr:
        expr = product()
        while sign := take("+") or take("-"):
            expr = AffineBinaryOpExpr(
                _Kind.Add, expr, product() if sign == "+" else _negated(product())
            )
        return expr

    def product() -> AffineExpr:
        expr = factor()
        while name := next(filter(take, _PRODUCTS), None):
            expr = AffineBinaryOpExpr(_PRODUCTS[name], expr, factor())
        return expr

    def factor() -> AffineExpr:
        nonlocal terms
        if (terms := terms + 1) > MAX_AFFINE_TERMS:
            parser.raise_error(
                f"the affine expression is past the limit of {MAX_AFFINE_TERMS} terms"
            )
        if take("-"):
            return _negated(factor())
        if take("("):
            inner = total()
            parser.parse_punctuation(")")
            return inner
        number = parser.parse_optional_integer(allow_boolean=False, allow_negative=False)
        return variable() if number is None else AffineConstantExpr(number)

    return total()


def _parse_space(parser: AttrParser) -> tuple[int, int, Callable[[], AffineExpr]]:
    dims = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_identifier)
    symbols = (
        parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_identifier)
        or []
    )
    names = {name: AffineExpr.dimension(i) for i, name in enumerate(dims)}
    names |= {name: AffineExpr.symbol(i) for i, name in enumerate(symbols)}

    def variable() -> AffineExpr:
        start, name = parser.pos, parser.parse_identifier()
        if name not in names:
            parser.raise_error(f"'{name}' is neither a dimension nor a symbol", start)
        return names[name]

    return len(dims), len(symbols), lambda: parse_expr(parser, variable)


def parse_map(parser: AttrParser) -> AffineMap:
    dims, symbols, expr = _parse_space(parser)
    parser.parse_punctuation("->")
    return AffineMap(
        dims, symbols, tuple(parser.parse_comma_separated_list(parser.Delimiter.PAREN, expr))
    )


def parse_set(parser: AttrParser) -> AffineSet:
    dims, symbols, expr = _parse_space(parser)
    parser.parse_punctuation(":")

    def constraint() -> AffineConstraintExpr:
        lhs, first = expr(), next(filter(parser.parse_optional_characters, "<>="), None)
        if first is None:
            parser.raise_error("expected '>=', '<=' or '=='")
        parser.parse_punctuation("=")
        return AffineConstraintExpr(
            AffineConstraintKind(first + "="), lhs, expr(), canonicalize=False
        )

    return AffineSet(
        dims, symbols, tuple(parser.parse_comma_separated_list(parser.Delimiter.PAREN, constraint))
    )


def _spelled(expr: AffineExpr, tight: bool = False) -> str:
    """`tight` asks for parentheses around anything that has operators."""
    if not isinstance(expr, AffineBinaryOpExpr):
        return str(expr)
    lhs, rhs = expr.lhs, expr.rhs
    if expr.kind is not _Kind.Add:
        text = f"{_spelled(lhs, True)} {expr.kind.get_token()} {_spelled(rhs, True)}"
        if expr.kind is _Kind.Mul and rhs == AffineConstantExpr(-1):
            text = f"-{_spelled(lhs, True)}"
    else:
        is_sum = isinstance(rhs, AffineBinaryOpExpr) and rhs.kind is _Kind.Add
        right = _spelled(rhs, is_sum)
        text = (
            f"{_spelled(lhs)} - {right[1:]}"
            if right[0] == "-" and _is_negation(rhs)
            else f"{_spelled(lhs)} + {right}"
        )
    return f"({text})" if tight else text


def _is_negation(expr: AffineExpr) -> bool:
    if isinstance(expr, AffineBinaryOpExpr):
        return expr.kind is _Kind.Mul and expr.rhs == AffineConstantExpr(-1)
    return True


def format_map(affine: AffineMap) -> str:
    dims = ", ".join(f"d{i}" for i in range(affine.num_dims))
    symbols = ", ".join(f"s{i}" for i in range(affine.num_symbols))
    results = ", ".join(map(_spelled, affine.results))
    return f"({dims}){f'[{symbols}]' if symbols else ''} -> ({results})"
