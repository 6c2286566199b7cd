"""Multiplies out the products of sums in an expression."""

from collections import Counter
from itertools import product as pairs

from tiledialect.symbolic.expr import Binary, Dim, Expr, Sum, linear
from tiledialect.symbolic.products import product

# Multiplying out can take time that is exponential in the size of an expression.
LARGEST_EXPANDED = 24
# The coefficient of each product. A factor is any expression that is neither a sum nor a product.
Polynomial = Counter[tuple[Expr, ...]]


def _is_product(dim: Dim) -> bool:
    return isinstance(dim, Binary) and dim.operator == "*"


def may_expand(dim: Dim) -> bool:
    if isinstance(dim, int) or dim.size > LARGEST_EXPANDED:
        return False
    return any(map(_is_product, dim.operands if isinstance(dim, Sum) else (dim,)))


def polynomial_of(dim: Dim) -> Polynomial:
    if isinstance(dim, int):
        return Polynomial({(): dim})
    found = Polynomial()
    if isinstance(dim, Sum):
        found[()] = dim.constant
        for term, scale in zip(dim.operands, dim.coefficients, strict=True):
            found.update({factors: n * scale for factors, n in polynomial_of(term).items()})
    elif _is_product(dim):
        for (left, m), (right, n) in pairs(*[polynomial_of(each).items() for each in dim.operands]):
            found[tuple(sorted(left + right, key=str))] += m * n
    else:
        found[dim,] = 1
    return found


def expanded(dim: Dim) -> Dim:
    return linear([(product(factors), n) for factors, n in polynomial_of(dim).items() if n])
