"""Compares two functions binding by binding, and makes sure that nothing stayed unseen."""

from collections import Counter
from collections.abc import Container, Hashable, Sequence
from functools import cache, partial
from itertools import product
from math import prod

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.analysis.calls import reachable_ops
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.sizes import Sizes
from tiledialect.analysis.walks import defined_values
from tiledialect.checker.arguments import other_expression
from tiledialect.checker.poison import promises
from tiledialect.checker.runs import Runs, located
from tiledialect.checker.signatures import arithmetic
from tiledialect.checker.verdict import NO_ELEMENT, Comparison, NoElement, Undecided
from tiledialect.compute_ops import MatmulOp
from tiledialect.diagnostics import TileError
from tiledialect.interpreter.deadline import Deadline, OutOfTime
from tiledialect.limits import MAX_PATHS
from tiledialect.ops import AssembleOp
from tiledialect.runtime.faults import Inadmissible, TooLarge
from tiledialect.symbolic.expr import Binding, constants, evaluate
from tiledialect.tensors import element_kind, element_of, is_tensor, shape_of

# Work is counted in elements. An op costs about as much time as this many of them.
_WORK_PER_OP = 5_000
_WORK_FOR_FURTHER_BINDINGS = 500_000_000


def work(ops: Sequence[Operation], length: int = 1) -> int:
    """Of one run, roughly, if each `?` axis has that length."""

    def shape(value: SSAValue) -> list[int]:
        return [length if size is None else size for size in shape_of(value) or ()] or [1]

    total, sizes, times = 0, Sizes(), dict[Operation | None, int]()
    for op in ops:
        times[op] = times.get(op.parent_op(), 1)
        for counter in loop.counters if (loop := Loop.of(op)) else ():
            known = constants(sizes.range_of(counter))
            times[op] *= max((known[1] - known[0]) // max(known[2], 1), 1) if known else 1
        values = op.operands[:1] if isinstance(op, AssembleOp) else op.results
        values = op.args if isinstance(op, FuncOp) else values
        is_matmul = isinstance(op, MatmulOp) or (op.name.endswith("matmul") and op.operands)
        depth = shape(op.operands[0])[-1] // 64 + 1 if is_matmul else 1
        # The tiles of a loop add up to its result, which is counted.
        elements = sum(prod(shape(value)) for value in values) if times[op] == 1 or loop else 0
        total += times[op] * _WORK_PER_OP + depth * elements
    return total


class Test:
    def __init__(self, runs: Runs, seed: int) -> None:
        self._runs, self._space = runs, runs.space
        self._needed, self._further = self._space.plan(seed)
        self._work_at = cache(partial(work, runs.ops))
        self._admissible: dict[tuple[int, ...], bool] = {}
        self._failure: tuple[Binding, Inadmissible] | None = None

    def _at(self, binding: Binding) -> str:
        return f"at {self._space.describe(binding)}, " if binding else ""

    def _work(self, binding: Binding) -> int:
        return self._work_at(max([1, *[binding[name] for name in self._space.labels]]))

    @property
    def needed_work(self) -> int:
        return sum(self._work(ways[0]) for ways in self._needed)

    def _try(self, binding: Binding, outcome: Comparison, deadline: Deadline) -> bool:
        """Whether it is admissible. A difference goes to `outcome`."""
        if (key := tuple(binding.values())) in self._admissible:
            return self._admissible[key]
        deadline.check()
        visited = len(self._runs.visited)
        try:
            # The first is run in any case, to learn why it fails.
            if fits := not (self._admissible and self._space.violations(binding)):
                if (difference := self._runs.difference(binding, deadline)) is not None:
                    outcome.difference = self._at(binding) + difference
        except Inadmissible as error:
            fits, self._failure = False, self._failure or (binding, error)
        # Code that has run for the first time may depend on the other names too.
        if 0 < visited < len(self._runs.visited) and self._space.are_few(0):
            self._needed += self._space.around(binding)
        self._admissible[key] = fits
        outcome.tried, outcome.skipped = outcome.tried + fits, outcome.skipped + (not fits)
        return fits

    def run_needed(self, outcome: Comparison, deadline: Deadline) -> None:
        """Adds to `outcome`. Called again, it goes on where it has stopped."""
        doubt: Exception | None = None
        for position, ways in enumerate(self._needed):
            deadline.report(position / len(self._needed))
            for binding in ways:
                try:
                    if self._try(binding, outcome, deadline):
                        break
                except TooLarge as error:
                    reason = f"{self._at(binding)}it cannot run: {error.diagnostic.message}"
                    doubt = doubt or (Undecided(reason) if outcome.tried else error)
                    break
                except Undecided as unseen:
                    doubt = doubt or Undecided(f"{self._at(binding)}{unseen}")
                    break
            if not outcome.passed:
                return
        if doubt is not None:
            raise doubt

    def run(self, outcome: Comparison, deadline: Deadline, share: int = 1) -> None:
        """Further bindings get a `share`th of their budget."""
        self.run_needed(outcome, deadline)
        self._try_further(outcome, deadline.share(0.5), _WORK_FOR_FURTHER_BINDINGS // share)
        self.run_needed(outcome, deadline)
        self._try_products(outcome, deadline)
        if outcome.passed:
            self._check_coverage()
            self._check_elements(outcome)
            self._check_flags()
            self._check_arithmetic(outcome)
            self._check_steering(outcome)
            outcome.read_holes |= self._runs.read_holes
            outcome.drew_integers |= self._runs.drew_integers

    def _try_further(self, outcome: Comparison, deadline: Deadline, budget: int) -> None:
        further = {tuple(binding.values()): binding for binding in self._further}
        for key, binding in further.items():
            if key in self._admissible or not outcome.passed:
                continue
            try:
                if budget < 0 or (cost := self._work(binding)) > budget:
                    raise OutOfTime
                budget -= cost * self._try(binding, outcome, deadline.share(0.1))
            except (TooLarge, OutOfTime):
                outcome.untried += 1

    def _always_empty(self) -> Operation | None:
        """An op that ran, but never gave an element of a tensor that can hold some."""
        for op in self._runs.ops:
            for value in defined_values(op):
                shape, block = shape_of(value) or (), value.owner
                ran = (block if isinstance(block, Block) else op.parent) in self._runs.visited
                if ran and None in shape and 0 not in shape and value not in self._runs.filled:
                    return op
        return None

    def _try_products(self, outcome: Comparison, deadline: Deadline) -> None:
        """Where only empty tensors fit so far, an axis may have to hold all of another argument."""
        space = self._space
        for length in (2, 1) if space.labels and self._always_empty() else ():
            base = {**space.fullest(), **dict.fromkeys(space.labels, length)}
            counts = {evaluate(prod(shape), base) for shape in space.argument_shapes}
            for name, count in product(space.labels, sorted(counts)):
                if not outcome.passed or not self._always_empty():
                    return
                self._try(base | {name: count}, outcome, deadline)

    def _check_coverage(self) -> None:
        if not any(self._admissible.values()):
            assert self._failure is not None
            binding, (_, location, message) = self._failure[0], self._failure[1].diagnostic
            among = len(self._admissible)
            raise TileError(
                location, f"found no admissible binding among {among}: {self._at(binding)}{message}"
            )
        runs = self._runs
        steered = self._space.landmarks.steered | runs.by_data.steered
        if not runs.paths.are_all:
            raise Undecided(f"data may take more paths than the limit of {MAX_PATHS}")
        for op in runs.ops:
            if op in steered and op.parent in runs.visited:
                blocks = [block for region in op.regions for block in region.blocks]
                choices = [(op, False), (op, True)] * (op.name == "arith.select")
                if not runs.visited.issuperset([*blocks, *op.successors, *choices]):
                    raise Undecided(f"no binding that was tried runs each part of {located(op)}")

    def _check_elements(self, outcome: Comparison) -> None:
        runs = self._runs
        if op := self._always_empty():
            raise Undecided(f"no binding that was tried gives {located(op)} an element")
        empty = sorted(set(range(len(runs.before.function_type.outputs))) - runs.compared)
        if not empty or runs.section is not None:
            return
        if not runs.compared and not runs.met_effects:
            raise NoElement(f"no element was compared: {NO_ELEMENT}")
        # Another binding, which was not found, may give it some.
        if self._space.names:
            raise Undecided(f"no element of result {empty[0]} was compared")
        outcome.empty = len(empty)

    def _check_flags(self) -> None:
        """A new flag may be broken by numbers that were not drawn, or at another binding."""
        runs = self._runs
        old, new = (
            [op for op in reachable_ops(each) if promises(op)] for each in (runs.before, runs.after)
        )
        added: Container[Hashable]
        if runs.by_numbers is not None:
            added = Counter(map(arithmetic, new)) - Counter(map(arithmetic, old))
        elif self._space.names:
            # Not counted, since tiles repeat an op.
            added = set(map(arithmetic, new)) - set(map(arithmetic, old))
        else:
            return
        if op := next((op for op in new if arithmetic(op) in added), None):
            flags = " and ".join(sorted(promises(op)))
            raise Undecided(f"{located(op)} has {flags}, and no numbers show where that fails")

    def _check_steering(self, outcome: Comparison) -> None:
        is_by_numbers = self._runs.reassociated and self._runs.tolerance is not None
        if len(self._admissible) >= self._space.size or is_by_numbers:
            return
        for op in self._runs.unseen_steps():
            gives_floats = op.results and all(
                not is_tensor(each) and element_kind(element_of(each)) == "float"
                for each in op.results
            )
            if not gives_floats or self._runs.tolerance is None:
                raise Undecided(
                    f"{located(op)} computes with a size, a position or an integer argument in a "
                    "way that no choice of bindings covers, and no proof was found"
                )
            outcome.tolerance = self._runs.tolerance

    def _check_arithmetic(self, outcome: Comparison) -> None:
        """Numbers that agree count only within the user's tolerance."""
        runs = self._runs
        if runs.by_numbers is not None:
            reason = f"the arithmetic of {runs.by_numbers} differs"
        elif op := other_expression(runs.before, runs.after):
            reason = f"{located(op)} takes other arithmetic on an integer argument"
        else:
            return
        if runs.tolerance is None:
            raise Undecided(
                f"{reason}. The numbers drawn agree, but others may not; "
                "--tolerance would judge by the drawn ones alone, as `close`"
            )
        outcome.tolerance, outcome.is_reassociated = runs.tolerance, bool(runs.reassociated)
