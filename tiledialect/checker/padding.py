"""Finds a reduction that reads undefined elements together with data.

`Holes` finds the reductions that might. Runs of the interpreter, which knows what is defined, then
tell which do. Where the bindings are too many to run, isl solves for those that matter.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import islice
from math import prod
from typing import NamedTuple

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.interpreter import PythonValues
from xdsl.ir import Operation

from tiledialect.analysis.admissible import Fit
from tiledialect.analysis.calls import reachable_ops
from tiledialect.analysis.holes import Holes, accumulators_of, reduces
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.symbols import named_symbols, stated_dims
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.diagnostics import TileError
from tiledialect.interpreter.bindings import BindingSpace, scalar_name
from tiledialect.interpreter.deadline import Deadline
from tiledialect.interpreter.machine import Machine
from tiledialect.interpreter.mixing import Watcher
from tiledialect.interpreter.numbers import Numbers
from tiledialect.interpreter.run import Runner
from tiledialect.limits import CHECK_SECONDS
from tiledialect.runtime.elements import Array, dtype_of
from tiledialect.runtime.faults import Fault, Inadmissible, TooLarge
from tiledialect.runtime.tensors import Tensor
from tiledialect.symbolic.expr import Binding, Symbol, evaluate
from tiledialect.tensors import element_of

_MOST_BINDINGS = 48
# A step is an op or an iteration that runs, or so many elements that an op reads.
_MOST_STEPS = 100_000
_ELEMENTS_PER_STEP = 2**14
# Holes that are only not ruled out are common in tiled programs, and are worth less time.
_SHARE_FOR_A_GUESS = 0.1


class Mixing(NamedTuple):
    op: Operation
    problem: str


class _AnyNumbers(Numbers):
    """What is defined does not depend on the data, so nothing stops the run."""

    def require(self, op: Operation, condition: Array) -> None:
        pass

    def unknown(self, machine: Machine, op: Operation, operands: Sequence[Tensor]) -> list[Tensor]:
        shapes = machine.result_shapes(op, operands)
        return [
            Tensor.of(np.zeros([n or 0 for n in shape or ()], dtype_of(element_of(result))))
            for shape, result in zip(shapes, op.results, strict=True)
        ]


class _ThriftyWatcher(Watcher):
    steps = 0

    def _spend(self, op: Operation, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise TooLarge.at(op, "the search for padding is past its limit")

    def count_iterations(self, iterations: int) -> None:
        self._spend(self.module, iterations)

    def run_op(self, op: Operation, inputs: PythonValues = ()) -> PythonValues:  # type: ignore[override]
        self._spend(op, 1 + sum(each.data.size for each in inputs) // _ELEMENTS_PER_STEP)
        return super().run_op(op, inputs)


def _samples(space: BindingSpace) -> Iterator[Binding]:
    """Edge values of each symbol alone take turns with combinations."""
    needed, further = space.plan(seed=0)
    alone = [way for ways in needed for way in ways[:2]]
    turns = sorted([*enumerate(alone), *enumerate(further)], key=lambda pair: pair[0])
    distinct = {tuple(sorted(binding.items())): binding for _, binding in turns}
    return (binding for binding in distinct.values() if not space.violations(binding))


class _Runs:
    def __init__(
        self, function: FuncOp, space: BindingSpace, suspects: Collection[Operation], steps: int
    ) -> None:
        self._space, self._runner = space, Runner(function, machine=_ThriftyWatcher)
        assert isinstance(self._runner.machine, _ThriftyWatcher)
        self._watcher = self._runner.machine
        self._watcher.suspects, self._watcher.steps = suspects, steps
        self.ran: set[Operation] = set()
        self.have_ended = True

    def _arguments(self, binding: Binding) -> list[Array]:
        function = self._runner.function
        shapes = [[evaluate(n, binding) for n in shape] for shape in self._space.argument_shapes]
        self._watcher.reserve(function, (sum(map(prod, shapes)),))
        numbers = [binding.get(scalar_name(a, i) or "", 0) for i, a in enumerate(function.args)]
        return [
            np.broadcast_to(np.array(number).astype(dtype_of(element_of(argument))), shape)
            for number, argument, shape in zip(numbers, function.args, shapes, strict=True)
        ]

    def mixing(self, bindings: Iterable[Binding]) -> Mixing | None:
        for binding in bindings:
            try:
                self._runner(_AnyNumbers(), binding, partial(self._arguments, binding))
            except Inadmissible:
                continue
            except (TileError, Fault):
                self.have_ended = False
            if (op := self._watcher.mixed) is not None:
                at = f" at {self._space.describe(binding)}" if binding else ""
                return Mixing(op, f"it reduces undefined elements together with data{at}")
            if not self.have_ended:
                break
            self.ran.update(self._watcher.totals)
        return None


def suspects_in(ops: Sequence[Operation], evident: bool = False) -> list[Operation]:
    """The reductions, and the loops with an accumulator, that may read a hole."""
    if not any(accumulators_of(op) or reduces(op) for op in ops):
        return []
    return list(Holes(ops, ValidShapes(), evident).reductions)


def find_mixing(
    function: FuncOp,
    symbols: Mapping[str, int] = {},
    seconds: float = CHECK_SECONDS,
    with_loops: bool = True,
) -> Mixing | None:
    """Also one whose holes are evident, and that could be neither confirmed nor cleared."""
    ops = reachable_ops(function)
    suspects = [op for op in suspects_in(ops) if with_loops or not Loop.of(op)]
    if not suspects:
        return None
    evident = [op for op in suspects_in(ops, evident=True) if op in suspects]
    space = BindingSpace(function, ops, [Fit(Symbol(n) - v, 0) for n, v in symbols.items()])
    # A tile loop takes its length from one of several `?` axes that must be equal. Nothing says so
    # any more, and a run at other sizes would show a gap.
    if not evident and space.labels and any(map(Loop.of, ops)):
        if not any(named_symbols(dim) for op in ops for dim in stated_dims(op)):
            return None
    share = 1 if evident else _SHARE_FOR_A_GUESS
    new_runs = partial(_Runs, function, space, set(suspects), int(_MOST_STEPS * share))
    runs, are_all = new_runs(), space.size <= _MOST_BINDINGS
    if found := runs.mixing(space.every() if are_all else islice(_samples(space), _MOST_BINDINGS)):
        return found
    cleared = runs.ran if are_all and runs.have_ended else set()
    if (evident or space.names) and not cleared.issuperset(suspects) and find_spec("islpy"):
        from tiledialect.checker.proof.holes import mixing_bindings

        solved = mixing_bindings(function, space, symbols, suspects, Deadline(seconds * share))
        doubts = {tuple(each.items()): each for each in solved or () if each is not None}
        if found := new_runs().mixing(doubts.values()):
            return found
        cleared |= {op for op, each in zip(suspects, solved or (), strict=False) if each is None}
    problem = "it may reduce undefined elements together with data, and no run could tell"
    # What a loop makes of a hole is undefined in any case, so a mere doubt does not count.
    doubtful = [op for op in evident if op not in cleared and not Loop.of(op)]
    return Mixing(doubtful[0], problem) if doubtful else None
