"""Runs two functions at one binding, and compares all that can be observed of them."""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable
from functools import cached_property, partial
from itertools import product, zip_longest
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.analysis.calls import reachable_ops
from tiledialect.analysis.loops import Loop
from tiledialect.checker.arguments import only_data
from tiledialect.checker.draws import KINDS, ORDINARY_KINDS, Draws
from tiledialect.checker.identities import (
    COMPUTED,
    IDENTITY,
    Identities,
    Signatures,
    argument_identities,
    as_identities,
    origin_of,
)
from tiledialect.checker.in_order import InOrder
from tiledialect.checker.padding import suspects_in
from tiledialect.checker.paths import Path, Paths
from tiledialect.checker.poison import is_reassociated
from tiledialect.checker.sections import Section
from tiledialect.checker.softmax import SoftmaxBySteps
from tiledialect.checker.steering import unseen_steps
from tiledialect.checker.tolerance import Tolerance, same_numbers
from tiledialect.checker.verdict import Undecided
from tiledialect.diagnostics import TileError, location_of
from tiledialect.geometry import Shape
from tiledialect.indices import argument_name
from tiledialect.interfaces import name_of
from tiledialect.interpreter.bindings import BindingSpace, scalar_name
from tiledialect.interpreter.deadline import Deadline
from tiledialect.interpreter.index_inputs import as_indices, index_arguments
from tiledialect.interpreter.landmarks import Landmarks, follows_data
from tiledialect.interpreter.machine import Domain, Machine
from tiledialect.interpreter.mixing import Watcher
from tiledialect.interpreter.numbers import Numbers
from tiledialect.interpreter.run import Runner, check_ranked
from tiledialect.runtime.elements import Array, dtype_of
from tiledialect.runtime.faults import Inadmissible, Stopped, TooLarge
from tiledialect.runtime.tensors import Tensor
from tiledialect.symbolic.expr import Binding, evaluate
from tiledialect.tensors import element_of

# Small results are drawn again, until about so many numbers of each kind have been compared.
_ENOUGH_NUMBERS = 1024
_MOST_TURNS = 32
_WORK_FOR_STEPS = 100_000_000
_Maker = Callable[[int, Shape], Array]


class _FoldsDiffer(Exception):
    """A reduction may be spelled otherwise, and be the same step by step."""


