"""What a streaming loop adds to its ops: the repair of its sums, and the blocks that it skips."""

from collections.abc import Callable, Iterable, Sequence
from math import inf, nan
from typing import NamedTuple

from xdsl.dialects import arith, math, tensor
from xdsl.dialects.builtin import IntegerAttr, i1
from xdsl.dialects.linalg.ops import FillOp
from xdsl.ir import Attribute, Block, SSAValue

from tiledialect.arithmetic.scalars import Scalars, working_type
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.generics import generic
from tiledialect.passes.tiling.rows import is_empty, on_rows, reassociated
from tiledialect.passes.tiling.scope import Scope, named
from tiledialect.schedule.sites import Site
from tiledialect.schedule.streaming.formulas import Repair
from tiledialect.schedule.streaming.indices import NEVER, Elements, Range, both, either
from tiledialect.schedule.streaming.streams import Stream
from tiledialect.schedule.streaming.terms import combined, reduced_loops
from tiledialect.schedule.tileable import Cut
from tiledialect.symbolic.expr import (
    Dim,
    Extreme,
    Signed,
    clip,
    maximum,
    minimum,
    substitute,
)
from tiledialect.tensors import element_of

BLOCK = Signed("?block", 0)
_NEUTRAL = {"arith.andi": 1, "arith.ori": 0, "arith.addf": 0, "arith.maximumf": -inf}


def _read(add: Scalars, value: SSAValue) -> SSAValue:
    return add.retyped(value, working_type(add.element))


def _is_unset(add: Scalars, stream: Stream, value: SSAValue) -> SSAValue:
    """Whether a maximum is still one that the terms cannot read."""
    if stream.repairs[0].is_ratio:
        return add.compare("le", value, add.number(0))
    return add.compare("eq", value, add.number(-inf * stream.sign))


def _factor(add: Scalars, repair: Repair, old: SSAValue, new: SSAValue) -> SSAValue:
    if repair.is_ratio:
        return add.binary("pow", add.binary("div", old, new), add.number(float(repair.rate)))
    step = add.binary("sub", old, new)
    step = step if repair.rate == 1 else add.binary("mul", step, add.number(float(repair.rate)))
    return add((math.Exp2Op if repair.is_binary else math.ExpOp)(step))


def repair_between(
    emit: Emitter, stream: Stream, repair: Repair, old: SSAValue, new: SSAValue, element: Attribute
) -> SSAValue:
    """What a sum is multiplied by when its maximum grows. `old` may have more axes in front."""

    def body(block: Block) -> SSAValue:
        add = Scalars(block, element)
        old, new = (_read(add, each) for each in block.args[:2])
        # While it is unset, all terms have been 0. And inf - inf would be NaN.
        stays = add(arith.OrIOp(_is_unset(add, stream, old), add.compare("eq", old, new)))
        return add(arith.SelectOp(stays, add.number(1), _factor(add, repair, old, new)))

    shape, emit.location = emit.valids.shape(old), stream.maximum.op.location
    loops = range(len(shape))
    inputs = [(old, loops), (new, loops[len(shape) - len(emit.valids.shape(new)) :])]
    (factor := generic(emit, inputs, emit.empty(shape, element), body)).name_hint = "repair"
    return factor


def _repaired(add: Scalars, total: SSAValue, factor: SSAValue, *block: SSAValue) -> SSAValue:
    """Also adds the sum of a block, if that was taken apart."""
    total = add(reassociated(arith.MulfOp, total, add.retyped(factor, total.type)))
    return add(reassociated(arith.AddfOp, total, *block)) if block else total


