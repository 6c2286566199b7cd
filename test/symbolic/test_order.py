"""`at_most` and `UpperBounds`, against every binding in a small box."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiledialect.symbolic.expr import Signed, Symbol, evaluate, maximum, minimum
from tiledialect.symbolic.order import UpperBounds, at_most
from tiledialect.symbolic.polynomials import expanded

n, i, t = Symbol("n"), Symbol("i"), Signed("t")
BINDINGS = [dict(zip("nit", each, strict=True)) for each in product(range(6), range(6), (-3, 0, 2))]


def compound(parts):
    pairs = st.tuples(parts, parts)
    rules = minimum, maximum, lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b
    rounded = parts.map(lambda a: a // 3 * 3)
    return st.one_of(rounded, *[pairs.map(lambda pair, rule=rule: rule(*pair)) for rule in rules])


DIMS = st.recursive(st.sampled_from([n, i, t]) | st.integers(-4, 4), compound, max_leaves=6)


@given(DIMS, DIMS, DIMS)
def test_what_is_proved_holds_at_every_binding(a, b, shared):
    for small, large in ((a, b), (minimum(a, shared), a + b), (a * shared, maximum(a, b) * shared)):
        if at_most(small, large):
            assert all(evaluate(small, each) <= evaluate(large, each) for each in BINDINGS)
    values = [evaluate(a - b, each) for each in BINDINGS]
    assert max(values) <= UpperBounds()(a - b, {"n": (0, 5), "i": (0, 5), "t": (-3, 2)})
    assert values == [evaluate(expanded(a - b), each) for each in BINDINGS]


@pytest.mark.parametrize(
    ("small", "large"),
    [
        (i + minimum(n - i, 64), n),
        (n // 64 * 64, n),
        (minimum(i + 50, 192) - maximum(i - 2, 0), 52),
        (n * i, (n + 1) * (i + 1)),
        (0, t * t),
        (minimum(n * i, t) + n // 4 * 4, n * (i + 1)),
    ],
    ids=str,
)
def test_one_function_sees_through_clamps_quotients_and_products(small, large):
    assert at_most(small, large) and not at_most(large, small)


def test_a_minimum_inside_a_product_is_taken_apart():
    """Tiles of 32 rows of `s` elements each reach the next tile, or the end."""
    s = Symbol("s")
    assert at_most(minimum((i + 32) * s, n * s), i * s + minimum(n - i, 32) * s)
    assert not at_most(minimum((i + 33) * s, n * s), i * s + minimum(n - i, 32) * s)
    assert not at_most(minimum(n, 32) * t, n * t)


def test_a_tile_with_a_halo_on_two_axes_is_bounded_by_its_own_size():
    rows, columns = (minimum(each * 2 + 24, 256) - maximum(each * 2 - 2, 0) for each in (i, n))
    assert UpperBounds()(rows * columns * 32, {"i": (0, 121), "n": (0, 121)}) == 26 * 26 * 32


def test_a_tile_that_is_clipped_at_both_ends_is_bounded_by_its_step():
    assert UpperBounds()(minimum(i + 16, 32) - minimum(i, 32), {"i": (0, 64)}) == 16
