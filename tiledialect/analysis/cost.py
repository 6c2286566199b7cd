"""What a function costs in memory, work and copies. docs/cost.md has the model."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from math import inf
from typing import NamedTuple

from xdsl.dialects import scf, tensor
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.traits import ConstantLike

from tiledialect.analysis.aliasing import INSERTIONS, SLICING, aliased
from tiledialect.analysis.iterations import MOST_KINDS, Iterations
from tiledialect.analysis.loops import Loop, carrier_of
from tiledialect.analysis.memory import Lengths, Lifetimes, product
from tiledialect.analysis.nest_stats import Ranges
from tiledialect.analysis.nests import Irregular, Nest, loops_around
from tiledialect.analysis.structure import iteration_space
from tiledialect.analysis.traffic import Traffic
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops, values_from_outside
from tiledialect.geometry.layout import run_length
from tiledialect.ops import AssembleOp, CopyOutOp, ParallelAssembleOp, PlacedOp, ViewOp
from tiledialect.symbolic.expr import Dims
from tiledialect.tensors import element_bytes, is_tensor, shape_of

_SEQUENTIAL_WRITES = (AssembleOp, tensor.InsertSliceOp)
# These ops count as no work, but write all of a new tensor.
_FILLED_WHOLE = [f"tensor.{n}" for n in ("pad", "concat", "generate", "splat", "gather", "scatter")]


class Cost(NamedTuple):
    """None means unknown, except that a function which copies nothing has no shortest run."""

    function: str
    peak_bytes: int | None
    peak_bytes_by_space: dict[str, int | None]
    work: int | None
    critical_path: int | None
    work_before_first_output: int | None
    traffic_bytes: int | None
    least_traffic_bytes: int | None
    copied_bytes: int | None
    shortest_run_bytes: int | None


def known(amount: float | None) -> int | None:
    return None if amount is None or amount == inf else round(amount)


class Model:
    """Counts the work, the traffic and the copies of a function. An unknown amount is infinite."""

    def __init__(self, function: FuncOp, length: int | None, budget: int | None) -> None:
        self._function, self._valids = function, ValidShapes()
        self._lengths = Lengths(self._valids, length)
        self.memory = Lifetimes(function, self._lengths)
        self.counts = Iterations(self._valids, self._lengths)
        self._budget, self._loops = budget, dict[Operation, Dims | None]()
        self._independent: dict[Operation, bool] = {}

    def loop_sizes(self, op: Operation, ranges: Ranges) -> list[float]:
        """An op without a tiling rule has one loop, over its largest tensor."""
        values = (*op.operands, *op.results)
        if op not in self._loops:
            space = iteration_space(op)
            self._loops[op] = space and space.sizes(list(map(self._valids.shape, values)))
        if (loops := self._loops[op]) is not None:
            return self._lengths.most(loops, ranges)
        return [max([self.counts.elements(v, ranges) for v in values if is_tensor(v)], default=0)]

    def valid_box(self, op: Operation, tile: SSAValue, ranges: Ranges) -> list[float]:
        """Bounds the valid part of an op's tile, or the part that an assemble writes."""
        if shape_of(tile) is None:
            return [inf]
        valid = self._valids[tile]
        if isinstance(op, AssembleOp | ParallelAssembleOp):
            valid = self._valids.written(op)
        sizes = (self._lengths.most(each, ranges) for each in (valid, self._valids.shape(tile)))
        return list(map(min, *sizes))

    def _own_work(self, op: Operation, ranges: Ranges) -> float:
        """Counts one run of an op, without the loops around it."""
        sizes, inner = self.loop_sizes(op, ranges), [v for e in all_ops(op)[1:] for v in e.results]
        hides_work = self._loops[op] is None and any(map(is_tensor, inner))
        return inf if hides_work or isinstance(op, CallOp | scf.WhileOp) else product(sizes)

    def _working(self, root: Operation) -> Iterator[Operation]:
        """Yields the ops that compute on tensors, among `root` and those in it."""
        is_control = root.name.startswith("scf.") and not isinstance(root, scf.WhileOp)
        if is_control or root is self._function:
            for op in (op for region in root.regions for b in region.blocks for op in b.ops):
                yield from self._working(op)
        elif isinstance(root, CallOp | scf.WhileOp) or (
            any(map(is_tensor, root.results))
            and not isinstance(root, PlacedOp | CopyOutOp)
            and not root.name.startswith("tensor.")
            and root.get_trait(ConstantLike) is None
        ):
            yield root

    def work(self, root: Operation, ranges: Ranges) -> float:
        outside = len(loops_around(root))
        return sum(
            self.counts.total(op, outside, self._own_work, ranges) for op in self._working(root)
        )

    def _is_independent(self, loop: Loop) -> bool:
        """Whether its iterations can run at once."""
        if loop.op not in self._independent:
            self._independent[loop.op] = loop.is_parallel
            with suppress(Irregular):
                self._independent[loop.op] |= loop.counters[0] in Nest(loop, self._valids).free
        return self._independent[loop.op]

    def path(self, block: Block, ranges: Ranges) -> float:
        """Gives the most work along one chain of ops."""
        done: dict[SSAValue, float] = {}
        longest: float = 0
        for op in block.ops:
            end = max([done.get(value, 0) for value in _inputs(op)], default=0)
            if (loop := Loop.of(op)) is None:
                end += self.work(op, ranges)
            else:
                kinds = self.counts.kinds(loop.counters, ranges)
                paths = [(count, self.path(loop.body, at)) for count, at in kinds[:MOST_KINDS]]
                if self._is_independent(loop):
                    end += max([each for _, each in paths], default=0)
                else:
                    end += sum(map(product, paths))
            done.update(dict.fromkeys(op.results, end))
            longest = max(longest, end)
        return longest

    def _first_tile(self, value: SSAValue) -> tuple[SSAValue, Ranges]:
        """Finds the first tile that is written into a tensor, and the counters of its iteration."""
        ranges: Ranges = {}
        while isinstance(value, OpResult):
            op, loop = value.op, Loop.of(value.op)
            if isinstance(op, _SEQUENTIAL_WRITES):
                while isinstance(earlier := op.operands[1].owner, _SEQUENTIAL_WRITES):
                    op = earlier
                value = op.operands[0]
            elif (source := aliased(value)) is not None:
                value = source
            elif loop is not None and self._is_independent(loop):
                writes = loop.parallel_writes(value.index) if loop.is_parallel else ()
                if not (kinds := self.counts.kinds(loop.counters, ranges)) or (
                    loop.is_parallel and not writes
                ):
                    break
                ranges = {name: (first, first) for name, (first, _) in kinds[0][1].items()}
                value = writes[0].operands[0] if writes else loop.terminator.operands[value.index]
            else:
                break
        return value, ranges

    def work_before(self, result: SSAValue) -> float:
        tile, ranges = self._first_tile(result)
        pending, needed = [tile], dict[Operation, None]()
        while pending:
            value = pending.pop()
            if isinstance(value, OpResult) and value.op not in needed:
                needed[value.op] = None
                pending += _inputs(value.op)
            elif not isinstance(value, OpResult) and (carrier := carrier_of(value)) is not None:
                pending.append(carrier[0].inits[carrier[1]])
        return sum(self.work(op, ranges) for op in needed)

    def _copy(self, op: Operation) -> tuple[SSAValue, list[SSAValue]] | None:
        """Returns the tile that an op copies, and the larger tensors in which it lies."""
        if op.name in INSERTIONS and self.memory.needs_copy(op):
            tile, target = op.operands[:2]
            return tile, [target, *_viewed(tile)]
        if isinstance(op, CopyOutOp) or (isinstance(op, ViewOp) and op.moves_data):
            return op.result, [op.source, *_viewed(op.source)]
        return None

    def _copied(self, op: Operation, ranges: Ranges) -> float:
        copy = self._copy(op)
        assert copy is not None
        if isinstance(op, AssembleOp | ParallelAssembleOp):
            return product(self.valid_box(op, copy[0], ranges)) * element_bytes(copy[0])
        return self.counts.elements(copy[0], ranges) * element_bytes(copy[0])

    @cached_property
    def traffic(self) -> Traffic:
        traffic = Traffic(self.memory, self.counts, self._budget)
        for op in self._working(self._function):
            traffic.add_computation(op, self._own_work)
        for op in self.memory.ops:
            if op.name in _FILLED_WHOLE:
                traffic.add_computation(op, self._own_work)
            elif (copy := self._copy(op)) is not None:
                is_write = copy[0] is op.operands[0]
                target = op.operands[1] if is_write else copy[0]
                traffic.add_copy(op, op.operands[0], target, self._copied)
        return traffic

    def copies(self) -> tuple[float, float]:
        """Returns the bytes that are copied, and the shortest contiguous run among them."""
        total, shortest, is_known = 0.0, inf, True
        for op in self.memory.ops:
            copy = self._copy(op)
            if copy is None or not (amount := self.counts.total(op, 0, self._copied, {})):
                continue
            total += amount
            counters = [counter for loop in loops_around(op) for counter in loop.counters]
            for _, at in self.counts.kinds(counters, {}):
                size, *shapes = [
                    self._lengths.most(self._valids.shape(v), at) for v in (copy[0], *copy[1])
                ]
                is_known &= inf not in size and shape_of(copy[0]) is not None
                if is_known:
                    runs = [run_length(size, shape) for shape in shapes if len(shape) == len(size)]  # type: ignore[arg-type]
                    shortest = min([shortest, *[n * element_bytes(copy[0]) for n in runs if n]])
        return total, shortest if is_known else inf


