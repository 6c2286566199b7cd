"""Each shape rule against numpy, with axes hidden at random."""

from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiledialect import shapes


def case(name, random):
    """Operand shapes, our rule, and numpy's function. They often do not fit."""

    def shape(rank=None):
        return [
            random.choice([1, 2, 2, 2, 3])
            for _ in range(random.randint(0, 3) if rank is None else rank)
        ]

    first, axis = shape(), random.randint(-3, 2)
    axes, keep = [random.randint(-3, 2) for _ in range(random.randint(0, 2))], random.random() < 0.5
    perm = [
        a - random.choice([0, 0, len(first)]) for a in random.sample(range(len(first)), len(first))
    ]
    perm, target = random.choice([perm, perm, axes or [0]]), shape()
    open_target = [*shape(random.randint(0, 2)), None]
    return {
        "elementwise": ([first, shape(), shape()], shapes.elementwise, np.where),
        "matmul": ([first, shape()], shapes.matmul, np.matmul),
        "reduce": (
            [first],
            lambda s: shapes.reduce(s, axes, keep),
            lambda a: a.sum(tuple(axes), keepdims=keep),
        ),
        "transpose": ([first], lambda s: shapes.transpose(s, perm), lambda a: a.transpose(perm)),
        "concat": (
            [first, shape(len(first))],
            lambda *s: shapes.concat(s, axis),
            lambda *a: np.concatenate(a, axis),
        ),
        "broadcast": (
            [first],
            lambda s: shapes.broadcast(s, target),
            lambda a: np.broadcast_to(a, target),
        ),
        "reshape": (
            [first],
            lambda s: shapes.reshape(s, open_target),
            lambda a: a.reshape([*open_target[:-1], -1]),
        ),
        "addr": (
            [shape(random.randint(1, 2)), shape(1), shape(1)],
            shapes.addr,
            lambda x, u, v: np.broadcast_to(x, np.outer(u, v).shape),
        ),
    }[name]


@pytest.mark.parametrize(
    "name",
    ["elementwise", "matmul", "reduce", "transpose", "concat", "broadcast", "reshape", "addr"],
)
@given(seed=st.integers(0, 10**9))
def test_rule_against_numpy(name, seed):
    random = Random(seed)
    operands, rule, function = case(name, random)
    try:
        expected = np.shape(function(*map(np.zeros, operands)))
    except ValueError:
        with pytest.raises(shapes.ShapeError):
            rule(*operands)
        return
    assert rule(*operands) == expected
    hidden = [
        None if random.random() < 0.1 else [None if random.random() < 0.4 else n for n in s]
        for s in operands
    ]
    assert shapes.same(rule(*hidden), expected) == expected


def test_rules_keep_what_is_certain():
    assert shapes.elementwise([None, 1, None], [4, None, 1]) == (4, None, None)
    assert shapes.matmul([None, 5, None], [7, 3, 2]) == (7, 5, 2)
    assert shapes.concat([[None, 2], [3, 4], None], 1) == (3, None)
    assert shapes.addr([4, 1], [None], [None]) == (4, None)
    assert shapes.transpose(None, [1, 0]) == (None, None)
