"""Along which axes a tensor may have holes: undefined elements inside its valid shape.

Flattening `[2, 4]` that is valid in `[2, 3]` gives `[8]`, valid in `[7]`, with a hole at 3. A sum
along that axis would add padding to data. A sum along an axis without holes is safe: each of its
lines is all defined, or all undefined.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects import scf, tensor
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.calls import callees, returns_of
from tiledialect.analysis.coverage import fills, gaps, spans_of
from tiledialect.analysis.loops import Loop, Update, updates_of
from tiledialect.analysis.valid_shapes import ValidShapes, stated_valid
from tiledialect.analysis.walks import values_from_outside
from tiledialect.compute_ops import ComputeOp, ConcatOp
from tiledialect.geometry import axis_groups
from tiledialect.geometry.valid import may_cover_padding, same_valid
from tiledialect.ops import (
    AssembleOp,
    CopyOutOp,
    ParallelAssembleOp,
    ReshapeOp,
    ViewOp,
    assemble_chain,
)
from tiledialect.symbolic.expr import Dim, Dims, Symbol, bounds, leaves
from tiledialect.tensors import is_tensor, shape_of, static_shape
from tiledialect.upstream.attributes import integer
from tiledialect.upstream.dependence import sources_of_results
from tiledialect.upstream.structured import STRUCTURED, count_outputs, structure_of
from tiledialect.upstream.traits import is_upstream_elementwise

# In place of an axis: the holes may lie anywhere, and be all that there is.
_ANY = -1


class Read(NamedTuple):
    """An operand that a result is computed from."""

    operand: int
    result: int
    feeds: list[set[int]]
    """For each axis of the operand, the axes of the result that move along with it."""
    reduced: set[int]
    """The axes of the operand of which one element of the result reads several entries."""
    is_start: bool


def reads_of(op: Operation) -> Iterator[Read]:
    """For one of our ops that compute, or a structured op or a softmax on tensors."""
    if not isinstance(op, ComputeOp) and not op.name.startswith("linalg."):
        return
    ranks = [len(shape_of(value) or ()) for value in (*op.operands, *op.results)]
    if any(is_tensor(value) and shape_of(value) is None for value in (*op.operands, *op.results)):
        return
    if isinstance(op, ComputeOp) and not isinstance(op, ConcatOp):
        terms = op.loops(ranks[:-1][: op.ARITY], ranks[-1])
        axes = [*terms, *[range(ranks[-1])] * (len(op.operands) - len(terms))]
        loops = [[{loop} for loop in each] for each in axes]
        first, outputs = len(terms), [[{loop} for loop in range(ranks[-1])]]
        sources = [{i for i in range(len(axes)) if not op.ignores(i)}]
    elif op.name in STRUCTURED and op.results:
        loops = [[expr.used_dims() for expr in each.results] for each in structure_of(op).maps]
        first = len(op.operands) - count_outputs(op)
        outputs, found = loops[first:], sources_of_results(op.regions[0].block, first)
        sources = [{i for i in each.possible if i < first or i in each.sure} for each in found]
    else:
        if op.name == "linalg.softmax" and op.results:
            yield Read(0, 0, [{i} for i in range(ranks[0])], {integer(op, "dimension")}, False)
        return
    for result, (output, operands) in enumerate(zip(outputs, sources, strict=True)):
        kept = set[int]().union(*output)
        for operand in sorted(operands):
            feeds = [{i for i, own in enumerate(output) if own & each} for each in loops[operand]]
            reduced = {axis for axis, each in enumerate(loops[operand]) if each - kept}
            yield Read(operand, result, feeds, reduced, operand >= first)


def reduces(op: Operation) -> bool:
    """Whether an element of a result has several terms. A body may also extract them itself."""
    if op.name in STRUCTURED and op.results:
        outputs = structure_of(op).maps[-count_outputs(op) :]
        return any(len(each.used_dims()) < each.num_dims for each in outputs)
    return any(read.reduced for read in reads_of(op))


class Accumulator(NamedTuple):
    """A value that an `scf.for` carries, and combines with further terms element by element."""

    position: int
    steps: dict[Operation, list[int]]
    """The ops that do so, each with the positions of its terms."""


def _receivers(user: Operation, operand: int) -> Sequence[SSAValue]:
    """The values that are made from an operand element by element, or that it is handed to."""
    if isinstance(user, scf.ForOp):
        return [user.body.block.args[operand - 2], user.results[operand - 3]] * (operand > 2)
    if isinstance(user, scf.YieldOp):
        holder = user.parent_op()
        return holder.results[operand : operand + 1] if holder else ()
    if any(read.operand == operand for read in reads_of(user)) and not reduces(user):
        return user.results
    return user.results if user.name.startswith(("arith.", "math.")) else ()


def accumulators_of(op: Operation) -> list[Accumulator]:
    found = []
    for position, argument in enumerate(op.body.block.args[1:] if type(op) is scf.ForOp else ()):
        made: list[SSAValue] = [argument]
        for value in made:
            uses = () if value in op.results else value.uses
            made += {v: 0 for u in uses for v in _receivers(u.operation, u.index) if v not in made}
        steps = {
            step: terms
            for value in made
            if isinstance(step := value.owner, Operation) and not step.name.startswith("scf.")
            if (terms := [i for i in _data_operands(step) if step.operands[i] not in made])
        }
        if op.results[position] in made and steps:
            found.append(Accumulator(position, steps))
    return found


def _data_operands(op: Operation) -> Sequence[int]:
    return sorted({read.operand for read in reads_of(op)}) or range(len(op.operands))


class Holes:
    """Errs toward holes. With `evident`, it leaves out those that tiling often seems to make.

    They are gaps between writes that depend on symbols, padding whose length has no name in the IR,
    and padding that a stated valid shape takes in.
    """

    def __init__(
        self, ops: Sequence[Operation], valids: ValidShapes, evident: bool = False
    ) -> None:
        """`ops` are those of whole functions."""
        self._valids, self._evident = valids, evident
        self._callees = {
            c: f for op in ops if isinstance(op, FuncOp) for c, f in callees(op).items()
        }
        self._holes: dict[SSAValue, set[int]] = defaultdict(set)
        self.reductions: dict[Operation, None] = {}
        """Those that may read defined and undefined elements into one total, loops too."""
        self._grown = True
        while self._grown:
            self._grown = False
            for op in ops:
                self._visit(op)

    def _add(self, value: SSAValue, axes: Iterable[int]) -> None:
        if new := set(axes) - self._holes[value]:
            self._holes[value] |= new
            self._grown = True

    def _counts(self, entry: Dim) -> bool:
        is_named = isinstance(entry, int) or any(type(s) is Symbol for s in leaves(entry))
        return (is_named and entry != 0) or not self._evident

    def _padded(self, value: SSAValue) -> set[int]:
        """The axes that the valid shape may not fill."""
        entries = zip(self._valids[value], self._valids.shape(value), strict=False)
        return {
            axis
            for axis, (entry, size) in enumerate(entries)
            if not same_valid((entry,), (size,), (size,)) and self._counts(entry)
        }

    def _beyond(self, stated: Dims, held: Dims) -> set[int]:
        if self._evident:
            return set()
        return {
            i for i, (a, b) in enumerate(zip(stated, held, strict=False)) if bounds(b - a)[0] < 0
        }

    def _exposed(self, value: SSAValue) -> set[int]:
        """The holes that it has for a reader that ignores valid shapes. A scalar may be one."""
        return self._holes[value] | self._padded(value) if is_tensor(value) else self._holes[value]

    def _visit(self, op: Operation) -> None:
        if (loop := Loop.of(op)) is not None:
            self._loop(loop)
        elif isinstance(op, scf.IfOp):
            for end in filter(None, [r.block.last_op for r in op.regions if r.blocks]):
                for result, value in zip(op.results, end.operands, strict=True):
                    self._add(result, self._holes[value])
        elif isinstance(op, CallOp) and (callee := self._callees.get(op)):
            returned = [(op.results, end.operands) for end in returns_of(callee)]
            for receivers, values in [(callee.args, op.operands), *returned]:
                for receiver, value in zip(receivers, values, strict=True):
                    self._add(receiver, self._handed(value, receiver))
        elif op.successors:
            for receiver in (each for block in op.successors for each in block.args):
                self._add(receiver, [_ANY] * any(map(self._exposed, op.operands)))
        elif not op.results or op.name in ("tensor.dim", "tensor.rank"):
            return
        elif isinstance(op, ViewOp):
            stated = self._beyond(self._valids[op.result], self._valids.derived(op))
            self._add(op.result, self._holes[op.source] | stated & self._padded(op.source))
        elif isinstance(op, ReshapeOp):
            self._add(op.result, self._reshaped(op))
        elif isinstance(op, AssembleOp):
            user = op.result.get_user_of_unique_use()
            if not isinstance(user, AssembleOp) or user.destination is not op.result:
                base, chain = assemble_chain(op.result)
                self._add(op.result, self._written(base, [Update(each, ()) for each in chain]))
        elif isinstance(op, ConcatOp):
            self._add(op.result, self._joined(op))
        elif isinstance(op, ComputeOp) or op.name in (*STRUCTURED, "linalg.softmax"):
            self._compute(op)
        elif isinstance(op, CopyOutOp | tensor.CastOp) or is_upstream_elementwise(op):
            for value in op.operands:
                self._add(op.results[0], self._handed(value, op.results[0]))
        elif op.name != "tile.opaque":
            into = op.operands[1] if isinstance(op, tensor.InsertSliceOp) else None
            ignored = into if self._evident and into and not self._holes[into] else None
            read = [*op.operands, *values_from_outside(op)] if op.regions else op.operands
            if any(self._exposed(value) for value in read if value is not ignored):
                for result in op.results:
                    self._add(result, [_ANY])

    def _handed(self, value: SSAValue, receiver: SSAValue) -> set[int]:
        """Padding becomes a hole where the receiver is valid further."""
        if not is_tensor(value):
            return self._holes[value]
        further = self._beyond(self._valids[receiver], self._valids[value])
        return self._holes[value] | further & self._padded(value)

    def _reshaped(self, op: ReshapeOp) -> set[int]:
        if not (exposed := self._exposed(op.source)):
            return set()
        source, result, holes = (
            static_shape(op.source),
            static_shape(op.result),
            self._holes[op.source],
        )
        if source is None or result is None or _ANY in holes:
            return {_ANY}
        further, found = self._beyond(self._valids[op.result], self._valids.derived(op)), set[int]()
        for old, new in axis_groups(source, result):
            before, after = slice(old.start, old.stop), slice(new.start, new.stop)
            if holes.intersection(old) or (further and not (old and new)):
                found.update(new if old and new else [_ANY])
            elif exposed.intersection(old) and new:
                valid = self._valids[op.source][before]
                if further.intersection(new) or may_cover_padding(
                    valid, source[before], result[after]
                ):
                    found.update(new)
        return found

    def _joined(self, op: ConcatOp) -> set[int]:
        axis = op.joined_axis(len(shape_of(op.result) or ()))
        others = {self._valids[v][:axis] + self._valids[v][axis + 1 :] for v in op.inputs}
        found = set[int]().union(*[self._holes[value] for value in op.inputs])
        if len(others) > 1 or stated_valid(op.result) is not None:
            found = found.union(*map(self._padded, op.inputs))
        is_uneven = found or any(axis in self._padded(value) for value in op.inputs[:-1])
        return found | {axis} if is_uneven else found

    def _written(self, base: SSAValue, updates: Sequence[Update]) -> set[int]:
        shape, found, writes = self._valids.shape(base), set[int](), []
        for op, loops in updates:
            assert isinstance(op, AssembleOp | ParallelAssembleOp)
            tile, offset, size = op.operands[0], self._valids.offset(op), self._valids.written(op)
            if len(offset) != len(shape):
                return {_ANY}
            holes = self._holes[tile] | self._beyond(size, self._valids[tile]) & self._padded(tile)
            if holes:
                found |= holes | {axis for axis, n in enumerate(shape) if size[axis] != n}
            writes.append(spans_of(self._valids, offset, size, shape, loops))
        known = [spans for spans in writes if spans is not None]
        if self._holes[base] and not fills(known, shape):
            found |= self._holes[base] | set(range(len(shape)))
        if self._valids.is_full(base):
            return found
        known.append([[(0, entry)] for entry in self._valids[base]])
        axes = None if None in writes else gaps(known, len(shape))
        return found | (axes if axes is not None else set() if self._evident else {_ANY})

    def _loop(self, loop: Loop) -> None:
        for position, (init, argument) in enumerate(zip(loop.inits, loop.arguments, strict=True)):
            updates, result = updates_of(loop, position), loop.op.results[position]
            if updates and all(isinstance(u.op, AssembleOp | ParallelAssembleOp) for u in updates):
                self._add(result, self._written(init, updates))
            elif loop.is_parallel:
                is_open = self._padded(init) and not self._evident
                tiles = [write.operands[0] for write in loop.parallel_writes(position)]
                if is_open or self._holes[init] or any(map(self._exposed, tiles)):
                    self._add(result, [_ANY])
            else:
                self._add(
                    result, self._holes[init] | self._holes[loop.terminator.operands[position]]
                )
            seen = init if loop.is_parallel else loop.terminator.operands[position]
            self._add(argument, self._holes[init] | self._holes[seen])
        for position, steps in accumulators_of(loop.op):
            terms = [step.operands[i] for step, positions in steps.items() for i in positions]
            if self._holes[loop.op.results[position]] and any(map(self._exposed, terms)):
                self.reductions[loop.op] = None

    def _compute(self, op: Operation) -> None:
        captured = any(map(self._exposed, values_from_outside(op) if op.regions else ()))
        if not captured and not any(map(self._exposed, op.operands)):
            return
        if captured:
            self.reductions |= {op: None} if reduces(op) else {}
            for result in op.results:
                self._add(result, [_ANY])
        for read in reads_of(op):
            value, result = op.operands[read.operand], op.results[read.result]
            if not is_tensor(value):
                self._add(result, self._holes[value])
                continue
            # Ours read valid elements only. Upstream's read whole axes.
            is_ours = isinstance(op, ComputeOp)
            holes, padded = set(self._holes[value]), self._padded(value)
            carried = self._padded(result) if stated_valid(result) is None else set()
            for axis in padded:
                is_left_out = is_ours if axis in read.reduced else read.feeds[axis] & carried
                holes |= set() if is_left_out else {axis}
            if read.reduced and holes & {_ANY, *read.reduced}:
                self.reductions[op] = None
            for axis in holes:
                self._add(result, [_ANY] if axis == _ANY else read.feeds[axis] or [_ANY])
