"""The properties of `--split-reshape`, on one program."""

import json
import re
from math import prod
from random import Random
from typing import NamedTuple

import numpy as np

from support import oracle
from support.generator import random_reshape, random_tile, tiled_program
from tiledialect.analysis.pieces import pieces_of, view_box
from tiledialect.analysis.stats import dependency_groups, tile_stats
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.checker import compare
from tiledialect.geometry import Box, axis_groups
from tiledialect.geometry.aligned import nearest_aligned
from tiledialect.ops import AssembleOp, ReshapeOp, ViewOp
from tiledialect.passes.manager import run_passes
from tiledialect.tensors import static_shape
from tiledialect.text import make_context, parse, to_text

CONTEXT = make_context(allow_unregistered=True)
EXACT = "split-reshape{mode=exact}"


def load(text):
    return parse(text, "test.mlir", CONTEXT)


def function_of(module):
    return module.body.block.first_op


def optimized(text, passes):
    """The module after the passes, and their remarks as one string."""
    module = load(text)
    remarks = run_passes(module, passes, context=CONTEXT)
    return module, "\n".join(remark.message for remark in remarks)


def false_dependencies(module):
    return sum(row.false_dependencies for row in tile_stats(module))


def keeps_meaning(outcome):
    """A random program may define no element. Its shapes and valid shapes are still compared."""
    return outcome.equivalent or str(outcome).startswith("cannot tell: no element was compared")


def check_pass(text, passes):
    """The output verifies, round-trips in both forms, and is equivalent."""
    after, remarks = optimized(text, passes)
    printed = to_text(after)
    assert to_text(load(printed)) == printed
    assert to_text(load(to_text(after, generic=True))) == printed
    outcome = compare(load(text), after)
    assert keeps_meaning(outcome), outcome
    return after, remarks


class Measured(NamedTuple):
    false_before: int
    false_after: int
    ops_per_pair: float
    symbolic_overlap: bool


def _window_size(box, shape, other):
    """By the design's words: the bounding box, widened to whole rows where a group is unaligned."""
    fine, other_fine = nearest_aligned(shape, other)
    indices = np.arange(prod(shape)).reshape(shape)[tuple(slice(*span) for span in box.spans)]
    digits, size = np.unravel_index(indices.ravel(), fine) if fine else (), 1
    for own, theirs in axis_groups(fine, other_fine):
        lo, hi = digits[own[0]].min(), digits[own[0]].max() + 1
        row, other_row = (
            prod(fine[axis] for axis in own[1:]),
            prod(other_fine[axis] for axis in theirs[1:]),
        )
        size *= (-(-hi * row // other_row) - lo * row // other_row) * other_row
    return size


def largest_window(function):
    """Of any piece or view, or None unless all of them lie directly at one reshape."""
    reshapes = [op for op in function.walk() if isinstance(op, ReshapeOp)]
    source, result = static_shape(reshapes[0].source), static_shape(reshapes[0].result)
    pieces = pieces_of(reshapes[0].source, ValidShapes())
    users = [use.operation for use in reshapes[0].result.uses]
    if reshapes[1:] or any(isinstance(piece.tile.owner, AssembleOp) for piece in pieces):
        return None
    views = [view_box(user) if isinstance(user, ViewOp) else Box.whole(result) for user in users]
    sides = [(piece.box, source, result) for piece in pieces] + [
        (box, result, source) for box in views
    ]
    return max(max(box.volume, _window_size(box, *shapes)) for box, *shapes in sides)


def check_exact(text):
    before, module = load(text), load(text)
    old_ops = set(module.walk())
    remarks = "\n".join(remark.message for remark in run_passes(module, EXACT, context=CONTEXT))
    printed = to_text(module)
    assert to_text(optimized(printed, EXACT)[0]) == printed, "a second run changed the program"

    first, second = function_of(before), function_of(module)
    bindings = oracle.bindings_of(first)
    oracle.assert_equivalent(first, second, bindings)
    counted, left = (
        oracle.dependencies(first, bindings),
        oracle.dependencies(second, bindings).false,
    )
    overlap = oracle.has_uncertain_overlap(first, bindings)
    assert left == 0 or "symbolic writes overlap" in remarks
    if not overlap:
        assert left == 0
        assert false_dependencies(before) == counted.false
        assert sum(row.true_pairs for row in tile_stats(before)) == counted.true_pairs
        assert false_dependencies(module) == 0
    groups = dependency_groups(module)
    assert not any(group.pairs[1] for group in groups)
    assert left <= sum(group.pairs[2] for group in groups), "a false pair counts as true"

    new_ops = [op for op in module.walk() if op not in old_ops]
    ops_per_pair = len(new_ops) / (counted.true_pairs + counted.views)
    assert ops_per_pair <= 12
    largest = max((prod(static_shape(op.results[0])) for op in new_ops), default=0)
    assert largest <= (
        largest_window(first)
        or max(prod(static_shape(v)) for op in first.walk() for v in op.operands)
    )
    return Measured(counted.false, left, ops_per_pair, overlap)


def check_advice(seed):
    """Following the advice splits every view. Returns whether there was any."""
    random = Random(seed)
    source, result = random_reshape(random, aligned=True)
    tiles = {"producer": random_tile(random, source), "consumer": random_tile(random, result)}

    def remarks():
        return optimized(
            tiled_program(source, tiles["producer"], result, tiles["consumer"]), "split-reshape"
        )[1]

    if advice := re.search(r"it would split with (\w+) tiles of (\[.*\])", remarks()):
        tiles[advice[1]] = json.loads(advice[2])
        assert re.fullmatch(
            r"split (\d+) of \1 views?|[^;]*; [^;]*: no false dependency", remarks()
        )
    return bool(advice)
