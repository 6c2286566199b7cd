"""PyPTO's run-time expressions, which it dumps as flat prefix lists."""

import operator
import re
from collections.abc import Callable, Container, Iterator
from math import gcd
from typing import Any

from tiledialect.limits import MAX_EXPRESSION_DEPTH
from tiledialect.symbolic.expr import (
    KEYWORDS,
    Dim,
    Expr,
    Signed,
    Sum,
    Symbol,
    bounds,
    check_limits,
    clip,
    floordiv,
    maximum,
    minimum,
    mod,
    split_constant,
)

_INTEGER, _SYMBOL, _OPERATION = range(3)
_CALL = 16
_LONGEST_NAME = 64
_SIZE_CALLS = ("RUNTIME_GetInputShapeDim", "RUNTIME_GetInputShapeDimSize")


def _less(a: Dim, b: Dim) -> Dim:
    return clip(b - a, 0, 1)


def _unequal(a: Dim, b: Dim) -> Dim:
    return _less(a, b) + _less(b, a)


def _truncated(a: Dim, b: Dim) -> Dim:
    """Divides as C does, toward 0."""
    if bounds(b)[0] < 0:
        return _truncated(a, maximum(b, -b, 1)) * clip(b, -1, 1)
    return floordiv(clip(a, 0, None), b) - floordiv(clip(-a, 0, None), b)


def _remainder(a: Dim, b: Dim) -> Dim:
    """The remainder has the sign of `a`."""
    size = maximum(b, -b, 1) if bounds(b)[0] < 0 else b
    return mod(clip(a, 0, None), size) - mod(clip(-a, 0, None), size)


_UNARY: dict[int, Callable[[Dim], Dim]] = {
    0: lambda a: a,
    1: lambda a: -a,
    2: lambda a: 1 - _unequal(a, 0),
}
_VARIADIC: dict[int, Callable[..., Dim]] = {
    17: minimum,
    18: maximum,
    19: lambda *operands: minimum(*[_unequal(each, 0) for each in operands]),
    20: lambda *operands: maximum(*[_unequal(each, 0) for each in operands]),
}
_BINARY: dict[int, Callable[[Dim, Dim], Dim]] = {
    3: operator.add,
    4: operator.sub,
    5: operator.mul,
    6: _truncated,
    7: _remainder,
    8: lambda a, b: 1 - _unequal(a, b),
    9: _unequal,
    10: _less,
    11: lambda a, b: 1 - _less(b, a),
    12: lambda a, b: _less(b, a),
    13: lambda a, b: 1 - _less(a, b),
    14: minimum,
    15: maximum,
}


def integer(value: Any) -> int:
    if type(value) is not int:
        raise ValueError(f"expected an integer, but found {value!r:.40}")
    check_limits(value)
    return value


def _rebuilt(dim: Dim, replace: Callable[[Symbol], Dim]) -> Dim:
    """As `substitute`, but it folds anew where a symbol has only changed its bounds."""
    if isinstance(dim, int):
        return dim
    if isinstance(dim, Symbol):
        return replace(dim)
    return dim.rebuild([_rebuilt(operand, replace) for operand in dim.operands])


def _assuming(dim: Dim, non_negative: Container[str]) -> Dim:
    return _rebuilt(dim, lambda leaf: Symbol(leaf.text) if leaf.text in non_negative else leaf)


