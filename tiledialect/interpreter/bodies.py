"""Runs a block of scalar ops on whole arrays: the body of a linalg op, of a pad or of a generate.

Each scalar becomes an array with one axis for each loop, of length 1 where it does not vary.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from xdsl.dialects import arith, cf, scf, tensor
from xdsl.ir import Operation, SSAValue

from tiledialect.interpreter.machine import Machine
from tiledialect.runtime.elements import Array
from tiledialect.runtime.faults import Fault
from tiledialect.runtime.tensors import Tensor
from tiledialect.tensors import is_tensor
from tiledialect.upstream.attributes import integer
from tiledialect.upstream.syntax.affine import map_of

AFFINE = {"affine.apply": np.minimum, "affine.min": np.minimum, "affine.max": np.maximum}


class Elements(NamedTuple):
    data: Array
    mask: Array | None = None
    """This tells which elements are defined. None stands for all."""


def all_defined(masks: Iterable[Array | None]) -> Array | None:
    given = [mask for mask in masks if mask is not None]
    return np.asarray(reduce(np.logical_and, given)) if given else None


def counters(sizes: Sequence[int]) -> list[Array]:
    """Gives the value of each loop at each iteration."""
    return list(np.ix_(*[np.arange(size, dtype=np.int64) for size in sizes]))


def affine(machine: Machine, op: Operation, operands: Sequence[Array]) -> Array:
    numbers = [known for each in operands if (known := machine.domain.known(each)) is not None]
    if len(numbers) < len(operands):
        return machine.domain.upstream(op, operands)[0]
    return affine_number(op, *numbers)


def affine_number(op: Operation, *numbers: Array) -> Array:
    count = map_of(op).num_dims
    results = [expr.eval(numbers[:count], numbers[count:]) for expr in map_of(op).results]  # type: ignore[arg-type]
    return np.asarray(reduce(AFFINE[op.name], results), np.int64)


def extracted(
    machine: Machine, op: Operation, source: Tensor, indices: Sequence[Elements]
) -> Elements:
    """An element outside the tensor is undefined."""
    masks = [index.mask for index in indices]
    numbers = [n for index in indices if (n := machine.domain.known(index.data)) is not None]
    if len(numbers) < len(indices):
        data = machine.domain.gather(op, source, [index.data for index in indices])
        return Elements(data, all_defined(masks))
    if not source.data.size:
        return Elements(np.zeros((), source.data.dtype), np.zeros((), np.bool_))
    where = tuple([np.clip(n, 0, size - 1) for n, size in zip(numbers, source.shape, strict=True)])
    masks += [inside for n, at in zip(numbers, where, strict=True) if not (inside := n == at).all()]
    masks.append(None if source.mask is None else np.asarray(source.mask[where]))
    return Elements(np.asarray(source.data[where]), all_defined(masks))


def selected(
    machine: Machine, condition: Elements, then: Elements, otherwise: Elements
) -> Elements:
    """What is not chosen may be undefined."""
    chosen = machine.domain.known(condition.data)
    data = machine.domain.select(condition.data, then.data, otherwise.data)
    if chosen is None or (then.mask is None and otherwise.mask is None):
        return Elements(data, all_defined((condition.mask, then.mask, otherwise.mask)))
    masks = [True if each.mask is None else each.mask for each in (then, otherwise)]
    return Elements(data, all_defined((condition.mask, np.where(chosen, *masks))))


class VectorizedBody:
    """Runs a body once, for all iterations together. `indices` has the value of each loop."""

    def __init__(self, machine: Machine, indices: Sequence[Array]) -> None:
        self._machine, self._indices = machine, indices
        self.values: dict[SSAValue, Elements] = {}

    def __getitem__(self, value: SSAValue) -> Elements:
        if value in self.values:
            return self.values[value]
        if value not in self._machine.environment:
            raise Fault("a value in its body is used before its definition")
        outside = self._machine.environment[value]
        return Elements(outside.data, outside.mask)

    def run(self, ops: Iterable[Operation], taken: Array | None = None) -> list[Elements]:
        """Returns the operands of the terminator, if it is among the ops.

        Inside a branch, `taken` says at which iterations the ops really run.
        """
        for op in ops:
            if op.next_op is None:
                return [self[value] for value in op.operands]
            self.values.update(zip(op.results, self._results(op, taken), strict=True))
        return []

    def _results(self, op: Operation, taken: Array | None) -> Sequence[Elements]:
        machine = self._machine
        machine.deadline.check()
        if op.name == "linalg.index":
            return [Elements(self._indices[integer(op, "dim")])]
        if isinstance(op, scf.IfOp):
            return self._branch(op, taken)
        if op.regions or any(map(is_tensor, op.results)):
            raise Fault(f"the interpreter cannot run {op.name} for each element")
        if isinstance(op, arith.ConstantOp | tensor.DimOp):
            given = tuple([Tensor.of(self[value].data) for value in op.operands])
            return [Elements(machine.run_op(op, given)[0].data)]
        if isinstance(op, tensor.ExtractOp):
            source = machine.environment[op.tensor]
            return [extracted(machine, op, source, [self[index] for index in op.indices])]
        operands = [self[value] for value in op.operands]
        arrays, mask = [each.data for each in operands], all_defined(each.mask for each in operands)
        if isinstance(op, cf.AssertOp):
            holds = arrays[0]
            for matters in (each for each in (taken, mask) if each is not None):
                holds = machine.domain.select(matters, holds, np.array(True))
            machine.domain.require(op, holds)
            return []
        if isinstance(op, arith.SelectOp):
            return [selected(machine, *operands)]
        if any(map(is_tensor, op.operands)) or not op.results:
            raise Fault(f"the interpreter cannot run {op.name} for each element")
        if op.name in AFFINE:
            return [Elements(affine(machine, op, arrays), mask)]
        return [Elements(data, mask) for data in machine.domain.upstream(op, arrays)]

    def _branch(self, op: scf.IfOp, taken: Array | None) -> list[Elements]:
        """Runs both sides, and selects."""
        condition, sides = self[op.cond], []
        yes, no, outer = np.array(True), np.array(False), np.array(True) if taken is None else taken
        select = self._machine.domain.select
        for region, ends in zip(op.regions, ((yes, no), (no, yes)), strict=True):
            here = select(outer, select(condition.data, *ends), no)
            sides.append(self.run(region.block.ops, here) if region.blocks else [])
        return [
            selected(self._machine, condition, *choices) for choices in zip(*sides, strict=True)
        ]
