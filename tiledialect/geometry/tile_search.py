"""The best tile of an op's loops that fits a budget.

Cost is counted in doublings of the number of tiles. Short rows, edges that cross a neighbour's and
ragged edges each add to it. Each loop adds its own share, so a search can drop most choices early.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from math import inf, log2
from typing import NamedTuple

from tiledialect.geometry.aligned import axis_groups
from tiledialect.geometry.box import Shape, strides_of
from tiledialect.geometry.iteration import IterationSpace

_INNER_LOOP = 0.05
_RAGGED = 0.15
_OTHER_EDGES = 0.1
_CROSSING_EDGES = 0.8
_CUT_ROW = 0.25
_SHORT_ROW = 1.0
_LONG_ROW_BYTES = 256
_CUT_REDUCTION = 3.0
_MOST_PARTS = 64
_MOST_STEPS = 20_000


class Problem(NamedTuple):
    space: IterationSpace
    shapes: tuple[Shape, ...]
    """Of the operands, then the results."""
    element_bytes: tuple[int, ...]
    may_cut: tuple[bool, ...]
    edges: tuple[frozenset[int], ...]
    """For each loop, the tile sizes of its neighbours."""
    total_bytes: int = 0
    """Of one element of the running total, if the op resumes."""

    def bytes(self, tile: Sequence[int], sizes: Shape) -> int:
        space, total, widths = self.space, 0, list(self.element_bytes)
        cut = [
            kind for kind, step, size in zip(space.kinds, tile, sizes, strict=True) if step < size
        ]
        if space.resumes_at is not None and "reducing" in cut:
            # The total goes in and comes out.
            widths[-1] = self.total_bytes * (2 if space.resumes_at == len(space.operands) else 1)
        for access, shape, width in zip(
            space.operands + space.results, self.shapes, widths, strict=True
        ):
            for index, size in zip(access, shape, strict=True):
                if index is not None and any(tile[loop] < sizes[loop] for loop, _ in index.terms):
                    reach = sum([(tile[loop] - 1) * factor for loop, factor in index.terms])
                    size = min(size, reach + max(index.constant, 0) + 1)
                width *= size
            total += width
        return total


def edges_across(shape: Shape, tile: Shape | None, other: Shape) -> Iterator[tuple[int, int]]:
    """The axes of a reshape's other side, and the tile sizes along them that suit this side."""
    for own, theirs in axis_groups(shape, other) if 0 not in shape else ():
        runs = list(strides_of(shape[own.start : own.stop]))
        cut = [axis for axis in own if tile is not None and tile[axis] < shape[axis]]
        if tile is not None and cut:
            runs.append(tile[cut[-1]] * runs[cut[-1] - own.start])
        for axis, stride in zip(theirs, strides_of(other[theirs.start : theirs.stop]), strict=True):
            yield from [
                (axis, run // stride)
                for run in runs
                if run % stride == 0 and 1 < run // stride < other[axis]
            ]


def _choices(problem: Problem, loop: int, size: int) -> list[tuple[float, int]]:
    """The cost of each size of tile, cheapest first."""
    if not problem.may_cut[loop]:
        return [(0, size)]
    edges = {edge for edge in problem.edges[loop] if 1 < edge < size}
    steps = {size // parts for parts in range(1, _MOST_PARTS + 1) if size % parts == 0}
    steps |= {
        edge << i for edge in (1, *edges) for i in range(size.bit_length()) if edge << i < size
    }
    steps |= {edge >> i for edge in edges for i in range(edge.bit_length()) if edge % (1 << i) == 0}
    accesses = problem.space.operands + problem.space.results
    row_widths = [
        width
        for access, shape, width in zip(
            accesses, problem.shapes, problem.element_bytes, strict=True
        )
        for index in [i for i, n in zip(access, shape, strict=True) if n > 1][-1:]
        if index is not None and loop in dict(index.terms)
    ]

    def cost(step: int) -> float:
        if step == size:
            return 0
        total = log2(-(-size // step)) * (1 + _INNER_LOOP * loop) + _RAGGED * bool(size % step)
        if edges and step not in edges:
            is_nested = any(edge % step == 0 or step % edge == 0 for edge in edges)
            total += _OTHER_EDGES if is_nested else _CROSSING_EDGES
        if row_widths:
            total += _CUT_ROW + _SHORT_ROW * max(
                log2(_LONG_ROW_BYTES / (step * min(row_widths))), 0
            )
        return total + _CUT_REDUCTION * (problem.space.kinds[loop] == "reducing")

    return sorted(
        [(cost(step), step) for step in steps], key=lambda choice: (choice[0], -choice[1])
    )


@lru_cache(maxsize=1024)
def best_tile(problem: Problem, budget: int) -> tuple[Shape, int]:
    """The tile and its bytes. Where none fits, one that takes at most twice the least possible."""
    sizes: Shape = problem.space.sizes(problem.shapes)  # type: ignore[assignment]
    choices = [_choices(problem, loop, size) for loop, size in enumerate(sizes)]
    written = {index.loop for index in problem.space.results[0] if index is not None}
    inner = [loop for loop, size in enumerate(sizes) if loop not in written and size > 1]
    tile = [min(step for _, step in each) for each in choices]
    # A reduction keeps its order only if the loops outside of the one that is cut go one by one.
    for earlier, loop in pairwise(inner):
        tile[loop] = tile[loop] if tile[earlier] == 1 else sizes[loop]
    # A running total may take more than a short reduction saves.
    uncut = [sizes[loop] if loop in inner else step for loop, step in enumerate(tile)]
    tile = min(tile, uncut, key=lambda each: problem.bytes(each, sizes))
    least, smallest = problem.bytes(tile, sizes), tuple(tile)
    budget = budget if least <= budget else 2 * least
    best, best_cost, steps = smallest, inf, 0

    def search(loop: int, cost: float) -> None:
        nonlocal best, best_cost, steps
        if loop == len(sizes):
            best, best_cost = tuple(tile), cost
            return
        may_cut = loop not in inner or all(tile[i] == 1 for i in inner if i < loop)
        for added, step in choices[loop]:
            if cost + added >= best_cost or (steps := steps + 1) > _MOST_STEPS:
                break
            tile[loop] = step
            if (may_cut or step == sizes[loop]) and problem.bytes(tile, sizes) <= budget:
                search(loop + 1, cost + added)
        tile[loop] = smallest[loop]

    search(0, 0)
    return best, problem.bytes(best, sizes)
