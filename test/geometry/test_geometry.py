from itertools import pairwise
from math import prod
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import oracle
from support.generator import random_box, random_reshape
from tiledialect.geometry import (
    Box,
    BoxIndex,
    aligned_shape,
    axis_groups,
    clamp_valid,
    from_aligned,
    is_contiguous,
    join_valid,
    reshape_valid,
    symbol_on_changed_axis,
    to_aligned,
)
from tiledialect.geometry.box import subtract
from tiledialect.geometry.strided import region_of, reshape_region, restrict
from tiledialect.geometry.valid import may_cover_padding
from tiledialect.symbolic.expr import Symbol, evaluate
from tiledialect.symbolic.parser import parse_dim

A = Symbol("a")
randoms = st.integers(0, 10**9).map(Random)


def flat(box, shape):
    return set(np.arange(prod(shape)).reshape(shape)[tuple(slice(*s) for s in box.spans)].ravel())


def as_box(indices, shape):
    if not shape:
        return Box((), ())
    box = Box.from_spans([(a.min(), a.max() + 1) for a in np.unravel_index(list(indices), shape)])
    return box if box.volume == len(indices) else None


def flat_of_regions(regions, shape):
    grid = np.arange(prod(shape)).reshape(shape)
    picks = [np.ix_(*[[run.nth(i) for i in range(run.length)] for run in r]) for r in regions]
    return sorted(index for pick in picks for index in grid[pick].ravel())


@pytest.mark.parametrize(
    ("one", "other", "aligned"),
    [
        ([64, 64], [32, 128], (32, 2, 64)),
        ([2, 32, 64, 128], [64, 64, 128], (2, 32, 64, 128)),
        ([96, 4], [64, 6], None),
        ([2**40], [2**20, 1, 2**20], (2**20, 2**20)),
    ],
)
def test_aligned_shape(one, other, aligned):
    assert aligned_shape(one, other) == aligned_shape(other, one) == aligned


def test_aligned_shape_needs_equal_counts():
    with pytest.raises(ValueError, match="number of elements"):
        aligned_shape([2], [2, 2])


@pytest.mark.parametrize(
    ("shape", "box", "aligned", "there"),
    [
        ([8], ((2,), (2,)), [2, 2, 2], ((0, 1, 0), (1, 1, 2))),
        ([6], ((3,), (3,)), [2, 3], ((1, 0), (1, 3))),
        ([32, 2, 128], ((0, 0, 0), (1, 1, 64)), [32, 2, 4, 32], ((0, 0, 0, 0), (1, 1, 2, 32))),
        ([32, 2, 256], ((0, 1, 128), (1, 1, 64)), [32, 2, 8, 32], ((0, 1, 4, 0), (1, 1, 2, 32))),
        ([32, 4, 256], ((1, 1, 128), (1, 2, 64)), [32, 4, 8, 32], ((1, 1, 4, 0), (1, 2, 2, 32))),
    ],
)
def test_a_box_moves_there_and_back(shape, box, aligned, there):
    assert to_aligned(Box(*box), shape, aligned) == Box(*there)
    assert from_aligned(Box(*there), shape, aligned) == Box(*box)


def test_spans_that_are_no_box():
    assert to_aligned(Box((3,), (2,)), [8], [2, 2, 2]) is None
    assert to_aligned(Box((0,), (6,)), [8], [2, 4]) is None


@pytest.mark.parametrize(
    ("move", "shape", "aligned", "box"),
    [
        (to_aligned, [8], [2, 4], ((3,), (8,))),
        (to_aligned, [32, 4, 96], [32, 4, 4, 32], ((1, 1, 128), (1, 2, 64))),
        (to_aligned, [9], [2, 2], ((0,), (9,))),
        (to_aligned, [1, 8], [2, 2, 2], ((1, 2), (1, 2))),
        (from_aligned, [8], [2, 2, 2], ((0, 2, 1), (2, 2, 2))),
        (from_aligned, [32, 2, 256], [32, 2, 8, 32], ((0, 1, 0, 32), (1, 1, 2, 32))),
        (from_aligned, [6], [0, 2], ((0, 0), (1, 1))),
        (from_aligned, [6], [4], ((0,), (1,))),
    ],
)
def test_malformed_boxes_are_errors(move, shape, aligned, box):
    with pytest.raises(ValueError, match=r"leaves|number of elements"):
        move(Box(*box), shape, aligned)


@pytest.mark.parametrize(
    ("source", "result", "valid", "axis"),
    [
        ([4, 2], [2, 4], [A, 4], 0),
        ([4, 2], [2, 4], [2, A], 1),
        ([2, 1, 4], [2, 1, 2, 2], [2, 1, 2, 2], None),
        ([2, 1, 4], [2, 1, 2, 2], [A, 1, 2, 2], None),
        ([2, 1, 2, 2], [2, 1, 4], [A, 1, 4], None),
        ([2, 1, 2, 2], [2, 1, 4], [2, A, 4], None),
        ([2, 1, 2, 2], [2, 1, 4], [2, 1, A], 2),
    ],
)
def test_symbols_on_changed_axes(source, result, valid, axis):
    assert symbol_on_changed_axis(source, result, valid) == axis


def test_a_valid_shape_of_another_rank_is_an_error():
    with pytest.raises(ValueError, match="rank"):
        symbol_on_changed_axis([4, 2], [2, 4], [2, 1, A])


