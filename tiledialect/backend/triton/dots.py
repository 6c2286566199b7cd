"""Which contractions `tl.dot` can compute, and in which type it takes their operands."""

from tiledialect.backend.kernels.contractions import Contraction
from tiledialect.backend.kernels.folds import Fold
from tiledialect.backend.kernels.terms import TRUE, make

# Each entry has the type of the products, and then those of the two operands.
_NARROW_DOTS = (("f32", "f16", "f16"), ("f32", "bf16", "bf16"), ("i32", "i8", "i8"))


def dot_of(fold: Fold | None) -> Contraction | None:
    """Returns the contraction with the operands of `tl.dot` in place of its factors."""
    if (found := Contraction.of(fold)) is None:
        return None
    operands, given = (found.left, found.right), found.fold.given
    is_unsigned = any(each.op == "zext" for each in operands)
    if (found.product_type, *found.input_types) in _NARROW_DOTS and not is_unsigned:
        operands = found.inputs
    elif found.product_type != "f32":
        return None
    if given is TRUE:
        return Contraction(found.fold, *operands)
    # Both are cleared, since 0 times an undefined element may be NaN.
    if not all(given.axes <= each.axes for each in operands):
        return None
    zero = make("const", operands[0].type, (), 0)
    return Contraction(found.fold, *[given.select(each, zero) for each in operands])
