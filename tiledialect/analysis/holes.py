"""Along which axes a tensor may have holes: undefined elements inside its valid shape.

Flattening `[2, 4]` that is valid in `[2, 3]` gives `[8]`, valid in `[7]`, with a hole at 3. A sum
along that axis would add padding to data. A sum along an axis without holes is safe: each of its
lines is all defined, or all undefined.

The lowering and the checker ask which reductions may read a hole. The back end asks which tensors
need a mask.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

from xdsl.dialects import scf, tensor
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineExpr

from tiledialect.analysis.calls import callees, returns_of
from tiledialect.analysis.coverage import Spans, contain, fills, gaps, spans_of
from tiledialect.analysis.loops import Loop, Update, carrier_of, updates_of
from tiledialect.analysis.valid_shapes import ValidShapes, stated_valid, valid_attribute
from tiledialect.analysis.walks import values_from_outside
from tiledialect.attributes import VALID
from tiledialect.compute_ops import ComputeOp, ConcatOp
from tiledialect.geometry import axis_groups
from tiledialect.geometry.valid import may_cover_padding, same_valid
from tiledialect.ops import (
    AssembleOp,
    CopyOutOp,
    ParallelAssembleOp,
    ReshapeOp,
    ViewOp,
)
from tiledialect.symbolic.expr import Dim, Dims, Symbol, leaves
from tiledialect.symbolic.order import at_most
from tiledialect.tensors import is_tensor, shape_of, static_shape
from tiledialect.upstream.attributes import integer
from tiledialect.upstream.dependence import sources_of_results
from tiledialect.upstream.structured import STRUCTURED, count_outputs, structure_of
from tiledialect.upstream.syntax.control import PARALLEL_WRITES
from tiledialect.upstream.syntax.parts import mixed
from tiledialect.upstream.syntax.tensor import SLICE_PROPERTIES
from tiledialect.upstream.traits import is_upstream_elementwise

# In place of an axis: the holes may lie anywhere, and be all that there is.
_ANY = -1
_CHAINED = AssembleOp | tensor.InsertSliceOp | tensor.InsertOp


class Read(NamedTuple):
    """An operand that a result is computed from."""

    operand: int
    result: int
    feeds: list[set[int]]
    """This has, for each axis of the operand, the axes of the result that move along with it."""
    reduced: set[int]
    """One element of the result reads several entries of these axes of the operand."""
    is_start: bool


def reads_of(op: Operation) -> Iterator[Read]:
    """Yields the reads of one of our compute ops, or of a structured op or a softmax on tensors."""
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
    """These ops combine it with terms. Each has the positions of those terms."""


def _receivers(user: Operation, operand: int) -> Sequence[SSAValue]:
    """Returns the values that are made from an operand element by element, or are handed it."""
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


class _Filling(NamedTuple):
    """The writes of a chain or of a loop, with what each covers over all its iterations."""

    base: SSAValue
    writes: list[Operation]
    spans: list[Spans | None]
    is_filled: bool


def _is_continued(value: SSAValue) -> bool:
    """Whether nothing but a further write, to the same tensor, uses the result of a write."""
    use = value.get_unique_use()
    return use is not None and isinstance(use.operation, _CHAINED) and use.index == 1


def _writes_into(value: SSAValue) -> tuple[SSAValue, list[Update]]:
    """Returns the tensor that a loop or a whole chain of writes starts from, and the updates."""
    if isinstance(value, OpResult) and (loop := Loop.of(value.op)) is not None:
        return loop.inits[value.index], updates_of(loop, value.index) or []
    updates: list[Update] = []
    if isinstance(value.owner, _CHAINED) and not _is_continued(value):
        while isinstance(value.owner, _CHAINED) and not (updates and valid_attribute(value)):
            updates.append(Update(value.owner, ()))
            value = value.owner.operands[1]
    return value, updates


def _ignores(op: Operation, position: int) -> bool:
    """Whether a structured op never reads this operand. If it is an output, none of it is kept."""
    if any(each.first_use for each in op.regions[0].block.args[position : position + 1]):
        return False
    if position < len(op.operands) - count_outputs(op):
        return True
    written, shape = structure_of(op).maps[position], shape_of(op.operands[position]) or ()
    indices = zip(written.results, shape, strict=False)
    loops = [index for index, size in indices if (index, size) != (AffineConstantExpr(0), 1)]
    return Counter(loops) == Counter(map(AffineExpr.dimension, range(written.num_dims)))


def _heirs(op: Operation, position: int) -> Sequence[SSAValue] | None:
    """Returns the values that an operand's undefined elements are moved to, unread.

    That is None if the op may compute with them, or with the operand's valid shape.
    """
    if op.name in ("tensor.dim", "tensor.rank", *PARALLEL_WRITES):
        return None if op.name in PARALLEL_WRITES and position != 1 else ()
    if op.name in STRUCTURED:
        return () if _ignores(op, position) else None
    if isinstance(op, ViewOp | tensor.ExtractSliceOp | tensor.CastOp):
        return op.results if position == 0 else None
    if isinstance(op, _CHAINED):
        return op.results if position == 1 else None
    is_yield = isinstance(op, scf.YieldOp)
    if (loop := Loop.of(op.parent_op() if is_yield else op)) is None:
        return None
    position -= 0 if is_yield else len(op.operands) - len(loop.inits)
    return (loop.arguments[position], loop.op.results[position]) if position >= 0 else None


class Holes:
    """Errs toward holes. With `evident`, it leaves out those that tiling often seems to make.

    They are gaps between writes that depend on symbols, padding whose length has no name in the IR,
    and padding that a stated valid shape takes in.
    """

    def __init__(
        self, ops: Sequence[Operation], valids: ValidShapes, evident: bool = False
    ) -> None:
        """`ops` are those of whole functions. `valids` learns which tensors their writes fill."""
        self._ops, self._valids, self._evident = ops, valids, evident
        self._callees = {
            c: f for op in ops if isinstance(op, FuncOp) for c, f in callees(op).items()
        }
        self._holes: dict[SSAValue, set[int]] = defaultdict(set)
        self._padding: dict[SSAValue, set[int]] = {}
        self._fillings: dict[SSAValue, _Filling | None] = {}
        self.reductions: dict[Operation, None] = {}
        """These reductions and loops may read defined and undefined elements into one total."""
        valids.is_filled = self._is_filled
        self._grown = True
        while self._grown:
            self._grown = False
            for op in ops:
                self._visit(op)

    def may_have_holes(self, value: SSAValue) -> bool:
        return bool(self._holes[value])

    def counts_as_defined(self, value: SSAValue) -> bool:
        """Whether a program behaves as if each element of the value's shape were defined.

        Either each is, or nothing can tell: the output of a loop is undefined in part while its
        tiles are written, but it is read only once they have filled it.
        """
        return value not in self._observed

    @cached_property
    def _observed(self) -> set[SSAValue]:
        """Finds the values with undefined elements that an op may read or a function may return."""
        sources, pending = defaultdict(list), []
        for op in self._ops:
            for position, value in enumerate(op.operands):
                if self._exposed(value):
                    heirs = _heirs(op, position)
                    pending += [value] if heirs is None else []
                    for heir in filter(self._exposed, heirs or ()):
                        sources[heir].append(value)
        found: set[SSAValue] = set()
        while pending:
            if (value := pending.pop()) not in found:
                found.add(value)
                pending += sources[value]
        return found

    def _add(self, value: SSAValue, axes: Iterable[int]) -> None:
        if new := set(axes) - self._holes[value]:
            self._holes[value] |= new
            self._grown = True

    def _counts(self, entry: Dim) -> bool:
        is_named = isinstance(entry, int) or any(type(s) is Symbol for s in leaves(entry))
        return (is_named and entry != 0) or not self._evident

    def _padded(self, value: SSAValue) -> set[int]:
        """Returns the axes that the valid shape may not fill."""
        if shape_of(value) is None:
            # Only the argument of a function is known to be full without a rank.
            is_given = isinstance(value.owner, Block) and carrier_of(value) is None
            is_full = is_given and stated_valid(value) is None
            return set() if is_full or self._evident else {_ANY}
        if value not in self._padding:
            entries = zip(self._valids[value], self._valids.shape(value), strict=False)
            self._padding[value] = {
                axis
                for axis, (entry, size) in enumerate(entries)
                if not (same_valid((entry,), (size,), (size,)) or at_most(size, entry))
                if self._counts(entry)
            }
        return self._padding[value]

    def _beyond(self, stated: Dims, held: Dims) -> set[int]:
        if self._evident:
            return set()
        return {i for i, (a, b) in enumerate(zip(stated, held, strict=False)) if not at_most(a, b)}

    def _exposed(self, value: SSAValue) -> set[int]:
        """Returns the holes that a reader sees if it ignores valid shapes. A scalar may be one."""
        return self._holes[value] | self._padded(value) if is_tensor(value) else self._holes[value]

    def _is_widened(self, result: SSAValue) -> bool:
        """Whether a `tile.valid` attribute may take in elements that the op leaves undefined."""
        if not is_tensor(result) or shape_of(result) is None:
            return is_tensor(result)
        return bool(self._beyond(self._valids[result], self._valids.unstated(result)))

    def _visit(self, op: Operation) -> None:
        if VALID in op.attributes and op.name != "tile.opaque" and not self._evident:
            for result in filter(self._is_widened, op.results):
                self._add(result, [_ANY])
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
            self._add(op.result, self._viewed(op))
        elif isinstance(op, tensor.ExtractSliceOp):
            if self._exposed(op.source) and not self._is_written(op.source, self._box(op)):
                self._add(op.result, [_ANY])
        elif isinstance(op, ReshapeOp):
            self._add(op.result, self._reshaped(op))
        elif isinstance(op, _CHAINED):
            # A chain of writes is judged at its end, so that a long one takes linear time.
            filling = self._filling(op.results[0])
            self._add(op.results[0], self._written(filling) if filling else [_ANY])
        elif isinstance(op, ConcatOp):
            self._add(op.result, self._joined(op))
        elif isinstance(op, ComputeOp) or op.name in (*STRUCTURED, "linalg.softmax"):
            self._compute(op)
        elif isinstance(op, CopyOutOp | tensor.CastOp) or is_upstream_elementwise(op):
            for value, result in product(op.operands, op.results):
                self._add(result, self._handed(value, result))
        elif op.name != "tile.opaque":
            read = [*op.operands, *values_from_outside(op)] if op.regions else op.operands
            if any(map(self._exposed, read)):
                for result in op.results:
                    self._add(result, [_ANY])

    def _handed(self, value: SSAValue, receiver: SSAValue) -> set[int]:
        """Padding becomes a hole where the receiver is valid further."""
        if not is_tensor(value):
            return self._holes[value]
        if shape_of(value) is None or shape_of(receiver) is None:
            return self._holes[value] if self._evident else {_ANY for _ in self._exposed(value)}
        further = self._beyond(self._valids[receiver], self._valids[value])
        return self._holes[value] | further & self._padded(value)

    def _viewed(self, op: ViewOp) -> set[int]:
        if not self._exposed(op.source):
            return set()
        valid = self._valids[op.result]
        if self._is_written(op.source, (self._valids.offset(op), valid)):
            return set()
        if shape_of(op.source) is None:
            return {_ANY}
        stated = self._beyond(valid, self._valids.derived(op))
        return self._holes[op.source] | stated & self._padded(op.source)

    def _is_written(self, value: SSAValue, box: tuple[Dims, Dims] | None) -> bool:
        """Whether the writes that make a tensor have put defined elements into all of this box."""
        if box is None or (filling := self._filling(value)) is None or self._brought(filling):
            return False
        return contain([each for each in filling.spans if each is not None], *box)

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
        if any(shape_of(value) is None for value in (*op.inputs, op.result)):
            return {_ANY for value in op.inputs if self._exposed(value)}
        axis = op.joined_axis(len(shape_of(op.result) or ()))
        others = {self._valids[v][:axis] + self._valids[v][axis + 1 :] for v in op.inputs}
        found = set[int]().union(*[self._holes[value] for value in op.inputs])
        if len(others) > 1 or stated_valid(op.result) is not None:
            found = found.union(*map(self._padded, op.inputs))
        is_uneven = found or any(axis in self._padded(value) for value in op.inputs[:-1])
        return found | {axis} if is_uneven else found

    def _filling(self, value: SSAValue) -> _Filling | None:
        if value not in self._fillings:
            self._fillings[value] = self._find_filling(value)
        return self._fillings[value]

    def _find_filling(self, value: SSAValue) -> _Filling | None:
        """Returns the writes that make this value, if it ends a chain or a loop of them."""
        base, updates = _writes_into(value)
        if not updates or any(each.op.name in STRUCTURED for each in updates):
            return None
        shape = self._valids.shape(value)
        spans = [self._spans(update, shape) for update in updates]
        is_filled = fills([each for each in spans if each is not None], shape)
        return _Filling(base, [each.op for each in updates], spans, is_filled)

    def _is_filled(self, value: SSAValue) -> bool:
        """Nothing is remembered, since valid shapes may ask under an assumption that they drop."""
        filling = self._find_filling(value)
        return filling is not None and filling.is_filled

    def _box(self, op: Operation) -> tuple[Dims, Dims] | None:
        """Returns the offset and the size of a write or of a slice, unless it has strides."""
        if isinstance(op, AssembleOp | ParallelAssembleOp):
            return self._valids.offset(op), self._valids.written(op)
        indices = map(
            self._valids.index, op.operands[1 if isinstance(op, tensor.ExtractSliceOp) else 2 :]
        )
        if isinstance(op, tensor.InsertOp):
            return tuple(indices), (1,) * len(op.indices)
        offset, size, strides = (tuple(mixed(op, name, indices)) for name in SLICE_PROPERTIES)
        return (offset, size) if set(strides) <= {1} else None

    def _spans(self, update: Update, shape: Dims) -> Spans | None:
        box = self._box(update.op)
        if box is None or len(box[0]) != len(shape):
            return None
        return spans_of(self._valids, *box, shape, update.loops)

    def _brought(self, filling: _Filling) -> set[int]:
        """Returns the holes that the written tiles bring with them."""
        base, found = filling.base, set[int]()
        shape = self._valids.shape(base)
        for write in filling.writes:
            tile = write.operands[0]
            if not isinstance(write, AssembleOp | ParallelAssembleOp) or shape_of(base) is None:
                found |= {_ANY for _ in self._exposed(tile)}
            elif exposed := self._exposed(tile):
                size = self._valids.written(write)
                holes = self._holes[tile] | self._beyond(size, self._valids[tile]) & exposed
                if holes := holes | exposed & {_ANY}:
                    found |= holes | {axis for axis, n in enumerate(shape) if size[axis] != n}
        return found

    def _written(self, filling: _Filling) -> set[int]:
        base, writes, spans, is_filled = filling
        shape, found = self._valids.shape(base), self._brought(filling)
        if is_filled:
            return found
        if self._holes[base]:
            found |= self._holes[base] | set(range(len(shape)))
        if self._valids.is_full(base) if self._evident else not self._padded(base):
            return found
        unknown = set() if self._evident else {_ANY}
        known = [each for each in spans if each is not None]
        known.append([[(0, entry)] for entry in self._valids[base]])
        # The results of upstream's writes are valid throughout, whatever has been written.
        if not all(isinstance(each, AssembleOp | ParallelAssembleOp) for each in writes):
            return found if fills(known, shape) else found | unknown
        axes = None if None in spans or shape_of(base) is None else gaps(known, len(shape))
        return found | (unknown if axes is None else axes)

    def _loop(self, loop: Loop) -> None:
        for position, (init, argument) in enumerate(zip(loop.inits, loop.arguments, strict=True)):
            result = loop.op.results[position]
            if (filling := self._filling(result)) is not None:
                self._add(result, self._written(filling))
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
        has_holes = any(self._holes[result] for result in loop.op.results)
        for position, steps in accumulators_of(loop.op) if has_holes else ():
            terms = [step.operands[i] for step, positions in steps.items() for i in positions]
            if self._holes[loop.op.results[position]] and any(map(self._exposed, terms)):
                self.reductions[loop.op] = None

    def _compute(self, op: Operation) -> None:
        captured = any(map(self._exposed, values_from_outside(op) if op.regions else ()))
        exposed = {
            position
            for position, value in enumerate(op.operands)
            if self._exposed(value) and not (op.name in STRUCTURED and _ignores(op, position))
        }
        if not captured and not exposed:
            return
        reads = list(reads_of(op))
        # An op may leave part of an output as it was, or choose an operand only for some elements.
        is_structured = op.name in STRUCTURED
        unsure = exposed - {read.operand for read in reads} if is_structured or not reads else ()
        if unsure and not self._evident:
            for result in op.results:
                self._add(result, [_ANY])
        if captured:
            self.reductions |= {op: None} if reduces(op) else {}
            for result in op.results:
                self._add(result, [_ANY])
        for read in reads:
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
