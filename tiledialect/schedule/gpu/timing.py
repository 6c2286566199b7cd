"""Describes the loops, loads and blocks of a kernel to the GPU's cost model."""

from collections.abc import Sequence
from math import ceil, log2, prod
from typing import NamedTuple

from tiledialect.schedule.gpu.fusion import elements, reduces, reshaped_groups
from tiledialect.schedule.lengths import Length, count, parts, typical
from tiledialect.schedule.schedule import Loop, Node, Problem, Schedule
from tiledialect.schedule.timing import row_of
from tiledialect.target.gpu import ALIGNMENT, DOT_TYPES, block_for, least_dot_terms
from tiledialect.target.gpu_cost import Dot, Factor, GpuCostModel, Price, Program, halvings

_LEAST_DOT_SIDE = 16


class Load(NamedTuple):
    """Describes an operand that comes from global memory."""

    node: int
    operand: int
    contiguous_axis: int | None
    is_repeated: bool
    """Whether an earlier node of the kernel loads the same."""


class Kernel(NamedTuple):
    """Holds the nodes of one kernel, on whole tensors."""

    problem: Problem
    loads: tuple[Load, ...]
    may_share: bool
    """Whether all its results are totals that can be joined from parts."""


def _lanes(size: Length) -> int:
    return block_for(typical(size))


def window_loops(node: Node) -> set[int]:
    written = node.stage.results[0].loops
    indices = [index for each in node.stage.operands for index in each.axes if index]
    return {i for index in indices if index.terms[1:] for i, _ in index.terms if i not in written}


def keeps_lanes(reshape: Node) -> bool:
    """Whether padding lies at the ends of its groups of axes, so that registers can be reshaped."""
    shapes = reshape.shapes[0], reshape.shapes[-1]
    return all(
        shape[axis] == _lanes(shape[axis])
        for group in reshaped_groups(reshape)
        for shape, axes in zip(shapes, group, strict=True)
        for axis in axes[1:]
    )


def _elements_read(node: Node, operand: int) -> int:
    """A gather reads at most one element for each point of its loops."""
    return min(count(node.shapes[operand]), count(node.sizes))


