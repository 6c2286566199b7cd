"""The valid shape of each value, as expressions over the symbols."""

from collections.abc import Callable, Iterable, Sequence
from math import inf
from operator import or_

from xdsl.dialects import scf, tensor
from xdsl.dialects.builtin import ArrayAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, BlockArgument, Operation, OpResult, SSAValue

from tiledialect.analysis.aliasing import INSERTIONS
from tiledialect.analysis.loops import Loop, Update, carrier_of, updates_of
from tiledialect.analysis.sizes import Sizes
from tiledialect.analysis.walks import solve, tensors_from_outside
from tiledialect.attributes import VALID, DimsAttr
from tiledialect.geometry.run_time_valid import derived_valid
from tiledialect.geometry.trip_counts import swept, tiles_axis
from tiledialect.geometry.valid import (
    Reach,
    clamp_valid,
    join_valid,
    same_valid,
)
from tiledialect.indices import Placed, names_values
from tiledialect.ops import (
    AssembleOp,
    MoveOp,
    ParallelAssembleOp,
    ReshapeOp,
    ViewOp,
    assemble_chain,
)
from tiledialect.symbolic.expr import (
    Dim,
    Dims,
    Expr,
    bounds,
    constants,
    minimum,
    substitute,
    within_limits,
)
from tiledialect.tensors import is_tensor, shape_of
from tiledialect.upstream.traits import carries_valid, valid_results


def valid_attribute(value: SSAValue) -> Attribute | None:
    """Returns the `tile.valid` of an argument or a result. An op may list one for each result."""
    if isinstance(value, OpResult):
        stated = value.op.attributes.get(VALID)
        if isinstance(stated, ArrayAttr) and len(stated) == len(value.op.results):
            stated = stated.data[value.index]
        return stated
    assert isinstance(value, BlockArgument)
    function = value.block.parent_op()
    if isinstance(function, FuncOp) and value.block is function.body.first_block:
        attributes = function.arg_attrs.data if function.arg_attrs else ()
        if value.index < len(attributes):
            return attributes[value.index].data.get(VALID)
    return None


def stated_valid(value: SSAValue) -> Dims | None:
    """Returns the valid shape of a value if the IR spells it out."""
    if type(op := value.owner) is ViewOp or type(op) is ReshapeOp:
        return op.stated_valid
    stated = valid_attribute(value)
    return stated.data if isinstance(stated, DimsAttr) else None


