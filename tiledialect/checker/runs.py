"""Runs two functions at one binding, and compares all that can be observed of them."""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import cached_property, partial
from itertools import zip_longest
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.checker.draws import KINDS, ON_EDGES, Draws, close, is_float, nudged, sums
from tiledialect.checker.identities import (
    COMPUTED,
    IDENTITY,
    Identities,
    argument_identities,
    as_identities,
    origin_of,
)
from tiledialect.checker.paths import Path, Paths
from tiledialect.checker.sections import Section
from tiledialect.checker.tolerance import Tolerance
from tiledialect.checker.verdict import Undecided
from tiledialect.diagnostics import TileError, location_of
from tiledialect.geometry import Shape
from tiledialect.indices import argument_name
from tiledialect.interfaces import name_of
from tiledialect.interpreter.bindings import BindingSpace, scalar_name
from tiledialect.interpreter.deadline import Deadline
from tiledialect.interpreter.landmarks import Landmarks, follows_data
from tiledialect.interpreter.machine import Domain
from tiledialect.interpreter.numbers import Numbers
from tiledialect.interpreter.run import Runner, check_ranked, reachable_ops
from tiledialect.interpreter.values import Array, Inadmissible, Stopped, Tensor, TooLarge, dtype_of
from tiledialect.symbolic.expr import Binding, evaluate
from tiledialect.tensors import element_of

# Small results are drawn again, until about so many numbers of each kind have been compared.
_ENOUGH_NUMBERS = 1024
_MOST_TURNS = 32
_Maker = Callable[[int, Shape], Array]


def located(op: Operation) -> str:
    return f"'{name_of(op)}' at {location_of(op)}"


