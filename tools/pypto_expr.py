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
    check_limits,
    clip,
    floordiv,
    maximum,
    minimum,
    mod,
)

_INTEGER, _SYMBOL, _OPERATION = range(3)
_CALL, _MIN, _MAX = 16, 17, 18
_LONGEST_NAME = 64


def _less(a: Dim, b: Dim) -> Dim:
    return clip(b - a, 0, 1)


def _unequal(a: Dim, b: Dim) -> Dim:
    return _less(a, b) + _less(b, a)


_BINARY: dict[int, Callable[[Dim, Dim], Dim]] = {
    3: operator.add,
    4: operator.sub,
    5: operator.mul,
    6: floordiv,
    7: mod,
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
            return integer(value)
        if tag == _SYMBOL and isinstance(value, str):
            return self._symbol(value)
        if tag != _OPERATION or integer(value) not in (*_BINARY, _CALL, _MIN, _MAX):
            raise ValueError(f"an expression has the unknown item {tag}, {value!r:.40}")
        count = 2 if value in _BINARY else integer(next(items))
        if count < 1:
            raise ValueError("an expression has an operation without operands")
        if value != _CALL:
            operands = [self._next(items, depth + 1) for _ in range(count)]
            function = _BINARY.get(value) or (minimum if value == _MIN else maximum)
            return check_limits(function(*operands))
        if next(items) != _SYMBOL or not isinstance(name := next(items), str):
            raise ValueError("a call does not start with its name")
        operands = [self._next(items, depth + 1) for _ in range(count - 1)]
        if name == "RUNTIME_GetViewValidShapeDim" and len(operands) == 3:
            return check_limits(clamp(*operands))
        return self._symbol(name, *operands)