class Repairs:
    """Of one iteration. Until it ends, the scope has the maximum as the terms read it."""

    def __init__(self, scope: Scope, sites: Sequence[Site]) -> None:
        self._scope, self._sites = scope, sites
        self._maxima: dict[Stream, tuple[SSAValue, SSAValue]] = {}
        self._factors: dict[object, SSAValue] = {}
        self._running: dict[Site, tuple[SSAValue, Sequence[int], SSAValue]] = {}
        """For each sum that takes its blocks apart: the total so far, its rows and its repair."""

    def _factor_for(self, stream: Stream, repair: Repair) -> SSAValue:
        """All sums share it, whatever their types, so that its rounding cancels in their ratio."""
        if (key := (stream, repair[:3])) not in self._factors:
            emit, (old, new) = self._scope.emit, self._maxima[stream]
            element = working_type(element_of(old))
            self._factors[key] = repair_between(emit, stream, repair, old, new, element)
        return self._factors[key]

    def open(self, sites: Iterable[Site]) -> None:
        scope = self._scope
        for site in sites:
            if (stream := site.stream) in self._maxima and stream and site.op in stream.sums:
                (old,), (total, repair) = site.op.results, stream.sums[site.op]
                factor = self._factor_for(stream, repair)
                start, emit = scope.starts[old], scope.emit
                if site.stage.adds_apart:
                    self._running[site] = start, total.rows, factor
                    scope.starts[old] = scope.zeros(
                        emit.empty_like(start, emit.valids.shape(start))
                    )
                else:
                    scope.starts[old] = on_rows(emit, start, total.rows, factor, _repaired)

    def close(self, sites: Iterable[Site]) -> None:
        for site in sites:
            if site in self._sites and site.stream is not None:
                self._stand_in(site.stream)

    def _stand_in(self, stream: Stream) -> None:
        scope, old = self._scope, stream.maximum.op.results[0]

        def body(block: Block) -> SSAValue:
            add = Scalars(block, element_of(old))
            value, other = _read(add, block.args[0]), add.number(stream.repairs[0].stand_in)
            chosen = add(arith.SelectOp(_is_unset(add, stream, value), other, value))
            return add.retyped(chosen, element_of(old))

        part = scope.parts[old]
        self._maxima[stream] = scope.starts[old], part.value
        emit, shape = scope.emit, scope.emit.valids.shape(part.value)
        emit.location, room = stream.maximum.op.location, emit.empty(shape, element_of(old))
        value = generic(emit, [(part.value, range(len(shape)))], room, body)
        scope.parts[old] = part._replace(value=named(value, old, "_set"))

    def end(self) -> None:
        """The blocks that were summed apart are added last, so that no other op waits for them."""
        for site, running in self._running.items():
            part = self._scope.parts[old := site.op.results[0]]
            total = on_rows(self._scope.emit, *running, _repaired, part.value)
            self._scope.parts[old] = part._replace(value=named(total, old, "_sum"))
        for stream, (_, new) in self._maxima.items():
            old = stream.maximum.op.results[0]
            self._scope.parts[old] = self._scope.parts[old]._replace(value=new)


def finish(emit: Emitter, stream: Stream, found: dict[SSAValue, SSAValue]) -> None:
    """Where the maximum is unset to the end, a sum is what the untiled terms would make it."""
    length = stream.maximum.sizes[reduced_loops(stream.maximum)[0]]
    has_no_terms = is_empty(emit, length)

    def body(add: Scalars, total: SSAValue, greatest: SSAValue) -> SSAValue:
        poisoned = add(
            arith.SelectOp(_is_unset(add, stream, _read(add, greatest)), add.number(nan), total)
        )
        return (
            poisoned if has_no_terms is None else add(arith.SelectOp(has_no_terms, total, poisoned))
        )

    for op, (total, repair) in stream.sums.items():
        if repair.is_nan_if_empty and op.results[0] in found:
            greatest = found[stream.maximum.op.results[0]]
            found[op.results[0]] = on_rows(emit, found[op.results[0]], total.rows, greatest, body)


class Skipping(NamedTuple):
    """Which blocks of a loop add nothing. `BLOCK` stands for the number of one."""

    first: Dim
    end: Dim
    hidden: Dim
    """It counts only among the blocks from `first` to `end`."""
    unless_below: float = -inf
    """A finite mask hides nothing from a row whose maximum is not above this."""

    @property
    def bounds(self) -> tuple[Dim, Dim]:
        return self.first if self.unless_below == -inf else 0, self.end

    def block(self, counter: Dim) -> Dim:
        """Under a finite mask, the loop has all blocks, and begins with those that are seen."""
        if self.unless_below == -inf or self.first == 0:
            return counter
        ahead = counter + self.first
        return ahead - self.end * clip(ahead - self.end + 1, 0, 1)


