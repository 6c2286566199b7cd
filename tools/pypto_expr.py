"""PyPTO's run-time expressions, which it dumps as flat prefix lists."""

import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

from tiledialect.geometry.valid import clamp
from tiledialect.limits import MAX_EXPRESSION_DEPTH
from tiledialect.symbolic.expr import (
    KEYWORDS,
    Dim,
    Symbol,
    bounds,
    check_limits,
    clip,
    floordiv,
    maximum,
    minimum,
    mod,
)

_INTEGER, _SYMBOL, _OPERATION = range(3)
_CALL = 16
_LONGEST_NAME = 64


def _less(a: Dim, b: Dim) -> Dim:
    return clip(b - a, 0, 1)


def _unequal(a: Dim, b: Dim) -> Dim:
    return _less(a, b) + _less(b, a)


def _truncated(a: Dim, b: Dim) -> Dim:
    """As C divides: toward 0."""
    if bounds(b)[0] < 0:
        return _truncated(a, maximum(b, -b, 1)) * clip(b, -1, 1)
    return floordiv(clip(a, 0, None), b) - floordiv(clip(-a, 0, None), b)


def _remainder(a: Dim, b: Dim) -> Dim:
    """With the sign of `a`."""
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


class Expressions:
    """Reads expressions. Each distinct name, and each distinct run-time call, is one symbol."""

    def __init__(self) -> None:
        self._symbols: dict[tuple[Dim | str, ...], Symbol] = {}
        self._names: set[str] = set()

    def read(self, flat: Any) -> Dim:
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

    def _symbol(self, *parts: Dim | str) -> Symbol:
        if parts not in self._symbols:
            words = [re.sub(r"\W+", "_", str(part), flags=re.ASCII) for part in parts]
            stem = ".".join(words).removeprefix("RUNTIME_")[:_LONGEST_NAME]
            stem = stem if re.match("[A-Za-z_]", stem) and stem not in KEYWORDS else f"_{stem}"
            name = stem if stem not in self._names else f"{stem}${len(self._names)}"
            self._names.add(name)
            self._symbols[parts] = Symbol(name)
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
            return check_limits(clamp(*operands))
        return self._symbol(name, *operands)
