"""The derived valid shape of a reshape with `?` axes, against brute force."""

from itertools import product
from math import prod

import pytest

from support import oracle
from tiledialect.geometry.run_time_valid import derived_valid
from tiledialect.symbolic.expr import evaluate
from tiledialect.symbolic.parser import parse_dim

RESHAPES = [
    ("n, 6", "n, 2, 3"),
    ("n, 4", "n * 4"),
    ("n, 6", "n * 3, 2"),
    ("n, 2, 3", "n * 2, 3"),
    ("2, n", "n * 2"),
    ("n, m, 2", "n * m, 2"),
    ("n, 1, 4", "n, 4, 1"),
    ("3, n, 4", "3, n * 2, 2"),
]


def dims(text):
    return tuple(map(parse_dim, text.split(",")))


@pytest.mark.parametrize("shapes", [*RESHAPES, *[pair[::-1] for pair in RESHAPES]], ids=" to ".join)
def test_it_is_the_static_rule_at_every_binding(shapes):
    source, result = map(dims, shapes)
    names = [f"v{axis}" for axis in range(len(source))]
    derived = derived_valid(tuple(map(parse_dim, names)), source, result)
    for n, m in product(range(4), repeat=2):
        old, new = (
            [evaluate(size, {"n": n, "m": m}) for size in side] for side in (source, result)
        )
        for valid in product(*[range(size + 1) for size in old]):
            binding = {"n": n, "m": m, **dict(zip(names, valid, strict=True))}
            expected = oracle.derived_valid(valid, old, new) if prod(old) else tuple(new)
            assert tuple(evaluate(entry, binding) for entry in derived) == expected, binding


def test_strides_that_may_be_equal_by_chance_give_no_expression():
    assert derived_valid(dims("a, b"), dims("n, m"), dims("m, n")) is None
