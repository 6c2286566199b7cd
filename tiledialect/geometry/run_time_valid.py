"""The derived valid shape of a reshape with `?` axes.

The rule groups the axes by their sizes at run time, and treats 0 and 1 apart. So the result is
worked out once for each choice of `?` axes that are 1, and the cases that differ are joined.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations
from itertools import product as every
from typing import NamedTuple

from tiledialect.geometry.dim_box import picked, replaced
from tiledialect.geometry.run_time_groups import flat_index, matched_groups
from tiledialect.geometry.valid import reshape_valid
from tiledialect.symbolic.expr import (
    Dim,
    Dims,
    Expr,
    ceildiv,
    clip,
    constants,
    maximum,
    minimum,
    substitute,
)
from tiledialect.symbolic.products import factors_of, product

_MOST_CASES = 16


class _Case(NamedTuple):
    """Both sides of an axis group, where the sizes `ones` are 1 and its other `?` sizes are not."""

    ones: Dims
    source: Dims
    result: Dims


def _cases(free: Dims, tied: Dims) -> Iterator[tuple[Dims, Dims, Dims]]:
    """The outermost size of `tied` follows from the sizes of `free`."""
    yield (), free, tied
    open_axes, inner = [a for a, n in enumerate(free) if isinstance(n, Expr)], product(tied[1:])
    assert isinstance(inner, int)
    for count in range(1, len(open_axes) + 1):
        for axes in combinations(open_axes, count):
            shape = replaced(free, axes, (1,) * count)
            if all(factors_of([free[a]])[0] == 1 for a in axes):
                if isinstance(total := product(shape), Expr) or total % inner == 0:
                    yield picked(free, axes), shape, (total // inner, *tied[1:])


def _cases_of_group(source: Dims, result: Dims) -> list[_Case] | None:
    """None if strides of the two sides may be equal by chance, which would cut the group."""
    if constants(source + result) is not None:
        return [_Case((), source, result)]
    rows = [product(side[1:]) for side in (source, result)]
    if not source or not result or (len(source) > 1 < len(result) and not constants(tuple(rows))):
        return None
    if constants(source) is not None or constants(result) is not None:
        return _determined(source, result)
    # An axis becomes 1 first on the side with the longer rows.
    if isinstance(rows[0], Expr) or (isinstance(rows[1], int) and rows[0] >= rows[1]):
        return [_Case(*case) for case in _cases(source, result)]
    return [_Case(ones, tied, free) for ones, free, tied in _cases(result, source)]


def _determined(source: Dims, result: Dims) -> list[_Case] | None:
    """One side is static, so that a single `?` on the other has only one possible size."""
    total = next(n for n in map(product, (source, result)) if isinstance(n, int))
    sides = []
    for side in (source, result):
        known = [n for n in side if isinstance(n, int)]
        if len(side) - len(known) > 1:
            return None
        sides.append(tuple([n if isinstance(n, int) else total // product(known) for n in side]))
    return [_Case((), *sides)]


def covering_valid(valid: Dims, source: Dims, result: Dims) -> Dims:
    """The rule of `reshape_valid`, where no `?` size is 0 or 1."""
    if (old := constants(source)) is not None and (new := constants(result)) is not None:
        return reshape_valid(valid, old, new)
    derived, present, i, j = list(result), list[Dim](), 0, 0
    for before, after in [*matched_groups(source, result), ((len(source),), (len(result),))]:
        ones, partners = range(i, before[0]), range(j, after[0])
        derived[j : j + len(ones[: len(partners)])] = [valid[a] for a in ones[: len(partners)]]
        present += [valid[a] for a in ones[len(partners) :]]
        i, j = before[-1] + 1, after[-1] + 1
        ends, sizes = valid[before[0] : i], source[before[0] : i]
        if ends == sizes:
            continue
        length = ends[0]
        if ends[1:]:
            last = flat_index(tuple([end - 1 for end in ends]), sizes)
            length = clip(last + 1, 0, None) * product([clip(end, 0, 1) for end in ends[1:]])
        derived[after[0]] = ceildiv(length, maximum(product(result[after[0] + 1 : j]), 1))
    return tuple([product([n, *present]) if axis == 0 else n for axis, n in enumerate(derived)])


def _all_are_one(sizes: Dims) -> Dim:
    """1 or 0."""
    return minimum(*[clip(minimum(n, 2 - n), 0, None) for n in sizes])


@lru_cache(maxsize=4096)
def derived_valid(valid: Dims, source: Dims, result: Dims) -> Dims | None:
    """As `reshape_valid` gives it at every binding. None if no expression for that is found."""
    if valid == source or 0 in source or 0 in result:
        return result
    if constants(source + result) is not None:
        return covering_valid(valid, source, result)
    groups, choices = matched_groups(source, result), []
    for old, new in groups:
        if (cases := _cases_of_group(picked(source, old), picked(result, new))) is None:
            return None
        choices.append(cases)
    if product(map(len, choices)) not in range(_MOST_CASES + 1):
        return None
    outcomes: list[tuple[Dims, Dims]] = []
    for chosen in every(*choices):
        before, after = source, result
        for (old, new), case in zip(groups, chosen, strict=True):
            before, after = replaced(before, old, case.source), replaced(after, new, case.result)
        ends = _renamed(valid, source, before)
        found = _renamed(covering_valid(ends, before, after), after, result)
        outcomes.append((tuple([n for case in chosen for n in case.ones]), found))
    return _full_if_empty(_joined(outcomes), result)


def _renamed(valid: Dims, sizes: Dims, new_sizes: Dims) -> Dims:
    """An axis that is full stays so when its size goes by another name."""
    entries = zip(valid, sizes, new_sizes, strict=True)
    return tuple([new if entry == size else entry for entry, size, new in entries])


def _joined(outcomes: list[tuple[Dims, Dims]]) -> Dims:
    """A case in which more sizes are 1 overrides those in which only some of them are."""
    (_, general), *special = sorted(outcomes, key=lambda outcome: len(outcome[0]))
    joined = list(general)
    for ones, found in special:
        for axis, entry in enumerate(found):
            there = substitute(joined[axis], lambda n: 1 if n in ones else n)  # noqa: B023
            if entry not in (joined[axis], there):
                joined[axis] += (entry - joined[axis]) * _all_are_one(ones)
    return tuple(joined)


def _full_if_empty(valid: Dims, shape: Dims) -> Dims:
    """A reshape without elements is fully valid."""
    entries = []
    for axis, (entry, size) in enumerate(zip(valid, shape, strict=True)):
        others = [n for other, n in enumerate(shape) if other != axis and isinstance(n, Expr)]
        if entry != size and others:
            entry = maximum(entry, size * clip(1 - minimum(*others), 0, None))
        entries.append(entry)
    return tuple(entries)