def _viewed(value: SSAValue) -> Iterator[SSAValue]:
    while isinstance(value.owner, SLICING) and aliased(value) is not None:
        yield (value := value.owner.operands[0])


def _inputs(op: Operation) -> list[SSAValue]:
    """Asking for a size waits for no data."""
    if isinstance(op, tensor.DimOp):
        return []
    return [*op.operands, *(values_from_outside(op) if op.regions else ())]


def cost_of(
    function: FuncOp, length: int | None = None, budget: int | None = None
) -> tuple[Cost, list[int] | None]:
    """Also returns the live bytes at each op. Each unbounded `?` axis counts as `length`."""
    name = function.sym_name.data
    if len(function.body.blocks) != 1:
        return Cost(name, None, {}, *[None] * (len(Cost._fields) - 3)), None
    model, end = Model(function, length, budget), function.get_return_op()
    outputs = filter(is_tensor, end.operands if end is not None else ())
    spaces = sorted({buffer.space for buffer in model.memory.buffers})
    has_calls = any(isinstance(op, CallOp) for op in model.memory.ops)
    copied, shortest = (inf, inf) if has_calls else model.copies()
    cost = Cost(
        name,
        None if has_calls else model.memory.peak(),
        {space: None if has_calls else model.memory.peak(space) for space in spaces},
        known(model.work(function, {})),
        known(model.path(function.body.block, {})),
        known(min(map(model.work_before, outputs), default=inf)),
        None if has_calls else known(sum(model.traffic.of_ops.values())),
        None if has_calls else known(model.traffic.least()),
        known(copied),
        known(shortest),
    )
    return cost, None if has_calls else model.memory.live_bytes()