class KernelTiming:
    """Prices the schedules of one kernel. `unbounded` names the factors that may be of any size."""

    def __init__(self, kernel: Kernel, model: GpuCostModel, unbounded: frozenset[object]) -> None:
        self._nodes, self._model, self._unbounded = kernel.problem.nodes, model, unbounded
        self._loads = {each[:2]: each for each in kernel.loads}
        self._stored = sum(
            elements(node, index) * result.element_bytes
            for node in self._nodes
            for index, result in enumerate(node.stage.results)
            if node.placements[index]
        )
        # Each tensor is loaded once, since the cache serves the other programs that read it.
        self._loaded = sum(
            _elements_read(self._nodes[load.node], load.operand) * self._element_bytes(load)
            for load in kernel.loads
            if not load.is_repeated
        )

    def price(self, body: Schedule, programs: int, shares: int) -> Price:
        """`body` is that of one program. Its nodes are the kernel's, in their order."""
        program = Program(self._model)
        self._add(program, body, range(len(self._nodes)), 1, None, shares)
        partial_bytes = shares * self._stored if shares > 1 else None
        return program.price(programs, self._loaded + self._stored, partial_bytes)

    def _add(
        self,
        program: Program,
        schedule: Schedule,
        ids: Sequence[int],
        runs: float,
        loop: Loop | None,
        shares: int = 1,
    ) -> None:
        """`ids` has each node's position in the kernel, and `loop` is the one right around."""
        for item in schedule.items:
            if isinstance(item, int):
                cut = {own for own, _ in loop.members[item].spans} if loop else set()
                self._add_node(program, schedule.problem.nodes[item], ids[item], runs, cut, loop)
                continue
            iterations = runs * ceil(typical(item.units) / item.step / shares)
            program.add_loop(runs, iterations, any(member.is_running for member in item.members))
            self._add(program, item.body, [ids[m.node] for m in item.members], iterations, item)

    def _add_node(
        self, program: Program, node: Node, id_: int, runs: float, cut: set[int], loop: Loop | None
    ) -> None:
        stage = node.stage
        unbounded = [f for size in node.sizes for f in parts(size)[1] if f.name in self._unbounded]
        program.misfit += len(unbounded) + (stage.role == "reshape" and not keeps_lanes(node))
        if stage.is_alias:
            return
        moving = [
            any(i in cut for index in read.axes if index for i, _ in index.terms)
            for read in stage.operands
        ]
        for place, read in enumerate(stage.operands):
            if (load := self._loads.get((id_, place))) and not load.is_repeated:
                shape, axis = node.shapes[place], load.contiguous_axis
                row = 1 if axis is None else typical(shape[axis])
                loads = runs if moving[place] else 1
                program.add_access(loads, _elements_read(node, place), read.element_bytes, row)
                if moving[place] and not stage.work.contraction:
                    program.add_moving_load(count(shape), self._is_aligned(load))
        for index, result in enumerate(stage.results):
            if self._nodes[id_].placements[index]:
                row = row_of(node, len(node.sources) + index)
                program.add_access(1, elements(node, index), result.element_bytes, row)
        if node.is_streamed and stage.stream_part == "sum":
            # The repair multiplies each sum by a factor.
            program.add_arithmetic(runs * elements(node))
        if dot := self._dot(program, node, id_, moving):
            program.add_dot(runs, dot, loop and loop.members)
            return
        windows = window_loops(node)
        block = prod(_lanes(size) for i, size in enumerate(node.sizes) if i not in windows)
        program.add_block(block, reduces(node))
        points = block * count(node.sizes[i] for i in windows)
        program.add_arithmetic(runs * points * stage.work.thread_instructions)

    def _element_bytes(self, load: Load) -> int:
        return self._nodes[load.node].stage.operands[load.operand].element_bytes

    def _is_aligned(self, load: Load) -> bool:
        """Whether its rows begin where wide loads and the copy engine need them to."""
        shape, axis = self._nodes[load.node].shapes[load.operand], load.contiguous_axis
        return (
            axis is not None and parts(shape[axis])[0] * self._element_bytes(load) % ALIGNMENT == 0
        )

    def _dot(self, program: Program, node: Node, id_: int, moving: list[bool]) -> Dot | None:
        """Returns None unless the node is a contraction whose blocks `tl.dot` takes."""
        stage, contraction = node.stage, node.stage.work.contraction
        if contraction is None or (element := str(contraction.factor_type)) not in DOT_TYPES:
            return None
        (m, n, k), lanes = contraction.groups, list(map(_lanes, node.sizes))
        written = [i for i in stage.results[0].loops if i is not None and lanes[i] > 1]
        sides = [prod(lanes[i] for i in group) for group in (m, n)]
        batch = prod(lanes[i] for i in written if i not in (*m, *n))
        width, terms, repeats = stage.operands[0].element_bytes, 1, 1
        least = least_dot_terms(width)
        for i in sorted(k, key=lambda i: -lanes[i]):
            if terms < least:
                terms *= lanes[i]
            else:
                repeats *= typical(node.sizes[i])
        most = [prod(_lanes(self._nodes[id_].sizes[i]) for i in group) for group in (m, n, k)]
        if min(most[:2]) > 1 and most[2] >= least:
            # Where a dot can be had, the search is not to settle for less on its way there.
            wanted = [min(most[0], _LEAST_DOT_SIDE), min(most[1], _LEAST_DOT_SIDE), least]
            program.misfit += 2 * (sum(map(halvings, wanted, (*sides, terms))) + log2(batch))
        if min(sides) == 1 or batch > 1 or terms < least:
            return None
        has_window, factors = bool(window_loops(node)), []
        for place, (side, group) in enumerate(zip(sides, (m, n), strict=True)):
            if not (load := self._loads.get((id_, place))) or not load.is_repeated:
                is_matrix = sum(lanes[i] > 1 for i in (*group, *k)) == 2 and not has_window
                is_box = load is not None and is_matrix and self._is_aligned(load)
                is_term = bool(stage.stream_part) and load is None and place == 0
                factors.append(Factor(side, load is not None, is_box, moving[place], is_term))
        rows, columns = sides if written[-1] in n else reversed(sides)
        return Dot(rows, columns, terms, repeats, element, width, has_window, factors)
