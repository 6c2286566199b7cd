"""Describes each op and copy of a function to the cost model, and adds up bytes and cycles."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import inf
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.analysis.aliasing import INSERTIONS, SLICING, aliased
from tiledialect.analysis.buffers import continued_from
from tiledialect.analysis.cost import Model
from tiledialect.analysis.memory import product
from tiledialect.analysis.nest_stats import Ranges
from tiledialect.analysis.nests import loops_around
from tiledialect.analysis.structure import gathered_tensors, is_fill, iteration_space
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import SECOND_ADDRESS
from tiledialect.geometry.layout import run_length
from tiledialect.limits import MAX_INTEGER
from tiledialect.ops import ViewOp
from tiledialect.target.assignment import Assignment
from tiledialect.target.cost import CostModel, Level, overlapped, unit_cycles, with_accesses
from tiledialect.target.description import Target, Unit
from tiledialect.target.memories import Memories, Transfer, needs_of
from tiledialect.target.work import Work
from tiledialect.tensors import element_bytes, shape_of


class Load(NamedTuple):
    """Says what a path or a unit has to do. An amount that is unknown is infinite."""

    name: str
    bytes: float | None
    """This is None for a unit."""
    cycles: float
    """These are the cycles of the core that has most to do."""


class Estimate(NamedTuple):
    loads: list[Load]
    cycles: float
    home_bytes: float

    @property
    def limit(self) -> str | None:
        busiest = max(self.loads, key=lambda each: each.cycles, default=None)
        return busiest.name if busiest and busiest.cycles > 0 and self.cycles < inf else None


def _outermost(value: SSAValue) -> SSAValue:
    """Finds the tensor in which a value lies, through any number of views, loops and updates."""
    while source := aliased(value) if isinstance(value.owner, SLICING) else continued_from(value):
        value = source
    return value


class _Estimator:
    """Finds the sizes of tiles and how often each op runs, for both kinds of target."""

    def __init__(self, function: FuncOp, target: Target, length: int | None) -> None:
        self._target, self._model = target, CostModel(target)
        self._memories, self._program = Memories(function, target), Model(function, length, None)
        self._iterations, self._buffers = self._program.counts, self._program.memory.buffer_of
        self.bytes: dict[tuple[str, str], float] = defaultdict(float)
        self.bytes.update(dict.fromkeys(self._paths(), 0))
        self.busy: dict[Unit | tuple[str, str], float] = defaultdict(float)
        self._serial: dict[Block | None, float] = defaultdict(float)
        self._beside: dict[Block | None, float] = defaultdict(float)
        """Gives each block the cycles of the copies that run beside its other ops."""

    def cycles_of(self, block: Block) -> float:
        inner = [each for op in block.ops for region in op.regions for each in region.blocks]
        serial = self._serial[block] + sum(map(self.cycles_of, inner))
        return overlapped(serial, self._beside[block])

    def add(self, op: Operation) -> None:
        unit = self._memories.units.get(op)
        if isinstance(op, CallOp | scf.WhileOp) or (op in self._memories.units and unit is None):
            self.bytes.update(dict.fromkeys(self.bytes, inf))
            self.busy.update(dict.fromkeys((*self.bytes, *self._target.units), inf))
            self._serial[op.parent] = inf
        if unit is not None:
            self._add_work(op, unit)
        for copy in (*self._memories.implied_copies(op), *self._stated_copies(op)):
            self._add_copy(op, copy)

    def _paths(self) -> Iterable[tuple[str, str]]:
        """The report has a row for each of these, even if nothing moves there."""
        return self._target.paths

    def _add_work(self, op: Operation, unit: Unit) -> None:
        raise NotImplementedError

    def _add_copy(self, op: Operation, copy: Transfer) -> None:
        raise NotImplementedError

    def _stated_copies(self, op: Operation) -> Iterator[Transfer]:
        for copy in self._memories.copies(op):
            is_local_write = copy.source == copy.to and op.name in INSERTIONS
            if not is_local_write or self._program.memory.needs_copy(op):
                yield copy

    def _share(self, op: Operation, cycles: float) -> float:
        """Gives the busiest core's share of the op's runs, which take so many cycles each."""
        cores, iterations = self._target.cores, 1.0
        if (shared := next((e for e in loops_around(op) if e.is_parallel), None)) is not None:
            outside = len(loops_around(shared.op))
            iterations = self._iterations.total(shared.terminator, outside, lambda *_: 1, {})
        if iterations in (0, inf):
            return 1 / cores
        return self._model.rounds(iterations, cycles, cores) / iterations

    def _bytes_and_row(
        self, op: Operation, tile: SSAValue, whole: SSAValue, ranges: Ranges
    ) -> tuple[float, float]:
        """Returns the bytes of a tile, and how many of them follow each other in `whole`."""
        box, outer = self._program.valid_box(op, tile, ranges), _outermost(whole)
        lengths = self._iterations.lengths
        shape = lengths.most(lengths.sizes.shape(outer), ranges) if shape_of(outer) else []
        row = product(box)
        if len(shape) == len(box) and row < inf:
            row = run_length(list(map(int, box)), [int(min(n, MAX_INTEGER)) for n in shape])
        return product(box) * element_bytes(tile), row * element_bytes(tile)


class _OnScratchpads(_Estimator):
    def _add_work(self, op: Operation, unit: Unit) -> None:
        space = iteration_space(op)
        on = space and Assignment.of(op, space, unit)

        def work(op: Operation, ranges: Ranges) -> float:
            if inf in (sizes := self._program.loop_sizes(op, ranges)) or not on:
                return unit_cycles(unit, product(sizes), 1)
            extents = on.extents(self._target, list(map(int, sizes)))
            return on.cycles(extents)

        cycles = self._iterations.total(op, 0, work, {}) * self._share(op, 0)
        self.busy[unit] += cycles
        self._serial[op.parent] += cycles
        for table in gathered_tensors(op):
            if self._memories[table] != unit.reads[0]:
                for count, ranges in self._iterations.runs(op, 0, {}):
                    size = product(
                        [count, element_bytes(table), *self._program.loop_sizes(op, ranges)]
                    )
                    self._move(op, self._target.home, unit.reads[0], size, inf)

    def _add_copy(self, op: Operation, copy: Transfer) -> None:
        # An implied copy moves one of the op's operands, and any other makes its result.
        source = copy.tile if copy.tile in op.operands else op.operands[0]
        whole = op.operands[1] if op.name in INSERTIONS else source
        for count, ranges in self._iterations.runs(op, 0, {}):
            size, row = self._bytes_and_row(op, copy.tile, whole, ranges)
            self._move(op, copy.source, copy.to, product([count, size]), row)

    def _move(self, op: Operation, source: str, to: str, size: float, row: float) -> None:
        target, route = self._target, self._target.route(source, to) or (source, to)
        share = self._share(op, 0)
        for path in pairwise(route) if source != to else [(to, to)]:
            cycles = inf if size else 0
            if size < inf and set(path) <= set(target.memories):
                cycles = share * self._model.copy_cycles(path, size, row, 1 / share)
            self.bytes[path] += size
            self.busy[path] += cycles
            (self._beside if SECOND_ADDRESS in op.attributes else self._serial)[op.parent] += cycles


class _Access(NamedTuple):
    tile: SSAValue
    whole: SSAValue
    """The tile lies in this tensor."""
    is_written: bool


class _WithCaches(_Estimator):
    def __init__(self, function: FuncOp, target: Target, length: int | None) -> None:
        self._cache = target.largest_memory
        super().__init__(function, target, length)
        given = {self._buffers[each] for each in function.args if each in self._buffers}
        self._first_read = self._model.level_beyond_the_core(sum(each.bytes for each in given))
        """A call finds its arguments there, since it pushes those of the last call out."""
        self._unread = {buffer: buffer.bytes for buffer in given if buffer.bytes < inf}

    def _paths(self) -> Iterable[tuple[str, str]]:
        """The hardware fills the caches, so the declared paths decide nothing."""
        return (self._target.home, self._cache.name), (self._cache.name, self._target.home)

    def _add_work(self, op: Operation, unit: Unit) -> None:
        space = iteration_space(op)
        if self._is_start(op):
            return
        work = Work(1) if space is None else Work.of(op, space)
        needs = [
            each
            for each in needs_of(op, unit)
            if each.is_result or not self._is_start(each.value.owner)
        ]
        accesses = [_Access(each.value, each.value, each.is_result) for each in needs]
        self._add_runs(op, work, self._model.unit_for(work), accesses)

    def _is_start(self, op: Operation | Block) -> bool:
        """Whether it fills a tensor with one number, which its users then hold in a register."""
        if op not in self._memories.units or not isinstance(op, Operation):
            return False
        is_used = not any(isinstance(use.operation, ReturnOp) for use in op.results[0].uses)
        return is_used and (space := iteration_space(op)) is not None and is_fill(op, space)

    def _add_copy(self, op: Operation, copy: Transfer) -> None:
        if not isinstance(op, ViewOp):
            whole = op.operands[1] if op.operands[1:] else copy.tile
            accesses = [_Access(copy.tile, copy.tile, False), _Access(copy.tile, whole, True)]
            self._add_runs(op, None, self._target.general_unit, accesses)

    def _add_runs(
        self, op: Operation, work: Work | None, unit: Unit, accesses: list[_Access]
    ) -> None:
        model, result = self._model, accesses[-1].tile
        for count, ranges in self._iterations.runs(op, 0, {}):
            sizes = [] if work is None else self._program.loop_sizes(op, ranges)
            moved = [(each, *self._bytes_and_row(op, *each[:2], ranges)) for each in accesses]
            for table in (_Access(each, each, False) for each in gathered_tensors(op)):
                size, row = self._bytes_and_row(op, table.tile, table.whole, ranges)
                moved.append((table, min(size, product(sizes) * element_bytes(table.tile)), row))
            if inf in (count, *sizes, *[size for _, size, _ in moved]):
                for resource in (unit, *[self._path(each) for each, _, _ in moved]):
                    self.busy[resource] = self._serial[op.parent] = inf
                self.bytes.update((self._path(each), inf) for each, _, _ in moved)
                continue
            row = next((n for n in self._program.valid_box(op, result, ranges)[::-1] if n > 1), 1)
            alone = model.kernel_cycles(work or Work(), sizes, row, sum(n for _, n, _ in moved))
            waits = [(self._path(e), size, self._wait(e, count, size, n)) for e, size, n in moved]
            cycles = with_accesses(work or Work(), alone, sum(wait for _, _, wait in waits))
            runs = count * self._share(op, cycles)
            self._serial[op.parent] += runs * cycles
            self.busy[unit] += runs * alone
            for path, size, wait in waits:
                self.bytes[path] += count * size
                self.busy[path] += runs * wait

    def _stays_in_cache(self, access: _Access) -> bool:
        buffer = self._buffers[access.whole]
        has_cache = bool(self._target.own_memories)
        return has_cache and not buffer.is_free and buffer.bytes <= self._cache.size

    def _path(self, access: _Access) -> tuple[str, str]:
        cache, home = self._cache.name, self._target.home
        if self._stays_in_cache(access):
            return cache, cache
        return (cache, home) if access.is_written else (home, cache)

    def _wait(self, access: _Access, count: float, size: float, row: float) -> float:
        """Gives the average cycles of one among `count` accesses to tiles of this size."""
        buffer, cycles = self._buffers[access.whole], self._model.access_cycles
        if self._stays_in_cache(access):
            # All of a tile is read where it was just made. A small part of it has waited.
            is_part = size < buffer.bytes / 2
            return cycles(Level.CACHE, size, row) if is_part else 0
        first = min(self._unread.get(buffer, 0), count * size)
        if first:
            self._unread[buffer] -= first
        level, fresh = self._model.level_beyond_the_core(buffer.bytes), first / max(count, 1)
        return cycles(self._first_read, fresh, row) + cycles(level, size - fresh, row)


def _name_of(path: tuple[str, str], target: Target) -> str:
    """Accesses through caches need no declared path, and are named as one only if it exists."""
    source, to = path
    if path in target.paths or not target.is_cached:
        return f"{source} -> {to}"
    if source == to:
        return f"within {to}"
    return f"read from {source}" if source == target.home else f"written to {to}"


def estimate(function: FuncOp, target: Target, length: int | None = None) -> Estimate:
    """Each unbounded `?` axis counts as `length`."""
    found = (_WithCaches if target.is_cached else _OnScratchpads)(function, target, length)
    for op in all_ops(function)[1:]:
        found.add(op)
    loads = [Load(_name_of(path, target), n, found.busy[path]) for path, n in found.bytes.items()]
    loads += [Load(unit.name, None, found.busy[unit]) for unit in target.units]
    if len(function.body.blocks) > 1:
        unknown = [Load(name, None if size is None else inf, inf) for name, size, _ in loads]
        return Estimate(unknown, inf, inf)
    home = target.home
    # On an accelerator, a copy within the home memory both reads it and writes it.
    ends = {path: home in path if target.is_cached else path.count(home) for path in found.bytes}
    at_home = sum(size * ends[path] for path, size in found.bytes.items() if ends[path])
    cycles = sum(map(found.cycles_of, function.body.blocks))
    if not target.is_cached:
        # Copies that overlap still take turns on their path, and share the home memory.
        shared = at_home / target.memories[home].bytes_per_cycle
        cycles = max(cycles, shared, *found.busy.values())
    return Estimate(loads, cycles, at_home)
