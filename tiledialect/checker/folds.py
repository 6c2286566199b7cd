"""The hash of a reduction: a polynomial in the hashes of its terms, modulo three primes.

After the terms a, b and c, a total t is ((t * x + a) * x + b) * x + c. So a reduction that is cut
into tiles has the hash of the whole, and one in another order has not, unless x is 1.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from tiledialect.interpreter.numbers import sum_of_products
from tiledialect.runtime.elements import Array

ROUNDING_FOLDS = ("arith.addf", "arith.mulf")
"""The result of these folds depends on the order of the terms."""

_LANE_BITS, _TERM_BITS = 21, 16
# Each prime, with a primitive root of it.
_LANES = ((2097143, 1234567), (2097133, 1234567), (2097131, 1234569))


def _modulo(array: Any, prime: int) -> Any:
    """numpy divides by a scalar much faster than it takes the remainder."""
    return array - array // prime * prime


@lru_cache(maxsize=24)
def _falling_powers(base: int, count: int, prime: int) -> Array:
    powers = np.ones(1, np.uint64)
    while len(powers) < count:
        powers = np.concatenate([powers, _modulo(powers * pow(base, len(powers), prime), prime)])
    return powers[:count][::-1]


def folded(total: Array, hashes: Sequence[Array], lengths: dict[int, int], ordered: bool) -> Array:
    """63 bits. Two hashes stand for their product, which takes one matmul for each prime."""
    count, result = prod(lengths.values()), np.zeros((), np.uint64)
    along = [lengths.get(axis, 1) for axis in range(hashes[0].ndim)]
    exact = np.float64 if count < 2 ** (53 - _LANE_BITS - _TERM_BITS) else np.uint64
    for lane, (prime, root) in enumerate(_LANES):
        shift, base = lane * _LANE_BITS, root if ordered else 1
        *smaller, larger = [
            ((each >> shift) & (2**_TERM_BITS - 1)) + 1 for each in sorted(hashes, key=np.size)
        ]
        weights = _falling_powers(base, count, prime).reshape(along)
        weights = _modulo(weights * smaller[0], prime) if smaller else weights
        added = sum_of_products(larger.astype(exact), weights.astype(exact), lengths)
        before = ((total >> shift) & (2**_LANE_BITS - 1)) * pow(base, count, prime)
        result = result | _modulo(before + added.astype(np.uint64), prime) << shift
    return np.asarray(result)