class _MayBeRuledOut(Exception):
    """The second program fails on a path, but an assertion of the first may keep data off it."""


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
        self.before, self.after, self.space = before, after, space
        self._seed, self.section, self._lowered = seed, section, lowered
        # Compiled code gives no value to what a loop makes of a hole. Lowered code reads none.
        suspects = (
            set()
            if lowered
            else {op for op in suspects_in(reachable_ops(before)) if not Loop.of(op)}
        )
        machine = Watcher if suspects else Machine
        self._runners = [Runner(each, [SoftmaxBySteps()], machine) for each in (before, after)]
        self._watchers = [r.machine for r in self._runners if isinstance(r.machine, Watcher)]
        for watcher in self._watchers[:1]:
            watcher.suspects = suspects
        self.read_holes = False
        """Whether a reduction has read undefined elements together with data."""
        self.ops = reachable_ops(before) + reachable_ops(after)
        self.by_data = Landmarks(self.ops, follows_data)
        marks = {mark + step for mark in self.by_data.numbers for step in (-1, 0, 1)}
        marks |= {2 * max(marks) + 1} if marks else set()
        self.paths = Paths(sorted(marks - {0, 1, 2, 3}), seed)
        self.visited: set[Hashable] = set()
        """As `Machine.visited`, of all runs."""
        self.filled: set[SSAValue] = set()
        """As `Machine.filled`, of all runs."""
        self.compared: set[int] = set()
        """The results of which an element was compared."""
        self.met_effects = False
        self.drew_integers = False
        """Whether data decides an offset, a size or a trip count, which took some values only."""
        self.by_numbers: str | None = None
        """The first result whose arithmetic differs, so that only numbers could be compared."""
        self._shapes: list[Shape] = []
        self._signatures, self._deadline = Signatures(), Deadline()
        self._drawn: Counter[Hashable] = Counter()
        self._data_positions = only_data(before, after)
        self._data = {scalar_name(before.args[i], i) for i in self._data_positions}
        self._seen_for_all_data: set[Hashable] = set()
        self.reassociated = next(filter(is_reassociated, reachable_ops(after)), None)
        """An op of the second program which holds only over the reals."""
        self._parallel = {op for op in reachable_ops(after) if op.name == "scf.forall"}

    @cached_property
    def _draws(self) -> Draws:
        return Draws(self.ops, self._seed, one_sign=self.tolerance is not None)

    def _run(
        self,
        side: int,
        domain: Domain,
        binding: Binding,
        make: _Maker,
        unbound: Container[str | None] = (),
    ) -> list[Tensor]:
        def arguments() -> list[Array]:
            check_ranked(dict(enumerate(self.before.args)))
            shapes = self.space.argument_shapes
            self._shapes = [tuple([evaluate(n, binding) for n in shape]) for shape in shapes]
            self._runners[side].machine.reserve(self.before, (sum(map(prod, self._shapes)),))
            given = [
                np.array(binding[name]).astype(dtype_of(argument.type))
                if (name := scalar_name(argument, position)) and name not in unbound
                else make(position, self._shapes[position])
                for position, argument in enumerate(self.before.args)
            ]
            # A lowered function takes the symbols that it needs as further arguments.
            symbols = {argument_name(name): value for name, value in binding.items()}
            further = self.after.args[len(given) :] if side else ()
            return given + [np.array(symbols[each.name_hint or ""], np.int64) for each in further]

        return self._runners[side](domain, binding, arguments)

    def unseen_steps(self) -> list[Operation]:
        return unseen_steps(self.before, self.after, self._data_positions, self._lowered)

    def _blocks(self) -> frozenset[Block]:
        """Returns the blocks that the last run of each program has entered."""
        return frozenset(
            [v for r in self._runners for v in r.machine.visited if isinstance(v, Block)]
        )

    def difference(self, binding: Binding, deadline: Deadline) -> str | None:
        """Raises Inadmissible, TooLarge, OutOfTime, Undecided, or TileError if it cannot run."""
        self._deadline = deadline
        for runner in self._runners:
            runner.machine.deadline = deadline
        if self.reassociated and self.tolerance is not None:
            return self._on_ordinary_numbers(binding)
        try:
            found = self._on_each_path(binding, stepwise := False)
        except _FoldsDiffer:
            found = self._on_each_path(binding, stepwise := True)
        rest = tuple([value for name, value in binding.items() if name not in self._data])
        if self._data and not (found or self.by_numbers or rest in self._seen_for_all_data):
            self.by_numbers = self._differs_for_some_data(binding, stepwise)
            self._seen_for_all_data.add(rest)
        return found

    def _on_ordinary_numbers(self, binding: Binding) -> str | None:
        """A reassociated program may overflow elsewhere, and skip a term that is NaN."""
        results, failure = range(len(self.before.function_type.outputs)), None
        rooms, has_run = index_arguments(self.before, reachable_ops(self.before)), False
        self.by_numbers = "a reassociated result"
        for turn, kind in enumerate(ORDINARY_KINDS):
            make, unseen = partial(self._drawn_argument, kind, turn, rooms), set(results)
            try:
                if difference := self._other_numbers(Numbers(), binding, make, results, unseen):
                    return difference
            except Inadmissible as error:
                failure = error
                continue
            has_run = True
            self.compared.update(set(results) - unseen)
            self.visited.update(*[runner.machine.visited for runner in self._runners])
            self.filled.update(*[runner.machine.filled for runner in self._runners])
        if failure is not None and not has_run:
            raise failure
        return None

    def _differs_for_some_data(self, binding: Binding, stepwise: bool) -> str | None:
        """What differs, if integer arguments that do not steer are identities like other data."""
        for path in self.paths:
            first = Identities(None, path, self._signatures, stepwise)
            second = Identities(first)
            try:
                expected = self._run(0, first, binding, argument_identities, self._data)
            except Inadmissible:
                continue
            try:
                found = self._run(1, second, binding, argument_identities, self._data)
            except Inadmissible:
                return "a condition"
            for position, (one, other) in enumerate(zip(expected, found, strict=True)):
                if self._first_mismatch(position, one, other, _same):
                    return self._result(position)
            if _observed(first) != _observed(second):
                return "an effect"
        return None

    def _on_each_path(self, binding: Binding, stepwise: bool) -> str | None:
        failure, ran, doubt = None, False, None
        for path in self.paths:
            try:
                found = self._along(path, binding, stepwise)
            except Inadmissible as error:
                failure = failure or error
                continue
            except _MayBeRuledOut as error:
                doubt = doubt or f"on a path that an assertion may rule out, {error}"
                continue
            if found is not None and not path.is_possible():
                doubt = doubt or f"on a path for which no data was found, {found}"
                continue
            if found is not None:
                return ("on a path that the data may take, " if path.taken else "") + found
            ran = True
            self.drew_integers |= any(options > 2 for _, options in path.taken)
        if doubt is not None:
            raise Undecided(doubt)
        if failure is not None and not ran:
            raise failure
        return None

    def _along(self, path: Path, binding: Binding, stepwise: bool) -> str | None:
        first = Identities(None, path, self._signatures, stepwise)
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
            # A path decides an offset without regard to the range that was asserted for it.
            if first.assertions and any(options > 2 for _, options in path.taken):
                raise _MayBeRuledOut(f"only the first program runs: {error}") from None
            return f"only the first program runs: {error}"
        self.visited.update(*[runner.machine.visited for runner in self._runners])
        self.filled.update(*[runner.machine.filled for runner in self._runners])
        self.compared.update(i for i, each in enumerate(expected) if each.defined.any())
        self.met_effects |= bool(first.effects or first.assertions)
        computed = {}
        for position, (one, other) in enumerate(zip(expected, found, strict=True)):
            if (difference := self._first_mismatch(position, one, other, _same)) is None:
                continue
            # Other arithmetic may give the same numbers. Other movement of the data may not.
            if moved := self._first_mismatch(position, one, other, _same_or_computed):
                return moved
            computed[position] = difference
        steps = first.steps + second.steps
        differ = computed or _observed(first) != _observed(second)
        if differ and not stepwise and 0 < steps <= _WORK_FOR_STEPS:
            raise _FoldsDiffer
        if differ and self._lowered and first.met_unknown:
            raise Undecided("it has ops whose meaning is not known")
        if difference := self._other_effects(first, second):
            return difference
        mixed = self._watchers[0].mixed if self._watchers else None
        if not computed:
            self._check_races(first, binding, expected)
            self._check_other_terms(mixed, first, binding)
            return None
        if first.met_unknown or second.met_unknown:
            if first.arithmetic == second.arithmetic:
                return next(iter(computed.values()))
            raise Undecided(
                "the arithmetic differs, and ops of unknown meaning cannot run on numbers"
            )
        sizes = {each: int(np.count_nonzero(expected[each].defined)) for each in computed}
        arithmetic = frozenset(first.arithmetic), frozenset(second.arithmetic)
        self.by_numbers = self.by_numbers or self._result(min(computed))
        if difference := self._on_numbers(binding, sizes, arithmetic, steps):
            return difference
        self._check_races(first, binding, found)
        self._check_other_terms(mixed, first, binding)
        return None

    def _check_other_terms(
        self, mixed: Operation | None, run: Identities, binding: Binding
    ) -> None:
        """Compiled code leaves out the undefined terms of a total, so the others have to agree."""
        if mixed is None:
            return
        self.read_holes = True
        first = Identities(None, run.path, self._signatures, run.stepwise)
        second = Identities(first)
        for watcher in self._watchers:
            watcher.marks_holes = True
        try:
            expected = self._run(0, first, binding, argument_identities)
            found = self._run(1, second, binding, argument_identities)
        finally:
            for watcher in self._watchers:
                watcher.marks_holes = False
        pairs = enumerate(zip(expected, found, strict=True))
        if any(self._first_mismatch(i, *both, _same) for i, both in pairs) or _observed(
            first
        ) != _observed(second):
            raise Undecided(
                f"{located(mixed)} reads undefined elements, which compiled code leaves out, "
                "and the total of the others may differ"
            )

    def _check_races(self, first: Identities, binding: Binding, expected: list[Tensor]) -> None:
        """The second program has to give its results in another order of its iterations too."""
        machine = self._runners[1].machine
        if not any(op.regions[0].block in machine.visited for op in self._parallel):
            return
        machine.backwards = True
        try:
            found = self._run(1, Identities(first), binding, argument_identities)
        finally:
            machine.backwards = False
        for position, (one, other) in enumerate(zip(expected, found, strict=True)):
            if self._first_mismatch(position, one, other, _same):
                raise Undecided(
                    f"{self._result(position)} of the second program depends on the order "
                    "in which the iterations of an scf.forall run"
                )

    def _other_effects(self, first: Identities, second: Identities) -> str | None:
        computes_alike = first.arithmetic == second.arithmetic
        if first.assertions != second.assertions:
            if computes_alike or not (first.assertions and second.assertions):
                return "other conditions are asserted"
            raise Undecided("the conditions that are asserted are computed differently")
        old, new = ([effect.digest for effect in run.effects] for run in (first, second))
        if old == new:
            return None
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
        self, binding: Binding, sizes: dict[int, int], arithmetic: Hashable, steps: int
    ) -> str | None:
        """`sizes` has the results to compare. All kinds are drawn when other code has run."""
        needed = self._blocks()
        # numpy's sums are much faster but round otherwise, so they only look for a lead.
        is_quick = steps > _WORK_FOR_STEPS and self.tolerance is None
        domains = [Numbers()] * is_quick + [InOrder(self._deadline)]
        count = self._drawn[arithmetic, needed] + 1
        turns = min(_ENOUGH_NUMBERS // min(sizes.values()) + 1, _MOST_TURNS)
        kinds = KINDS * turns if count == 1 else (*KINDS[:2], KINDS[count % len(KINDS)])
        draws = [(kind, count + position) for position, kind in enumerate(kinds)]
        drawn = [
            (self._shapes[each.index], element_of(each))
            for each in self.before.args
            if not scalar_name(each, each.index)
        ]
        draws += [("swept", turn) for turn in range(self._draws.sweep(drawn) if count == 1 else 0)]
        seen, unseen = set[Block](), set(sizes)
        # Few drawn integers are in range as indices, so each draw is also made with ones that are.
        rooms = index_arguments(self.before, reachable_ops(self.before))
        for (kind, turn), room in product(draws, [rooms, {}] if rooms else [rooms]):
            make = partial(self._drawn_argument, kind, turn, room)
            try:
                for domain in domains:
                    if not (
                        difference := self._other_numbers(domain, binding, make, sizes, unseen)
                    ):
                        break
                else:
                    return difference
            except Inadmissible:
                continue
            seen |= self._blocks()
        if count == 1 and (missed := needed - seen):
            where = min(location_of(op) for block in missed if (op := block.first_op))
            raise Undecided(f"the arithmetic differs, and no numbers drawn led to {where}")
        if count == 1 and unseen:
            raise Undecided(f"the arithmetic differs, and result {min(unseen)} was always NaN")
        self._drawn[arithmetic, needed] = count
        return None

    def _drawn_argument(
        self, kind: str, turn: int, rooms: dict[int, int], position: int, shape: Shape
    ) -> Array:
        drawn = self._draws(kind, turn, position, shape, element_of(self.before.args[position]))
        return as_indices(drawn, rooms[position]) if position in rooms else drawn

    def _other_numbers(
        self,
        domain: Numbers,
        binding: Binding,
        make: _Maker,
        results: Iterable[int],
        unseen: set[int],
    ) -> str | None:
        """Takes the results that are not all NaN out of `unseen`."""
        runs: list[list[Tensor]] = []
        try:
            runs.extend(self._run(side, domain, binding, make) for side in (0, 1))
        except (Inadmissible, TooLarge) as error:
            if isinstance(error, TooLarge) or not runs:
                raise
            return f"only the first program runs: {error}"
        except TileError as error:
            _, location, message = error.diagnostic
            raise Undecided(f"the arithmetic differs, but at {location}, {message}") from None
        agree = same_numbers if self.tolerance is None else self.tolerance.admits
        for each in results:
            one, other = runs[0][each], runs[1][each]
            unseen -= {each} if (one.defined & (one.data == one.data)).any() else set()
            if found := self._first_mismatch(
                each, one, other, lambda a, b: agree(a.numpy(), b.numpy()), str
            ):
                return found
        return None

    def _result(self, position: int) -> str:
        section = self.section
        return f"result {position}" if section is None else _name(section.outputs[position])

    def _first_mismatch(
        self,
        position: int,
        one: Tensor,
        other: Tensor,
        same: Callable[[Tensor, Tensor], Any],
        show: Callable[[Array], str] | None = None,
    ) -> str | None:
        name = self._result(position)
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
            f"argument {position}" if self.section is None else _name(self.section.inputs[position])
        )
        return f"element {index} of {source}"


def _name(value: SSAValue) -> str:
    where = f" at {location_of(value.owner)}" if isinstance(value.owner, Operation) else ""
    return (f"%{value.name_hint}" if value.name_hint else "the value") + where


def _observed(run: Identities) -> Hashable:
    return frozenset(run.assertions), tuple([effect.digest for effect in run.effects])


def _same(one: Tensor, other: Tensor) -> Any:
    return as_identities(one.data) == as_identities(other.data)


def _same_or_computed(one: Tensor, other: Tensor) -> Any:
    a, b = as_identities(one.data), as_identities(other.data)
    return (a == b) | (a >= COMPUTED) | (b >= COMPUTED)
