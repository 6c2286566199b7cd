"""Checks that a second program is equivalent to a first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf, prod
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tiledialect import shapes
from tiledialect.analysis.admissible import Fit, fits_of, symbol_ranges
from tiledialect.analysis.calls import entry_points, functions, symbol_path
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.checker.identities import (
    COMPUTED,
    IDENTITY,
    Identities,
    argument_identities,
    origin_of,
)
from tiledialect.checker.sections import Section, sections
from tiledialect.compute_ops import MatmulOp
from tiledialect.diagnostics import TileError, counted, location_of
from tiledialect.geometry import Shape
from tiledialect.indices import argument_name
from tiledialect.interfaces import name_of
from tiledialect.interpreter.bindings import BindingSpace, scalar_name
from tiledialect.interpreter.numbers import Numbers
from tiledialect.interpreter.run import (
    Runner,
    check_known,
    check_ranked,
    entry_function,
    random_array,
    reachable_ops,
)
from tiledialect.interpreter.values import Array, Inadmissible, Tensor, dtype_of, widened
from tiledialect.ops import AssembleOp
from tiledialect.shapes import ShapeError
from tiledialect.symbolic.expr import Binding, Symbol, evaluate
from tiledialect.tensors import element_of, is_tensor, shape_of, space_of, static_shape

# Work is counted in elements. An op costs about as much time as this many of them.
_WORK_PER_OP = 5_000
_WORK_FOR_WHOLE_PROGRAM = 30_000_000
_WORK_FOR_ALL_BINDINGS = 3_000_000_000
_FEWEST_BINDINGS = 8


@dataclass
class Comparison:
    difference: str | None = None
    """The first difference found: the binding, the result and the index."""
    tried: int = 0
    skipped: int = 0
    """Bindings that are not admissible."""
    untried: int = 0
    """Boundary bindings left out to bound the time."""
    sections: int | None = None
    """Into how many parts the programs were cut, if they were too large to run whole."""
    by_numbers: bool = False
    """Whether the programs compute differently, so that only random numbers could be compared."""

    @property
    def equivalent(self) -> bool:
        return self.difference is None

    def __str__(self) -> str:
        if self.difference is not None:
            return f"not equivalent: {self.difference}"
        if self.sections == 0:
            return "equivalent: the programs are the same, op for op"
        remarks = [f"equivalent: tried {counted(self.tried, 'binding')}"]
        remarks += [f"skipped {self.skipped} not admissible"] * bool(self.skipped)
        remarks += [f"left out {self.untried} to bound the time"] * bool(self.untried)
        if self.sections:
            remarks.append(f"checked reshape by reshape in {counted(self.sections, 'section')}")
        if self.by_numbers:
            remarks.append("the arithmetic differs, but agrees on random inputs up to rounding")
        return ", ".join(remarks)


def _work(ops: Sequence[Operation]) -> int:
    work = len(ops) * _WORK_PER_OP
    for op in ops:
        values = (
            op.args
            if isinstance(op, FuncOp)
            else op.operands[:1]
            if isinstance(op, AssembleOp)
            else op.results
        )
        depth = (
            (static_shape(op.operands[0]) or (1,))[-1] // 8 + 1 if isinstance(op, MatmulOp) else 1
        )
        work += depth * sum(prod(static_shape(value) or ()) for value in values)
    return work


def _may_be_same(one: Attribute, other: Attribute, lowered: bool) -> bool:
    """Shape inference refines types, which is no difference."""
    first, second = (Block(arg_types=[each]).args[0] for each in (one, other))
    try:
        shapes.same(shape_of(first), shape_of(second))
    except ShapeError:
        return False
    parts = (is_tensor, element_of) if lowered else (is_tensor, element_of, space_of)
    return all(part(first) == part(second) for part in parts)


def _signature_difference(before: FuncOp, after: FuncOp, lowered: bool) -> str | None:
    one, other = before.function_type, after.function_type
    inputs = other.inputs.data[: len(one.inputs) if lowered else None]
    pairs = zip((*one.inputs, *one.outputs), (*inputs, *other.outputs), strict=False)
    same_counts = (len(one.inputs), len(one.outputs)) == (len(inputs), len(other.outputs))
    if same_counts and all(_may_be_same(a, b, lowered) for a, b in pairs):
        return None
    return f"the signatures differ: {one} and {other}"


class _Pair:
    """Two functions, compared binding by binding."""

    def __init__(
        self,
        before: FuncOp,
        after: FuncOp,
        seed: int,
        section: Section | None = None,
        known: Sequence[Fit] = (),
        lowered: bool = False,
    ) -> None:
        self._lowered, self._after = lowered, after
        self._runners = Runner(before), Runner(after)
        self._before, self._seed, self._section = before, seed, section
        self._ops = reachable_ops(before) + reachable_ops(after)
        self._space = BindingSpace(before, self._ops, known)
        self._shapes: list[Shape] = []

    def check(self, outcome: Comparison, share: int = 1) -> None:
        """Adds to `outcome`, within a `share`th of the work budget."""
        bindings = self._space.sample(self._seed)
        admissible = [binding for binding in bindings if not self._space.violations(binding)]
        outcome.skipped += len(bindings) - len(admissible)
        budget = max(_WORK_FOR_ALL_BINDINGS // share // _work(self._ops), _FEWEST_BINDINGS)
        tried, failure = 0, None
        for position, binding in enumerate(admissible or bindings[:1]):
            if tried == budget:
                outcome.untried += len(admissible) - position
                break
            try:
                difference = self._difference(binding, outcome)
            except Inadmissible as error:
                outcome.skipped, failure = outcome.skipped + 1, failure or (binding, error)
                continue
            tried += 1
            outcome.tried += 1
            if difference is not None:
                at = f"at {self._space.describe(binding)}, " if binding else ""
                outcome.difference = at + difference
                return
        if not tried and failure is not None:
            binding, (_, location, message) = failure[0], failure[1].diagnostic
            example = f"at {self._space.describe(binding)}, " if binding else ""
            raise TileError(
                location, f"found no admissible binding among {len(bindings)}: {example}{message}"
            )

    def _arguments(
        self, binding: Binding, make: Callable[[int, Shape], Array]
    ) -> Callable[[], list[Array]]:
        def arguments() -> list[Array]:
            check_ranked(dict(enumerate(self._before.args)))
            self._shapes = [
                tuple([evaluate(n, binding) for n in s]) for s in self._space.argument_shapes
            ]
            self._runners[0].machine.reserve(self._before, (sum(map(prod, self._shapes)),))
            return [
                np.array(binding[name]).astype(dtype_of(argument.type))
                if (name := scalar_name(argument, position))
                else make(position, self._shapes[position])
                for position, argument in enumerate(self._before.args)
            ]

        return arguments

    def _with_symbols(
        self, binding: Binding, arguments: Callable[[], list[Array]]
    ) -> Callable[[], list[Array]]:
        """A lowered function takes the symbols that it needs as further arguments."""
        values = {argument_name(name): np.array(value, np.int64) for name, value in binding.items()}
        further = self._after.args[len(self._before.args) :]
        return lambda: arguments() + [values[argument.name_hint or ""] for argument in further]

    def _difference(self, binding: Binding, outcome: Comparison) -> str | None:
        first = Identities()
        second = Identities(first)
        arguments = self._arguments(binding, argument_identities)
        expected = self._runners[0](first, binding, arguments)
        try:
            found = self._runners[1](second, binding, self._with_symbols(binding, arguments))
        except Inadmissible as error:
            return f"only the first program runs: {error}"
        for position, (one, other) in enumerate(zip(expected, found, strict=True)):
            if (difference := self._first_mismatch(position, one, other, _same_identity)) is None:
                continue
            if self._lowered and first.met_unknown:
                raise TileError.at(self._before, "it has ops whose meaning is not known")
            # Other arithmetic may give the same numbers. Other movement of the data may not.
            if first.arithmetic == second.arithmetic or self._first_mismatch(
                position, one, other, _same_or_computed
            ):
                return difference
            try:
                if numeric := self._numeric_difference(binding, position):
                    return numeric
            except TileError:
                if self._lowered:
                    raise
                return difference
            outcome.by_numbers = True
        if first.assertions != second.assertions and first.arithmetic == second.arithmetic:
            return "other conditions are asserted"
        for (op, given), (_, other_given) in zip(first.effects, second.effects, strict=False):
            if (
                not self._lowered
                and len(first.effects) == len(second.effects)
                and given != other_given
            ):
                return f"'{name_of(op)}' at {location_of(op)} is given other data"
        return None

    def _numeric_difference(self, binding: Binding, position: int) -> str | None:
        # Positive inputs too, or a logarithm would hide half of the elements behind NaN.
        for transform in (np.asarray, np.abs):

            def make(
                argument: int, shape: Shape, transform: Callable[[Array], Array] = transform
            ) -> Array:
                random = np.random.default_rng([self._seed, argument])
                return np.asarray(
                    transform(random_array(shape, element_of(self._before.args[argument]), random))
                )

            arguments = self._arguments(binding, make)
            one = self._runners[0](Numbers(), binding, arguments)[position]
            other = self._runners[1](Numbers(), binding, self._with_symbols(binding, arguments))[
                position
            ]
            if difference := self._first_mismatch(position, one, other, _close, str):
                return difference
        return None

    def _first_mismatch(
        self,
        position: int,
        one: Tensor,
        other: Tensor,
        same: Callable[[Tensor, Tensor], Any],
        show: Callable[[Array], str] | None = None,
    ) -> str | None:
        name = (
            f"result {position}"
            if self._section is None
            else _name(self._section.outputs[position])
        )
        if one.shape != other.shape:
            return f"{name} has the shape {list(one.shape)}, then {list(other.shape)}"
        wrong = one.defined & ~(other.defined & same(one, other))
        problems = []
        if one.valid != other.valid and not self._lowered:
            problems.append(f"has the valid shape {list(one.valid)}, then {list(other.valid)}")
        if wrong.any():
            index = np.unravel_index(np.argmax(wrong), wrong.shape)
            show = show or self._element
            then = show(other.data[index]) if other.defined[index] else "undefined"
            first = show(one.data[index])
            change = (
                f"{first}, then {then}"
                if first != then
                else "it is computed from other elements or by other ops"
            )
            problems.append(f"differs at index {list(map(int, index))}: {change}")
        return f"{name} {', and '.join(problems)}" if problems else None

    def _element(self, identity: Array) -> str:
        if identity.dtype != IDENTITY:
            return str(identity)
        if (origin := origin_of(int(identity))) is None:
            return "a computed value"
        position, flat = origin
        index = list(map(int, np.unravel_index(flat, self._shapes[position])))
        return f"element {index} of " + (
            f"argument {position}"
            if self._section is None
            else _name(self._section.inputs[position])
        )


def _name(value: SSAValue) -> str:
    where = f" at {location_of(value.owner)}" if isinstance(value.owner, Operation) else ""
    return (f"%{value.name_hint}" if value.name_hint else "the value") + where


def _same_identity(one: Tensor, other: Tensor) -> Any:
    return one.data == other.data


def _same_or_computed(one: Tensor, other: Tensor) -> Any:
    return (one.data == other.data) | (one.data >= COMPUTED) | (other.data >= COMPUTED)


def _close(one: Tensor, other: Tensor) -> Array:
    if widened(one.data.dtype).kind != "f":
        return np.asarray(one.data == other.data)
    a, b = (tensor.numpy().astype(np.float64) for tensor in (one, other))
    tolerance = 8 * float(np.spacing(np.ones((), one.data.dtype))) + 1e-5
    finite = np.abs(a[np.isfinite(a)])
    return np.isclose(
        b, a, tolerance, tolerance * (np.median(finite) if finite.size else 0), equal_nan=True
    )


def compare_functions(
    before: FuncOp,
    after: FuncOp,
    seed: int = 0,
    symbols: Mapping[str, int] = {},
    *,
    lowered: bool = False,
) -> Comparison:
    """Raises TileError if there is no admissible binding, or the first function cannot run.

    A `lowered` function has no valid shapes and no memory spaces, and takes symbols as arguments.
    """
    if difference := _signature_difference(before, after, lowered):
        return Comparison(difference)
    ops = reachable_ops(before), reachable_ops(after)
    fixed = [Fit(Symbol(name) - value, 0) for name, value in symbols.items()]
    parts = sections(*ops) if _work(ops[0]) > _WORK_FOR_WHOLE_PROGRAM and not lowered else None
    by_sections = None
    if parts is not None:
        by_sections = Comparison(sections=len(parts))
        ranges = symbol_ranges(fits_of(before, ValidShapes()) + fixed)
        known = [
            Fit(Symbol(n) - int(lo), Symbol(n) if hi == inf else int(hi - lo))
            for n, (lo, hi) in ranges.items()
            if "?" not in n
        ]
        for part in parts:
            if by_sections.equivalent:
                _Pair(part.before, part.after, seed, part, known).check(by_sections, len(parts))
        if by_sections.equivalent:
            return by_sections
    # A section may differ in what no result depends on, so the whole programs have the last word.
    outcome = Comparison()
    try:
        _Pair(before, after, seed, known=fixed, lowered=lowered).check(outcome)
    except TileError:
        if by_sections is None:
            raise
        return by_sections
    return by_sections if by_sections and outcome.equivalent and outcome.untried else outcome


def compare(
    before: ModuleOp,
    after: ModuleOp,
    *,
    entry: str | None = None,
    seed: int = 0,
    symbols: Mapping[str, int] = {},
) -> Comparison:
    """Compares `entry`, or else every entry point, of verified modules. `symbols` stay fixed."""
    check_known(all_ops(before) + all_ops(after), symbols)
    firsts = entry_points(before) if entry is None else []
    firsts = firsts or [entry_function(before, entry)]
    seconds = {symbol_path(function): function for function in functions(after)}
    outcomes = []
    for first in firsts:
        label = f"in @{first.sym_name.data}, " if firsts[1:] else ""
        second = seconds.get(symbol_path(first))
        if second is None and firsts[1:]:
            return Comparison(f"the second program has no @{first.sym_name.data}")
        outcomes.append(
            compare_functions(first, second or entry_function(after, entry), seed, symbols)
        )
        if (difference := outcomes[-1].difference) is not None:
            return replace(outcomes[-1], difference=label + difference)
    if not outcomes[1:]:
        return outcomes[0]
    return Comparison(
        tried=sum(outcome.tried for outcome in outcomes),
        skipped=sum(outcome.skipped for outcome in outcomes),
        untried=sum(outcome.untried for outcome in outcomes),
        sections=sum(outcome.sections or 0 for outcome in outcomes) or None,
        by_numbers=any(outcome.by_numbers for outcome in outcomes),
    )
