"""Sizes, offsets and counters as Python text, for the host and for kernels."""

from collections.abc import Callable, Iterable
from math import inf

from tiledialect.backend.kernels.sizes import Counter, symbols_in
from tiledialect.backend.triton.source import Code, Operand, Source
from tiledialect.limits import MAX_GPU_AXIS
from tiledialect.symbolic.expr import (
    Binary,
    Clip,
    Dim,
    Expr,
    Extreme,
    Interval,
    Sum,
    Symbol,
    bounds,
    clip,
    maximum,
    minimum,
)
from tiledialect.symbolic.order import at_most

_INT32 = 2**31


def spelled(dim: Dim, leaf: Callable[[Symbol], str], is_natural: Callable[[Dim], bool]) -> str:
    """`is_natural` says of a dividend whether the operators `//` and `%` may take it."""

    def text(dim: Dim) -> str:
        if isinstance(dim, int):
            return str(dim)
        if isinstance(dim, Symbol):
            return leaf(dim)
        parts = [f"({text(each)})" for each in dim.operands]
        if isinstance(dim, Sum):
            signed = [
                (factor, part if abs(factor) == 1 else f"{part} * {abs(factor)}")
                for part, factor in zip(parts, dim.coefficients, strict=True)
            ]
            signed += [(dim.constant, str(abs(dim.constant)))] if dim.constant else []
            signed.sort(key=lambda each: each[0] < 0)
            joined = "".join(f" {'-' if sign < 0 else '+'} {part}" for sign, part in signed)
            return joined.removeprefix(" + ").strip()
        if isinstance(dim, Clip):
            inner = parts[0] if dim.floor is None else f"max({parts[0]}, {dim.floor})"
            return inner if dim.cap is None else f"min({inner}, {dim.cap})"
        if isinstance(dim, Extreme):
            name, joined = "max" if dim.greatest else "min", parts[0]
            for part in parts[1:]:
                joined = f"{name}({joined}, {part})"
            return joined
        assert isinstance(dim, Binary)
        above, below = dim.operands
        if dim.operator == "*":
            return f"{parts[0]} * {parts[1]}"
        above = above + below - 1 if dim.operator == "ceildiv" else above
        sign, helper = ("%", "floor_mod") if dim.operator == "mod" else ("//", "floor_div")
        if is_natural(above):
            return f"({text(above)}) {sign} {parts[1]}"
        return f"{helper}({text(above)}, {parts[1]})"

    return text(dim)


def upper_bound(dim: Dim, is_known: Callable[[Dim], bool]) -> Dim | None:
    """Finds a bound whose symbols are all known, or returns None."""

    def upper(dim: Dim) -> Dim | None:
        if isinstance(dim, int) or is_known(dim):
            return dim
        if dim.hi < inf:
            return int(dim.hi)
        if isinstance(dim, Counter):
            return upper(dim.last)
        every = list(map(upper, dim.operands))
        found = [each for each in every if each is not None]
        if isinstance(dim, Extreme) and not dim.greatest:
            return minimum(*found) if found else None
        if isinstance(dim, Sum):
            total: Dim = dim.constant
            for operand, most, factor in zip(dim.operands, every, dim.coefficients, strict=True):
                least = bounds(operand)[0]
                end = most if factor > 0 or is_known(operand) else least > -inf and int(least)
                if end is None or end is False:
                    return None
                total += end * factor
            return total
        if not found or len(found) < len(every):
            return None
        if isinstance(dim, Binary):
            natural = [at_most(0, each) for each in dim.operands]
            if dim.operator != "*":
                return found[dim.operator == "mod"] if all(natural) else None
            return maximum(found[0], 0) * maximum(found[1], 0) if any(natural) else None
        return clip(found[0], dim.floor, dim.cap) if isinstance(dim, Clip) else maximum(*found)

    return upper(dim)


