"""Faster forms of maxima and minima, whose care for NaN and signed zeros takes a dozen cycles."""

from tiledialect.backend.kernels.folds import fold_of
from tiledialect.backend.kernels.terms import TRUE, Term, accumulator, reduction

# Its counterpart on integers, and whether NaN counts as the greatest or as the least.
_ON_INTEGERS = {
    "maximum": ("smax", True),
    "minimum": ("smin", False),
    "maximumnum": ("smax", False),
    "minimumnum": ("smin", True),
}


def _flipped(bits: Term) -> Term:
    """Converts sign and magnitude to two's complement, or back. The two ends are NaNs."""
    return bits ^ (bits.apply("ashr", bits.bits - 1) & (1 << bits.bits - 1) - 1)


def on_integers(reduce: Term) -> Term | None:
    """Returns an extreme of many floats as that of integers in the same order, if it is one.

    Each step waits for the last, and on integers a step takes one cycle.
    """
    fold = fold_of(reduce)
    if fold is None or fold.combiner not in _ON_INTEGERS or fold.given is not TRUE:
        return None
    (name, is_nan_greatest), type = _ON_INTEGERS[fold.combiner], f"i{reduce.bits}"

    def key(x: Term) -> Term:
        nan = (1 << x.bits - 1) - is_nan_greatest
        return x.compare("uno", x).select(nan, _flipped(x.cast("bitcast", type)))

    step = accumulator(0, type).call(name, key(fold.element))
    best = reduction(reduce.detail, [step], [key(fold.start)])
    return _flipped(best).cast("bitcast", reduce.type)


def rectified(x: Term) -> Term:
    """Returns the maximum of `x` and +0 in the form for which x86 has one instruction.

    That would let a -0 through, so +0 is added first: to the bias, if `x` ends with one.
    """
    if x.op == "fadd":
        bias, rest = sorted(x.operands, key=lambda each: len(each.axes))
        x = rest + (bias + 0)
    else:
        x += 0
    return x.compare("olt", 0).select(0, x)
