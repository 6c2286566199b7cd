"""The length of an axis or a loop while a schedule is sought: a number times run-time factors.

A tile of [3, n, 64] and one of [3 * n, 64] are then seen to hold the same elements, for any `n`.
"""

from collections.abc import Hashable, Iterable
from math import gcd, prod
from typing import NamedTuple, TypeAlias


class Factor(NamedTuple):
    """A `?` axis, or the length of a tile that is not the same in all iterations."""

    name: Hashable
    typical: int
    base: Hashable = None
    """Factors with one base differ by constants, as an axis does from its padded form."""


class Product(NamedTuple):
    number: int
    factors: tuple[Factor, ...]
    typical: int


Length: TypeAlias = int | Product


def _of(number: int, factors: Iterable[Factor]) -> Length:
    ordered = tuple(sorted(factors, key=hash))
    return (
        Product(number, ordered, number * prod(f.typical for f in ordered)) if ordered else number
    )


def parts(length: Length) -> tuple[int, tuple[Factor, ...]]:
    return (length, ()) if isinstance(length, int) else length[:2]


def varying(name: Hashable, typical: int, base: Hashable = None) -> Length:
    return _of(1, [Factor(name, typical, name if base is None else base)])


def typical(length: Length) -> int:
    return length if isinstance(length, int) else length.typical


def count(shape: Iterable[Length]) -> int:
    total = 1
    for length in shape:
        total *= length if isinstance(length, int) else length.typical
    return total


def times(one: Length, other: Length) -> Length:
    if isinstance(one, int) and isinstance(other, int):
        return one * other
    (a, first), (b, second) = parts(one), parts(other)
    return _of(a * b, first + second)


def quotient(length: Length, divisor: Length) -> Length | None:
    """None unless it is whole at every run."""
    if isinstance(length, int) and isinstance(divisor, int):
        return None if length % divisor else length // divisor
    (a, own), (b, taken) = parts(length), parts(divisor)
    left = list(own)
    for factor in taken:
        if factor not in left:
            return None
        left.remove(factor)
    return None if a % b else _of(a // b, left)


def difference(one: Length, other: Length) -> int | None:
    """None unless it is the same at every run."""
    (a, first), (b, second) = parts(one), parts(other)
    is_alike = len(first) == len(second) == a == b == 1 and first[0].base == second[0].base
    is_known = is_alike or one == other or not (first or second)
    return typical(one) - typical(other) if is_known else None


def common(one: Length, other: Length) -> Length:
    """The greatest that surely divides both."""
    if isinstance(one, int) or isinstance(other, int):
        return gcd(parts(one)[0], parts(other)[0])
    if one == other and one.number > 0:
        return one
    (a, first), (b, second) = parts(one), parts(other)
    shared = [f for f in set(first) for _ in range(min(first.count(f), second.count(f)))]
    return _of(gcd(a, b), shared)
