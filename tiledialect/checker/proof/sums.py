"""Two laws by which the prover may trace a sum of integers in another form.

Integers that wrap form a ring, so both hold for all data:

    FROM_ZERO     a sum that starts from s  =  s + the same sum from 0
    ZERO_POINTS   sum (x - a) (w - b)       =  sum x w - (sum x) b - (sum (w - b)) a

In the second, `a` and `b` must be the same for all terms. Neither applies to an op with an
overflow flag, since whether that is broken depends on the partial sums.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import combinations

from xdsl.dialects import arith
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from tiledialect.analysis.structure import StructuredOp, structured
from tiledialect.checker.poison import flags_of
from tiledialect.checker.proof.integers import Unproved
from tiledialect.checker.proof.recurrence import repeated
from tiledialect.checker.proof.tracer import Law, Traced, Tracer, Value, defined
from tiledialect.checker.signatures import arithmetic
from tiledialect.symbolic.expr import Dims

_CASTS = ("arith.extsi", "arith.extui", "arith.trunci")


def _wrapping(value: SSAValue, name: str, view: StructuredOp) -> Operation | None:
    op = value.owner
    is_such = isinstance(op, Operation) and op.name == name and op.parent is view.body
    return op if isinstance(op, Operation) and is_such and not flags_of(op) else None


def _uncast(value: SSAValue, view: StructuredOp) -> SSAValue:
    while isinstance(op := value.owner, Operation) and op.name in _CASTS and op.parent is view.body:
        value = op.operands[0]
    return value


def _is_steady(value: SSAValue, view: StructuredOp) -> bool:
    source = _uncast(value, view)
    if isinstance(source, BlockArgument) and source.owner is view.body:
        loops = view.maps[source.index].used_dims()
        return source.index < len(view.inputs) and loops <= view.maps[-1].used_dims()
    owner = source.owner
    return isinstance(owner, arith.ConstantOp | Block) or owner.parent is not view.body


def _differences(view: StructuredOp) -> list[tuple[SSAValue, SSAValue, SSAValue | None]]:
    """Splits each factor of the term into `x` and a zero point. Any other term has no factors."""
    step = view.accumulation()
    product = _wrapping(step.term, "arith.muli", view) if step else None
    found: list[tuple[SSAValue, SSAValue, SSAValue | None]] = []
    for factor in product.operands if product else ():
        op = _wrapping(factor, "arith.subi", view)
        is_shifted = op is not None and _is_steady(op.operands[1], view)
        found.append(
            (factor, op.operands[0], op.operands[1])
            if op and is_shifted
            else (factor, factor, None)
        )
    return found


def _is_plain_sum(view: StructuredOp) -> bool:
    """Its body only computes the term, and adds it to the one accumulator."""
    if len(view.inits) != 1 or len(view.op.results) != 1 or view.accumulation() is None:
        return False
    *ops, _ = view.body.ops
    is_pure = all(
        op.name.startswith(("arith.", "builtin.unrealized")) and not op.regions for op in ops
    )
    return is_pure and _wrapping(view.yielded[0], "arith.addi", view) is not None


def laws_for(op: Operation) -> list[Law]:
    """Lists those that hold for the op."""
    if (view := structured(op)) is None or not any(view.reducing) or not _is_plain_sum(view):
        return []
    has_zero_point = any(zero_point is not None for _, _, zero_point in _differences(view))
    return [Law.ZERO_POINTS] * has_zero_point + [Law.FROM_ZERO]


def kind_of(op: Operation) -> Hashable:
    """A compiler treats ops of one kind alike, so a law is tried on all of them at once."""
    view, start = structured(op), op.operands[-1].owner
    assert view is not None
    steps = tuple(map(arithmetic, view.body.ops))
    return (
        op.name,
        view.maps,
        steps,
        tuple(laws_for(op)),
        None if isinstance(start, Block) else start.name,
    )


class Choices:
    """Holds which laws are being tried on the first program. Any choice is sound."""

    def __init__(self) -> None:
        self._attempts: Counter[Hashable] = Counter()

    def _options(self, op: Operation) -> list[tuple[Law, ...]]:
        laws = laws_for(op)
        return [each for count in range(len(laws) + 1) for each in combinations(laws, count)]

    def laws_at(self, op: Operation) -> Sequence[Law]:
        options = self._options(op) if self._attempts else [()]
        return options[self._attempts[kind_of(op)]] if options[1:] else ()

    def try_next(self, suspects: Iterable[Operation]) -> bool:
        """Moves on to other laws for the first of these ops that has some left."""
        for op in suspects:
            if (count := len(self._options(op))) > 1 and self._attempts[kind_of(op)] + 1 < count:
                self._attempts[kind_of(op)] += 1
                return True
        return False


class Sum:
    """Traces one element of the result of an op for which `laws_for` has named the laws."""

    def __init__(
        self,
        tracer: Tracer,
        view: StructuredOp,
        counts: Dims,
        read: Callable[[Dims | None, int], Value],
    ) -> None:
        """`read` gives an element of an input at a step of the sum, or at None a steady one."""
        self._tracer, self._view, self._counts, self._read = tracer, view, counts, read
        self._element = view.accumulator_types[0]

    def _binary(
        self, kind: type[arith.SignlessIntegerBinaryOperationWithOverflow], *operands: Value
    ) -> Traced:
        lhs, rhs = Block(arg_types=[self._element] * 2).args
        op = kind(lhs, rhs)
        op.location = self._view.op.location
        return self._tracer.traced(self._tracer.apply(op, operands)[0])

    def _value(self, value: SSAValue, step: Dims | None, known: dict[SSAValue, Value]) -> Value:
        tracer, body = self._tracer, self._view.body
        if value in known:
            return known[value]
        if isinstance(value, BlockArgument) and value.owner is body:
            known[value] = self._read(step, value.index)
        elif isinstance(op := value.owner, Operation) and op.parent is body:
            operands = [self._value(each, step, known) for each in op.operands]
            known.update(zip(op.results, tracer.apply(op, operands), strict=True))
        else:
            return tracer.values[value]
        return known[value]

    def _continued(self, start: Value, instead: Mapping[SSAValue, SSAValue]) -> Traced:
        """Traces the op's own sum from that start, with other values in place of its factors."""

        def added(step: Dims, total: Sequence[Traced]) -> list[Traced]:
            known = dict[SSAValue, Value]()
            given = {old: self._value(new, step, known) for old, new in instead.items()}
            known |= {**given, self._view.body.args[-1]: total[0]}
            return [self._tracer.traced(self._value(self._view.yielded[0], step, known))]

        return repeated(self._tracer, self._counts, [self._tracer.traced(start)], added)[0]

    def _sum_of(self, term: SSAValue) -> Traced:
        def added(step: Dims, total: Sequence[Traced]) -> list[Traced]:
            return [self._binary(arith.AddiOp, total[0], self._value(term, step, {}))]

        return repeated(self._tracer, self._counts, [self._tracer.traced(0)], added)[0]

    def _steady(self, zero_point: SSAValue | None) -> Value:
        found, integers = (
            0 if zero_point is None else self._value(zero_point, None, {}),
            self._tracer.integers,
        )
        if isinstance(found, Traced):
            has_terms = integers.all([integers.ordered(1, count) for count in self._counts])
            if not integers.holds(has_terms | defined(found.elements).params()):
                raise Unproved("a sum without terms may have an undefined zero point")
        return found

    def by(self, laws: Sequence[Law], start: Traced) -> Traced:
        first_step = len(self._tracer.computations)
        total = self._total(laws, start)
        for each in self._tracer.computations[first_step:]:
            each.source = self._view.op
        return total

    def _total(self, laws: Sequence[Law], start: Traced) -> Traced:
        factors = _differences(self._view) if Law.ZERO_POINTS in laws else []
        instead = {factor: x for factor, x, _ in factors}
        if Law.FROM_ZERO in laws:
            total = self._binary(arith.AddiOp, start, self._continued(0, instead))
        else:
            total = self._continued(start, instead)
        if not factors:
            return total
        (_, x, first), (shifted, w, second) = factors
        a, b = self._steady(first), self._steady(second)
        for zero_point, term in ((b, x), (a, w if b == 0 else shifted)):
            if zero_point != 0:
                part = self._sum_of(term)
                part = part if zero_point == 1 else self._binary(arith.MuliOp, part, zero_point)
                total = self._binary(arith.SubiOp, total, part)
        return total