class Runs:
    def __init__(
        self,
        before: FuncOp,
        after: FuncOp,
        space: BindingSpace,
        seed: int,
        section: Section | None = None,
        lowered: bool = False,
        tolerance: Tolerance | None = None,
    ) -> None:
        self.tolerance = tolerance
        self._before, self._after, self.space = before, after, space
        self._seed, self._section, self._lowered = seed, section, lowered
        self._runners = Runner(before), Runner(after)
        self.ops = reachable_ops(before) + reachable_ops(after)
        self.by_data = Landmarks(self.ops, follows_data)
        marks = {mark + step for mark in self.by_data.numbers for step in (-1, 0, 1)}
        marks |= {2 * max(marks) + 1} if marks else set()
        self.paths = Paths(sorted(marks - {0, 1, 2, 3}), seed)
        self.visited: set[Hashable] = set()
        """As `Machine.visited`, of all runs."""
        self.by_numbers = False
        self._shapes: list[Shape] = []
        self._signatures: dict[Hashable, int] = {}
        self._drawn: Counter[Hashable] = Counter()

    @cached_property
    def _draws(self) -> Draws:
        return Draws(self.ops, self._seed)

    def _run(self, side: int, domain: Domain, binding: Binding, make: _Maker) -> list[Tensor]:
        def arguments() -> list[Array]:
            check_ranked(dict(enumerate(self._before.args)))
            shapes = self.space.argument_shapes
            self._shapes = [tuple([evaluate(n, binding) for n in shape]) for shape in shapes]
            self._runners[side].machine.reserve(self._before, (sum(map(prod, self._shapes)),))
            given = [
                np.array(binding[name]).astype(dtype_of(argument.type))
                if (name := scalar_name(argument, position))
                else make(position, self._shapes[position])
                for position, argument in enumerate(self._before.args)
            ]
            # A lowered function takes the symbols that it needs as further arguments.
            symbols = {argument_name(name): value for name, value in binding.items()}
            further = self._after.args[len(given) :] if side else ()
            return given + [np.array(symbols[each.name_hint or ""], np.int64) for each in further]

        return self._runners[side](domain, binding, arguments)

    def _blocks(self) -> frozenset[Block]:
        """Of the last run of each."""
        return frozenset(
            [v for r in self._runners for v in r.machine.visited if isinstance(v, Block)]
        )

    def difference(self, binding: Binding, deadline: Deadline) -> str | None:
        """Raises Inadmissible, TooLarge, OutOfTime, Undecided, or TileError if it cannot run."""
        for runner in self._runners:
            runner.machine.deadline = deadline
        failure, ran = None, False
        for path in self.paths:
            try:
                found = self._along(path, binding)
            except Inadmissible as error:
                failure = failure or error
                continue
            if found is not None:
                return ("on a path that the data may take, " if path.taken else "") + found
            ran = True
        if failure is not None and not ran:
            raise failure
        return None

    def _along(self, path: Path, binding: Binding) -> str | None:
        first = Identities(None, path, self._signatures)
        second = Identities(first)
        try:
            expected = self._run(0, first, binding, argument_identities)
        except Stopped as error:
            self.visited |= self._runners[0].machine.visited
            self._run(1, second, binding, argument_identities)
            return f"only the first program stops: {error}"
        try:
            found = self._run(1, second, binding, argument_identities)
        except Inadmissible as error:
            return f"only the first program runs: {error}"
        self.visited.update(*[runner.machine.visited for runner in self._runners])
        computes_alike, numeric = first.arithmetic == second.arithmetic, {}
        for position, (one, other) in enumerate(zip(expected, found, strict=True)):
            if (difference := self._first_mismatch(position, one, other, _same)) is None:
                continue
            if self._lowered and first.met_unknown:
                raise TileError.at(self._before, "it has ops whose meaning is not known")
            # Other arithmetic may give the same numbers. Other movement of the data may not.
            if computes_alike:
                return difference
            if moved := self._first_mismatch(position, one, other, _same_or_computed):
                return moved
            numeric[position] = int(np.count_nonzero(one.defined))
        if difference := self._other_effects(first, second):
            return difference
        if not numeric:
            return None
        if first.met_unknown or second.met_unknown:
            raise Undecided(
                "the arithmetic differs, and ops of unknown meaning cannot run on numbers"
            )
        arithmetic = frozenset(first.arithmetic), frozenset(second.arithmetic)
        return self._on_numbers(binding, numeric, arithmetic)

    def _other_effects(self, first: Identities, second: Identities) -> str | None:
        computes_alike = first.arithmetic == second.arithmetic
        if first.assertions != second.assertions:
            if computes_alike or not (first.assertions and second.assertions):
                return "other conditions are asserted"
            raise Undecided("the conditions that are asserted are computed differently")
        old, new = ([effect.digest for effect in run.effects] for run in (first, second))
        if old == new:
            return None
        if self._lowered:
            raise TileError.at(self._before, "it has ops whose meaning is not known")
        one, other = next(
            (a, b)
            for a, b in zip_longest(first.effects, second.effects)
            if a is None or b is None or a.digest != b.digest
        )
        if Counter(old) == Counter(new):
            raise Undecided(f"{located(one.op)} may have an effect, and has changed its place")
        if one is None or other is None:
            return (
                f"only the {'first' if one else 'second'} program runs {located((one or other).op)}"
            )
        if one.signature != other.signature:
            return f"the first program runs {located(one.op)}, and the second {located(other.op)}"
        if not computes_alike:
            raise Undecided(f"{located(one.op)} is given data that is computed differently")
        return f"{located(one.op)} is given other data"

    def _on_numbers(
        self, binding: Binding, sizes: dict[int, int], arithmetic: Hashable
    ) -> str | None:
        """`sizes` has the results to compare. All kinds are drawn when other code has run."""
        self.by_numbers, needed = True, self._blocks()
        count = self._drawn[arithmetic, needed] + 1
        turns = min(_ENOUGH_NUMBERS // min(sizes.values()) + 1, _MOST_TURNS)
        kinds = KINDS * turns if count == 1 else (*KINDS[:2], KINDS[count % len(KINDS)])
        draws = [(kind, count + position) for position, kind in enumerate(kinds)]
        drawn = [
            (self._shapes[each.index], element_of(each))
            for each in self._before.args
            if not scalar_name(each, each.index)
        ]
        draws += [("swept", turn) for turn in range(self._draws.sweep(drawn) if count == 1 else 0)]
        seen, unseen = set[Block](), set(sizes)
        for kind, turn in draws:
            make = partial(self._drawn_argument, kind, turn)
            try:
                expected = self._run(0, Numbers(), binding, make)
            except Inadmissible:
                continue
            except TooLarge:
                raise
            except TileError as error:
                _, location, message = error.diagnostic
                raise Undecided(f"the arithmetic differs, but at {location}, {message}") from None
            try:
                found = self._run(1, Numbers(), binding, make)
            except Inadmissible as error:
                return f"only the first program runs: {error}"
            seen |= self._blocks()
            for each in sizes:
                one, other = expected[each], found[each]
                unseen -= {each} if (one.defined & (one.data == one.data)).any() else set()
                if difference := self._other_numbers(each, one, other, binding, make, kind):
                    return difference
        if count == 1 and (missed := needed - seen):
            where = min(location_of(op) for block in missed if (op := block.first_op))
            raise Undecided(f"the arithmetic differs, and no numbers drawn led to {where}")
        if count == 1 and unseen:
            raise Undecided(f"the arithmetic differs, and result {min(unseen)} was always NaN")
        self._drawn[arithmetic, needed] = count
        return None

    def _drawn_argument(self, kind: str, turn: int, position: int, shape: Shape) -> Array:
        return self._draws(kind, turn, position, shape, element_of(self._before.args[position]))

    def _other_numbers(
        self, position: int, one: Tensor, other: Tensor, binding: Binding, make: _Maker, kind: str
    ) -> str | None:
        if (tolerance := self.tolerance) is not None:
            return self._first_mismatch(
                position, one, other, lambda a, b: tolerance.admits(a.numpy(), b.numpy()), str
            )
        has_sums = sums(self.ops)

        def mismatch(noise: Any = 0) -> str | None:
            return self._first_mismatch(
                position, one, other, lambda a, b: close(a.numpy(), b.numpy(), has_sums, noise), str
            )

        may_cancel = has_sums and is_float(one.data.dtype) and kind not in ON_EDGES
        if not (difference := mismatch()) or not may_cancel:
            return difference
        # Where terms cancel, a sum is as uncertain as the last places of its inputs make it.
        noise = np.zeros(one.shape)
        for seed in range(4):
            moved = self._run(0, Numbers(), binding, lambda *at, s=seed: nudged(make(*at), s))
            with np.errstate(all="ignore"):
                a, b = (each.numpy().astype(np.float64) for each in (one, moved[position]))
                jumps = np.isfinite(a) != np.isfinite(b)
                noise = np.fmax(noise, np.where(jumps, np.inf, np.abs(a - b)))
        return mismatch(noise if one.data.itemsize > 1 else 0)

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
        source = (
            f"argument {position}"
            if self._section is None
            else _name(self._section.inputs[position])
        )
        return f"element {index} of {source}"


def _name(value: SSAValue) -> str:
    where = f" at {location_of(value.owner)}" if isinstance(value.owner, Operation) else ""
    return (f"%{value.name_hint}" if value.name_hint else "the value") + where


def _same(one: Tensor, other: Tensor) -> Any:
    return as_identities(one.data) == as_identities(other.data)


def _same_or_computed(one: Tensor, other: Tensor) -> Any:
    a, b = as_identities(one.data), as_identities(other.data)
    return (a == b) | (a >= COMPUTED) | (b >= COMPUTED)