class Integers:
    """Writes the run-time integers of one kernel, in 32 bits wherever that is surely enough."""

    def __init__(self, source: Source, sizes: Iterable[str], outside: Callable[[Symbol], Code]):
        """`outside` gives the parameter for a number of the host. `sizes` names the `?` axes."""
        self._source, self._outside = source, outside
        self._ranges: dict[str, Interval] = dict.fromkeys(sizes, (0, MAX_GPU_AXIS))
        self._local: dict[str, Operand] = {}
        self._wide: set[str] = set()
        """The values of these symbols have 64 bits."""

    def define(self, symbol: Symbol, value: Operand, is_wide: bool = False) -> None:
        self._local[symbol.text] = value
        self._wide.update([symbol.text] * is_wide)
        if isinstance(symbol, Counter):
            least, most = self.range(symbol.first)[0], self.range(symbol.last)[1]
            self._ranges[symbol.text] = least, max(least, most)

    def is_on_host(self, dim: Dim) -> bool:
        return not isinstance(dim, Expr) or self._local.keys().isdisjoint(dim.symbols)

    def range(self, dim: Dim) -> Interval:
        return bounds(dim, self._ranges)

    def fits_32_bits(self, dim: Dim, slack: float = 0) -> bool:
        """Whether each step of its computation fits, and also its sum with up to `slack`."""
        if isinstance(dim, Expr) and dim.symbols & self._wide:
            return False
        if isinstance(dim, Sum):
            terms = zip(dim.operands, dim.coefficients, strict=True)
            spans = [[end * factor for end in self.range(each)] for each, factor in terms]
            spans.append([dim.constant])
            most = max(sum(max(*each, 0) for each in spans), -sum(min(*each, 0) for each in spans))
        else:
            most = max(map(abs, self.range(dim)))
        steps = dim.operands if isinstance(dim, Expr) else ()
        return most + slack < _INT32 and all(map(self.fits_32_bits, steps))

    def is_wide(self, counter: Counter) -> bool:
        """Whether it needs 64 bits, which it does if it could overflow in its last step."""
        return not all(
            map(self.fits_32_bits, (counter.first, counter.step, counter.end + counter.step))
        )

    def _to_widen(self, dim: Expr) -> frozenset[str]:
        """Picks the symbols that need 64 bits so that the whole cannot overflow."""
        if isinstance(dim, Sum):
            terms = [each * n for each, n in zip(dim.operands, dim.coefficients, strict=True)]
            large = [each for each in terms if not self.fits_32_bits(each)]
            if large and self.fits_32_bits(dim - sum(large)):
                return frozenset(symbols_in(large))
        return dim.symbols

    def int32(self, dim: Dim, hint: str = "") -> Operand:
        """Gives 32 bits to a number that a limit of the hardware keeps small."""
        code = self.code(dim, hint=hint)
        if self.fits_32_bits(dim):
            return code
        return self._source.code("tl.cast({}, tl.int32)", code, hint=hint or "offset")

    def code(self, dim: Dim, is_wide: bool = False, hint: str = "") -> Operand:
        """Computes in 64 bits if that is asked for or needed."""
        if isinstance(dim, int):
            return dim
        is_wide, operands = is_wide or not self.fits_32_bits(dim), list[Operand]()

        widened = self._to_widen(dim) - self._wide if is_wide else frozenset()

        def leaf(symbol: Symbol) -> str:
            value = (
                self._local[symbol.text] if symbol.text in self._local else self._outside(symbol)
            )
            if symbol.text in widened:
                name = f"{value.hint}_wide" if isinstance(value, Code) else ""
                value = self._source.code("tl.cast({}, tl.int64)", value, hint=name)
            operands.append(value)
            return f"{{{len(operands) - 1}}}"

        template = spelled(dim, leaf, lambda dividend: self.range(dividend)[0] >= 0)
        if template == "{0}":
            return operands[0]
        return self._source.code(template, *operands, hint=hint or "offset")
