"""Which nodes may share a kernel."""

from collections.abc import Collection, Iterable
from functools import cached_property
from heapq import heapify, heappop, heappush

from tiledialect.schedule.demand import Frontier
from tiledialect.schedule.graph import Graph
from tiledialect.schedule.lengths import count, typical
from tiledialect.schedule.schedule import Node, Outside, Tensor
from tiledialect.symbolic.products import matching_axes
from tiledialect.target.cost import Level, is_cheap_to_recompute

_MOST_NODES, _MOST_REDUCTIONS = 200, 8
# A tensor is made from much less data if its inputs are smaller by this factor.
_MUCH = 4
# Each program that reads a factor of a contraction would repeat the ops that make it.
_MOST_INSTRUCTIONS_REPEATED = 6
# The scores of attention need no loop for their sums.
_WIDEST_HEAD = 256


def reduces(node: Node) -> bool:
    """Whether an element of its result needs more than one iteration."""
    stage = node.stage
    if stage.role != "compute":
        return False
    return (
        "reducing" in stage.kinds
        or len(stage.kinds) > sum(loop is not None for loop in stage.results[0].loops)
        or ("whole" in stage.kinds and stage.work.instructions > 0)
    )


def only_moves(node: Node) -> bool:
    return node.stage.role != "fixed" and not node.stage.work.instructions


def elements(node: Node, result: int = 0) -> int:
    return count(node.shapes[len(node.sources) + result])


def terms_of(reduction: Node) -> int:
    """Counts the terms of one element of its result."""
    return count(reduction.sizes) // max(elements(reduction), 1)


def bytes_of(graph: Graph, tensor: Tensor) -> int:
    node = graph.nodes[tensor[0]]
    return elements(node, tensor[1]) * node.stage.results[tensor[1]].element_bytes


def reshaped_groups(reshape: Node) -> list[tuple[list[int], list[int]]]:
    """Pairs the axes of its source and of its result that hold the same elements."""
    old, new = (tuple(map(typical, reshape.shapes[place])) for place in (0, -1))
    return list(matching_axes(old, new))


def _merged_axes(reshape: Node) -> list[int]:
    """Lists the axes of its result that merge several of its source."""
    return [axis for old, new in reshaped_groups(reshape) if old[1:] for axis in new]


def _reads_tile(node: Node, operand: int) -> bool:
    """Whether it takes the elements of that operand where they are, as registers hold them."""
    read = node.stage.operands[operand]
    axes = zip(read.axes, node.shapes[operand], strict=True)
    if node.stage.role == "assemble":
        return True
    return bool(read.element_bytes) and all(
        size == 1 or (index is not None and (index.loop is not None or not index.terms))
        for index, size in axes
    )


