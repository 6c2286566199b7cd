"""Sees where a total is made of defined and undefined terms.

The interpreter calls such a total undefined. Compiled code leaves those terms out, and lowered code
would add whatever they hold.
"""

from collections.abc import Collection, Sequence
from functools import cached_property, reduce

import numpy as np
from xdsl.interpreter import PythonValues
from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.holes import Accumulator, Read, accumulators_of, reads_of, reduces
from tiledialect.analysis.structure import reduces_padding
from tiledialect.geometry import Box
from tiledialect.interpreter.machine import Domain, Machine
from tiledialect.runtime.elements import Array
from tiledialect.runtime.tensors import Tensor, slices
from tiledialect.symbolic.expr import Binding


def _has_holes(tensor: Tensor) -> bool:
    return tensor.mask is not None and not tensor.mask[slices(Box.whole(tensor.valid))].all()


class Watcher(Machine):
    suspects: Collection[Operation] = ()
    """The watcher looks at these reductions and loops."""
    marks_holes = False
    """If true, a reduction takes each undefined term for a defined element that is no other."""

    def start(self, domain: Domain, binding: Binding) -> None:
        super().start(domain, binding)
        self.mixed: Operation | None = None
        """This is the first suspect that has mixed defined and undefined terms."""
        self.totals: dict[Operation, Sequence[Tensor]] = {}
        """This holds the last results of each suspect that has run."""
        self._steps: dict[Operation, Accumulator] = {}
        self._terms: dict[Operation, tuple[Array, Array]] = {}

    @cached_property
    def _reads(self) -> dict[Operation, list[Read]]:
        return {}

    def _reads_of(self, op: Operation) -> list[Read]:
        if op not in self._reads:
            self._reads[op] = list(reads_of(op))
        return self._reads[op]

    def run_op(self, op: Operation, inputs: PythonValues = ()) -> PythonValues:  # type: ignore[override]
        if self.marks_holes and reduces(op):
            return self._with_holes_marked(op, inputs)
        if op in self._steps:
            self._note_terms(op, inputs)
        if op not in self.suspects:
            return super().run_op(op, inputs)
        accumulators = accumulators_of(op)
        own = {s: each for each in accumulators for s in each.steps if s not in self._steps}
        self._steps |= own
        results = super().run_op(op, inputs)
        for step, each in own.items():
            del self._steps[step]
            if self._step_has_mixed(step, results[each.position]):
                self.mixed = self.mixed or op
        if not accumulators and self._mixes(op, inputs, results):
            self.mixed = self.mixed or op
        self.totals[op] = () if accumulators else results
        return results

    def _marked(self, tensor: Tensor) -> Tensor:
        if tensor.mask is None:
            return tensor
        elements = Tensor(self.domain.constant(tensor.data, True), tensor.valid, tensor.mask)
        return Tensor(elements.numpy(), tensor.valid)

    def _with_holes_marked(self, op: Operation, inputs: PythonValues) -> PythonValues:
        terms = {read.operand for read in self._reads_of(op) if not read.is_start}
        marked = [self._marked(each) if i in terms else each for i, each in enumerate(inputs)]
        captured = self._captured_by(op)
        self.environment.update({value: self._marked(each) for value, each in captured.items()})
        results = super().run_op(op, tuple(marked))
        self.environment.update(captured)
        return results

    def _captured_by(self, op: Operation) -> dict[SSAValue, Tensor]:
        return {v: self.environment[v] for v in self.captured(op) if v in self.environment}

    def _note_terms(self, step: Operation, inputs: Sequence[Tensor]) -> None:
        """Notes which elements of the accumulator have had a defined or an undefined term."""
        terms = [inputs[position].defined for position in self._steps[step].steps[step]]
        defined = np.asarray(reduce(np.logical_and, terms))
        data, padding = self._terms.get(step, (defined, ~defined))
        if data.shape == defined.shape:
            self._terms[step] = data | defined, padding | ~defined

    def _step_has_mixed(self, step: Operation, total: Tensor) -> bool:
        if (terms := self._terms.pop(step, None)) is None or not _has_holes(total):
            return False
        return bool((terms[0] & terms[1]).any())

    def _mixes(self, op: Operation, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> bool:
        """Tells whether an undefined total had defined terms, here or in an earlier tile."""
        # Which elements its body extracts is not followed.
        if any(map(_has_holes, results)):
            if not all(each.defined.all() for each in self._captured_by(op).values()):
                return True
        reads, totals = self._reads_of(op), [t.data for ts in self.totals.values() for t in ts]
        for read in reads:
            operand, result = inputs[read.operand], results[read.result]
            # To the checker a softmax is unknown, and so defined throughout.
            if not _has_holes(result) and op.name != "linalg.softmax":
                continue
            if read.is_start and any(operand.data is total for total in totals):
                if (operand.defined & ~result.defined)[slices(Box.whole(result.valid))].any():
                    return True
            elif read.reduced:
                box = operand.shape if reduces_padding(op) else operand.valid
                terms, axes = operand.defined[slices(Box.whole(box))], tuple(read.reduced)
                if (terms.any(axes) & ~terms.all(axes)).any():
                    return True
        # An earlier tile had only padding, and this one has none.
        terms_are_whole = all(inputs[r.operand].defined.all() for r in reads if not r.is_start)
        starts = [inputs[read.operand] for read in reads if read.is_start]
        resumed = [start for start in starts if any(start.data is total for total in totals)]
        return terms_are_whole and any(map(_has_holes, resumed))
