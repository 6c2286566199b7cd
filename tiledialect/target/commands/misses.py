"""Which copies to and from the home memory an accelerator's cache does not serve.

A loop's second read of a tile hits if all that it has touched since then fits the cache. Between
the ops of the function's block, the cache keeps the tensors that were used last.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from math import inf, prod
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.cost import Model
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.memory import product
from tiledialect.analysis.nest_stats import Ranges
from tiledialect.symbolic.expr import leaves
from tiledialect.target.buffers import CoreBuffer
from tiledialect.target.commands.program import Access, Command, Program
from tiledialect.target.commands.regions import Region
from tiledialect.tensors import element_bytes


class _Level(NamedTuple):
    counter: SSAValue
    trips: float
    moves: bool
    """Whether each iteration takes another tile."""


class _Sweep(NamedTuple):
    """All runs of one access."""

    op: Operation
    access: Access
    bytes: float
    levels: list[_Level]

    def distinct(self, first: int) -> float:
        """Counts the different bytes that it touches while the outer counters stand still."""
        runs = prod([each.trips for each in self.levels])
        tiles = prod([each.trips for each in self.levels[first:] if each.moves])
        return min(self.bytes / runs * tiles, self.access.buffer.bytes)


def _names_in(region: Region | None) -> set[str]:
    if region is None:
        return set()
    return {leaf.text for start in region.offset for leaf in leaves(start)} | _names_in(
        region.source
    )


def bytes_touched(model: Model, program: Program, command: Command, access: Access) -> float:
    """Adds up all runs of one access."""

    def size(op: Operation, ranges: Ranges) -> float:
        elements = product(model.counts.lengths.most(access.region.size, ranges))
        if op in program.memories.units:
            # A gather reads one element for each point of its loops.
            elements = min(elements, product(model.loop_sizes(op, ranges)))
        return elements * element_bytes(access.buffer.made)

    return model.counts.total(command.op, 0, size, {})


class Misses:
    """`missed` has the bytes that each op reads from the home memory itself, and that it writes."""

    def __init__(self, program: Program, model: Model, size: float) -> None:
        self._program, self._model, self._size = program, model, size
        self.missed: dict[tuple[Operation, bool], float] = defaultdict(float)
        self._moved: dict[Operation, float] = {}
        self._held: dict[CoreBuffer, float] = {}
        """The bytes of each buffer in the cache. The one that was used last comes last."""
        self._dirty: dict[CoreBuffer, list[_Sweep]] = {}
        for top, commands in groupby(program.commands, lambda each: (*each.loops, each.op)[0]):
            homes = [
                (c, a)
                for c in commands
                for a in c.accesses
                if a.buffer.space == program.target.home
            ]
            self._run([each for pair in homes if (each := self._sweep(*pair)).bytes], top)

    def share(self, op: Operation) -> float:
        """Gives the part of an op's bytes at home that misses. It is all, if they are unknown."""
        moved = self._moved.get(op, inf)
        missed = self.missed[op, False] + self.missed[op, True]
        return min(missed / moved, 1) if 0 < moved < inf else 1

    def _sweep(self, command: Command, access: Access) -> _Sweep:
        counts, op = self._model.counts, command.op
        # Each run of a gather may take other elements of its table.
        is_gathered = access.operand is None and not access.is_written
        counters = [c for loop in filter(None, map(Loop.of, command.loops)) for c in loop.counters]
        names, levels, outer = _names_in(access.region), list[_Level](), 1.0
        for depth, counter in enumerate(counters, 1):
            runs = sum(count for count, _ in counts.kinds(counters[:depth], {}))
            moves = is_gathered or str(counts.sizes.index(counter.value)) in names
            levels.append(_Level(counter.value, runs / outer if 0 < runs < inf else 1, moves))
            outer = runs or 1
        total = bytes_touched(self._model, self._program, command, access)
        self._moved[op] = self._moved.get(op, 0) + total
        return _Sweep(op, access, total, levels)

    def _footprints(self, sweeps: Sequence[_Sweep]) -> dict[SSAValue | None, float]:
        """Gives each counter the bytes that one iteration touches, and None those of all."""
        found: dict[SSAValue | None, dict[CoreBuffer, float]] = {None: {}}
        for sweep in sweeps:
            buffer = sweep.access.buffer
            copies = self._program.target.cores if self._program.is_own(buffer) else 1
            for first, key in enumerate([None, *[each.counter for each in sweep.levels]]):
                sizes = found.setdefault(key, {})
                sizes[buffer] = max(sizes.get(buffer, 0), copies * sweep.distinct(first))
        return {key: sum(sizes.values()) for key, sizes in found.items()}

    def _run(self, sweeps: Sequence[_Sweep], top: Operation) -> None:
        footprints, held = self._footprints(sweeps), self._held
        for sweep in sweeps:
            buffer, key = sweep.access.buffer, (sweep.op, sweep.access.is_written)
            if makers := self._program.loops_around_maker(buffer):
                loop = Loop.of(makers[-1])
                inner = loop.counters[-1].value if loop else None
                self.missed[key] += sweep.bytes * (footprints.get(inner, inf) > self._size)
                continue
            hits = [
                e.trips for e in sweep.levels if not e.moves and footprints[e.counter] <= self._size
            ]
            fresh, known = sweep.bytes / prod(hits), held.pop(buffer, 0)
            if footprints[None] <= self._size:
                fresh = min(fresh, buffer.bytes - known)
            else:
                self._write_back(buffer)
            held[buffer] = min(known + fresh, buffer.bytes)
            if sweep.access.is_written:
                size = min(sweep.bytes / prod(hits), buffer.bytes if fresh < inf else inf)
                self._dirty.setdefault(buffer, []).append(sweep._replace(bytes=size))
                if buffer in self._program.buffers.results:
                    self._write_back(buffer)
            else:
                self.missed[key] += fresh
        now = self._program.buffers.timeline.spans[top].last
        for buffer in [each for each in held if each.last <= now]:
            del held[buffer]
        while sum(held.values()) > self._size:
            self._write_back(oldest := next(iter(held)))
            del held[oldest]

    def _write_back(self, buffer: CoreBuffer) -> None:
        for sweep in self._dirty.pop(buffer, ()):
            self.missed[sweep.op, True] += sweep.bytes
