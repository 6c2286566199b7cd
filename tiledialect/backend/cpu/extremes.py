"""The maximum or minimum of many floats, as that of integers in the same order.

Each step waits for the last. With its care for NaN and signed zeros, a step takes a dozen
cycles on floats, and one on integers.
"""

from tiledialect.backend.kernels.terms import Term, accumulator, nodes, reduction

# Its counterpart on integers, and whether NaN counts as the greatest or as the least.
_ON_INTEGERS = {
    "maximum": ("smax", True),
    "minimum": ("smin", False),
    "maximumnum": ("smax", False),
    "minimumnum": ("smin", True),
}


def _flipped(bits: Term) -> Term:
    """From sign and magnitude to two's complement, or back. The two ends are NaNs."""
    return bits ^ (bits.apply("ashr", bits.bits - 1) & (1 << bits.bits - 1) - 1)


def on_integers(reduce: Term) -> Term | None:
    """The same value, if the reduction is such an extreme."""
    (step, start, *others), total = reduce.operands, accumulator(0, reduce.type)
    if others or step.op != "intrinsic" or step.detail not in _ON_INTEGERS:
        return None
    element = step.operands[step.operands[0] is total]
    if total not in step.operands or total in nodes(element):
        return None
    (name, is_nan_greatest), type = _ON_INTEGERS[step.detail], f"i{reduce.bits}"

    def key(x: Term) -> Term:
        nan = (1 << x.bits - 1) - is_nan_greatest
        return x.compare("uno", x).select(nan, _flipped(x.cast("bitcast", type)))

    best = reduction(reduce.detail, [accumulator(0, type).call(name, key(element))], [key(start)])
    return _flipped(best).cast("bitcast", reduce.type)
