"""The prover's rules for calls, branches, loops and assertions."""

from collections.abc import Sequence
from functools import reduce

import islpy as isl
from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue
from xdsl.traits import SymbolTable

from tiledialect.analysis.loops import Loop
from tiledialect.analysis.walks import all_ops
from tiledialect.checker.proof.computes import unknown
from tiledialect.checker.proof.integers import Unproved
from tiledialect.checker.proof.recurrence import repeated
from tiledialect.checker.proof.scalars import either
from tiledialect.checker.proof.tracer import Rule, Traced, Tracer, Value
from tiledialect.checker.signatures import details
from tiledialect.limits import MAX_CALL_DEPTH
from tiledialect.symbolic.expr import Dim, Dims, ceildiv
from tiledialect.upstream.syntax.control import PARALLEL_WRITES


def call(tracer: Tracer, function: func.FuncOp, arguments: Sequence[Value]) -> list[Value]:
    if len(function.body.blocks) > 1:
        tracer.integers.op = function
        raise Unproved("it has several blocks")
    if tracer.calls > MAX_CALL_DEPTH:
        raise Unproved(f"calls are nested past the limit of {MAX_CALL_DEPTH} levels")
    callers, tracer.values = tracer.values, {}
    tracer.calls += 1
    results = tracer.run(function.body.block, list(map(tracer.received, function.args, arguments)))
    tracer.calls -= 1
    tracer.values = callers
    return results


def _call(tracer: Tracer, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    assert isinstance(op, func.CallOp)
    callee = SymbolTable.lookup_symbol(op, op.callee)
    if not isinstance(callee, func.FuncOp) or callee.is_declaration:
        return unknown(tracer, op, operands)
    return list(map(tracer.received, op.results, call(tracer, callee, operands)))


def _assert(tracer: Tracer, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    if isinstance(condition := tracer.known(operands[0]), Traced):
        given = [condition, tracer.effects]
        tracer.effects = tracer.computed(op, (op.name, details(op)), given, strict=False)
    else:
        tracer.integers.require(tracer.integers.equal(condition, 1), is_assertion=True)
    return ()


def _branch(tracer: Tracer, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    integers, condition = tracer.integers, tracer.known(operands[0])
    effects, failures, sides = tracer.effects, len(integers.failures), []
    for region, value in zip(op.regions, (1, 0), strict=True):
        taken = (
            integers.always if isinstance(condition, Traced) else integers.equal(condition, value)
        )
        if (integers.where & taken).is_empty():
            continue
        with integers.inside(taken):
            tracer.effects = effects
            yielded = tracer.run(region.block, ()) if region.blocks else []
            sides.append([*map(tracer.typed, op.results, yielded), tracer.effects])
    if isinstance(condition, Traced) and integers.failures[failures:]:
        raise Unproved("data decides whether an op runs that does not fit every binding")
    if not sides:
        raise Unproved("it runs at no binding")
    *results, last = [
        either(tracer, op, condition, *both) for both in zip(sides[0], sides[-1], strict=True)
    ]
    tracer.effects = tracer.traced(last)
    return results


def _parallel_writes(tracer: Tracer, loop: Loop, outputs: Sequence[Traced]) -> list[Traced]:
    targets = dict(zip(loop.arguments, outputs, strict=False))
    for write in loop.terminator.regions[0].block.ops:
        tracer.integers.op = write
        if write.name not in PARALLEL_WRITES:
            raise Unproved("its meaning is not known")
        tile, _, *indices = (tracer.values[value] for value in write.operands)
        tensors = tracer.traced(tile), targets[write.operands[1]]
        targets[write.operands[1]] = tracer.traced(tracer.apply(write, (*tensors, *indices))[0])
    return list(targets.values())


def _loop(tracer: Tracer, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
    integers, loop = tracer.integers, Loop.of(op)
    assert loop is not None

    def number(bound: int | SSAValue) -> Dim:
        return bound if isinstance(bound, int) else tracer.number(tracer.values[bound])

    ranges = [tuple(map(number, counter[1:])) for counter in loop.counters]
    for lower, upper, step in ranges:
        integers.require(integers.ordered(1, step))
        is_natural = integers.ordered(0, lower) & integers.ordered(0, upper)
        if "unsignedCmp" in op.properties and not integers.holds(is_natural):
            raise Unproved("its bounds are unsigned, and may have their top bit set")
    counts = tuple(
        [integers.settled(ceildiv(upper - lower, step)) for lower, upper, step in ranges]
    )
    inits = [tracer.traced(tracer.values[value]) for value in loop.inits]
    runs = integers.all([integers.ordered(1, count) for count in counts])
    has_effects = any(
        tracer.rule_for(e) in (unknown, _call, _assert) for e in all_ops(op) if e.next_op
    )

    def body(iterations: Dims, carried: Sequence[Traced]) -> list[Traced]:
        counters = [
            lower + iteration * step
            for iteration, (lower, _, step) in zip(iterations, ranges, strict=True)
        ]
        tracer.effects = carried[-1] if has_effects else tracer.effects
        given = map(tracer.typed, loop.arguments, inits if loop.is_parallel else carried)
        found = tracer.run(loop.body, [*map(integers.settled, counters), *given])
        yielded = _parallel_writes(tracer, loop, carried) if loop.is_parallel else found
        return [*map(tracer.traced, yielded), *[tracer.effects] * has_effects]

    results = inits
    if not (integers.where & runs).is_empty():
        carried = inits + [tracer.effects] * has_effects
        results = repeated(tracer, counts, carried, body, loop.is_parallel)
        tracer.effects = results.pop() if has_effects else tracer.effects

    def finished(position: int, tensor: Traced) -> Traced:
        if loop.has_upstream_writes(position):
            return tensor._replace(valid=tensor.shape)
        # After no iteration, a tensor without elements is valid throughout.
        is_empty = reduce(
            isl.Set.union, [integers.equal(n, 0) for n in tensor.shape], integers.never
        )
        if integers.holds(kept := runs | is_empty.complement()):
            return tensor
        valid = [
            integers.choose(kept, v, n) for v, n in zip(tensor.valid, tensor.shape, strict=True)
        ]
        return tensor._replace(valid=tracer.fullest(tuple(valid), tensor.shape))

    return list(map(tracer.typed, op.results, map(finished, range(len(results)), results)))


RULES: dict[str, Rule] = {
    "cf.assert": _assert,
    "func.call": _call,
    "scf.for": _loop,
    "scf.forall": _loop,
    "scf.if": _branch,
}
