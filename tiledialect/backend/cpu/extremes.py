"""The maximum or minimum of many floats, as that of integers in the same order.

Each step waits for the last. With its care for NaN and signed zeros, a step takes a dozen
cycles on floats, and one on integers.
"""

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
    """Returns a formula for the same value, if the reduction is such an extreme."""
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
