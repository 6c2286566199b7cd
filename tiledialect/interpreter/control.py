"""Interpreter functions for calls, loops and branches."""

from xdsl.dialects import func, scf
from xdsl.interpreter import (
    Interpreter,
    InterpreterFunctions,
    PythonValues,
    impl,
    impl_callable,
    register_impls,
)
from xdsl.traits import SymbolTable

from tiledialect.interpreter.machine import machine_of
from tiledialect.interpreter.values import Fault, Misfit, Tensor, dtype_of
from tiledialect.limits import MAX_LOOP_TRIPS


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
        return tuple(map(machine.received, op.results, machine.run_ssacfg_region(region, ())))

    @impl(scf.ForOp)
    def loop(self, interpreter: Interpreter, op: scf.ForOp, args: PythonValues) -> PythonValues:
        machine, carried = machine_of(interpreter), args[3:]
        start, stop, step = (machine.domain.integer(bound, 4) for bound in args[:3])
        if step < 1:
            raise Misfit(f"the step {step} is not positive")
        machine.loop_trips += max(-((start - stop) // step), 0)
        if machine.loop_trips > MAX_LOOP_TRIPS:
            raise Fault(f"loops are past the limit of {MAX_LOOP_TRIPS} trips")
        for index in range(start, stop, step):
            counter = Tensor.of(dtype_of(op.lb.type).type(index))
            carried = machine.run_ssacfg_region(op.body, (counter, *carried))
        return tuple(map(machine.received, op.results, carried))