def _ranges(site: Site, cut: Cut) -> list[Range]:
    spans = [cut.get(loop, (0, size)) for loop, size in enumerate(site.sizes)]
    return [(start, start + size - 1) for start, size in spans]


def _when_idle(elements: Elements, site: Site, cut: Cut) -> Dim:
    """When a reduction that is no part of the stream leaves its accumulator as it is."""
    for name, neutral in _NEUTRAL.items() if site.tileable and site.op.regions else ():
        if not site.op.results[1:] and (term := combined(site.op, name)) is not None:
            assert site.tileable is not None
            return elements.in_body(site.tileable, term, _ranges(site, cut)).when(neutral)
    return NEVER


def skipping(
    emit: Emitter, site: Site, others: Iterable[Site], cuts: dict[Site, Cut], blocks: Dim
) -> Skipping | None:
    """`site` is the maximum, and `others` are all else that the loop gives or checks."""
    stream, elements = site.stream, Elements(emit.valids)
    assert stream is not None
    hidden, mask = stream.hidden(elements, _ranges(site, cuts[site]))
    is_alone = all(result.first_use is None for result in site.op.results[1:])
    for other in (each for each in others if each.stream is not stream or each.stage.has_checks):
        hidden = both(
            hidden, NEVER if other.stage.has_checks else _when_idle(elements, other, cuts[other])
        )
    if hidden == NEVER or not is_alone:
        return None
    first, end, rest = list[Dim]([0]), [blocks], list[Dim]()
    for part in hidden.operands if isinstance(hidden, Extreme) and hidden.greatest else [hidden]:
        at_0, next_one = (at_block(part, block) for block in (0, BLOCK + 1))
        slope = next_one - part
        if not isinstance(slope, int) or not slope:
            rest.append(part)
        elif slope > 0:
            end.append((slope - 1 - at_0) // slope)
        else:
            first.append(at_0 // -slope + 1)
    if mask > -inf:
        # An accelerator's commands are issued before the data that such a branch tests exists.
        if site.stage.assignment is not None:
            return None
        return Skipping(minimum(maximum(*first), blocks), blocks, hidden, mask / 2)
    return Skipping(maximum(*first), minimum(*end), either(*rest))


def at_block(dim: Dim, block: Dim) -> Dim:
    return substitute(dim, lambda leaf: block if leaf == BLOCK else leaf)


def _is_any_below(emit: Emitter, values: SSAValue, bound: float) -> SSAValue:
    def body(block: Block) -> SSAValue:
        add = Scalars(block, element_of(values))
        below = add(arith.CmpfOp(_read(add, block.args[0]), add.number(bound), "ule"))
        return add(arith.OrIOp(below, block.args[1]))

    room = emit.empty((), i1)
    start = emit(FillOp([emit(arith.ConstantOp(IntegerAttr(0, i1)))], [room], [room.type]))
    found = generic(emit, [(values, range(len(emit.valids.shape(values))))], start, body)
    return emit(tensor.ExtractOp(found, [], i1))


def unless_hidden(
    emit: Emitter,
    skips: Skipping,
    block: Dim,
    greatest: SSAValue,
    carried: Sequence[SSAValue],
    iteration: Callable[[Emitter], Sequence[SSAValue]],
) -> Sequence[SSAValue]:
    if skips.hidden == NEVER:
        return iteration(emit)
    runs = emit(arith.CmpiOp(emit.index(at_block(skips.hidden, block)), emit.index(0), "slt"))
    if skips.unless_below > -inf:
        runs = emit(arith.OrIOp(runs, _is_any_below(emit, greatest, skips.unless_below)))
    branch, inside = emit.branch(runs, carried)
    inside.op.operands = iteration(inside)
    return branch.results
