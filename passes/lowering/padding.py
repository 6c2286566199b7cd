"""Refuses a reduction that would add padding to data: upstream has no undefined elements.

`Holes` finds the reductions that might. Runs of the interpreter, which knows what is defined,
then tell which do.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from math import prod

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.interpreter import PythonValues
from xdsl.ir import Operation

from tiledialect.analysis.calls import entry_points
from tiledialect.analysis.holes import Holes, reads_of
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.compute_ops import ComputeOp
from tiledialect.diagnostics import TileError
from tiledialect.geometry import Box
from tiledialect.interfaces import name_of
from tiledialect.interpreter.bindings import BindingSpace, named_symbols, scalar_name, stated_dims
from tiledialect.interpreter.machine import Machine
from tiledialect.interpreter.numbers import Numbers
from tiledialect.interpreter.run import Runner, reachable_ops
from tiledialect.interpreter.values import (
    Array,
    Fault,
    Inadmissible,
    Tensor,
    TooLarge,
    dtype_of,
    slices,
)
from tiledialect.symbolic.expr import Binding, evaluate
from tiledialect.tensors import element_of

_FEWEST_BINDINGS, _MOST_BINDINGS = 4, 48
# A step is an op or an iteration that runs, or so many elements that an op reads.
_MOST_STEPS = 100_000
_ELEMENTS_PER_STEP = 2**14
# Holes that are only not ruled out are common in tiled programs, and are worth less time.
_STEPS_ON_A_GUESS = _MOST_STEPS // 10
_ADVICE = "reduce a tile.view of the valid part, or assemble the data into a filled tensor first"


class _Leak(Exception):
    def __init__(self, op: Operation) -> None:
        self.op = op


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


class _Watcher(Machine):
    def watch(self, suspects: Collection[Operation], work: int) -> None:
        self._suspects, self._work = suspects, work
        self._totals: dict[Operation, Sequence[Tensor]] = {}

    def has_run(self, op: Operation) -> bool:
        return op in self._totals

    def _spend(self, op: Operation, steps: int) -> None:
        self._work -= steps
        if self._work < 0:
            raise TooLarge.at(op, "the search for padding is past its limit")

    def count_trips(self, trips: int) -> None:
        self._spend(self.module, trips)

    def run_op(self, op: Operation, inputs: PythonValues = ()) -> PythonValues:  # type: ignore[override]
        self._spend(op, 1 + sum(each.data.size for each in inputs) // _ELEMENTS_PER_STEP)
        results = super().run_op(op, inputs)
        if op in self._suspects:
            if self._mixes(op, inputs, results):
                raise _Leak(op)
            self._totals[op] = results
        return results

    def _mixes(self, op: Operation, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> bool:
        """Whether an undefined total had defined terms, here or in an earlier tile."""
        reads, totals = list(reads_of(op)), [t.data for ts in self._totals.values() for t in ts]
        for read in reads:
            operand, result = inputs[read.operand], results[read.result]
            inside = slices(Box.whole(result.valid))
            if result.defined[inside].all():
                continue
            if read.is_start and any(operand.data is total for total in totals):
                if (operand.defined & ~result.defined)[inside].any():
                    return True
            elif read.reduced:
                box = operand.valid if isinstance(op, ComputeOp) else operand.shape
                terms, axes = operand.defined[slices(Box.whole(box))], tuple(read.reduced)
                if (terms.any(axes) & ~terms.all(axes)).any():
                    return True
        # An earlier tile had only padding, and this one has none.
        terms_are_whole = all(inputs[r.operand].defined.all() for r in reads if not r.is_start)
        starts = [inputs[read.operand] for read in reads if read.is_start]
        resumed = [start for start in starts if any(start.data is total for total in totals)]
        return terms_are_whole and any(
            not start.defined[slices(Box.whole(start.valid))].all() for start in resumed
        )


def _bindings(space: BindingSpace) -> Iterator[Binding]:
    """Edge values of each symbol alone take turns with combinations."""
    needed, further = space.plan(seed=0)
    alone = [way for ways in needed for way in ways[:2]]
    turns = sorted([*enumerate(alone), *enumerate(further)], key=lambda pair: pair[0])
    distinct = {tuple(sorted(binding.items())): binding for _, binding in turns}
    return (binding for binding in distinct.values() if not space.violations(binding))


def _cleared(function: FuncOp, suspects: Collection[Operation], is_guess: bool) -> list[Operation]:
    """The suspects that ran, and leaked at no binding. Raises TileError for one that leaks."""
    ops = reachable_ops(function)
    if not any(op in suspects for op in ops):
        return []
    space, runner = BindingSpace(function, ops), Runner(function, machine=_Watcher)
    # A tile loop takes its length from one of several `?` axes that must be equal. Nothing says so
    # any more, and a run at other sizes would show a gap.
    if is_guess and space.labels and any(map(Loop.of, ops)):
        if not any(named_symbols(dim) for op in ops for dim in stated_dims(op)):
            return []
    watcher = runner.machine
    assert isinstance(watcher, _Watcher)
    watcher.watch(suspects, _STEPS_ON_A_GUESS if is_guess else _MOST_STEPS)

    def arguments() -> list[Array]:
        shapes = [[evaluate(n, binding) for n in shape] for shape in space.argument_shapes]
        watcher.reserve(function, (sum(map(prod, shapes)),))
        numbers = [binding.get(scalar_name(a, i) or "", 0) for i, a in enumerate(function.args)]
        return [
            np.broadcast_to(np.array(number).astype(dtype_of(element_of(argument))), shape)
            for number, argument, shape in zip(numbers, function.args, shapes, strict=True)
        ]

    runs = 0
    for binding in islice(_bindings(space), _MOST_BINDINGS):
        try:
            runner(_AnyNumbers(), binding, arguments)
            runs += 1
        except Inadmissible:
            continue
        except _Leak as leak:
            at = f" at {space.describe(binding)}" if binding else ""
            problem = (
                f"'{name_of(leak.op)}' op: it reduces undefined elements together with data{at}"
            )
            raise TileError.at(leak.op, f"{problem}; {_ADVICE}") from None
        except (TileError, Fault):
            if runs < _FEWEST_BINDINGS:
                return []
            break
    return list(filter(watcher.has_run, suspects))


def check_padding_stays_out(module: ModuleOp) -> None:
    ops = all_ops(module)
    if not any(op.name.startswith("tile.") or stated_dims(op) for op in ops):
        return
    if not any(read.reduced for op in ops for read in reads_of(op)):
        return
    if not (suspects := Holes(module, valids := ValidShapes()).reductions):
        return
    evident = Holes(module, valids, evident=True).reductions
    cleared = {op for each in entry_points(module) for op in _cleared(each, suspects, not evident)}
    for op in evident:
        if op not in cleared:
            problem = "it may reduce undefined elements together with data, and no run could tell"
            raise TileError.at(op, f"'{name_of(op)}' op: {problem}; {_ADVICE}")