class Fusion:
    """Decides which nodes of one block may share a kernel."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._nodes = graph, graph.nodes
        self.in_kernels: set[int] = set()
        """These nodes have been given to a kernel."""

    @cached_property
    def generated(self) -> set[int]:
        """Finds the cheap nodes that are made from indices or from much less data, as a mask is."""
        found: set[int] = set()
        for position, node in enumerate(self._nodes):
            stage = node.stage
            is_cheap = stage.role != "fixed" and is_cheap_to_recompute(
                stage.work.thread_instructions, Level.SHARED_CACHE
            )
            if is_cheap and not (reduces(node) or stage.has_checks or stage.stated_steps):
                if all(
                    source is Outside.RECOMPUTED
                    or (isinstance(source, tuple) and source[0] in found)
                    or (_MUCH * count(shape) <= elements(node) and not read.is_gathered)
                    or (count(shape) == 1 and not read.is_gathered)
                    for source, shape, read in zip(
                        node.sources, node.shapes, stage.operands, strict=False
                    )
                ):
                    found.add(position)
        return found

    def is_free(self, position: int) -> bool:
        """Whether a kernel that reads it can compute it in its addresses, or on the way."""
        return only_moves(self._nodes[position]) or position in self.generated

    def needs_kernel(self, position: int, frontier: Frontier) -> bool:
        """A transpose needs a kernel only if it is returned, or if a reshape merges its axes."""
        node, graph = self._nodes[position], self._graph
        if node.stage.role != "compute" or frontier.needed.isdisjoint(graph.results[position]):
            return False
        if not self.is_free(position):
            return True
        pending = [position]
        for each in pending:
            if (each != position and _merged_axes(self._nodes[each])) or any(
                self._nodes[each].placements
            ):
                return True
            users = [user for user in graph.users[each] if user not in self.in_kernels]
            pending += [user for user in users if self._nodes[user].stage.role == "reshape"]
        return False

    def _merges_batch(self, user: int, operand: int) -> bool:
        """Whether a contraction's factor is a reshape of a strided tensor along its batch alone.

        On the tiles of one program that reshape merges nothing, and so it needs no copy.
        """
        node, source = self._nodes[user], self._nodes[user].sources[operand]
        assert isinstance(source, tuple) and node.stage.work.contraction is not None
        reshape, inputs = self._nodes[source[0]], self._graph.inputs[source[0]]
        is_strided = bool(inputs) and only_moves(self._nodes[inputs[0][0]])
        if reshape.stage.role != "reshape" or not is_strided:
            return False
        axes = [node.stage.operands[operand].axes[axis] for axis in _merged_axes(reshape)]
        sides = {loop for group in node.stage.work.contraction.groups for loop in group}
        return bool(axes) and all(index and index.loop not in (None, *sides) for index in axes)

    def contiguous_axis(self, tensor: Tensor) -> int | None:
        """Finds the axis that is contiguous in memory, if the moves behind it are not stored."""
        node, inputs = self._nodes[tensor[0]], self._graph.inputs[tensor[0]]
        last = node.stage.row_axes[len(node.sources) + tensor[1]]
        is_made = not only_moves(node) or node.stage.role == "assemble"
        if is_made or node.sources[0] is Outside.RECOMPUTED:
            return last
        axis = self.contiguous_axis(inputs[0]) if inputs else node.stage.row_axes[0]
        if axis is None or node.stage.role == "view":
            return axis
        if node.stage.role == "reshape":
            return next(
                (new[-1] for old, new in reshaped_groups(node) if axis in old and new), last
            )
        index, loops = node.stage.operands[0].axes[axis], node.stage.results[0].loops
        loop = index and index.loop
        return loops.index(loop) if isinstance(loop, int) and loop in loops else last

    def _prologue(self, position: int) -> tuple[list[int], int]:
        """Returns a cheap chain of nodes that ends here, and the element size of its input."""
        chain, budget, width = list[int](), _MOST_INSTRUCTIONS_REPEATED, 0
        source: Tensor | Outside = (position, 0)
        while isinstance(source, tuple) and len(self._graph.users[source[0]]) == 1:
            node = self._nodes[source[0]]
            reads = zip(node.sources, node.shapes, node.stage.operands, strict=False)
            large = [
                (each, read)
                for each, shape, read in reads
                if each is not Outside.RECOMPUTED and _MUCH * count(shape) > elements(node)
            ]
            budget -= node.stage.work.thread_instructions
            is_plain = node.stage.role in ("compute", "reshape") and not reduces(node)
            if not is_plain or budget < 0 or len(large) != 1 or large[0][1].is_gathered:
                break
            chain.append(source[0])
            source, width = large[0][0], large[0][1].element_bytes
        return chain, width

    def _outside_factor(self, user: int, operand: int, is_streamed: bool) -> set[int]:
        """Finds the nodes behind a factor of a contraction at which its kernel has to end.

        Each program that reads the factor would repeat them. That pays for the terms of a stream,
        for a factor as large as the scores of attention, and where narrower data is then read.
        """
        node, source = self._nodes[user], self._nodes[user].sources[operand]
        assert isinstance(source, tuple)
        own, other = count(node.shapes[operand]), count(node.shapes[1 - operand])
        if self._nodes[source[0]].stage.stream_part or own >= _MUCH * max(other, elements(node)):
            return set()
        chain, width = self._prologue(source[0])
        is_streamed = is_streamed and terms_of(node) <= _WIDEST_HEAD
        if not chain or not (is_streamed or width < node.stage.operands[operand].element_bytes):
            return {source[0]}
        return {each for link in chain for each, _ in self._graph.inputs[link]}.difference(chain)

    def grown(
        self, frontier: Frontier, seeds: Iterable[int], excluded: Collection[int]
    ) -> set[int]:
        """Returns the seeds and all nodes that can join their kernel, except the excluded ones."""
        graph, nodes, members = self._graph, self._nodes, set[int]()
        seeds = list(seeds)
        waiting, seen, refused = [-each for each in seeds], set(seeds), set(excluded)
        # These nodes are shifted into a concatenation. A tile in registers cannot be shifted.
        pointwise: set[int] = set()
        batches: set[int] = set()
        heapify(waiting)
        while waiting and len(members) < _MOST_NODES:
            node = nodes[position := -heappop(waiting)]
            stage, is_reduction = node.stage, reduces(node)
            if position not in seeds and (
                position in refused
                or stage.role in ("fixed", "view")
                or stage.is_final
                or stage.is_pinned
                or stage.stated_steps is not None
                or not all(frontier.has(user) or user in members for user in graph.users[position])
                or (is_reduction and position in pointwise)
                or (is_reduction and sum(reduces(nodes[m]) for m in members) >= _MOST_REDUCTIONS)
            ):
                continue
            members.add(position)
            for operand, source in enumerate(node.sources):
                if not isinstance(source, tuple):
                    continue
                if not _reads_tile(node, operand) or stage.stated_steps is not None:
                    refused.add(source[0])
                elif (
                    stage.work.contraction and operand < 2 and self._merges_batch(position, operand)
                ):
                    if not self._nodes[self.origin(source)[0]].stage.stream_part:
                        batches.add(source[0])
                        refused.update(each for each, _ in graph.inputs[source[0]])
                elif stage.work.contraction and operand < 2:
                    is_streamed = any(nodes[each].stage.stream_part for each in members)
                    refused |= self._outside_factor(position, operand, is_streamed)
                if position in pointwise or stage.role == "assemble":
                    pointwise.add(source[0])
                if source[0] not in seen:
                    seen.add(source[0])
                    heappush(waiting, -source[0])
        for position in sorted(members.difference(seeds, batches)):
            if self.is_free(position) and members.isdisjoint(s for s, _ in graph.inputs[position]):
                members.remove(position)
        return members

    def seeds(self, frontier: Frontier, ready: list[int]) -> list[int]:
        """Picks the first ready node, and others whose shared tensor then need not be stored."""
        first, *others = ready
        others = [each for each in others if self.needs_kernel(each, frontier)][:_MOST_REDUCTIONS]
        if not others or any(self._nodes[each].stage.stated_steps is not None for each in ready):
            return [first]
        alone = {each: self.grown(frontier, [each], ()) for each in (first, *others)}
        shared = self.grown(frontier, alone, ()).difference(*alone.values())
        reached = {each: self.behind(each, shared.union(alone[each])) & shared for each in alone}
        return [first, *[each for each in others if reached[each] & reached[first]]]

    def behind(self, position: int, among: Collection[int]) -> set[int]:
        """Returns the node, and those in `among` that it is made from."""
        found = [position]
        for each in found:
            found += {s for s, _ in self._graph.inputs[each] if s in among}.difference(found)
        return set(found)

    def origin(self, tensor: Tensor) -> Tensor:
        """Follows a tensor back through the nodes that only move its elements."""
        while only_moves(self._nodes[tensor[0]]) and self._graph.inputs[tensor[0]]:
            tensor = self._graph.inputs[tensor[0]][0]
        return tensor

    def _is_reduced(self, tensor: Tensor) -> bool:
        return reduces(self._nodes[self.origin(tensor)[0]])

    def without_epilogues(
        self, frontier: Frontier, seeds: list[int], members: set[int]
    ) -> set[int]:
        """Leaves nodes to an earlier reduction's kernel, wherever that moves no more bytes."""
        graph, nodes = self._graph, self._nodes

        def traffic(kept: set[int]) -> int:
            entering = {t for each in kept for t in graph.inputs[each] if t[0] not in kept}
            left = members - kept
            others = {t for each in left for t in graph.inputs[each] if t[0] not in members}
            return sum(
                [bytes_of(graph, each) * (1 + (each not in frontier.needed)) for each in entering]
            ) + sum([bytes_of(graph, t) for t in others if not self._is_reduced(t)])

        best, released, late = members, list[int](), set[int]()
        for position in sorted(members):
            node, sources = nodes[position], [source for source, _ in graph.inputs[position]]
            # A contraction reads through a move for free.
            is_factor = only_moves(node) and all(
                nodes[u].stage.work.contraction for u in graph.users[position]
            )
            if (
                reduces(node)
                or late.intersection(sources)
                or node.stage.role == "assemble"
                or is_factor
            ):
                late.add(position)
            elif position not in seeds and any(
                (each in released or (each not in members and self._is_reduced((each, 0))))
                and elements(nodes[each]) == elements(node)
                for each in sources
            ):
                released.append(position)
                outside = {s for each in members for s, _ in graph.inputs[each]} - members
                kept = self.grown(frontier, seeds, outside.union(released))
                best = kept if traffic(kept) <= traffic(best) else best
        return best