@given(randoms)
def test_an_aligned_shape_exists_when_all_strides_divide_each_other(random):
    source, result = random_reshape(random)
    strides = sorted({prod(s[i:]) for s in (source, result) for i in range(len(s) + 1)})
    divide = all(b % a == 0 for a, b in pairwise(strides))
    expected = tuple(b // a for a, b in pairwise(strides))[::-1] if divide else None
    assert aligned_shape(source, result) == expected


@given(randoms)
def test_boxes_move_as_their_elements_do(random):
    source, result = random_reshape(random, aligned=True)
    aligned, box = aligned_shape(source, result), random_box(random, source)
    assert to_aligned(box, source, aligned) == as_box(flat(box, source), aligned)
    box = random_box(random, aligned)
    assert from_aligned(box, result, aligned) == as_box(flat(box, aligned), result)


@given(randoms)
def test_axis_groups_cover_both_shapes_with_equal_counts(random):
    source, result = random_reshape(random)
    groups = axis_groups(source, result)
    assert [axis for group in groups for axis in group.source] == list(range(len(source)))
    assert [axis for group in groups for axis in group.result] == list(range(len(result)))
    assert all(
        prod(source[i] for i in g.source) == prod(result[i] for i in g.result) for g in groups
    )


@given(randoms)
def test_regions_follow_their_elements_through_two_reshapes(random):
    source, result = random_reshape(random)
    box, cut = random_box(random, source), random_box(random, result)
    there = restrict(reshape_region(region_of(box), source, result), cut)
    back = [part for region in there for part in reshape_region(region, result, source)]
    expected = sorted(flat(box, source) & flat(cut, result))
    assert flat_of_regions(there, result) == flat_of_regions(back, source) == expected


@given(randoms)
def test_the_index_finds_what_a_scan_finds(random):
    source, result = random_reshape(random)
    boxes = [random_box(random, source) for _ in range(random.randint(0, 40))]
    index, query = BoxIndex(boxes), random_box(random, source)
    assert index.overlapping(query) == [
        i for i, b in enumerate(boxes) if flat(b, source) & flat(query, source)
    ]
    for region in reshape_region(region_of(random_box(random, result)), result, source):
        elements = set(flat_of_regions([region], source))
        assert index.meeting(region) == [
            i for i, b in enumerate(boxes) if flat(b, source) & elements
        ]


@given(randoms)
def test_subtracting_boxes(random):
    shape = random_reshape(random)[0]
    box, *cutters = (random_box(random, shape) for _ in range(random.randint(1, 6)))
    left = sorted(i for part in subtract(box, cutters) for i in flat(part, shape))
    assert left == sorted(flat(box, shape).difference(*[flat(c, shape) for c in cutters]))


@given(randoms)
def test_the_derived_valid_shape_covers_the_data(random):
    source, result = random_reshape(random)
    valid = tuple(random.choice([size, random.randint(0, size)]) for size in source)
    derived = reshape_valid(valid, source, result)
    assert derived == oracle.derived_valid(valid, source, result)
    data, covered = flat(Box.whole(valid), source), flat(Box.whole(derived), result)
    assert data <= covered
    assert may_cover_padding(valid, source, result) == (data < covered)
    names = [Symbol(f"v{axis}") for axis in range(len(source))]
    binding = dict(zip(map(str, names), valid, strict=True))
    assert (
        tuple(evaluate(d, binding) for d in reshape_valid(tuple(names), source, result)) == derived
    )


@given(randoms)
def test_joining_clamped_lengths_follows_the_formula(random):
    writes = [
        (clamp_valid([A], [random.randint(0, 9)], [random.randint(0, 5)]), (random.randint(0, 9),))
        for _ in range(random.randint(0, 6))
    ]
    start = random.randint(0, 4)
    (joined,) = join_valid([start], writes)
    for a in range(16):
        lengths = [(evaluate(valid, {"a": a}), offset) for (valid,), (offset,) in writes]
        assert evaluate(joined, {"a": a}) == max(
            [start, *[(v + o) * min(v, 1) for v, o in lengths]]
        )


def test_a_join_does_not_grow_with_the_tiles_in_any_order():
    starts = Random(0).sample(range(0, 16000, 16), 1000)
    writes = [(clamp_valid([A], [start], [16]), (start,)) for start in starts]
    assert str(join_valid([0], writes)[0]) == "min(a, 16000)"


@pytest.mark.parametrize(
    "valid", ["a", "min(a, 4)", "min(a, b)", "max(a, 1)", "min(max(a - 2, 0), 4)", "3"]
)
@pytest.mark.parametrize("base", ["0", "i"])
def test_a_join_of_equal_tiles_is_the_farthest_one(valid, base):
    writes = [
        ((parse_dim(valid),), (parse_dim(base) + 4 * k,)) for k in Random(0).sample(range(500), 500)
    ]
    (joined,) = join_valid([0], writes)
    assert len(str(joined)) < 120
    for a in range(5):
        binding = {"a": a, "b": 3, "i": 2}
        length = evaluate(parse_dim(valid), binding)
        assert evaluate(joined, binding) == (
            length + evaluate(parse_dim(base), binding) + 1996
        ) * min(length, 1)


@pytest.mark.parametrize(
    ("shape", "strides", "contiguous"),
    [
        ([5, 10], [10, 1], True),
        ([5, 10], None, True),
        ([5, 1, 10], [10, 1, 1], True),
        ([5, 1, 10], [1, 1, 1], False),
        ([5, 0], [3, 7], True),
    ],
)
def test_contiguity(shape, strides, contiguous):
    assert is_contiguous(shape, strides) is contiguous


@given(randoms)
def test_contiguity_agrees_with_numpy(random):
    shape = [random.randint(1, 4) for _ in range(random.randint(1, 4))]
    cuts = [slice(None)] * 4 + [slice(1), slice(0), slice(None, None, 2), slice(None, None, -1)]
    array = np.zeros(shape, np.int8)[tuple(random.choice(cuts) for _ in shape)]
    array = array.T if random.random() < 0.3 else array
    assert is_contiguous(array.shape, array.strides) == array.flags.c_contiguous
