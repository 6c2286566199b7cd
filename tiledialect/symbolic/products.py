"""Products of sizes, and the axes of two shapes that hold the same elements."""

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import mul

from tiledialect.symbolic.expr import Binary, Dim, Dims, Sum


def factors_of(dims: Iterable[Dim]) -> tuple[int, list[Dim]]:
    """Of their product: a constant, and the other factors in a fixed order."""
    constant, factors, pending = 1, list[Dim](), list(dims)
    while pending:
        dim = pending.pop()
        if isinstance(dim, int):
            constant *= dim
        elif isinstance(dim, Binary) and dim.operator == "*":
            pending += dim.operands
        elif isinstance(dim, Sum) and len(dim.operands) == 1 and not dim.constant:
            constant *= dim.coefficients[0]
            pending.append(dim.operands[0])
        else:
            factors.append(dim)
    return constant, sorted(factors, key=str)


def product(dims: Iterable[Dim]) -> Dim:
    """In one form for any order and grouping of the factors, so that equal strides are equal."""
    constant, factors = factors_of(dims)
    return reduce(mul, factors) * constant if factors else constant


def matching_axes(old: Dims, new: Dims) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes that surely hold as many elements, without the axes of 1."""
    sources, results = ([i for i, n in enumerate(shape) if n != 1] for shape in (old, new))
    while sources or results:
        ends = {product(new[a] for a in results[:j]): j for j in range(len(results) - 1, 0, -1)}
        found = (
            (i, ends.get(product(old[a] for a in sources[:i]))) for i in range(1, len(sources))
        )
        i, j = next(((i, j) for i, j in found if j), (len(sources), len(results)))
        yield sources[:i], results[:j]
        sources, results = sources[i:], results[j:]


def ratio(dim: Dim, divisor: Dim) -> int | None:
    """The integer that `dim` is always `divisor` times, if their factors show one."""
    (above, factors), (below, others) = factors_of([dim]), factors_of([divisor])
    return above // below if factors == others and below and not above % below else None
