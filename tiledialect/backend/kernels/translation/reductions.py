"""Reductions as formulas. They leave out undefined elements, so padding never reaches a result."""

from collections.abc import Sequence

from xdsl.ir import Block, Operation, SSAValue

from tiledialect.backend.kernels.folds import fold_of
from tiledialect.backend.kernels.terms import (
    FALSE,
    TRUE,
    Blocking,
    Term,
    accumulator,
    all_of,
    index,
    is_narrow_float,
    make,
    needed_accumulators,
    nodes,
    reads_accumulators,
    reduction,
    substituted,
)
from tiledialect.backend.kernels.translation.bodies import Failures, Scalar
from tiledialect.backend.kernels.translation.values import bound_of, conjuncts
from tiledialect.symbolic.expr import Dims, clip, minimum


def accumulators_for(starts: Sequence[Scalar]) -> list[Scalar]:
    """Returns what a step sees. Whether a total is defined is a further accumulator."""
    return [
        Scalar(
            accumulator(position, start.term.type),
            TRUE if start.defined is TRUE else accumulator(len(starts) + position, "i1"),
        )
        for position, start in enumerate(starts)
    ]


def with_fused_product(step: Term, total: Term) -> Term:
    """Rewrites `total + a * b` so that it rounds once."""
    if step.op == "fadd" and total in step.operands:
        term = step.operands[step.operands[0] is total]
        if term.op == "fmul":
            return make("intrinsic", step.type, (*term.operands, total), "fma")
    return step


def _maker(value: SSAValue, block: Block, name: str) -> Operation | None:
    """Returns the op that gives the value, if it has this name and lies in the block."""
    op = value.owner
    return op if isinstance(op, Operation) and op.name == name and op.parent is block else None


def _added(block: Block, position: int) -> Sequence[SSAValue]:
    assert block.last_op is not None
    add = block.last_op.operands[position].owner
    return add.operands if isinstance(add, Operation) else ()


def sums_products(block: Block, position: int) -> bool:
    """Whether the op itself multiplies, so that fusing it with others cannot change the bits."""
    return any(_maker(each, block, "arith.mulf") for each in _added(block, position))


def in_blocks(total: Term, block: Block, blocking: Blocking) -> Term:
    """Makes a plain sum take its terms in blocks. Any other reduction stays as it is."""
    fold = fold_of(total) if total.op == "reduce" else None
    if fold is None or (fold.combiner, fold.given) != ("fadd", TRUE) or is_narrow_float(fold.type):
        return total
    # What the op itself widens or multiplies counts, and not what has been fused into it.
    narrow = [op.operands[0] for v in _added(block, 0) if (op := _maker(v, block, "arith.extf"))]
    narrow = narrow if blocking.length else []
    term = fold.element.operands[0] if narrow and fold.element.op == "fpext" else fold.element
    is_product = any(_maker(each, block, "arith.mulf") for each in narrow) and term.op == "fmul"
    factors = term.operands if fold.is_fused or is_product else (term,)
    step = make("block_sum", total.type, (accumulator(0, total.type), *factors), blocking)
    return reduction(total.detail, [step], [fold.start])


def reduced(sizes: Dims, steps: Sequence[Scalar], starts: Sequence[Scalar], wanted: int) -> Scalar:
    """Returns the wanted total, whose failures are those of its own steps."""
    totals = accumulators_for(starts)
    flags = {
        t.defined: s.defined for t, s in zip(totals, starts, strict=True) if t.defined is not TRUE
    }
    needed = needed_accumulators([each.term for each in (*steps, *totals)], wanted)
    readable = [conjuncts(substituted(s.defined, dict.fromkeys(flags, TRUE))) for s in steps]
    common = [c for c in readable[wanted] if all(c in readable[each] for each in needed)]
    # A condition on the result alone makes it undefined, and a valid shape shortens the loop.
    outer = [c for c in common if min(c.axes, default=0) >= 0 and not reads_accumulators(c)]
    ends = {c: bound for c in common if c not in outer and (bound := bound_of(c)) is not None}
    iterations = tuple(
        minimum(size, *[clip(end, 0, None) for axis, end in ends.values() if axis == -1 - loop])
        for loop, size in enumerate(sizes)
    )
    reads = [all_of(c for c in each if c not in outer and c not in ends) for each in readable]
    parts = list(zip(reads, steps, totals, strict=True))
    updates = [read.select(step.term, total.term) for read, step, total in parts]
    updates += [read.select(step.defined, total.defined) for read, step, total in parts]
    firsts = [*[each.term for each in starts], *[each.defined for each in starts]]
    if all(
        set(conjuncts(totals[each].defined)) <= set(conjuncts(steps[each].defined))
        and not any(
            c not in flags and flags.keys() & nodes(c) for c in conjuncts(steps[each].defined)
        )
        for each in needed
    ):
        defined = all_of(starts[each].defined for each in needed)
    else:
        defined = reduction(iterations, updates, firsts, len(starts) + wanted)
    if outer:
        # Without an iteration nothing is read.
        is_empty = ~all_of(index(size).compare("sgt", 0) for size in sizes)
        defined &= all_of(outer) | is_empty
    failures = anywhere(steps[wanted].failures, iterations, updates, firsts)
    return Scalar(reduction(iterations, updates, firsts, wanted), defined, failures)


def anywhere(
    failures: Failures, sizes: Dims, steps: Sequence[Term], starts: Sequence[Term]
) -> Failures:
    """Whether an op fails at any step."""
    failed = accumulator(len(steps), "i1")
    return {
        op: reduction(sizes, [*steps, failed | condition], [*starts, FALSE], len(steps))
        for op, condition in failures.items()
    }
