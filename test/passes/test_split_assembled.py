"""The default rule on barriers without a reshape, against the brute-force oracle."""

from random import Random

import pytest

from support import oracle
from support.checks import false_dependencies, function_of, load, optimized
from support.generator import Builder
from tiledialect.checker import compare
from tiledialect.geometry import Box, tiling
from tiledialect.interpreter.bindings import BindingSpace
from tiledialect.text import to_text


def assembled(builder, random, shape, depth, is_regular):
    """Its pieces may be assembled too. Irregular ones are partly valid, missing or overlapping."""
    tile = tuple(max(size // random.choice([1, 2]), 1) for size in shape)
    boxes = list(tiling(shape, tile))
    is_fresh = is_regular or random.random() < 0.8
    tensor = builder.empty(shape) if is_fresh else builder.argument(shape)
    if not is_regular:
        boxes = random.choices(boxes, k=len(boxes) + 1)
    for box in boxes:
        kind, valid = 1 if is_regular else random.random(), None
        if depth and random.random() < 0.5:
            piece = assembled(builder, random, box.size, depth - 1, is_regular)
        elif kind < 0.3:
            rows = random.choice([f"min(n, {box.size[0]})", box.size[0] // 2])
            piece = builder.argument(box.size, [rows, box.size[1]])
        else:
            piece = builder.argument(box.size, space="ub" if kind < 0.4 else None)
            valid = [box.size[0], box.size[1] // 2] if 0.4 < kind < 0.5 else None
        tensor = builder.assemble(piece, tensor, box.offset, valid)
    return tensor


def program(seed, is_regular):
    random, builder = Random(seed), Builder()
    tensor = assembled(builder, random, (8, 8), 2 if is_regular else 1, is_regular)
    tiles = [(1, 1), (8, 8)] if is_regular else [(2, 2), (4, 4), (4, 8), (3, 5)]
    boxes = [random.choice(list(tiling((8, 8), random.choice(tiles)))) for _ in range(4)]
    if not is_regular:
        boxes.append(Box((6, 4), (4, 4)))
    return builder.finish([builder.view(tensor, box) for box in boxes])


@pytest.mark.parametrize("passes", ["split-reshape", "split-reshape{partial=false}"])
def test_the_data_and_the_valid_shapes_stay_and_a_second_run_changes_nothing(passes):
    changed = 0
    for seed in range(30):
        before, (after, _) = load(text := program(seed, False)), optimized(text, passes)
        bindings = [{"n": n} for n in (0, 1, 3, 8)]
        oracle.assert_equivalent(function_of(before), function_of(after), bindings)
        printed = to_text(after)
        assert to_text(optimized(printed, passes)[0]) == printed, seed
        changed += printed != to_text(before)
    assert changed > (0 if "partial" in passes else 15)


def test_views_inside_nested_pieces_keep_no_false_dependency():
    had = 0
    for seed in range(20):
        before, (after, _) = load(text := program(seed, True)), optimized(text, "split-reshape")
        oracle.assert_equivalent(function_of(before), function_of(after), [{}])
        assert oracle.dependencies(function_of(after), [{}]).false == 0, seed
        had += false_dependencies(before)
    assert had > 100


def test_nesting_past_the_limit_is_left_with_a_remark(monkeypatch):
    monkeypatch.setattr("tiledialect.passes.split_reshape.MAX_MOVE_DEPTH", 2)
    builder = Builder()
    tensor = builder.argument((1,))
    for size in range(1, 5):
        inner = builder.assemble(tensor, builder.empty((size + 1,)), (0,))
        tensor = builder.assemble(builder.argument((1,)), inner, (size,))
    text = builder.finish([builder.view(tensor, Box((0,), (1,)))])
    module, remarks = optimized(text, "split-reshape")
    assert false_dependencies(module) == 2
    assert "1 view left (first at line 14): assembled tensors are nested past" in remarks


def test_a_split_among_many_run_time_offsets_is_checked_at_bindings_that_run():
    """As in PyPTO's paged kernels: each offset is a symbol, and one length has a divisor."""
    builder = Builder()
    table, tensor = builder.argument((2**14, 128)), builder.empty((16, 128))
    for row in range(16):
        page = builder.view(table, Box((f"page{row}", 0), (1, 128)))
        tensor = builder.assemble(page, tensor, (row, 0))
    part = builder.argument((4,), ["min(n floordiv k, 4)"])
    text = builder.finish([part, builder.view(tensor, Box((2, 0), (2, 128)))])
    outcome = compare(load(text), optimized(text, "split-reshape")[0])
    assert outcome.equivalent and outcome.sections == 1, outcome
    module = load(text)
    assert BindingSpace(function_of(module), module.walk()).fullest()["k"] > 0
