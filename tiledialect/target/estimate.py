"""Describes each op and copy of a function to the cost model, and adds up bytes and cycles."""

from collections import defaultdict
from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.analysis.cost import Model
from tiledialect.analysis.memory import product
from tiledialect.analysis.nests import loops_around
from tiledialect.analysis.structure import gathered_tensors, is_fill, iteration_space
from tiledialect.analysis.walks import all_ops, defined_values
from tiledialect.attributes import SECOND_ADDRESS
from tiledialect.ops import ViewOp
from tiledialect.target.commands.max_plus import queue_cycles
from tiledialect.target.commands.prices import Prices
from tiledialect.target.commands.program import has_commands
from tiledialect.target.commands.timeline import Timeline
from tiledialect.target.commands.unrolling import Unrolled
from tiledialect.target.cost import CostModel, Level, overlapped, with_accesses
from tiledialect.target.demands import Demands, Move
from tiledialect.target.description import Target, Unit
from tiledialect.target.memories import Memories, Transfer, needs_of
from tiledialect.target.work import Work
from tiledialect.tensors import element_bytes, is_tensor, shape_of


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


class _Estimator:
    """Finds the sizes of tiles and how often each op runs, for both kinds of target."""

    def __init__(self, function: FuncOp, target: Target, length: int | None) -> None:
        self._target, self._model = target, CostModel(target)
        self._memories, self._program = Memories(function, target), Model(function, length, None)
        self._demands = Demands(self._memories, self._program)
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
        self._add_op(op, unit)

    def _paths(self) -> Iterable[tuple[str, str]]:
        """The report has a row for each of these, even if nothing moves there."""
        return self._target.paths

    def _add_op(self, op: Operation, unit: Unit | None) -> None:
        raise NotImplementedError

    def home_bytes(self) -> float:
        return sum(size for path, size in self.bytes.items() if self._target.home in path)

    def total_cycles(self, function: FuncOp) -> float:
        return sum(map(self.cycles_of, function.body.blocks))

    def _share(self, op: Operation, cycles: float) -> float:
        """Gives the busiest core's share of the op's runs, which take so many cycles each."""
        cores, iterations = self._target.cores, 1.0
        if (shared := next((e for e in loops_around(op) if e.is_parallel), None)) is not None:
            outside = len(loops_around(shared.op))
            iterations = self._iterations.total(shared.terminator, outside, lambda *_: 1, {})
        if iterations in (0, inf):
            return 1 / cores
        return self._model.rounds(iterations, cycles, cores) / iterations


class _OnScratchpads(_Estimator):
    def __init__(self, function: FuncOp, target: Target, length: int | None) -> None:
        super().__init__(function, target, length)
        tensors = [v for op in all_ops(function) for v in defined_values(op) if is_tensor(v)]
        is_plain = len(function.body.blocks) == 1 and None not in map(shape_of, tensors)
        is_known = {self._memories[each] for each in tensors} <= target.memories.keys()
        is_needed = target.shared_cache or has_commands(function)
        self._prices = (
            Prices(function, target, self._program) if is_needed and is_plain and is_known else None
        )

    def _paths(self) -> Iterable[tuple[str, str]]:
        home, cache = self._target.home, self._target.shared_cache
        return *self._target.paths, *([(home, cache.name), (cache.name, home)] if cache else ())

    def _add_op(self, op: Operation, unit: Unit | None) -> None:
        prices, command = self._prices, self._prices and self._prices.program.command_of.get(op)
        is_yield = isinstance(op, scf.YieldOp) and command is not None
        if unit is None and not is_yield and not any(self._demands.copies(op)):
            return
        for count, ranges in self._iterations.runs(op, 0, {}):
            cycles, moves = self._demands.at(op, ranges)
            if prices and command and is_yield:
                moves = prices.moves_of_yield(command, ranges)
            if unit is not None:
                cycles = product([count, cycles, self._share(op, 0)])
                self.busy[unit] += cycles
                self._serial[op.parent] += cycles
            for move in moves:
                self._move(op, move._replace(size=product([count, move.size])))

    def _move(self, op: Operation, move: Move) -> None:
        (path, size, row), share = move, self._share(op, 0)
        home, cache, missed = self._target.home, self._target.shared_cache, 0.0
        if cache is not None:
            missed = self._prices.misses.share(op) if self._prices and self._prices.misses else 1
            for end, behind in zip(path, [(home, cache.name), (cache.name, home)], strict=True):
                moved = product([size, missed, end == home])
                self.bytes[behind] += moved
                self.busy[behind] += moved / self._target.memories[home].bytes_per_cycle
        cycles = (
            inf
            if size == inf
            else share * self._model.copy_cycles(path, size, row, 1 / share, missed)
        )
        self.bytes[path] += size
        self.busy[path] += cycles
        (self._beside if SECOND_ADDRESS in op.attributes else self._serial)[op.parent] += cycles

    def home_bytes(self) -> float:
        """A copy within the home memory both reads it and writes it."""
        home, cache = self._target.home, self._target.shared_cache
        paths = [path for path in self.bytes if home in path and (not cache or cache.name in path)]
        return sum(self.bytes[path] * path.count(home) for path in paths)

    def total_cycles(self, function: FuncOp) -> float:
        serial = super().total_cycles(function)
        if self._prices and has_commands(function) and serial < inf:
            program = self._prices.program
            if program.ranges:
                return queue_cycles(self._prices)
            # Without loops and branches, there is nothing to unroll.
            return Timeline(Unrolled(self._prices, {}).runs, self._target).cycles
        # Without waits the order is open, but copies still take turns on their path and at home.
        shared = self.home_bytes() / self._target.memories[self._target.home].bytes_per_cycle
        return max(serial, shared, *self.busy.values())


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

    def _add_op(self, op: Operation, unit: Unit | None) -> None:
        if unit is not None:
            self._add_work(op, unit)
        for copy in self._demands.copies(op):
            self._add_copy(op, copy)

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
            moved = [
                (each, *self._demands.bytes_and_row(op, *each[:2], ranges)) for each in accesses
            ]
            for table in (_Access(each, each, False) for each in gathered_tensors(op)):
                size, row = self._demands.bytes_and_row(op, table.tile, table.whole, ranges)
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
    return Estimate(loads, found.total_cycles(function), found.home_bytes())
