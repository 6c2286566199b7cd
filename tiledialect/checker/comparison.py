"""Checks that a second program is equivalent to a first, by a test or by a proof."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from math import inf

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation

from tiledialect import shapes
from tiledialect.analysis.admissible import Fit, fits_of, symbol_ranges
from tiledialect.analysis.calls import (
    entry_function,
    entry_points,
    functions,
    reachable_ops,
    symbol_path,
)
from tiledialect.analysis.symbols import check_known
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.checker.draws import ORDINARY_KINDS
from tiledialect.checker.elided import with_elided_numbered
from tiledialect.checker.padding import find_mixing
from tiledialect.checker.poison import is_reassociated
from tiledialect.checker.runs import Runs, located
from tiledialect.checker.sections import sections
from tiledialect.checker.signatures import outside_functions, structure
from tiledialect.checker.testing import Test, work
from tiledialect.checker.tolerance import Stated, Tolerance
from tiledialect.checker.verdict import OUTSIDE_FUNCTIONS, Comparison, NoElement, Undecided
from tiledialect.diagnostics import TileError
from tiledialect.interpreter.bindings import BindingSpace
from tiledialect.interpreter.deadline import Deadline, OutOfTime
from tiledialect.limits import CHECK_SECONDS
from tiledialect.runtime.faults import TooLarge
from tiledialect.shapes import ShapeError
from tiledialect.symbolic.expr import Binding, Symbol
from tiledialect.tensors import element_of, is_tensor, shape_of, space_of

_WORK_FOR_WHOLE_PROGRAM = 30_000_000
_WORK_TO_CONFIRM = 500_000_000
_WORK_TO_PREFER_A_PROOF = 100_000_000
_WORK_PER_SECOND = 30_000_000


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


class _Check:
    def __init__(
        self,
        before: FuncOp,
        after: FuncOp,
        seed: int,
        symbols: Mapping[str, int],
        lowered: bool,
        tolerance: Tolerance | None = None,
    ) -> None:
        self._tolerance = tolerance
        self._before, self._after, self._seed = before, after, seed
        self._symbols, self._lowered = symbols, lowered
        self._ops = reachable_ops(before), reachable_ops(after)
        self._fixed = [Fit(Symbol(name) - value, 0) for name, value in symbols.items()]

    @cached_property
    def _runs(self) -> Runs:
        space = BindingSpace(self._before, self._ops[0] + self._ops[1], self._fixed)
        return Runs(
            self._before,
            self._after,
            space,
            self._seed,
            lowered=self._lowered,
            tolerance=self._tolerance,
        )

    def unknown_end(self) -> Operation | None:
        ends = [op for ops in self._ops for op in ops if not op.next_op and not op.successors]
        own = [op for op in ends if isinstance(op.parent_op(), FuncOp)]
        return next((op for op in own if not isinstance(op, ReturnOp)), None)

    def _total_over_holes(self, deadline: Deadline) -> str | None:
        """Only a run of the whole compares what compiled code makes of it."""
        if self._lowered:
            return None
        names = {name: n for name, n in self._symbols.items() if name in self._runs.space.names}
        mixing = find_mixing(self._before, names, deadline.left, with_loops=False)
        return f"{located(mixing.op)}: {mixing.problem}" if mixing else None

    def by_proof(self, deadline: Deadline) -> Comparison:
        space = self._runs.space
        space.deadline = deadline
        if structure(self._before) == structure(self._after):
            if not space.violations(space.fullest()):
                return Comparison(sections=0, proved=True)
        if find_spec("islpy") is None:
            return Comparison("cannot prove it: the package islpy is not installed", undecided=True)
        from tiledialect.checker.proof.prover import Proved, prove

        found = prove(self._before, self._after, space, self._symbols, self._lowered, deadline)
        if isinstance(found, Proved):
            if doubt := self._total_over_holes(deadline):
                return Comparison(f"cannot prove it: {doubt}", undecided=True)
            return Comparison(proved=True, bounded=found.bounded)
        if isinstance(found, str):
            return Comparison(f"cannot prove it: {found}", undecided=True)
        return self._confirmed(*found, deadline)

    def _confirmed(
        self, binding: Binding, difference: str, is_certain: bool, deadline: Deadline
    ) -> Comparison:
        space, doubt = self._runs.space, "nor run it"
        at = f"at {space.describe(binding)}, " if binding else ""
        length = max([1, *[binding[name] for name in space.labels]])
        try:
            if work(self._runs.ops, length) > _WORK_TO_CONFIRM:
                raise OutOfTime
            if seen := self._runs.difference(binding, deadline):
                return Comparison(f"{at}{seen} (confirmed by running)", tried=1)
            doubt = "though a run there agrees"
        except (TooLarge, OutOfTime):
            # Another order of the same ops may be within a tolerance.
            if is_certain and self._tolerance is None:
                return Comparison(f"{at}{difference} (too large to confirm by running)")
        except (TileError, Undecided):
            doubt = "and a run does not decide"
        return Comparison(f"cannot prove it, {doubt}: {at}{difference}", undecided=True)

    def _by_sections(self, deadline: Deadline) -> Comparison | None:
        # Each name takes runs of its own.
        affordable = _WORK_FOR_WHOLE_PROGRAM / max(work(self._ops[0]), 1)
        is_large = not self._lowered and (
            affordable < 1 or affordable < len(self._runs.space.names)
        )
        if not is_large or (parts := sections(*self._ops)) is None:
            return None
        if parts and self._total_over_holes(deadline):
            return None
        outcome, proofs, has_compared = Comparison(sections=len(parts)), 0, False
        ranges = symbol_ranges(fits_of(self._before, ValidShapes()) + self._fixed)
        known = [
            Fit(Symbol(n) - int(lo), Symbol(n) if hi == inf else int(hi - lo))
            for n, (lo, hi) in ranges.items()
            if "?" not in n
        ]
        for position, part in enumerate(parts):
            deadline.report(position / len(parts))
            if outcome.passed:
                space = BindingSpace(part.before, all_ops(part.before) + all_ops(part.after), known)
                space.deadline = quiet = Deadline(deadline.left)
                runs = Runs(part.before, part.after, space, self._seed, part)
                test = Test(runs, self._seed)
                if test.needed_work > _WORK_TO_PREFER_A_PROOF:
                    # It knows no bounds of the symbols, so what it refutes does not count.
                    alone = _Check(part.before, part.after, self._seed, self._symbols, False)
                    if (proof := alone.decided_by_proof(quiet.share(0.5))) and proof.proved:
                        proofs += 1
                        outcome.bounded |= proof.bounded
                        continue
                test.run(outcome, quiet, len(parts))
                has_compared |= bool(runs.compared)
        outcome.proved = proofs == len(parts)
        return outcome if has_compared or proofs or outcome.proved or not outcome.passed else None

    def decided_by_proof(self, deadline: Deadline) -> Comparison | None:
        with suppress(OutOfTime):
            if not (outcome := self.by_proof(deadline)).undecided:
                return outcome
        return None

    def _by_numbers(self, deadline: Deadline) -> Comparison:
        self._runs.space.deadline, outcome = deadline, Comparison()
        if structure(self._before) == structure(self._after):
            return self.by_proof(deadline)
        try:
            Test(self._runs, self._seed).run(outcome, deadline, len(ORDINARY_KINDS))
        except Undecided as error:
            return replace(outcome, difference=str(error), undecided=True)
        return outcome

    def by_test(self, deadline: Deadline) -> Comparison:
        """A proof stands in where runs would take long, or leave something unseen."""
        by_sections = None
        if self._runs.reassociated and self._tolerance is not None:
            return self._by_numbers(deadline)
        with suppress(Undecided, TooLarge):
            by_sections = self._by_sections(deadline)
        if by_sections and by_sections.passed:
            return by_sections
        # A section may differ in what no result depends on, so the whole has the last word.
        self._runs.space.deadline, outcome = deadline, Comparison()
        test = Test(self._runs, self._seed)
        is_slow = test.needed_work > _WORK_TO_PREFER_A_PROOF
        try:
            if not is_slow:
                with suppress(Undecided, TileError):
                    test.run_needed(outcome, deadline.share(0.2))
        except OutOfTime:
            is_slow = True
        if proves_first := is_slow and by_sections is None:
            # No time is kept for runs that would not end in it.
            may_end = test.needed_work < 0.4 * deadline.left * _WORK_PER_SECOND
            if proof := self.decided_by_proof(deadline.share(0.6) if may_end else deadline):
                return proof
        try:
            test.run(outcome, deadline)
        except (Undecided, TileError, OutOfTime) as error:
            if by_sections is not None:
                return by_sections
            if not proves_first and isinstance(error, Undecided | TooLarge):
                proof = self.decided_by_proof(deadline)
                # The prover takes a sum over undefined elements for an element. A run knows better.
                is_vacuous = isinstance(error, NoElement) and proof and proof.sections != 0
                if proof and not (proof.passed and is_vacuous):
                    return proof
            if isinstance(error, Undecided):
                return replace(outcome, difference=str(error), undecided=True)
            raise
        # A fault may need two rare values at once.
        is_open = self._runs.space.are_few(outcome.tried + outcome.skipped)
        is_close = outcome.tolerance is not None
        if outcome.passed and (is_open or is_close) and not proves_first:
            proof = self.decided_by_proof(deadline.share(0.25))
            if proof and (is_close or not proof.passed):
                return proof
        return by_sections if by_sections and outcome.passed and outcome.untried else outcome


def compare_functions(
    before: FuncOp,
    after: FuncOp,
    seed: int = 0,
    symbols: Mapping[str, int] = {},
    *,
    lowered: bool = False,
    prove: bool = False,
    tolerance: Tolerance | None = None,
    deadline: Deadline | None = None,
) -> Comparison:
    """Raises TileError if there is no admissible binding, or the first function cannot run.

    A `lowered` function has no valid shapes and no memory spaces, and takes symbols as arguments.
    """
    if difference := _signature_difference(before, after, lowered):
        return Comparison(difference)
    check = _Check(before, after, seed, symbols, lowered, tolerance)
    if (end := check.unknown_end()) and structure(before) != structure(after):
        return Comparison(f"{located(end)} ends a function, in some unknown way", undecided=True)
    old, new = (list(filter(is_reassociated, reachable_ops(each))) for each in (before, after))
    if new and not old and (prove or tolerance is None):
        return Comparison(
            f"{located(new[0])} is reassociated, so the rounding differs; "
            "--tolerance, without a proof, would judge by drawn numbers, as `close`",
            undecided=True,
        )
    deadline = deadline or Deadline(CHECK_SECONDS)
    try:
        return check.by_proof(deadline) if prove else check.by_test(deadline)
    except OutOfTime:
        if not prove and structure(before) == structure(after):
            return Comparison(sections=0, proved=True)
        what = "proof" if prove else "test"
        return Comparison(f"the {what} needs more time than --time-limit gives", undecided=True)


def compare(
    before: ModuleOp,
    after: ModuleOp,
    *,
    entry: str | None = None,
    seed: int = 0,
    symbols: Mapping[str, int] = {},
    prove: bool = False,
    tolerance: Stated | None = None,
    time_limit: float = CHECK_SECONDS,
    progress: Callable[[float], object] | None = None,
) -> Comparison:
    """Compares `entry`, or else every entry point, of verified modules. `symbols` stay fixed.

    With `prove`, only a proof counts as equivalent. `time_limit` is in seconds, for all of it.
    """
    deadline = Deadline(time_limit, progress)
    within = None if tolerance is None else Tolerance.of(tolerance)
    check_known(all_ops(before) + all_ops(after), symbols)
    try:
        before, after = with_elided_numbered(before, after)
    except Undecided as reason:
        return Comparison(str(reason), undecided=True)
    firsts = entry_points(before) if entry is None else []
    firsts = firsts or [entry_function(before, entry)]
    seconds = {symbol_path(function): function for function in functions(after)}
    outcomes = []
    for first in firsts:
        second = seconds.get(symbol_path(first))
        if second is None and firsts[1:]:
            return Comparison(f"the second program has no @{first.sym_name.data}")
        second = second or entry_function(after, entry)
        outcome = compare_functions(
            first, second, seed, symbols, prove=prove, tolerance=within, deadline=deadline
        )
        if outcome.difference is not None and firsts[1:]:
            outcome.difference = f"in @{first.sym_name.data}, {outcome.difference}"
        if not outcome.passed and not outcome.undecided:
            return outcome
        outcomes.append(outcome)
    if entry is None and outside_functions(before) != outside_functions(after):
        return Comparison(OUTSIDE_FUNCTIONS, undecided=True)
    if doubts := [outcome for outcome in outcomes if outcome.undecided or not outcomes[1:]]:
        return doubts[0]
    return Comparison(
        tried=sum(outcome.tried for outcome in outcomes),
        skipped=sum(outcome.skipped for outcome in outcomes),
        untried=sum(outcome.untried for outcome in outcomes),
        sections=sum(outcome.sections or 0 for outcome in outcomes) or None,
        drew_integers=any(outcome.drew_integers for outcome in outcomes),
        read_holes=any(outcome.read_holes for outcome in outcomes),
        empty=sum(outcome.empty for outcome in outcomes),
        bounded=any(outcome.bounded for outcome in outcomes),
        tolerance=None if all(outcome.equivalent for outcome in outcomes) else within,
        is_reassociated=any(outcome.is_reassociated for outcome in outcomes),
        proved=all(outcome.proved for outcome in outcomes),
    )