class Expressions:
    """Reads expressions. Each distinct name, and each distinct run-time call, is one value.

    PyPTO's values may be negative, and our symbols cannot. So a value `t` whose sign matters
    becomes `t - t.neg`. That is known only once all entries have been seen: read them, call
    `find_signed`, and read them again if it finds any.
    """

    def __init__(self) -> None:
        self._symbols: dict[tuple[Dim | str, ...], Symbol] = {}
        self._names: set[str] = set()
        self._lengths: set[str] = set()
        self._signed: dict[str, Dim] = {}
        # Each entry as PyPTO means it, and as we state it.
        self._entries: dict[Expr, Dim] = {}

    def offset(self, flat: Any, origin: int = 0) -> Dim:
        return self._stated(self._read(flat) - origin)

    def length(self, flat: Any) -> Dim:
        if isinstance(dim := self._read(flat), Symbol):
            self._lengths.add(dim.text)
        return self._stated(dim)

    def find_signed(self) -> bool:
        """Whether the sign of some value matters, so that the entries have to be read again."""
        names: set[str] = set()
        least: dict[Expr, float] = {}
        for entry, stated in self._entries.items():
            meant = _assuming(entry, self._lengths)
            if meant != stated:
                names |= entry.symbols
            elif isinstance(meant, Expr) and isinstance(stated, Expr):
                names |= entry.symbols if stated.hi < meant.hi else set()
                if stated.lo > meant.lo:
                    rest = split_constant(stated)[0]
                    least[rest] = min(stated.lo, least.get(rest, stated.lo))
        # No entry is below 0. So `i * 8 + 7` shows that `i * 8` is not, but `t + 4` shows nothing.
        for rest, lowest in least.items():
            if lowest >= (gcd(*rest.coefficients) if isinstance(rest, Sum) else 1):
                names |= rest.symbols
        for name in sorted(names - self._lengths):
            self._signed[name] = Symbol(name) - Symbol(self._new_name(f"{name}.neg"))
        self._entries.clear()
        return bool(self._signed)

    def _stated(self, dim: Dim) -> Dim:
        if isinstance(dim, Expr) and dim not in self._entries:
            self._entries[dim] = _rebuilt(dim, lambda v: self._signed.get(v.text, Symbol(v.text)))
        return check_limits(self._entries[dim] if isinstance(dim, Expr) else dim)

    def _read(self, flat: Any) -> Dim:
        if not isinstance(flat, list):
            raise ValueError(f"expected an expression, but found {flat!r:.40}")
        items = iter(flat)
        try:
            dim = self._next(items, 0)
        except StopIteration:
            raise ValueError("an expression ends early") from None
        if list(items):
            raise ValueError("an expression has items after its end")
        return dim

    def _new_name(self, stem: str) -> str:
        name = stem if stem not in self._names else f"{stem}${len(self._names)}"
        self._names.add(name)
        return name

    def _symbol(self, *parts: Dim | str) -> Symbol:
        if parts not in self._symbols:
            words = [re.sub(r"\W+", "_", str(part), flags=re.ASCII) for part in parts]
            stem = ".".join(words).removeprefix("RUNTIME_")[:_LONGEST_NAME]
            stem = stem if re.match("[A-Za-z_]", stem) and stem not in KEYWORDS else f"_{stem}"
            kind = Symbol if parts[0] in _SIZE_CALLS else Signed
            self._symbols[parts] = kind(self._new_name(stem))
            self._lengths |= self._symbols[parts].symbols if kind is Symbol else set()
        return self._symbols[parts]

    def _next(self, items: Iterator[Any], depth: int) -> Dim:
        if depth > MAX_EXPRESSION_DEPTH:
            raise ValueError(
                f"an expression is nested past the limit of {MAX_EXPRESSION_DEPTH} levels"
            )
        tag, value = integer(next(items)), next(items)
        if tag == _INTEGER:
            # A constant is dumped as the 64 bits of its two's complement.
            return integer(
                value - 2**64 if type(value) is int and 2**63 <= value < 2**64 else value
            )
        if tag == _SYMBOL and isinstance(value, str):
            return self._symbol(value)
        if tag != _OPERATION or integer(value) not in (*_UNARY, *_BINARY, _CALL, *_VARIADIC):
            raise ValueError(f"an expression has the unknown item {tag}, {value!r:.40}")
        count = 1 if value in _UNARY else 2 if value in _BINARY else integer(next(items))
        if count < 1:
            raise ValueError("an expression has an operation without operands")
        if value != _CALL:
            operands = [self._next(items, depth + 1) for _ in range(count)]
            functions: dict[int, Callable[..., Dim]] = {**_UNARY, **_BINARY, **_VARIADIC}
            return check_limits(functions[value](*operands))
        if next(items) != _SYMBOL or not isinstance(name := next(items), str):
            raise ValueError("a call does not start with its name")
        operands = [self._next(items, depth + 1) for _ in range(count - 1)]
        if name == "RUNTIME_GetViewValidShapeDim" and len(operands) == 3:
            valid, offset, size = operands
            return check_limits(minimum(clip(valid - offset, 0, None), size))
        return self._symbol(name, *operands)
