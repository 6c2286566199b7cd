"""Solves for the bindings at which a total may be made of defined and undefined terms."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import islpy as isl
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from tiledialect.analysis.holes import accumulators_of, reads_of
from tiledialect.analysis.loops import carrier_of
from tiledialect.analysis.structure import reduces_padding
from tiledialect.analysis.walks import values_from_outside
from tiledialect.checker.child import within
from tiledialect.checker.proof import control, scalars
from tiledialect.checker.proof.counterexample import smallest
from tiledialect.checker.proof.integers import Integers, Unproved
from tiledialect.checker.proof.prover import rule_for
from tiledialect.checker.proof.tracer import ARGUMENT, Rule, Traced, Tracer, Value, defined
from tiledialect.interpreter.bindings import BindingSpace, scalar_name
from tiledialect.interpreter.deadline import Deadline, OutOfTime
from tiledialect.limits import MAX_CHECKED_INDEX
from tiledialect.shapes import ShapeError
from tiledialect.symbolic.expr import Binding, Dims, ExprError, Signed
from tiledialect.tensors import is_tensor, shape_of


def _follows_from_a_carried_value(value: SSAValue) -> bool:
    """A loop is traced as if what it carries had no holes."""
    pending, seen = [value], {value}
    while pending:
        value = pending.pop()
        if isinstance(value, BlockArgument):
            if (carrier := carrier_of(value)) and not carrier[0].is_parallel:
                return True
        elif isinstance(maker := value.owner, Operation) and maker.name != "tensor.dim":
            pending += (new := {*maker.operands, *values_from_outside(maker)} - seen)
            seen |= new
    return False


def _resumes(op: Operation) -> bool:
    """Tells whether the op may continue from an accumulator of earlier terms."""
    starts = [op.operands[read.operand].owner for read in reads_of(op) if read.is_start]
    return any(
        getattr(each, "name", "") not in ("linalg.fill", "arith.constant") for each in starts
    )


class _Search:
    def __init__(self, suspects: Collection[Operation]) -> None:
        self._reductions = {op for op in suspects if not accumulators_of(op)}
        self._steps = {
            step: (loop, terms)
            for loop in suspects
            for each in accumulators_of(loop)
            for step, terms in each.steps.items()
        }
        self.integers = Integers()
        self.tracer = Tracer(self.integers, self._rule_for, {}, lambda: None)
        self.bindings: dict[Operation, isl.Set] = {}

    def _rule_for(self, op: Operation) -> Rule:
        return self._watched if op in self._reductions or op in self._steps else rule_for(op)

    def _watched(self, tracer: Tracer, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        results = rule_for(op)(tracer, op, operands)
        if op in self._steps:
            loop, positions = self._steps[op]
            for position in positions:
                self._note(loop, op.operands[position], lambda terms: terms.valid)
            return results
        for value in values_from_outside(op):
            self._note(op, value, lambda terms: terms.shape)
        for read in (read for read in reads_of(op) if read.reduced):
            whole = read.reduced if reduces_padding(op) else ()
            lines = None if _resumes(op) else read.reduced
            self._note(op, op.operands[read.operand], partial(_box, whole), lines)
        return results

    def _note(
        self,
        suspect: Operation,
        value: SSAValue,
        box: Callable[[Traced], Dims],
        lines: Collection[int] | None = None,
    ) -> None:
        """Notes the bindings with a hole in the box, beside data along `lines` if given."""
        integers, terms = self.integers, self.tracer.traced(self.tracer.values[value])
        inside = integers.box(box(terms)).intersect_params(integers.where)
        held = inside & defined(terms.elements).extract_set(inside.get_space())
        holes = inside - held
        for axis in lines or ():
            held = held.eliminate(isl.dim_type.set, axis, 1)
        found = (holes & held if lines else holes).params()
        found = integers.where if _follows_from_a_carried_value(value) else found
        earlier = self.bindings.get(suspect, integers.never)
        self.bindings[suspect] = earlier | integers.without(found, integers.iterations)


def _box(whole: Collection[int], terms: Traced) -> Dims:
    return tuple([terms.shape[i] if i in whole else n for i, n in enumerate(terms.valid)])


def mixing_bindings(
    function: FuncOp,
    space: BindingSpace,
    fixed: Mapping[str, int],
    suspects: Collection[Operation],
    deadline: Deadline,
) -> list[Binding | None] | None:
    """Finds for each suspect a binding at which it may mix them. Returns None if isl fails."""

    def solved() -> list[Binding | None]:
        search = _Search(suspects)
        integers, tracer = search.integers, search.tracer
        types = {scalar_name(each, each.index): each.type for each in function.args}
        for name in space.names:
            lo, hi = scalars.range_of(types[name]) if name in types else (0, MAX_CHECKED_INDEX)
            lo, hi = max(lo, -MAX_CHECKED_INDEX), min(hi, MAX_CHECKED_INDEX)
            integers.where &= integers.ordered(
                fixed.get(name, lo), Signed(name), fixed.get(name, hi)
            )
        if any(is_tensor(each) and shape_of(each) is None for each in function.args):
            raise Unproved("an argument is unranked")
        arguments: list[Value] = [
            Signed(name)
            if (name := scalar_name(each, i) or "")
            else tracer.distinct(f"{ARGUMENT}{i}", shape)
            for i, (each, shape) in enumerate(
                zip(function.args, space.argument_shapes, strict=True)
            )
        ]
        integers.op = function
        control.call(tracer, function, arguments)
        names = [*space.names, *map(str, integers.products.values())]
        sets = [search.bindings.get(op, integers.never) & integers.where for op in suspects]
        found = [None if each.is_empty() else smallest(integers, each, names)[0] for each in sets]
        return [each and {name: each[name] for name in space.names} for each in found]

    def attempt(report: Callable[[float], None]) -> list[Binding | None] | None:
        try:
            return solved()
        except (Unproved, ExprError, ShapeError, isl.Error):
            return None

    try:
        return within(deadline, attempt)
    except (ChildProcessError, OutOfTime):
        return None