class ValidShapes(Sizes):
    """Computes on demand and remembers. It stays right across rewrites that keep valid shapes.

    What the IR cannot spell (the size of a `?` axis, an expression past the limits, what differs
    between iterations) becomes an `Unnamed` symbol. An unranked tensor has the valid shape `()`
    unless one is stated.
    """

    def __init__(self, most_symbols: float = inf) -> None:
        """A join of more than `most_symbols` is unknown too: each view would repeat them."""
        super().__init__()
        self._most_symbols = most_symbols
        self._valid: dict[SSAValue, Dims] = {}
        self._reaches: dict[SSAValue, list[Reach]] = {}
        self._varying: set[SSAValue] = set()
        self._entered: set[Operation] = set()
        self.is_filled: Callable[[SSAValue], bool] = lambda value: False
        """The analysis of holes puts its proof here that the writes into a tensor fill it."""
        self.carried: dict[str, tuple[SSAValue, int]] = {}
        """Maps each unnamed symbol that is a valid entry of a loop or a branch to its axis."""
        self.parallel: dict[str, tuple[SSAValue, int]] = {}
        """This does the same for the results of an `scf.forall`, which can carry no number."""

    def __getitem__(self, value: SSAValue) -> Dims:
        if (known := self._valid.get(value)) is not None:
            return known
        return solve(value, self._valid, self._needs, self._compute)

    def is_full(self, value: SSAValue) -> bool:
        shape = self.shape(value)
        return same_valid(self[value], shape, shape)

    def stated(self, op: Placed) -> Dims | None:
        stated = op.stated_valid
        return self.resolve(stated) if stated is not None and op.indices else stated

    def written(self, op: AssembleOp | ParallelAssembleOp) -> Dims:
        """Returns the part of its tile that an assemble writes."""
        if (stated := self.stated(op)) is not None:
            return stated
        valid, rank = self[op.operands[0]], len(op.offset.data)
        return valid if len(valid) == rank else tuple([self._unnamed() for _ in range(rank)])

    def derived(self, op: ViewOp | ReshapeOp) -> Dims:
        """Returns the valid shape that the op would have if it stated none."""
        source, shape = op.operands[0], self.shape(op.results[0])
        valid, source_shape = self[source], self.shape(source)
        if shape_of(source) is None:
            return self._unknown(shape)
        if isinstance(op, ViewOp):
            return clamp_valid(valid, self.offset(op), shape)
        if valid == source_shape:
            return shape
        derived = None if shape_of(op.result) is None else derived_valid(valid, source_shape, shape)
        return self._unknown(shape) if derived is None else derived

    def unstated(self, value: SSAValue) -> Dims:
        """Returns the valid shape that a ranked result would have without its `tile.valid`."""
        return self._by_rule(value)

    def _unknown(self, shape: Dims) -> Dims:
        return tuple([minimum(self._unnamed(), size) for size in shape])

    def _needs(self, value: SSAValue) -> Iterable[SSAValue]:
        op = value.owner
        if type(op) is AssembleOp:
            base, chain = assemble_chain(value, self._reaches)
            return [
                base,
                *[write.operands[0] for write in chain if "valid" not in write.properties],
            ]
        if stated_valid(value) is not None:
            return ()
        if (carrier := carrier_of(value)) is not None:
            # All that a loop carries needs the same, and to find that takes a walk of its body.
            if (loop := carrier[0]).op in self._entered:
                return ()
            self._entered.add(loop.op)
            return [*filter(is_tensor, loop.inits), *tensors_from_outside(loop.op)]
        if isinstance(op, scf.IfOp):
            return yielded_by(op, value)
        if isinstance(op, Operation) and (isinstance(op, MoveOp) or carries_valid(op)):
            return filter(is_tensor, op.operands)
        return ()

    def _compute(self, value: SSAValue) -> Dims:
        if (stated := stated_valid(value)) is not None:
            return self.resolve(stated) if names_values(stated) else stated
        if shape_of(value) is None:
            return ()
        valid = self._by_rule(value)
        if valid != self.shape(value) and self.is_filled(value):
            return self.shape(value)
        if all(map(within_limits, valid)):
            return valid
        unknown = self._unknown(self.shape(value))
        return tuple([v if within_limits(v) else u for v, u in zip(valid, unknown, strict=True)])

    def _by_rule(self, value: SSAValue) -> Dims:
        op, shape = value.owner, self.shape(value)
        if type(op) is AssembleOp:
            return self._joined(value)
        if type(op) is ViewOp or type(op) is ReshapeOp:
            return self.derived(op)
        if type(op) is tensor.EmptyOp:
            return (0,) * len(shape)
        if (carrier := carrier_of(value)) is not None:
            return self._through_loop(value, *carrier)
        if isinstance(op, scf.IfOp):
            return self._either(value, yielded_by(op, value))
        if (
            not isinstance(value, OpResult)
            or not isinstance(op, Operation)
            or not carries_valid(op)
        ):
            return shape
        if any(is_tensor(each) and shape_of(each) is None for each in (*op.operands, *op.results)):
            return self._unknown(shape)
        valids = [self[operand] if is_tensor(operand) else () for operand in op.operands]
        shapes, results = list(map(self.shape, op.operands)), list(map(self.shape, op.results))
        return valid_results(op, valids, shapes, results)[value.index]

    def _joined(self, value: SSAValue) -> Dims:
        base, chain = assemble_chain(value, self._reaches)
        if base in self._reaches:
            reaches = [reach.copy() for reach in self._reaches[base]]
        else:
            reaches = [Reach() for _ in self[base]]
            for reach, entry in zip(reaches, self[base], strict=True):
                reach.add(entry, 0)
        shape = self.shape(value)
        full = [entry == size for entry, size in zip(self[base], shape, strict=True)]
        for op in chain:
            for axis, (entry, start) in enumerate(
                zip(self.written(op), self.offset(op), strict=True)
            ):
                reaches[axis].add(entry, start)
                is_whole = (start, entry) == (0, shape[axis])
                full[axis] = full[axis] or is_whole or reaches[axis].seamless == shape[axis]
        self._reaches[value] = reaches
        # No write may leave the tensor, so an axis that is full stays so.
        valid = [shape[axis] if full[axis] else reach.total() for axis, reach in enumerate(reaches)]
        for axis, entry in enumerate(valid):
            if isinstance(entry, Expr) and len(entry.symbols) > self._most_symbols:
                valid[axis], reaches[axis] = self._unknown(shape)[axis], Reach()
                reaches[axis].add(valid[axis], 0)
        return tuple(valid)

    def _carried_entry(self, value: SSAValue, axis: int) -> Dim:
        symbol = self._unnamed()
        self.carried[str(symbol)] = value, axis
        return minimum(symbol, self.shape(value)[axis])

    def _written_in_parallel(self, value: SSAValue, axis: int) -> Dim:
        symbol = self._unnamed()
        self.parallel[str(symbol)] = value, axis
        return minimum(symbol, self.shape(value)[axis])

    def _either(self, value: SSAValue, sources: Sequence[SSAValue]) -> Dims:
        """Returns the valid shape of a value that is one of the sources."""
        valid = []
        for axis, size in enumerate(self.shape(value)):
            entries = {self[source][axis] for source in sources}
            if all(self[source][axis] == self.shape(source)[axis] for source in sources):
                entries = {size}
            valid.append(entries.pop() if len(entries) == 1 else self._carried_entry(value, axis))
        return tuple(valid)

    def _through_loop(self, value: SSAValue, loop: Loop, position: int) -> Dims:
        init, argument, shape = loop.inits[position], loop.arguments[position], self.shape(value)
        updates = updates_of(loop, position)
        only_writes = updates is not None and all(
            update.op.name in INSERTIONS for update in updates
        )
        if (only_writes and self[init] == shape) or (loop.is_parallel and value is argument):
            return self[init]
        if loop.has_upstream_writes(position):
            return shape
        if only_writes and value is not argument:
            assert updates is not None
            full = [entry == size for entry, size in zip(self[init], shape, strict=True)]
            for update in updates:
                full = list(map(or_, full, self._reaches_the_end(update, shape)))
            if not all(full) and (reached := self._after_writes(loop, position, updates)):
                return tuple([n if f else v for n, f, v in zip(shape, full, reached, strict=True)])
            if all(full) or loop.is_parallel:
                return tuple(
                    [
                        shape[i] if f else self._written_in_parallel(value, i)
                        for i, f in enumerate(full)
                    ]
                )
        if loop.is_parallel:
            return tuple([self._written_in_parallel(value, axis) for axis in range(len(shape))])
        if value is not argument:
            if self[argument] == self._like(self[init], init, argument) and self._keeps_empty_ones(
                loop, value
            ):
                return self._like(self[init], init, value)
            if self._surely_runs(loop) and self.is_full(loop.terminator.operands[position]):
                return shape
        elif argument not in self._varying and self._is_kept(loop, position):
            return self._like(self[init], init, value)
        return tuple([self._carried_entry(value, axis) for axis in range(len(shape))])

    def _after_writes(self, loop: Loop, position: int, updates: Sequence[Update]) -> Dims | None:
        """The valid shape that loops leave, if each of their writes steps regularly."""
        init, writes = loop.inits[position], list[tuple[Dims, Dims]]()
        # A loop without iterations would make a tensor without elements fully valid.
        if any(bounds(size)[0] < 1 for size in self.shape(init)):
            return None
        for op, loops in updates:
            if not isinstance(op, AssembleOp | ParallelAssembleOp):
                return None
            counters = [counter for each in loops for counter in each.counters]
            ranges = {self.index(counter.value): self.range_of(counter) for counter in counters}
            box = swept(self.offset(op), self.written(op), ranges)
            ends = [end for each in ranges.values() for end in each]
            if box is None or not self.is_invariant((*box[0], *box[1], *ends), loop.op):
                return None
            if any("unsignedCmp" in each.op.properties for each in loops):
                return None
            writes.append(box)
        return join_valid(self[init], writes)

    def _surely_runs(self, loop: Loop) -> bool:
        ranges = [constants(self.range_of(counter)) for counter in loop.counters]
        return all(ends is not None and ends[0] < ends[1] for ends in ranges)

    def _keeps_empty_ones(self, loop: Loop, result: SSAValue) -> bool:
        """Whether the loop cannot make an empty tensor full, as one without iterations does."""
        assert isinstance(result, OpResult)
        init = loop.inits[result.index]
        return (
            self._surely_runs(loop)
            or self[init] == self.shape(init)
            or all(bounds(n)[0] > 0 for n in self.shape(result))
        )

    def _like(self, valid: Dims, source: SSAValue, value: SSAValue) -> Dims:
        """Returns `valid`, except that an axis that is full in `source` is full in `value`."""
        sizes = zip(valid, self.shape(source), self.shape(value), strict=True)
        return tuple([new if entry == old else entry for entry, old, new in sizes])

    def _is_kept(self, loop: Loop, position: int) -> bool:
        """Whether an iteration that is given the first valid shape yields the same."""
        init, argument = loop.inits[position], loop.arguments[position]
        yielded, known, joined = (
            loop.terminator.operands[position],
            len(self._valid),
            len(self._reaches),
        )
        self._valid[argument] = self._like(self[init], init, argument)
        if self._like(self[yielded], yielded, argument) == self._valid[argument]:
            return True
        # What was worked out on that assumption is void.
        for cache, count in ((self._valid, known), (self._reaches, joined)):
            while len(cache) > count:
                cache.popitem()
        self._entered.clear()
        self._varying.add(argument)
        return False

    def _reaches_the_end(self, update: Update, shape: Dims) -> list[bool]:
        """Tells for each axis whether a write in loops surely leaves it full."""
        op, nothing = update.op, [False] * len(shape)
        offset: Dims = (0,) * len(shape)
        written = shape
        if isinstance(op, AssembleOp | ParallelAssembleOp):
            offset, written = self.offset(op), self.written(op)
        boxes, last, tiled = list(zip(offset, written, strict=True)), dict[Dim, Dim](), set[int]()

        def at_last(dim: Dim) -> Dim:
            return substitute(dim, lambda symbol: last.get(symbol, symbol))

        for counter in (counter for loop in update.loops for counter in loop.counters):
            symbol, (lower, upper, step) = self.index(counter.value), self.range_of(counter)
            known = constants(tuple(map(at_last, (lower, upper, step))))
            if known is not None and known[2] > 0 and (iterations := range(*known)):
                last[symbol] = iterations[-1]
                continue
            # A loop of run-time length must cover an axis: no iteration then means no element.
            axes = [
                i
                for i, box in enumerate(boxes)
                if tiles_axis(*box, shape[i], symbol, lower, upper, step)
            ]
            if known is not None or not axes:
                return nothing
            tiled.update(axes)
        return [
            axis in tiled
            or (
                at_last(start + length) == size
                and (length == size or bounds(at_last(length))[0] > 0)
            )
            for axis, ((start, length), size) in enumerate(zip(boxes, shape, strict=True))
        ]


def yielded_by(op: scf.IfOp, value: SSAValue) -> list[SSAValue]:
    assert isinstance(value, OpResult)
    return [last.operands[value.index] for region in op.regions if (last := region.block.last_op)]
