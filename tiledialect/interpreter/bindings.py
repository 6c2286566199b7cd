"""Chooses the bindings of the symbols at which two programs are compared."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from math import inf, prod
from random import Random

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.admissible import Fit, fits_of, symbol_ranges
from tiledialect.analysis.valid_shapes import ValidShapes, stated_valid
from tiledialect.analysis.walks import defined_values
from tiledialect.ops import AssembleOp, PlacedOp, ViewOp
from tiledialect.symbolic.expr import (
    Binding,
    Clip,
    Dim,
    Expr,
    ExprError,
    Extreme,
    Symbol,
    evaluate,
    leaves,
)
from tiledialect.tensors import element_kind, is_tensor

_EVERY_VALUE_UP_TO = 16
_EVERY_COMBINATION_UP_TO = 512
_RANDOM_BINDINGS = 16
_TRIALS_PER_CLIMB = 12
_FARTHEST_EDGE = 2**31
_USUAL_SIZE = 4


def stated_dims(op: Operation) -> list[Dim]:
    """Each offset, size and valid entry that the op spells out."""
    if isinstance(op, PlacedOp):
        return [*(op.stated_valid or ()), *op.offsets, *(op.stated_size or ())]
    return [dim for value in defined_values(op) for dim in stated_valid(value) or ()]


def named_symbols(dim: Dim) -> set[str]:
    """Those that a run has to be given."""
    return {leaf.text for leaf in leaves(dim) if type(leaf) is Symbol}


def scalar_name(argument: SSAValue, position: int) -> str | None:
    """Integer arguments steer control flow, so they vary like symbols, under this name."""
    steers = not is_tensor(argument) and element_kind(argument.type) in ("bool", "signed")
    return f"argument {position}" if steers else None


def _turning_points(expr: Expr, seen: set[Expr]) -> Iterator[Dim]:
    """Expressions that change their sign where `expr` changes its slope."""
    if expr in seen:
        return
    seen.add(expr)
    if isinstance(expr, Clip):
        yield from (expr.operand - end for end in (expr.floor, expr.cap) if end is not None)
    elif isinstance(expr, Extreme):
        yield from (a - b for a, b in zip(expr.operands, expr.operands[1:], strict=False))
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
        valids = ValidShapes()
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

        fits = [*fits_of(function, valids), *known]
        self._slack = usable(dim for fit in fits for dim in (fit.entry, fit.room - fit.entry))
        self._lengths = usable(entry for _, _, entry in entries)
        seen: set[Expr] = set()
        turns = [t for expr in self._lengths + self._slack for t in _turning_points(expr, seen)]
        # A length that is not clamped to its own tile can end at the edge of any other.
        free = {
            (axis, start + n)
            for axis, start, n in entries
            if isinstance(n, Expr) and not isinstance(n, Clip)
        }
        if len(free) * len(edges) <= 100_000:
            turns += [end - edge for axis, end in free for other, edge in edges if axis == other]
        self._edges = usable([*turns, *self._slack])
        ranges = symbol_ranges(fits)
        self._ranges = {name: ranges.get(name, (0, inf)) for name in sorted(names)}
        for position, argument in enumerate(function.args):
            if name := scalar_name(argument, position):
                self._ranges[name] = 0, 1 if element_kind(argument.type) == "bool" else 3

    @property
    def names(self) -> list[str]:
        return list(self._ranges)

    def violations(self, binding: Binding) -> int:
        """A binding with any is not admissible. One without may still turn out not to be."""
        return sum(_value(slack, binding) < 0 for slack in self._slack)

    def describe(self, binding: Binding) -> str:
        return ", ".join(
            f"{self.labels.get(name, name)}={value}" for name, value in binding.items()
        )

    def _boundary_values(self, name: str, others: Binding) -> list[int]:
        lo, hi = self._ranges[name]
        lo, top = int(lo), int(min(hi, _FARTHEST_EDGE))
        if top <= _EVERY_VALUE_UP_TO:
            return list(range(top + 1))
        edges = {lo, top if hi < inf else _USUAL_SIZE}
        for edge in self._edges:
            if name not in edge.symbols:
                continue
            below, above = lo, top
            sign = _value(edge, {**others, name: below}) >= 0
            if sign != (_value(edge, {**others, name: above}) >= 0):
                while above - below > 1:
                    middle = (below + above) // 2
                    same = sign == (_value(edge, {**others, name: middle}) >= 0)
                    below, above = (middle, above) if same else (below, middle)
                edges.add(below if sign else above)
        return sorted(
            {0, 1} | {v for edge in edges for v in (edge - 1, edge, edge + 1) if 0 <= v <= hi}
        )

    def fullest(self, fixed: Mapping[str, int] = {}) -> dict[str, int]:
        """Climbs toward an admissible binding at which as much as possible is valid."""

        def merit(binding: Binding) -> tuple[int, float]:
            return -self.violations(binding), sum(max(_value(n, binding), 0) for n in self._lengths)

        best = {
            n: _USUAL_SIZE if n in self.labels else int(lo) for n, (lo, _) in self._ranges.items()
        }
        best |= fixed
        for name in [name for name in self._ranges if name not in fixed] * 2:
            values = self._boundary_values(name, best)
            trials = values[:: len(values) // _TRIALS_PER_CLIMB + 1] + values[-3:]
            # A length and the `?` axis that holds it can only grow together.
            grown = [{n: max(best[n], v) for n in self.labels if n not in fixed} for v in trials]
            options = [best | {name: v} for v in trials]
            options += [
                best | sizes | {name: v} for v, sizes in zip(trials, grown, strict=True) if sizes
            ]
            best = max([best, *options], key=merit)
        return best

    def sample(self, seed: int) -> list[Binding]:
        """The most telling bindings first, then the other boundary ones in a seeded order."""
        random, full = Random(seed), self.fullest()
        values = {name: self._boundary_values(name, full) for name in self._ranges}
        first = [
            full,
            *[dict.fromkeys(values, n) for n in (0, 1)],
            {n: v[-1] for n, v in values.items()},
        ]
        first += [full | {name: n} for name, v in values.items() for n in (0, 1, v[-1])]
        if prod(map(len, values.values())) <= _EVERY_COMBINATION_UP_TO:
            rest = [dict(zip(values, chosen, strict=True)) for chosen in product(*values.values())]
        else:
            rest = [full | {name: value} for name in values for value in values[name]]
        for _ in range(_RANDOM_BINDINGS):
            rest.append({name: random.choice(v) for name, v in values.items()})
            rest.append({name: random.randint(0, v[-1]) for name, v in values.items()})
            rest.append(
                {
                    n: random.randint(0, v[-1]) if random.random() < 0.3 else full[n]
                    for n, v in values.items()
                }
            )
        random.shuffle(rest)
        return list({tuple(binding.values()): binding for binding in first + rest}.values())
