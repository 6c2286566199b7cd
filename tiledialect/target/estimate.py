"""The bytes on each path of a target, and each unit's cycles. docs/targets.md has the model."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from math import ceil, inf, prod
from typing import NamedTuple

from xdsl.dialects import scf, tensor
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.analysis.aliasing import aliased
from tiledialect.analysis.iterations import Amount, Iterations
from tiledialect.analysis.memory import Lengths, Lifetimes, product
from tiledialect.analysis.nest_stats import Ranges
from tiledialect.analysis.nests import loops_around
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import SECOND_ADDRESS
from tiledialect.ops import AssembleOp, ParallelAssembleOp, ViewOp
from tiledialect.target.assignment import Assignment, contraction_groups, rounded_up
from tiledialect.target.description import CYCLES_PER_OP, Target, Unit
from tiledialect.target.memories import Memories, Transfer, needs_of, space_of_loops
from tiledialect.tensors import bytes_of, element_of, is_tensor

# Of our back end, on a target with a cache. Fused ops read a quarter of their tiles.
_CYCLES_FOR_A_TASK, _FUSED = 20_000, 4
# A contraction packs its right operand for each block of rows, and moves its accumulators twice.
_BLOCK_ROWS, _CYCLES_TO_PACK, _CYCLES_FOR_AN_ACCUMULATOR = 256, 1 / 8, 1 / 4
# Other ops spend as long on loads, stores and shuffles as on their arithmetic.
_VECTOR_OVERHEAD = 2


class Load(NamedTuple):
    """Of a path or a unit. An amount that is unknown is endless."""

    name: str
    bytes: float | None
    """None for a unit."""
    cycles: float
    """On the core that has most to do."""


class Estimate(NamedTuple):
    loads: list[Load]
    cycles: float
    home_bytes: float

    @property
    def limit(self) -> str | None:
        busiest = max(self.loads, key=lambda each: each.cycles, default=None)
        return busiest.name if busiest and busiest.cycles > 0 and self.cycles < inf else None


class _Estimator:
    def __init__(self, function: FuncOp, target: Target, length: int | None) -> None:
        self._target, self._memories = target, Memories(function, target)
        self._valids = ValidShapes()
        self._lengths = Lengths(self._valids, length)
        self._counts = Iterations(self._valids, self._lengths)
        self._buffers = Lifetimes(function, self._lengths).buffer_of
        self.bytes: dict[tuple[str, str], float] = dict.fromkeys(target.paths, 0)
        self.cycles: dict[object, float] = defaultdict(float)
        self.times: dict[Block | None, dict[bool, float]] = defaultdict(lambda: defaultdict(float))
        """For each block, the cycles of the copies that overlap, and of all else."""

    def time_of(self, block: Block) -> float:
        inner = [each for op in block.ops for region in op.regions for each in region.blocks]
        own = self.times[block]
        return max(own[True], own[False] + sum(map(self.time_of, inner)))

    def _share(self, op: Operation, cycles: float) -> float:
        """Of the op's runs, that of the busiest core."""
        cores = self._target.cores
        shared = next((loop for loop in loops_around(op) if loop.is_parallel), None)
        count = (
            1.0
            if shared is None
            else self._counts.total(
                shared.terminator, len(loops_around(shared.op)), lambda *_: 1, {}
            )
        )
        if self._target.is_cached:
            # The back end also shares one op, if that is long enough.
            count *= max(min(cycles // _CYCLES_FOR_A_TASK, cores), 1)
        return 1 / cores if count in (0, inf) else ceil(count / cores) / count

    def _spend(
        self, op: Operation, resource: object, cycles: float, overlaps: bool = False
    ) -> None:
        self.cycles[resource] += cycles
        # A cache is filled ahead of the work.
        overlaps = overlaps or (self._target.is_cached and not isinstance(resource, Unit))
        self.times[op.parent][overlaps] += cycles

    def _valid_bytes(self, value: SSAValue, op: Operation, ranges: Ranges) -> float:
        is_write = isinstance(op, AssembleOp | ParallelAssembleOp)
        valid = self._valids.written(op) if is_write else self._valids[value]  # type: ignore[arg-type]
        sizes = (self._lengths.most(each, ranges) for each in (valid, self._valids.shape(value)))
        return product(map(min, *sizes)) * bytes_of(1, element_of(value))

    def _move(self, op: Operation, source: str, to: str, size: Amount, share: float) -> None:
        total, memories, home = (
            self._counts.total(op, 0, size, {}),
            self._target.memories,
            self._target.home,
        )
        for path in (
            pairwise(self._target.route(source, to) or (source, to)) if source != to else [(to, to)]
        ):
            self.bytes[path] = self.bytes.get(path, 0) + total
            rates = [
                memories[each].bytes_per_cycle / (1 if each == home else share)
                for each in path
                if each in memories
            ]
            self._spend(op, path, total / min(rates, default=inf), SECOND_ADDRESS in op.attributes)

    def _copies(self, op: Operation) -> Iterator[Transfer]:
        yield from self._memories.implied_copies(op)
        for copy in self._memories.copies(op):
            if copy.source == copy.to and copy.tile is op.operands[0]:
                tile, into = map(self._buffers.get, op.operands[:2])
                # It was computed in its place.
                if tile is into and aliased(copy.tile) is None:
                    continue
            yield copy

    def _points(self, op: Operation, ranges: Ranges) -> list[float]:
        if (space := space_of_loops(op)) is None:
            return [
                max(
                    self._counts.elements(v, ranges)
                    for v in (*op.operands, *op.results)
                    if is_tensor(v)
                )
            ]
        shapes = list(map(self._valids.shape, (*op.operands, *op.results)))
        return self._lengths.most(space.sizes(shapes), ranges)

    def _gathered(self, width: int, op: Operation, ranges: Ranges) -> float:
        return width * product(self._points(op, ranges))

    def _work(self, unit: Unit, op: Operation, ranges: Ranges) -> float:
        sizes, space = self._points(op, ranges), space_of_loops(op)
        if inf in sizes or space is None:
            return CYCLES_PER_OP + product(sizes) / unit.per_cycle
        on = Assignment.of(op, space, unit)
        extents = on.extents(self._target, list(map(int, sizes)))
        if self._target.is_cached:
            lanes, row = int(self._target.general_unit.per_cycle), space.results[0][-1:]
            for index in (each for each in row if each and each.loop is not None):
                extents[index.loop] = rounded_up(extents[index.loop], max(lanes, 1))  # type: ignore[index]
        cycles = prod(extents) * on.instructions / unit.per_cycle
        if not self._target.is_cached:
            return CYCLES_PER_OP + cycles
        if not ((groups := contraction_groups(op, space)) and all(groups)):
            return CYCLES_PER_OP + _VECTOR_OVERHEAD * cycles
        rows, _, depth = (max(prod(extents[loop] for loop in group), 1) for group in groups)
        packed, accumulators = (
            prod(extents) / rows * ceil(rows / _BLOCK_ROWS),
            prod(extents) / depth,
        )
        cycles += packed * _CYCLES_TO_PACK + accumulators * _CYCLES_FOR_AN_ACCUMULATOR
        return CYCLES_PER_OP + cycles

    def _through_cache(
        self,
        op: Operation,
        value: SSAValue,
        is_written: bool,
        share: float,
        tile: SSAValue | None = None,
    ) -> None:
        """A tile that fits the cache stays there."""
        buffer, cache, home = self._buffers[value], self._target.largest_memory, self._target.home
        size = partial(self._valid_bytes, tile or value)
        if buffer.is_free or buffer.bytes > cache.size:
            source, to = (cache.name, home) if is_written else (home, cache.name)
            self._move(op, source, to, size, share)
        else:
            total = self._counts.total(op, 0, size, {})
            self._spend(
                op, (cache.name, cache.name), total * share / _FUSED / cache.bytes_per_cycle
            )
            self.bytes[cache.name, cache.name] = self.bytes.get((cache.name, cache.name), 0) + total

    def add(self, op: Operation) -> None:
        target, unit = self._target, self._memories.units.get(op)
        if isinstance(op, CallOp | scf.WhileOp) or (op in self._memories.units and unit is None):
            self.bytes = dict.fromkeys(self.bytes, inf)
            for resource in (*self.bytes, *target.units):
                self._spend(op, resource, inf)
        if unit is not None:
            work = partial(self._work, unit)
            share = self._share(op, work(op, {}))
            self._spend(op, unit, self._counts.total(op, 0, work, {}) * share)
            for need in needs_of(op, unit) if target.is_cached and target.own_memories else ():
                self._through_cache(op, need.value, need.is_result, share)
            for gather in (each for each in all_ops(op) if isinstance(each, tensor.ExtractOp)):
                width, to = bytes_of(1, gather.result.type), unit.reads[0]
                if self._memories[gather.tensor] != to:
                    self._move(op, target.home, to, partial(self._gathered, width), share)
        for tile, source, to in self._copies(op):
            share = self._share(op, 0)
            if not (target.is_cached and target.own_memories):
                self._move(op, source, to, partial(self._valid_bytes, tile), share)
            elif not isinstance(op, ViewOp):
                self._through_cache(
                    op, op.operands[1] if op.operands[1:] else tile, True, share, tile
                )


def estimate(function: FuncOp, target: Target, length: int | None = None) -> Estimate:
    """`length` is what each open `?` axis is taken for."""
    model = _Estimator(function, target, length)
    for op in all_ops(function)[1:]:
        model.add(op)
    loads = [
        Load(" -> ".join(path), size, model.cycles[path]) for path, size in model.bytes.items()
    ]
    loads += [Load(unit.name, None, model.cycles[unit]) for unit in target.units]
    at_home = sum(
        size * path.count(target.home) for path, size in model.bytes.items() if target.home in path
    )
    cycles = sum(map(model.time_of, function.body.blocks))
    if len(function.body.blocks) > 1:
        loads = [Load(each.name, each.bytes if each.bytes is None else inf, inf) for each in loads]
        cycles = at_home = inf
    return Estimate(
        loads, max(cycles, at_home / target.memories[target.home].bytes_per_cycle), at_home
    )
