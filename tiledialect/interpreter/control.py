"""Interpreter functions for calls, loops and branches."""

from collections.abc import Sequence
from itertools import product
from math import prod

import numpy as np
from xdsl.dialects import cf, func, scf
from xdsl.interpreter import (
    Interpreter,
    InterpreterFunctions,
    PythonValues,
    impl,
    impl_callable,
    register_impls,
)
from xdsl.ir import Operation, SSAValue
from xdsl.traits import SymbolTable

from tiledialect.analysis.loops import Loop, updates_of
from tiledialect.interpreter.machine import Machine, machine_of
from tiledialect.interpreter.moves import assembled
from tiledialect.interpreter.tensor_ops import insert_slice
from tiledialect.ops import ParallelAssembleOp
from tiledialect.runtime.elements import converted, dtype_of
from tiledialect.runtime.faults import Fault, Misfit
from tiledialect.runtime.tensors import Tensor
from tiledialect.tensors import element_bits
from tiledialect.upstream.ops import class_of
from tiledialect.upstream.syntax.control import PARALLEL_WRITES


@register_impls
class ControlFunctions(InterpreterFunctions):
    @impl_callable(func.FuncOp)
    def function(
        self, interpreter: Interpreter, op: func.FuncOp, args: PythonValues
    ) -> PythonValues:
        machine = machine_of(interpreter)
        callers, machine.environment = machine.environment, {}
        results = machine.run_ssacfg_region(op.body, args)
        machine.environment = callers
        return results

    @impl(func.CallOp)
    def call(self, interpreter: Interpreter, op: func.CallOp, args: PythonValues) -> PythonValues:
        machine, callee = machine_of(interpreter), SymbolTable.lookup_symbol(op, op.callee)
        if isinstance(callee, func.FuncOp) and not callee.is_declaration:
            return tuple(map(machine.received, op.results, machine.call_op(callee, args)))
        return tuple(map(machine.received, op.results, machine.domain.unknown(machine, op, args)))

    @impl(scf.IfOp)
    def branch(self, interpreter: Interpreter, op: scf.IfOp, args: PythonValues) -> PythonValues:
        machine = machine_of(interpreter)
        region = op.true_region if machine.domain.integer(args[0], 2) else op.false_region
        return tuple(
            map(machine.yielded, op.results, _shared(machine.run_ssacfg_region(region, ())))
        )

    @impl(scf.ForOp)
    def loop(self, interpreter: Interpreter, op: scf.ForOp, args: PythonValues) -> PythonValues:
        machine, inits = machine_of(interpreter), op.operands[3:]
        carried = [
            tensor
            if machine.is_last_use(op, value) and not _is_seen_twice(op, value, machine)
            else _shared([tensor])[0]
            for value, tensor in zip(inits, args[3:], strict=True)
        ]
        ends = [machine.domain.integer(bound, 4) for bound in args[:3]]
        if "unsignedCmp" in op.properties:
            ends = [end % 2 ** element_bits(op.lb.type) for end in ends]
        iterations, loop = _iterations(machine, [ends])[0], Loop.of(op)
        assert loop is not None
        # A tensor that only this loop updates stays its own, so each iteration writes in place.
        own = [updates_of(loop, i) is not None for i in range(len(carried))]
        for index in iterations:
            counter = Tensor.of(converted(np.uint64(index % 2**64), dtype_of(op.lb.type)))
            yielded = machine.run_region(op.body, (counter, *carried), machine.yielded)
            carried = [
                t if is_own else _shared([t])[0] for t, is_own in zip(yielded, own, strict=True)
            ]
        return _results(machine, op, carried, bool(iterations))

    @impl(class_of("scf.forall"))
    def forall(self, interpreter: Interpreter, op: Operation, args: PythonValues) -> PythonValues:
        machine, loop = machine_of(interpreter), Loop.of(op)
        assert loop is not None
        given = dict(zip(op.operands, args, strict=True))
        ranges = _iterations(
            machine,
            [
                [n if isinstance(n, int) else machine.domain.integer(given[n], 4) for n in c[1:]]
                for c in loop.counters
            ],
        )
        inits = _shared([given[init] for init in loop.inits])
        outputs = dict(zip(loop.arguments, inits, strict=True))
        for iteration in product(*[each[::-1] if machine.backwards else each for each in ranges]):
            counters = [Tensor.of(np.int64(index)) for index in iteration]
            machine.run_region(op.regions[0], (*counters, *inits), machine.yielded)
            for write in loop.terminator.regions[0].block.ops:
                if write.name not in PARALLEL_WRITES:
                    raise Fault(f"the interpreter has no function for {write.name}")
                tile, _, *indices = (machine.environment[value] for value in write.operands)
                target = outputs[write.operands[1]]
                outputs[write.operands[1]] = (
                    assembled(machine, write, tile, target, in_place=True)
                    if isinstance(write, ParallelAssembleOp)
                    else insert_slice(machine, write, tile, target, *indices, in_place=True)
                )
        results = [
            tensor.limited_to(tensor.shape) if loop.has_upstream_writes(position) else tensor
            for position, tensor in enumerate(outputs.values())
        ]
        return _results(machine, op, results, all(ranges))

    @impl(cf.AssertOp)
    def assertion(
        self, interpreter: Interpreter, op: Operation, args: PythonValues
    ) -> PythonValues:
        machine_of(interpreter).domain.require(op, args[0].data)
        return ()


def _is_seen_twice(op: Operation, value: SSAValue, machine: Machine) -> bool:
    return list(op.operands).count(value) > 1 or value in machine.captured(op)


def _shared(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Others may see them too, so the first write has to copy."""
    return [tensor.limited_to(tensor.valid) if tensor.owned else tensor for tensor in tensors]


def _iterations(machine: Machine, bounds: Sequence[Sequence[int]]) -> list[range]:
    for _, _, step in bounds:
        if step < 1:
            raise Misfit(f"the step {step} is not positive")
    machine.count_iterations(
        prod(max(-((start - stop) // step), 0) for start, stop, step in bounds)
    )
    return [range(*each) for each in bounds]


def _results(machine: Machine, op: Operation, tensors: Sequence[Tensor], ran: bool) -> PythonValues:
    """After no iteration, a tensor without elements is as valid as its tiles would make it."""
    tensors = [t if ran or t.data.size else t.limited_to(t.shape) for t in tensors]
    return tuple(map(machine.yielded, op.results, tensors))
