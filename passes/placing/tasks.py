"""Groups the tiles that no loop holds into tasks, and deals those out to the cores.

Ops join one task if that costs no parallelism, or less than the copies that it saves. The ops of a
task then stand together, so that its intermediates stay on the core.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush
from itertools import groupby, islice
from math import inf

from xdsl.dialects import scf, tensor
from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.traits import IsTerminator

from tiledialect.analysis.cost import Model
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.walks import all_ops, solve, values_from_outside
from tiledialect.attributes import CORE
from tiledialect.limits import ASSUMED_LOOP_AXIS
from tiledialect.ops import AssembleOp
from tiledialect.passes.placing.chains import assembles_in_any_order
from tiledialect.schedule.tileable import constant_maker, has_tiling
from tiledialect.target.demands import Demands
from tiledialect.target.description import Target
from tiledialect.target.memories import Memories
from tiledialect.tensors import is_tensor
from tiledialect.upstream.effects import is_side_effect_free

# A reader of a tensor with more pieces than this shares a task with none of them.
_MOST_PIECES = 8
# The search for a path between two tasks gives up after so many, and leaves them apart.
_MOST_VISITED = 1000
# What takes an unknown time counts as this many cycles.
_LONG = 2.0**40


@dataclass(eq=False)
class _Task:
    ops: list[Operation]
    cycles: float
    last: int
    """This is the position of its last op."""
    readers: set[Operation]
    """These ops of other tasks read what it makes."""
    delay: float = 0
    """So many of its cycles could have run beside the others, in tasks of their own."""
    inputs: set[_Task] = field(default_factory=set)
    before: set[_Task] = field(default_factory=set)
    after: set[_Task] = field(default_factory=set)
    """These two also keep the order of assembles into one tensor, which need not wait."""


def _used(op: Operation) -> list[SSAValue]:
    return [*op.operands, *(values_from_outside(op) if op.regions else ())]


def _pieces(last: object) -> Iterator[AssembleOp]:
    while isinstance(last, AssembleOp):
        yield last
        last = last.destination.owner


def _is_movable(op: Operation) -> bool:
    """A loop that all cores share ends a stretch of tasks, and so does an op with an effect."""
    has_shared_loop = any((loop := Loop.of(each)) and loop.is_parallel for each in all_ops(op))
    return is_side_effect_free(op) and not has_shared_loop and not op.has_trait(IsTerminator)


class _Stretch:
    def __init__(
        self, ops: Sequence[Operation], target: Target, model: Model, demands: Demands
    ) -> None:
        self._ops, self._target, self._model, self._demands = ops, target, model, demands
        self._inside = set(ops)
        self._workers = {op: position for position, op in enumerate(ops) if self._works(op)}
        self._makers: dict[SSAValue, frozenset[Operation]] = {}
        self._task_of: dict[Operation, _Task] = {}
        self._inputs = {op: self._read_by(op) for op in self._workers}
        self._readers: dict[Operation, set[Operation]] = {op: set() for op in self._workers}
        for op, inputs in self._inputs.items():
            for each in inputs:
                self._readers[each].add(op)
        self._cycles = {op: self._cycles_of(op) for op in self._workers}
        self._grain = sum(self._cycles.values()) / target.cores

    def _works(self, op: Operation) -> bool:
        """Any other op only names data, or is made again wherever it is needed."""
        if has_tiling(op):
            return constant_maker(op.results[0], self._model.counts.sizes) is None
        return isinstance(op, AssembleOp | scf.ForOp | scf.IfOp | tensor.InsertSliceOp)

    def _behind(self, value: SSAValue) -> frozenset[Operation]:
        """Finds the working ops that a value comes from."""

        def needs(value: SSAValue) -> list[SSAValue]:
            op = value.owner
            return _used(op) if op in self._inside and op not in self._workers else []  # type: ignore[arg-type]

        def makers(value: SSAValue) -> frozenset[Operation]:
            if isinstance(op := value.owner, Operation) and op in self._workers:
                return frozenset([op])
            return frozenset().union(*[self._makers[each] for each in needs(value)])

        return solve(value, self._makers, needs, makers)

    def _read_by(self, op: Operation) -> list[Operation]:
        """Lists the ops whose data it could get on the core. Of a long chain, that is none."""
        used = _used(op)
        if isinstance(op, AssembleOp) and isinstance(op.destination.owner, AssembleOp):
            del used[1]
        found = {maker for value in used for maker in self._behind(value)}
        for last in [each for each in found if isinstance(each, AssembleOp)]:
            chain = list(islice(_pieces(last), _MOST_PIECES + 1))
            found.remove(last)
            found.update(self._inside.intersection(chain) if len(chain) <= _MOST_PIECES else ())
        return sorted(found, key=self._workers.__getitem__)

    def _copy_cycles(self, value: SSAValue) -> float:
        home, near = self._target.home, self._target.general_unit.reads[0]
        route = self._target.route(home, near) or ()
        return self._model.counts.lengths.bytes(value) * self._target.cycles_per_byte(route)

    def _cycles_of(self, op: Operation) -> float:
        counts = self._model.counts
        cycles = sum(
            counts.total(each, 0, lambda op, ranges: self._demands.at(op, ranges).cycles, {})
            for each in all_ops(op)
            if has_tiling(each)
        )
        if isinstance(op, AssembleOp):
            cycles += self._copy_cycles(op.operands[0])
        else:
            loaded = [v for v in op.operands if self._behind(v).isdisjoint(self._inputs[op])]
            cycles += sum(map(self._copy_cycles, filter(is_tensor, loaded)))
        return cycles if cycles < inf else _LONG

    def _may_merge(self, one: _Task, other: _Task) -> bool:
        """No third task may lie on a path from one to the other."""
        for start, end in ((one, other), (other, one)):
            seen = start.after - {end}
            for task in (pending := list(seen)):
                if end in task.after or len(seen) > _MOST_VISITED:
                    return False
                pending += task.after - seen
                seen |= task.after
        return True

    def _merged(self, task: _Task, other: _Task) -> _Task:
        if task is other or not self._may_merge(task, other):
            return task
        kept, gone = sorted((task, other), key=lambda each: -len(each.ops))
        kept.ops += gone.ops
        kept.cycles, kept.last = kept.cycles + gone.cycles, max(kept.last, gone.last)
        self._task_of.update(dict.fromkeys(gone.ops, kept))
        kept.readers = {
            op for op in kept.readers | gone.readers if self._task_of.get(op) is not kept
        }
        for neighbour in gone.before | gone.after:
            for tasks in (neighbour.inputs, neighbour.before, neighbour.after):
                if gone in tasks:
                    tasks ^= {gone} | {kept} - tasks
        kept.inputs, kept.before, kept.after = (
            (own | theirs) - {kept, gone}
            for own, theirs in zip(
                (kept.inputs, kept.before, kept.after),
                (gone.inputs, gone.before, gone.after),
                strict=True,
            )
        )
        return kept

    def _add(self, op: Operation) -> None:
        """An op continues the longest task that only it reads, and an assemble that of its tile."""
        task = self._task_of[op] = _Task(
            [op], self._cycles[op], self._workers[op], set(self._readers[op])
        )
        task.inputs = {self._task_of[each] for each in self._inputs[op]}
        task.before = {self._task_of[maker] for value in _used(op) for maker in self._behind(value)}
        task.before |= task.inputs
        for each in task.before:
            each.after.add(task)
        if isinstance(op, AssembleOp):
            if len(makers := self._behind(op.operands[0])) == 1:
                self._merged(task, self._task_of[next(iter(makers))])
            return
        own = [each for each in task.inputs if each.readers <= {op}]
        own.sort(key=lambda each: (-each.cycles, each.last))
        # A task that reads another of them could not have run beside it.
        chained = {
            t for each in own for t in (each, *each.inputs) if not each.inputs.isdisjoint(own)
        }
        first = [
            each.ops[0]
            for each in sorted(own, key=lambda each: -each.last)
            if each in chained or each is own[0]
        ]
        for member in first:
            task = self._merged(task, self._task_of[member])

    def _tasks(self) -> list[_Task]:
        return sorted(set(self._task_of.values()), key=lambda each: each.last)

    def _saved_copies(self, task: _Task, source: _Task) -> float:
        read = {v for op in task.ops for v in op.operands if is_tensor(v)}
        passed = [v for v in read if any(self._task_of[each] is source for each in self._behind(v))]
        return 2 * sum(map(self._copy_cycles, passed))

    def _merge_if_it_pays(self, task: _Task, source: _Task) -> None:
        """It does if the copies take longer than the wait, or if the cores have enough to do."""
        is_only_reader = source.readers <= set(task.ops)
        delay = source.delay + (min(task.cycles, source.cycles) if is_only_reader else task.cycles)
        if task.cycles + source.cycles <= self._grain or delay <= self._saved_copies(task, source):
            if task is not source and self._may_merge(task, source):
                self._merged(task, source).delay = task.delay + delay

    def grouped(self) -> list[_Task]:
        """Returns the tasks in an order in which they can stand."""
        for op in self._workers:
            self._add(op)
        for first in [task.ops[0] for task in self._tasks()]:
            sources = sorted(self._task_of[first].inputs, key=lambda each: -each.last)
            for source in [each.ops[0] for each in sources[:_MOST_PIECES]]:
                self._merge_if_it_pays(self._task_of[first], self._task_of[source])
        waiting = {task: len(task.before) for task in self._tasks()}
        by_last = {task.last: task for task in waiting}
        heapify(ready := [task.last for task, count in waiting.items() if not count])
        order = []
        while ready:
            order.append(task := by_last[heappop(ready)])
            for later in task.after:
                waiting[later] -= 1
                if not waiting[later]:
                    heappush(ready, later.last)
        return order

    def _with_needs(self, ops: Iterable[Operation], placed: set[Operation]) -> Iterator[Operation]:
        """Yields each op after those that it needs and that have no place yet."""
        for first in ops:
            pending = [first]
            while pending:
                makers = (each.owner for each in _used(pending[-1]))
                needed = [
                    op
                    for op in makers
                    if isinstance(op, Operation) and op in self._inside and op not in placed
                ]
                if needed:
                    pending += reversed(needed)
                elif (op := pending.pop()) not in placed:
                    placed.add(op)
                    yield op

    def write(self, tasks: Sequence[_Task]) -> None:
        block, end, placed = self._ops[0].parent, self._ops[-1].next_op, set[Operation]()
        assert block is not None and end is not None
        groups = [sorted(task.ops, key=self._workers.__getitem__) for task in tasks]
        cores = _dealt(tasks, self._target.cores)
        for ops, core in zip([*groups, self._ops], [*cores, cores[-1]], strict=True):
            for op in self._with_needs(ops, placed):
                op.attributes[CORE] = IntegerAttr(core, i64)
                block.insert_op_before(block.detach_op(op), end)


def _dealt(tasks: Sequence[_Task], cores: int) -> list[int]:
    """Gives each task the core on which it can start first, and of several the busiest."""
    free, ends, chosen = [0.0] * min(cores, len(tasks)), dict[_Task, float](), []
    for task in tasks:
        ready = max([ends[each] for each in task.inputs], default=0)
        core = min(range(len(free)), key=lambda each: (max(free[each], ready), -free[each]))
        ends[task] = free[core] = max(free[core], ready) + task.cycles
        chosen.append(core)
    return chosen


def group_tasks(function: FuncOp, target: Target) -> None:
    """States a core on each op of a task. All other ops run on core 0."""
    if target.cores == 1:
        return
    model = Model(function, ASSUMED_LOOP_AXIS, None)
    demands = Demands(Memories(function, target, is_placed=True), model)
    stretches = [
        list(ops) for is_movable, ops in groupby(function.body.block.ops, _is_movable) if is_movable
    ]
    for ops in stretches:
        with assembles_in_any_order(ops, model.counts.sizes):
            stretch = _Stretch(ops, target, model, demands)
            if len(tasks := stretch.grouped()) > 1:
                stretch.write(tasks)
