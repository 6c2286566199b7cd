"""The affine form, compared with its definition at every index."""

from itertools import product
from random import Random

import numpy as np
import pytest

from tiledialect.geometry.iteration import Index
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Symbol, evaluate

N = Symbol("n")


def value(form, loops):
    total = form.constant + sum(factor * loops[loop] for loop, factor in form.terms)
    return evaluate(total, {"n": 5})


@pytest.mark.parametrize("seed", range(20))
def test_sums_multiples_and_substitution(seed):
    random = Random(seed)
    a, b = (
        Affine.of(random.choice([0, 3, N]), {i: random.choice([0, 1, -2, N]) for i in range(3)})
        for _ in range(2)
    )
    for i, j, k in product(range(3), repeat=3):
        x, y = value(a, (i, j, k)), value(b, (i, j, k))
        assert value(a + b * N, (i, j, k)) == x + 5 * y
        assert value(a.at({1: b}), (i, j, k)) == value(a, (i, y, k))
    assert a + b == b + a and a + a * -1 == Affine()


def test_dense_is_row_major():
    shape = (2, 1, 5, 3)
    positions = [value(Affine.dense((2, 1, N, 3)), each) for each in np.ndindex(shape)]
    assert positions == list(range(30))


def test_only_a_bare_loop_is_a_loop():
    assert Index.along(2).loop == 2 and Index.along(2) == Affine.along(2)
    changes = {"constant": 1, "divisor": 2, "clipped": True, "terms": ((2, 3),)}
    assert {Affine.along(2)._replace(**{k: v}).loop for k, v in changes.items()} == {None}
