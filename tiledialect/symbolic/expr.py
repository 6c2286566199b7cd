"""Integer expressions over run-time symbols: the entries of offsets and valid shapes.

Build them with `Symbol`, the arithmetic operators and the functions here, which fold constants
and keep a normal form. The form is closed under what tiling does to a length (shift, scale,
clamp), so the valid shape of a view of a view is no larger than that of a view.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import gcd, inf
from typing import TypeAlias

from tiledialect.limits import MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_SIZE, MAX_INTEGER

# The least and greatest value. Only the infinite ends are floats.
Interval: TypeAlias = tuple[float, float]
Binding: TypeAlias = Mapping[str, int]
Ranges: TypeAlias = Mapping[str, Interval]

KEYWORDS = frozenset({"min", "max", "floordiv", "ceildiv", "mod", "true", "false"})
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_$.]*")


class ExprError(ValueError):
    """An expression that has no value, or is past a limit."""


class Expr:
    """An immutable expression that is not a constant. Equal normal forms compare equal."""

    __slots__ = ("depth", "hi", "lo", "operands", "size", "symbols", "text")

    def __init__(self, text: str, operands: tuple[Dim, ...], nesting: int = 1) -> None:
        self.text = text
        self.operands = operands
        self.size: int = 1
        self.depth: int = nesting
        inner = [operand.symbols for operand in operands if isinstance(operand, Expr)]
        self.symbols: frozenset[str] = inner[0] if len(inner) == 1 else frozenset().union(*inner)
        for operand in operands:
            if isinstance(operand, Expr):
                self.size += operand.size
                self.depth = max(self.depth, operand.depth + nesting)
        lo, hi = self.interval([bounds(operand) for operand in operands])
        # Python cannot mix infinity with integers of any size, so widen long before that.
        self.lo: float = min(lo, 2**126) if lo > -(2**126) else -inf
        self.hi: float = max(hi, -(2**126)) if hi < 2**126 else inf

    def rebuild(self, operands: Sequence[Dim]) -> Dim:
        """This operation on other operands."""
        raise NotImplementedError

    def interval(self, operands: Sequence[Interval]) -> Interval:
        """Bounds on this operation, given bounds on its operands."""
        raise NotImplementedError

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.text == other.text

    def __add__(self, other: Dim) -> Dim:
        return self if other == 0 else linear([(self, 1), (other, 1)])

    __radd__ = __add__

    def __sub__(self, other: Dim) -> Dim:
        return self if other == 0 else linear([(self, 1), (other, -1)])

    def __rsub__(self, other: Dim) -> Dim:
        return linear([(other, 1), (self, -1)])

    def __neg__(self) -> Dim:
        return linear([(self, -1)])

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other)

    __rmul__ = __mul__

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return mod(self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return mod(other, self)


Dim: TypeAlias = int | Expr
Dims: TypeAlias = tuple[Dim, ...]


class Symbol(Expr):
    """A non-negative integer that is bound at run time."""

    __slots__ = ()

    def __init__(self, name: str) -> None:
        if type(self) is Symbol and (name in KEYWORDS or not _NAME.fullmatch(name)):
            raise ExprError(f"'{name}' cannot be the name of a symbol")
        super().__init__(name, ())
        self.symbols = frozenset((name,))

    @property
    def divisor(self) -> int:
        """A number of which it is always a multiple."""
        return 1

    def rebuild(self, operands: Sequence[Dim]) -> Dim:
        return self

    def interval(self, operands: Sequence[Interval]) -> Interval:
        return 0, inf


class Unnamed(Symbol):
    """A run-time number that the IR has no name for, such as the size of a `?` axis."""

    __slots__ = ()

    def __init__(self, label: str) -> None:
        super().__init__("?" + label)


class Signed(Symbol):
    """A run-time number that may be negative, unless its bounds say otherwise."""

    __slots__ = ("_bounds",)

    def __init__(self, text: str, lo: float = -inf, hi: float = inf) -> None:
        self._bounds = lo, hi
        super().__init__(text)

    def interval(self, operands: Sequence[Interval]) -> Interval:
        return self._bounds


class Operand(Signed):
    """The `index` operand at this position, among those of the op that states the expression."""

    __slots__ = ("position",)

    def __init__(self, position: int) -> None:
        self.position = position
        super().__init__(f"operand({position})")


class Sum(Expr):
    """`constant` plus each operand times its coefficient."""

    __slots__ = ("coefficients", "constant")

    def __init__(self, terms: Mapping[Expr, int], constant: int) -> None:
        ordered = sorted(terms.items(), key=lambda term: (term[1] < 0, term[0].text))
        self.coefficients = tuple([_checked(coefficient) for _, coefficient in ordered])
        self.constant = _checked(constant)
        text = ""
        if ordered[0][1] < 0 and constant > 0:
            text, constant = str(constant), 0
        for term, coefficient in ordered:
            scale = "" if abs(coefficient) == 1 else f" * {abs(coefficient)}"
            if text:
                text += " - " if coefficient < 0 else " + "
            elif coefficient < 0:
                text = "-"
            text += (_grouped(term) if scale or text == "-" else term.text) + scale
        if constant:
            text += f" {'-' if constant < 0 else '+'} {abs(constant)}"
        super().__init__(text, tuple([term for term, _ in ordered]), 2)

    def rebuild(self, operands: Sequence[Dim]) -> Dim:
        return linear(zip(operands, self.coefficients, strict=True), self.constant)

    def interval(self, operands: Sequence[Interval]) -> Interval:
        lo: float = self.constant
        hi: float = self.constant
        for (least, most), coefficient in zip(operands, self.coefficients, strict=True):
            lo += coefficient * (least if coefficient > 0 else most)
            hi += coefficient * (most if coefficient > 0 else least)
        return lo, hi


class Clip(Expr):
    """`min(max(operand, floor), cap)`, where each of the two constants may be absent."""

    __slots__ = ("cap", "floor", "operand")

    def __init__(self, operand: Expr, floor: int | None, cap: int | None) -> None:
        self.operand, self.floor, self.cap = operand, floor, cap
        text = operand.text if floor is None else f"max({operand.text}, {_checked(floor)})"
        super().__init__(text if cap is None else f"min({text}, {_checked(cap)})", (operand,), 2)

    def rebuild(self, operands: Sequence[Dim]) -> Dim:
        return clip(operands[0], self.floor, self.cap)

    def interval(self, operands: Sequence[Interval]) -> Interval:
        floor = -inf if self.floor is None else self.floor
        cap = inf if self.cap is None else self.cap
        lo, hi = operands[0]
        return min(max(lo, floor), cap), min(max(hi, floor), cap)


class Extreme(Expr):
    """The least or the greatest of several expressions."""

    __slots__ = ("greatest",)

    def __init__(self, greatest: bool, operands: Iterable[Expr]) -> None:
        self.greatest = greatest
        ordered = tuple(sorted(operands, key=str))
        texts = [operand.text for operand in ordered]
        # The syntax takes two operands. A balanced tree keeps the nesting shallow.
        name, nesting = "max" if greatest else "min", 0
        while len(texts) > 1:
            pairs = [f"{name}({a}, {b})" for a, b in zip(texts[::2], texts[1::2], strict=False)]
            texts = pairs + texts[2 * len(pairs) :]
            nesting += 1
        super().__init__(texts[0], ordered, nesting)

    def rebuild(self, operands: Sequence[Dim]) -> Dim:
        return _extreme(self.greatest, operands)

    def interval(self, operands: Sequence[Interval]) -> Interval:
        pick = max if self.greatest else min
        return pick(lo for lo, _ in operands), pick(hi for _, hi in operands)


class Binary(Expr):
    """A product of two expressions, a quotient or a remainder."""

    __slots__ = ("operator",)

    def __init__(self, operator: str, lhs: Dim, rhs: Dim) -> None:
        self.operator = operator
        super().__init__(f"{_grouped(lhs)} {operator} {_grouped(rhs)}", (lhs, rhs), 2)

    def rebuild(self, operands: Sequence[Dim]) -> Dim:
        return BINARY_OPERATORS[self.operator](operands[0], operands[1])

    def interval(self, operands: Sequence[Interval]) -> Interval:
        lhs, rhs = operands
        if self.operator == "*":
            corners = [a * b if a and b else 0 for a in lhs for b in rhs]
            return min(corners), max(corners)
        divisors = max(rhs[0], 1), max(rhs[1], 1)
        if self.operator == "mod":
            if rhs[0] == rhs[1] and lhs[0] // divisors[0] == lhs[1] // divisors[0]:
                return lhs[0] % divisors[0], lhs[1] % divisors[0]
            return 0, min(divisors[1] - 1, lhs[1] if lhs[0] >= 0 else inf)
        sign = 1 if self.operator == "floordiv" else -1
        corners = [a if abs(a) == inf else sign * int(sign * a // b) for a in lhs for b in divisors]
        return min(corners), max(corners)


def _checked(number: int) -> int:
    if abs(number) > MAX_INTEGER:
        raise ExprError("an integer in the expression is past the limit of 2^63 - 1")
    return number


def _grouped(dim: Dim) -> str:
    return f"({dim})" if isinstance(dim, Sum | Binary) else str(dim)


def _folded(expr: Expr) -> Dim:
    return int(expr.lo) if expr.lo == expr.hi else expr


def _monotone(expr: Clip | Extreme, function: Callable[[Dim], Dim]) -> Dim:
    """Applies a non-decreasing function by moving it inside the minima and maxima."""
    if isinstance(expr, Extreme):
        return expr.rebuild([function(operand) for operand in expr.operands])
    floor, cap = (None if end is None else function(end) for end in (expr.floor, expr.cap))
    assert not isinstance(floor, Expr) and not isinstance(cap, Expr)
    return clip(function(expr.operand), floor, cap)


def linear_terms(dim: Dim) -> list[tuple[Dim, int]]:
    """Each term of a sum with its coefficient, without the constant. Anything else is one term."""
    if isinstance(dim, Sum):
        return list(zip(dim.operands, dim.coefficients, strict=True))
    return [(dim, 1)]


def linear(terms: Iterable[tuple[Dim, int]], constant: int = 0) -> Dim:
    """`constant` plus each term times its coefficient."""
    merged: dict[Expr, int] = {}
    for term, coefficient in terms:
        if isinstance(term, int):
            constant += term * coefficient
        elif isinstance(term, Sum):
            constant += term.constant * coefficient
            for inner, factor in zip(term.operands, term.coefficients, strict=True):
                assert isinstance(inner, Expr)
                merged[inner] = merged.get(inner, 0) + factor * coefficient
        else:
            merged[term] = merged.get(term, 0) + coefficient
    merged = {term: coefficient for term, coefficient in merged.items() if coefficient}
    if not merged:
        return constant
    for term, coefficient in merged.items():
        if isinstance(term, Clip | Extreme) and abs(coefficient) > 1:
            del merged[term]
            scaled = _monotone(term, _times(abs(coefficient)))
            return linear([*merged.items(), (scaled, 1 if coefficient > 0 else -1)], constant)
    only, coefficient = next(iter(merged.items()))
    if len(merged) == 1 and coefficient == 1:
        if constant == 0:
            return only
        if isinstance(only, Clip | Extreme):
            return _monotone(only, lambda dim: dim + constant)
    return Sum(merged, constant)


def split_constant(expr: Expr) -> tuple[Expr, int]:
    if isinstance(expr, Sum) and isinstance(rest := expr - expr.constant, Expr):
        return rest, expr.constant
    return expr, 0


def _times(factor: int) -> Callable[[Dim], Dim]:
    return lambda dim: dim * factor


def _multiply(lhs: Expr, rhs: Dim) -> Dim:
    if isinstance(rhs, int):
        return lhs if rhs == 1 else linear([(lhs, rhs)])
    for one, other in ((lhs, rhs), (rhs, lhs)):
        if isinstance(one, Sum) and len(one.operands) == 1 and one.constant == 0:
            return one.operands[0] * other * one.coefficients[0]
    return Binary("*", *sorted((lhs, rhs), key=str))


def _check_divisor(divisor: Dim) -> None:
    if bounds(divisor)[1] <= 0:
        raise ExprError(f"a divisor must be positive, but it is {divisor}")


def _divide(name: str, lhs: Dim, rhs: Dim) -> Dim:
    _check_divisor(rhs)
    divide = BINARY_OPERATORS[name]
    if isinstance(rhs, int):
        if isinstance(lhs, int):
            return lhs // rhs if name == "floordiv" else -(-lhs // rhs)
        if rhs == 1:
            return lhs
        if isinstance(lhs, Clip | Extreme):
            return _monotone(lhs, lambda dim: divide(dim, rhs))
        if isinstance(lhs, Sum) and (common := gcd(rhs, *lhs.coefficients)) > 1:
            terms = zip(lhs.operands, [c // common for c in lhs.coefficients], strict=True)
            return divide(linear([*terms, (divide(lhs.constant, common), 1)]), rhs // common)
    return _folded(Binary(name, lhs, rhs))


def floordiv(lhs: Dim, rhs: Dim) -> Dim:
    return _divide("floordiv", lhs, rhs)


def ceildiv(lhs: Dim, rhs: Dim) -> Dim:
    return _divide("ceildiv", lhs, rhs)


def mod(lhs: Dim, rhs: Dim) -> Dim:
    _check_divisor(rhs)
    if isinstance(rhs, int):
        if isinstance(lhs, int):
            return lhs % rhs
        if lhs.lo >= 0 and lhs.hi < rhs:
            return lhs
        if isinstance(lhs, Sum) and gcd(*lhs.coefficients) % rhs == 0:
            return lhs.constant % rhs
    return _folded(Binary("mod", lhs, rhs))


BINARY_OPERATORS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "*": operator.mul,
    "floordiv": floordiv,
    "ceildiv": ceildiv,
    "mod": mod,
}


def clip(dim: Dim, floor: int | None, cap: int | None) -> Dim:
    """`min(max(dim, floor), cap)`, without the bounds that are absent or cannot bind."""
    lo, hi = bounds(dim)
    if cap is not None and (lo >= cap or (floor is not None and floor >= cap)):
        return cap
    if floor is not None and hi <= floor:
        return floor
    if floor is not None and lo >= floor:
        floor = None
    if cap is not None and hi <= cap:
        cap = None
    if isinstance(dim, int) or (floor is None and cap is None):
        return dim
    if isinstance(dim, Clip):
        return Clip(
            dim.operand, dim.floor if floor is None else floor, dim.cap if cap is None else cap
        )
    return Clip(dim, floor, cap)


def minimum(*dims: Dim) -> Dim:
    return _extreme(False, dims) if dims[1:] else dims[0]


def maximum(*dims: Dim) -> Dim:
    return _extreme(True, dims)


def _extreme(greatest: bool, dims: Iterable[Dim]) -> Dim:
    pick = max if greatest else min
    constants: list[int] = []
    # The constant that holds each expression back: its cap in a maximum, its floor in a minimum.
    held: dict[Expr, int | None] = {}
    pending = list(dims)
    # A clip is printed as one bound around another, and must read back as that clip.
    if len(pending) == 2 and isinstance(pending[0], Clip) and isinstance(pending[1], int):
        return _hold(not greatest, pending[0], pending[1])
    while pending:
        dim, hold = pending.pop(), None
        if isinstance(dim, int):
            constants.append(dim)
            continue
        if isinstance(dim, Clip):
            outer, hold = (dim.floor, dim.cap) if greatest else (dim.cap, dim.floor)
            constants += [] if outer is None else [outer]
            dim = dim.operand
        if isinstance(dim, Extreme) and dim.greatest == greatest:
            pending += [_hold(greatest, operand, hold) for operand in dim.operands]
        elif (earlier := held.get(dim, hold)) is None or hold is None:
            held[dim] = None
        else:
            held[dim] = pick(earlier, hold)
    if not held:
        return pick(constants)
    best = _combine(greatest, held)
    return _hold(not greatest, best, pick(constants)) if constants else best


def _hold(greatest: bool, dim: Dim, hold: int | None) -> Dim:
    return clip(dim, None, hold) if greatest else clip(dim, hold, None)


def _combine(greatest: bool, held: Mapping[Expr, int | None]) -> Dim:
    holds = set(held.values())
    shared = next(iter(holds)) if len(holds) == 1 else None
    # Of expressions that differ by a constant only one can win.
    rivals: dict[object, tuple[int, Dim]] = {}
    for expr, hold in held.items():
        shift = expr.constant if isinstance(expr, Sum) else 0
        rank = shift if greatest else -shift
        if (key := (expr - shift, hold)) not in rivals or rivals[key][0] < rank:
            rivals[key] = rank, expr if shared is not None else _hold(greatest, expr, hold)
    operands = [dim for _, dim in rivals.values() if isinstance(dim, Expr)]
    assert len(operands) == len(rivals)
    return _hold(greatest, Extreme(greatest, operands) if operands[1:] else operands[0], shared)


def bounds(dim: Dim, ranges: Ranges | None = None) -> Interval:
    """Bounds on `dim` while each symbol stays in its range. They are tight if it is monotone."""
    if isinstance(dim, int):
        return dim, dim
    if not ranges:
        return dim.lo, dim.hi
    if isinstance(dim, Symbol):
        return ranges.get(dim.text, (dim.lo, dim.hi))
    return dim.interval([bounds(operand, ranges) for operand in dim.operands])


def evaluate(dim: Dim, binding: Binding) -> int:
    if isinstance(dim, int):
        return dim
    if isinstance(dim, Symbol):
        if dim.text not in binding:
            raise ExprError(f"symbol '{dim}' is not bound")
        return binding[dim.text]
    result = dim.rebuild([evaluate(operand, binding) for operand in dim.operands])
    assert isinstance(result, int)
    return result


def substitute(dim: Dim, replace: Callable[[Dim], Dim]) -> Dim:
    """`dim` with what `replace` gives for each symbol."""
    if isinstance(dim, int):
        return dim
    if isinstance(dim, Symbol):
        return replace(dim)
    operands = tuple([substitute(operand, replace) for operand in dim.operands])
    return dim if operands == dim.operands else dim.rebuild(operands)


def leaves(dim: Dim) -> list[Symbol]:
    """Each occurrence of a symbol."""
    if isinstance(dim, int):
        return []
    return [dim] if isinstance(dim, Symbol) else [s for each in dim.operands for s in leaves(each)]


def check_limits(dim: Dim) -> Dim:
    """Returns `dim` if the parser would accept it."""
    if isinstance(dim, int):
        return _checked(dim)
    if dim.depth > MAX_EXPRESSION_DEPTH:
        raise ExprError(f"the expression is nested past the limit of {MAX_EXPRESSION_DEPTH} levels")
    if dim.size > MAX_EXPRESSION_SIZE:
        raise ExprError(f"the expression is past the limit of {MAX_EXPRESSION_SIZE} terms")
    return dim


def within_limits(dim: Dim) -> bool:
    return isinstance(dim, int) or (
        dim.depth <= MAX_EXPRESSION_DEPTH and dim.size <= MAX_EXPRESSION_SIZE
    )


def can_state(dims: Iterable[Dim]) -> bool:
    """Whether `dims` can be written into the IR and read back."""
    return all(isinstance(d, int) or ("?" not in d.text and within_limits(d)) for d in dims)


def constants(dims: Dims) -> tuple[int, ...] | None:
    """`dims` if they hold no symbol."""
    for dim in dims:
        if not isinstance(dim, int):
            return None
    return dims  # type: ignore[return-value]


def format_dims(dims: Iterable[Dim | None]) -> str:
    return "[" + ", ".join(["?" if dim is None else str(dim) for dim in dims]) + "]"
