"""Chooses the bindings of the symbols at which two programs are compared."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from math import inf, lcm, prod
from random import Random

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.admissible import Fit, fits_of, symbol_ranges
from tiledialect.analysis.symbols import named_symbols, stated_dims
from tiledialect.analysis.valid_shapes import ValidShapes, stated_valid
from tiledialect.analysis.walks import defined_values
from tiledialect.interpreter.deadline import Deadline
from tiledialect.interpreter.landmarks import Landmarks, constants_in, divides, follows_binding
from tiledialect.limits import MAX_CHECKED_INDEX, MAX_VALID_SYMBOLS
from tiledialect.ops import AssembleOp, ViewOp
from tiledialect.symbolic.expr import (
    Binary,
    Binding,
    Clip,
    Dim,
    Expr,
    ExprError,
    Extreme,
    Symbol,
    evaluate,
)
from tiledialect.tensors import element_bits, element_kind, is_tensor

_EVERY_VALUE_UP_TO = 16
_EVERY_COMBINATION_UP_TO = 512
_RANDOM_BINDINGS = 16
_TRIALS_PER_CLIMB = 12
_FARTHEST_EDGE = 2**31
_USUAL_SIZE = 4
_MOST_SYMBOLS_AT_ONCE = 8
_MOST_COMBINED_LANDMARKS = 16


def scalar_name(argument: SSAValue, position: int) -> str | None:
    """Integer arguments steer control flow, so they vary like symbols, under this name."""
    steers = not is_tensor(argument) and element_kind(argument.type) in ("bool", "signed")
    return f"argument {position}" if steers else None


def _turning_points(expr: Expr, seen: set[Expr]) -> Iterator[Dim]:
    """Expressions that change their sign where `expr` changes its slope, or first jumps."""
    if expr in seen:
        return
    seen.add(expr)
    if isinstance(expr, Clip):
        yield from (expr.operand - end for end in (expr.floor, expr.cap) if end is not None)
    elif isinstance(expr, Extreme):
        yield from (a - b for a, b in zip(expr.operands, expr.operands[1:], strict=False))
    elif isinstance(expr, Binary) and expr.operator != "*":
        dividend, divisor = expr.operands
        yield from (dividend - divisor * count for count in (0, 1, 2))
    for operand in expr.operands:
        if isinstance(operand, Expr):
            yield from _turning_points(operand, seen)


def _value(dim: Dim, binding: Binding) -> float:
    try:
        return evaluate(dim, binding)
    except ExprError:
        return -inf


class BindingSpace:
    """What may vary: symbols, the sizes of `?` argument axes, and integer arguments."""

    def __init__(
        self, function: FuncOp, ops: Iterable[Operation], known: Sequence[Fit] = ()
    ) -> None:
        """`function` and `known` decide what is admissible. `ops` are all that may run."""
        ops, valids = list(ops), ValidShapes(MAX_VALID_SYMBOLS)
        self.landmarks, self.deadline = Landmarks(ops, follows_binding), Deadline()
        self.argument_shapes = [valids.shape(argument) for argument in function.args]
        self.labels = {
            str(size): f"axis {axis} of argument {position}"
            for position, shape in enumerate(self.argument_shapes)
            for axis, size in enumerate(shape)
            if isinstance(size, Expr)
        }
        names, entries, edges = (
            set(self.labels),
            set[tuple[int, Dim, Dim]](),
            set[tuple[int, int]](),
        )
        for op in ops:
            names.update(n for dim in stated_dims(op) for n in named_symbols(dim))
            if isinstance(op, AssembleOp | ViewOp):
                tile = op.tile if isinstance(op, AssembleOp) else op.result
                valid = valids.written(op) if isinstance(op, AssembleOp) else valids[tile]
                boxes = zip(valids.offset(op), valid, valids.shape(tile), strict=False)
                for axis, (start, entry, size) in enumerate(boxes):
                    entries.add((axis, start, entry))
                    edges.update((axis, e) for e in (start, start + size) if isinstance(e, int))
            else:
                for value in defined_values(op):
                    entries.update(
                        (i, 0, entry) for i, entry in enumerate(stated_valid(value) or ())
                    )

        def usable(dims: Iterable[Dim]) -> list[Expr]:
            return sorted({d for d in dims if isinstance(d, Expr) and d.symbols <= names}, key=str)

        def by_symbol(exprs: Iterable[Expr]) -> dict[str, list[Expr]]:
            """Less those of many symbols: they are made of the others, and slow to evaluate."""
            found: dict[str, list[Expr]] = defaultdict(list)
            for expr in exprs:
                for name in expr.symbols if len(expr.symbols) <= _MOST_SYMBOLS_AT_ONCE else ():
                    found[name].append(expr)
            return found

        fits = [*fits_of(function, valids), *known]
        self._slack = usable(dim for fit in fits for dim in (fit.entry, fit.room - fit.entry))
        lengths = usable(entry for _, _, entry in entries)
        stated = usable(dim for op in ops for dim in stated_dims(op))
        self._lengths, self._own_slack = by_symbol(lengths), by_symbol(self._slack)
        self._divided = by_symbol(filter(divides, stated))
        seen: set[Expr] = set()
        turns = [t for expr in lengths + stated + self._slack for t in _turning_points(expr, seen)]
        # A length that is not clamped to its own tile can end at the edge of any other.
        free = {
            (axis, start + n)
            for axis, start, n in entries
            if isinstance(n, Expr) and not isinstance(n, Clip)
        }
        if len(free) * len(edges) <= 100_000:
            turns += [end - edge for axis, end in free for other, edge in edges if axis == other]
        self._edges = by_symbol(usable([*turns, *self._slack]))
        ranges = symbol_ranges(fits)
        self._ranges = {name: ranges.get(name, (0, inf)) for name in sorted(names)}
        self._extremes: dict[str, list[int]] = {}
        for position, argument in enumerate(function.args):
            if name := scalar_name(argument, position):
                half = 2 ** (element_bits(argument.type) - 1)
                half = MAX_CHECKED_INDEX if argument.type.name == "index" else half
                self._extremes[name] = [0, 1] if half == 1 else [-half, half - 1]
                self._ranges[name] = self._extremes[name][0], self._extremes[name][1]
        # The ranges of a symbol that no value fits are left wide, and may hide that it is fixed.
        for entry, room in known:
            if room == 0 and isinstance(entry, Expr) and len(entry.symbols) == 1:
                (name,) = entry.symbols
                if isinstance(only := Symbol(name) - entry, int) and name in self._ranges:
                    self._ranges[name] = only, only

    @property
    def names(self) -> list[str]:
        return list(self._ranges)

    @property
    def size(self) -> float:
        """How many bindings there are, admissible or not."""
        return prod(float(max(hi - lo + 1, 1)) for lo, hi in self._ranges.values())

    def every(self) -> Iterator[Binding]:
        ranges = [range(int(lo), int(max(lo, hi)) + 1) for lo, hi in self._ranges.values()]
        return (dict(zip(self._ranges, values, strict=True)) for values in product(*ranges))

    def violations(self, binding: Binding) -> int:
        """A binding with any is not admissible. One without may still turn out not to be."""
        return sum(_value(slack, binding) < 0 for slack in self._slack)

    def describe(self, binding: Binding) -> str:
        return ", ".join(
            f"{self.labels.get(name, name)}={value}" for name, value in binding.items()
        )

    def _edge_values(self, name: str, others: Binding) -> list[int]:
        """At and beside the values at which an offset or a valid entry changes its course."""
        lo, hi = self._ranges[name]
        lo, top = int(lo), int(min(hi, _FARTHEST_EDGE))
        if name in self._extremes:
            return [value for value in range(4) if value <= hi]
        if top <= _EVERY_VALUE_UP_TO or lo == hi:
            return list(range(lo, int(hi) + 1))
        edges = {lo, top if hi < inf else _USUAL_SIZE}
        for edge in self._edges[name]:
            self.deadline.check()
            below, above = lo, top if hi < inf else MAX_CHECKED_INDEX
            sign = _value(edge, {**others, name: below}) >= 0
            if sign != (_value(edge, {**others, name: above}) >= 0):
                while above - below > 1:
                    middle = (below + above) // 2
                    same = sign == (_value(edge, {**others, name: middle}) >= 0)
                    below, above = (middle, above) if same else (below, middle)
                edges.add(below if sign else above)
        return self._beside(name, edges | {0})

    def _beside(self, name: str, marks: Iterable[int]) -> list[int]:
        lo, hi = self._ranges[name]
        top = min(hi, MAX_CHECKED_INDEX) if name in self.labels else hi
        return sorted({v for mark in marks for v in (mark - 1, mark, mark + 1) if lo <= v <= top})

    def _boundary_values(self, name: str, others: Binding) -> list[int]:
        """Also beside each constant that it may meet, and twice as far as the farthest."""
        marks = {n for expr in self._divided[name] for n in constants_in(expr)}
        if name in self.labels or name in self._extremes:
            marks |= self.landmarks.numbers | {0}
        if name in self.labels:
            marks |= self.landmarks.multiples
        values = {*self._edge_values(name, others), *self._beside(name, marks)}
        return sorted({*values, *self._beside(name, [2 * max(values, default=0)])[-1:]})

    def _further_values(self, name: str) -> list[int]:
        """Where two constants may meet, and the ends of an integer's type."""
        if name not in self.labels and name not in self._extremes:
            return []
        marks = self.landmarks
        numbers = sorted(marks.numbers)[-_MOST_COMBINED_LANDMARKS:]
        scales = sorted(marks.scales | marks.multiples)[-_MOST_COMBINED_LANDMARKS:]
        combined = {a + sign * b for a in numbers for b in numbers for sign in (1, -1)}
        combined |= {n for a in numbers for b in scales if b for n in (a * b, a // b)}
        return self._beside(name, [*combined, *self._extremes.get(name, ())])

    def fullest(self, fixed: Mapping[str, int] = {}) -> dict[str, int]:
        """Climbs toward an admissible binding at which as much as possible is valid."""
        best = {
            n: _USUAL_SIZE if n in self.labels else int(max(lo, 0))
            for n, (lo, _) in self._ranges.items()
        }
        best |= fixed
        for name in [name for name in self._ranges if name not in fixed] * 2:
            slack, lengths = (
                {expr for each in (name, *self.labels) for expr in exprs[each]}
                for exprs in (self._own_slack, self._lengths)
            )

            def merit(
                binding: Binding, slack: set[Expr] = slack, lengths: set[Expr] = lengths
            ) -> tuple[int, float]:
                self.deadline.check()
                violations = sum(_value(each, binding) < 0 for each in slack)
                return -violations, sum(max(_value(each, binding), 0) for each in lengths)

            values = self._edge_values(name, best)
            trials = values[:: len(values) // _TRIALS_PER_CLIMB + 1] + values[-3:]
            # A length and the `?` axis that holds it can only grow together.
            grown = [{n: max(best[n], v) for n in self.labels if n not in fixed} for v in trials]
            options = [best | {name: v} for v in trials]
            options += [
                best | sizes | {name: v} for v, sizes in zip(trials, grown, strict=True) if sizes
            ]
            best = max([best, *options], key=merit)
        return best

    def _clamped(self, binding: Binding) -> Binding:
        return {n: int(min(max(binding[n], lo), hi)) for n, (lo, hi) in self._ranges.items()}

    def _with(self, full: dict[str, int], name: str, value: int) -> list[Binding]:
        """Ways to give it that value, since `?` axes may have to match it or hold it."""
        unit = lcm(*self.landmarks.multiples)
        near = -(-value // unit) * unit
        free = [each for each in self._ranges if each in self.labels or each in self._extremes]
        options = [
            {name: value},
            dict.fromkeys(self.labels, value) | {name: value},
            dict.fromkeys(self.labels, 2 * near + unit * _USUAL_SIZE) | {name: value},
            dict.fromkeys(free, value) | {name: value},
            *[{name: near}, dict.fromkeys(self.labels, near)] * (name in self.labels),
        ]
        return [self._clamped(full | option) for option in options]

    def around(self, binding: Binding) -> list[list[Binding]]:
        """For each boundary value of each name, the ways to take it while the others stay."""
        values = {name: self._boundary_values(name, binding) for name in self._ranges}
        return [self._with(dict(binding), name, v) for name in values for v in values[name]]

    def other_lengths(self, binding: Binding, fixed: Mapping[str, int]) -> list[Binding]:
        """For the `?` axes that are not fixed: like the fixed ones, then short, then empty."""
        free = [name for name in self.labels if name not in fixed]

        def ways(name: str, values: Iterable[int]) -> list[tuple[int, ...]]:
            found = [way for value in values for way in self._with(dict(binding), name, value)]
            return [tuple([way[each] for each in free]) for way in found]

        shapes = [list(map(str, shape)) for shape in self.argument_shapes]
        axes = {name: axis for shape in shapes for axis, name in enumerate(shape)}
        given = [{axes[name]: fixed[name] for name in shape if name in fixed} for shape in shapes]
        alike = [tuple([each.get(axes[name], binding[name]) for name in free]) for each in given]
        alike += [(value,) * len(free) for value in fixed.values()]
        rest = [
            way
            for name in free
            for way in ways(name, [*fixed.values(), *self._boundary_values(name, binding)])
        ]
        rest.sort(key=lambda way: (0 in way, len(set(way)), sum(way)))
        options = [{**binding, **dict(zip(free, way, strict=True))} for way in alike + rest]
        distinct = {tuple(option.values()): option for option in options if option != binding}
        return list(distinct.values())

    def are_few(self, count: int) -> bool:
        """Whether several names vary, and so many bindings leave combinations of them out."""
        sizes = [hi - lo + 1 for lo, hi in self._ranges.values() if lo < hi]
        return 1 < len(sizes) <= _MOST_SYMBOLS_AT_ONCE and count < prod(sizes)

    def plan(self, seed: int) -> tuple[list[list[Binding]], list[Binding]]:
        """What has to be tried, each in the first of its ways that runs, and what may be."""
        random, full = Random(seed), self.fullest()
        values = {name: self._boundary_values(name, full) for name in self._ranges}
        alike = [full, *[dict.fromkeys(values, n) for n in (0, 1)]]
        rest: list[Binding] = [{name: each[-1] for name, each in values.items()}]
        alone = self.around(full)
        if len(values) > _MOST_SYMBOLS_AT_ONCE:
            # So many vary together, unless that is not admissible.
            together = [
                {
                    name: each[(k + shift * i) % len(each)]
                    for i, (name, each) in enumerate(values.items())
                }
                for k in range(max(map(len, values.values())))
                for shift in (0, 1)
            ]
            if not self.labels and not any(map(self.violations, together)):
                alike, alone, rest = alike + together, [], rest + [ways[0] for ways in alone]
        if prod(map(len, values.values())) <= _EVERY_COMBINATION_UP_TO:
            rest += [dict(zip(values, chosen, strict=True)) for chosen in product(*values.values())]
        rest += [
            way
            for n in values
            for v in self._further_values(n)
            for way in self._with(full, n, v)[:2]
        ]
        for _ in range(_RANDOM_BINDINGS):
            drawn = {name: random.randint(min(v[0], 0), v[-1]) for name, v in values.items()}
            rest.append({name: random.choice(each) for name, each in values.items()})
            rest.append(drawn)
            rest.append({n: drawn[n] if random.random() < 0.3 else full[n] for n in values})
        random.shuffle(rest)
        return [[self._clamped(each)] for each in alike] + alone, list(map(self._clamped, rest))
