"""Writes the loops of a schedule. No other code does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import SSAValue

from tiledialect.analysis.nests import is_spelled
from tiledialect.analysis.valid_shapes import stated_valid
from tiledialect.geometry.dim_box import clamped
from tiledialect.ops import AssembleOp
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.tiling.partials import empty_total, joined_totals
from tiledialect.passes.tiling.scope import Part, Scope, named, result_box
from tiledialect.passes.tiling.streams import BLOCK, Repairs, finish, skipping, unless_hidden
from tiledialect.passes.tiling.tiles import rounded
from tiledialect.passes.tiling.windows import Windows
from tiledialect.schedule.bodies import tile_length
from tiledialect.schedule.lengths import parts, quotient, typical
from tiledialect.schedule.schedule import Loop, Span, warm_up
from tiledialect.schedule.sites import Site
from tiledialect.schedule.tileable import Cut, constant_maker
from tiledialect.symbolic.expr import Dim, ceildiv, constants, maximum, minimum
from tiledialect.tensors import element_of, running_element

# For each old result, the value that stands for it.
_Values: TypeAlias = Mapping[SSAValue, SSAValue]
# A matmul of so many rows repays the packing of its weights.
_ENOUGH_ROWS = 128


class _Iteration(NamedTuple):
    scope: Scope
    cores: Mapping[Site, Cut]
    """These are the cuts without their halos."""


class _Units(NamedTuple):
    """The units of one iteration. The size is stated apart, since that is how types know it."""

    first: Dim
    end: Dim
    size: Dim

    def taken(self, span: Span, scale: Dim, extent: Dim) -> tuple[Dim, Dim]:
        """Returns the offset and the size along the span's axis."""
        is_forward = typical(span.period) > 0
        first, end = (self.first, self.end) if is_forward else (self.end, self.first)
        start, stop = span.before + scale * first, span.after + scale * end
        if not span.is_clipped:
            return start, (scale if is_forward else -scale) * self.size + (span.after - span.before)
        if span.may_be_empty:
            return clamped(start, extent), clamped(stop, extent) - clamped(start, extent)
        return maximum(start, 0), minimum(stop, extent) - maximum(start, 0)


def _step(around: Scope, loop: Loop) -> Dim:
    if loop.rows is None:
        return loop.step
    rows = min(loop.least_tile_of_rows, _ENOUGH_ROWS)
    return maximum(rows // maximum(around.dim(loop.rows), 1), 1) * loop.step


def _own_part(scope: Scope, first: Dim, end: Dim, step: int) -> tuple[Dim, Dim]:
    """Returns this program's part of a loop's range, where several programs share it."""
    if scope.share is None:
        return first, end
    part, shares = scope.share
    length = ceildiv(maximum(end - first, 0), step * shares) * step
    return first + part * length, minimum(first + (part + 1) * length, end)


class LoopWriter:
    """Writes one loop in the scope around it. `around` has the op of each node there.

    Without `forall`, a parallel loop too becomes an `scf.for`.
    """

    def __init__(
        self,
        scope: Scope,
        loop: Loop,
        around: Sequence[Site] | Mapping[int, Site],
        forall: bool = True,
    ) -> None:
        self._scope, self._loop, self._forall = scope, loop, forall
        self._sites = [around[member.node] for member in loop.members]
        self._ops = {site.op for site in self._sites}
        self._readers = Counter(value for site in self._sites for value in site.tensors)
        members = list(zip(loop.members, self._sites, strict=True))
        self._outputs = {site.op.results[i]: site for each, site in members for i in each.outputs}
        self._aliases = self._aliases_of_whole_tensors()
        for site in self._aliases:
            self._outputs.pop(site.op.results[0], None)
        self._carried = frozenset(site for member, site in members if member.is_carried)
        self._running = [site for member, site in members if member.is_running]

    def _aliases_of_whole_tensors(self) -> list[Site]:
        """Finds the views and reshapes of tensors that are whole once the loop has ended.

        They are taken again there, since as outputs of the loop they would be copies.
        """
        found: dict[SSAValue, Site] = {}
        for site in (each for each in self._sites if each.stage.is_alias):
            source = site.tensors[0]
            if source.owner not in self._ops or source in self._outputs or source in found:
                found[site.op.results[0]] = site
        needed = set[SSAValue](self._outputs)
        for old, site in reversed(found.items()):
            if old in needed:
                needed.add(site.tensors[0])
        return [site for old, site in found.items() if old in needed]

    def write(self) -> None:
        """The scope then has the loop's outputs."""
        self._scope.emit.location = self._sites[-1].op.location
        scope, around = self._scope, self._scope.panels
        for position, panel in self._loop.own_panels:
            site = self._sites[position]
            panels = {**scope.panels.get(site, {}), **scope.panel(site, panel.operand)}
            scope.panels = {**scope.panels, site: panels}
        for (old, site), value in zip(self._outputs.items(), self._results(), strict=True):
            self._define(old, site, value)
        scope.panels = around
        for site in self._aliases:
            self._scope.write(site)

    def _results(self) -> Sequence[SSAValue]:
        if self._loop.shares > 1 and self._scope.share is None:
            return self._shared()
        if self._loop.slides:
            return self._sliding()
        return self._parallel() if self._loop.is_parallel and self._forall else self._in_order()

    def _define(self, old: SSAValue, site: Site, value: SSAValue) -> None:
        """What a loop leaves valid is known at run time, but later passes want an expression."""
        scope, valids = self._scope, self._scope.emit.valids
        valid = scope.valid(old, box := scope.box(old, site))
        is_plain = valid == box.size and constants(valid) is not None and stated_valid(old) is None
        is_known = is_plain and valids.is_full(value)
        if not is_known and valids[value] != valid and is_spelled(valid, valids):
            value = scope.emit.view(named(value, old), (0,) * len(valid), box.size, valid)
        scope.parts[old] = Part(named(value, old), box)

    def _body(self, scope: Scope, loop: Loop, around: Windows | Repairs | None = None) -> None:
        # What is only updated into an output starts out in its place too.
        for site in reversed(self._sites):
            for old in (old for old in site.op.results if old in scope.places):
                source = site.destination(old)
                if source is not None and all(use.operation is site.op for use in source.uses):
                    scope.places[source] = scope.places[old]
        for item in loop.body.items:
            nodes = [item] if isinstance(item, int) else [member.node for member in item.members]
            if around is not None:
                around.open(self._sites[node] for node in nodes)
            if isinstance(item, int):
                scope.write(self._sites[item])
            else:
                LoopWriter(scope, item, self._sites, self._forall).write()
            if around is not None:
                around.close(self._sites[node] for node in nodes)

    def _iteration(self, around: Scope, emit: Emitter, loop: Loop, first: Dim) -> _Iteration:
        """Makes the scope of the iteration that begins at the unit `first`."""
        lengths, cuts, cores = dict(around.lengths), dict(around.cuts), {}
        units, step = around.dim(loop.units), _step(around, loop)
        tile = tile_length(around.depth + 1, loop.units, loop.step, bool(loop.rows))
        is_even = loop.slides or (isinstance(step, int) and units % step == 0)
        length = step if is_even else minimum(units - first, step)
        own_units = _Units(
            first, first + length if is_even else minimum(first + step, units), length
        )
        lengths.update({factor.name: length for factor in parts(tile)[1]})
        for position, (member, site) in enumerate(zip(loop.members, self._sites, strict=True)):
            outer = around.cuts.get(site, {})
            cuts[site], cores[site] = dict(outer), dict(outer)
            for own, span in member.spans:
                base, extent = outer.get(own, (0, site.sizes[own]))
                scale = around.dim(quotient(span.period, loop.units) or 0)
                for cut, taken in ((cuts[site], span), (cores[site], Span(span.period))):
                    start, size = own_units.taken(taken, scale, extent)
                    cut[own] = base + start, size
                if not (span.is_regular or loop.slides):
                    (factor,) = parts(loop.body.problem.nodes[position].sizes[own])[1]
                    lengths[factor.name] = cuts[site][own][1]
        may_be_empty = around.may_be_empty | {
            site.op
            for member, site in zip(loop.members, self._sites, strict=True)
            if loop.slides or any(span.may_be_empty for _, span in member.spans)
        }
        summing = around.summing | self._carried
        inside = Scope(
            emit,
            lengths,
            around.depth + 1,
            cuts,
            dict(around.parts),
            summing,
            may_be_empty,
            around.sliding,
            panels=around.panels,
        )
        return _Iteration(inside, cores)

    def _counter(self, scope: Scope, counter: SSAValue) -> Dim:
        counter.name_hint = "k" if self._carried else "ijlmn"[min(scope.depth, 4)]
        return scope.emit.valids.index(counter)

    def _origin(self, old: SSAValue, site: Site) -> SSAValue | None:
        """Finds the tensor that its op updates, or that its chain of assembles begins with."""
        first = destination = site.destination(old)
        if not isinstance(site.op, AssembleOp) or old in self._scope.starts:
            return first
        while destination is not None and self._readers[destination] == 1:
            if destination.owner not in self._ops:
                return destination
            if (
                not isinstance(write := destination.owner, AssembleOp)
                or destination in self._outputs
            ):
                break
            destination = write.destination
        return first

    def _init(self, old: SSAValue, site: Site, in_place: bool) -> tuple[SSAValue, bool]:
        """Returns the loop's init for a result, and whether its op starts from that data."""
        scope, valids = self._scope, self._scope.emit.valids
        box, destination = scope.box(old, site), self._origin(old, site)
        if old in scope.starts:
            return scope.starts[old], True
        resumes = site.tileable is not None and site.tileable.resumes
        if resumes and site in scope.summing:
            return scope.emit.empty(box.size, running_element(element_of(old))), False
        if in_place and destination is not None and not resumes:
            # Only an assemble never narrows the valid shape of what it updates.
            is_kept = valids.is_full(destination) or isinstance(site.op, AssembleOp)
            is_there = destination in scope.parts or not (
                isinstance(destination.owner, EmptyOp) or constant_maker(destination, valids)
            )
            if is_kept and is_there and destination.owner not in self._ops:
                return scope.read(destination, *box), True
        return scope.room_for(old, box), False

    def _parallel(self) -> Sequence[SSAValue]:
        scope, nest, outputs = self._scope, self._loop.perfect_nest, self._outputs
        updated = {old: site.only_updated(old) for old, site in outputs.items()}
        inits = [self._init(old, site, in_place=True) for old, site in outputs.items()]
        ends, steps = (
            tuple([scope.dim(each.units) for each in nest]),
            [_step(scope, each) for each in nest],
        )
        op, at_end = scope.emit.parallel_loop(ends, steps, [init for init, _ in inits])
        arguments, inside = op.regions[0].block.args, scope
        for each, counter in zip(nest, arguments, strict=False):
            inside, cores = self._iteration(inside, at_end, each, self._counter(inside, counter))
        targets = {
            old: Part(named(argument, old, "_out"), scope.box(old, site))
            for (old, site), argument in zip(outputs.items(), arguments[len(nest) :], strict=True)
        }
        for (old, site), (_, is_start) in zip(outputs.items(), inits, strict=True):
            if is_start and cores[site] == inside.cuts[site]:
                box, origin = inside.box(old, site), self._origin(old, site)
                start = inside.view(targets[old], box, old if old in scope.starts else origin, old)
                if origin is not None and origin is not site.destination(old):
                    inside.parts[origin] = Part(start, box)
                    continue
                inside.starts[old] = start
                # To read the old tensor as well would take a copy of it.
                if old not in scope.starts and (source := updated[old]) is not None:
                    inside.parts[source] = Part(start, box)
            elif old in scope.starts:
                given = targets[old]._replace(value=scope.starts[old])
                inside.starts[old] = inside.view(given, inside.box(old, site), old)
            elif cores[site] == inside.cuts[site] and element_of(targets[old].value) == element_of(
                old
            ):
                inside.places[old] = targets[old]
        self._body(inside, nest[-1])
        for old, site in outputs.items():
            core, target = result_box(site, cores[site], old), targets[old]
            at_end.parallel_assemble(inside.read(old, *core), target.value, core.within(target.box))
        return op.results

    def _shared(self) -> Sequence[SSAValue]:
        """One more loop of the grid gives each program a part of the reduction inside."""
        scope, loop, outputs = self._scope, self._loop, self._outputs
        nest, shares = loop.perfect_nest if loop.is_parallel else [], loop.shares
        boxes = {old: scope.box(old, site) for old, site in outputs.items()}
        inits = [
            scope.emit.empty((shares, *box.size), element_of(old)) for old, box in boxes.items()
        ]
        ends, steps = [scope.dim(each.units) for each in nest], [each.step for each in nest]
        op, at_end = scope.emit.parallel_loop((shares, *ends), [1, *steps], inits)
        (part, *arguments), inside = op.regions[0].block.args, replace(scope, emit=at_end, parts={})
        for each, counter in zip(nest, arguments, strict=False):
            inside = self._iteration(inside, at_end, each, self._counter(inside, counter)).scope
        part.name_hint, inside.share = "part", (at_end.valids.index(part), shares)
        inside.starts = {
            old: empty_total(at_end, site, inside.box(old, site).size)
            for old, site in outputs.items()
        }
        if nest:
            self._body(inside, nest[-1])
        else:
            LoopWriter(
                inside, loop, dict(zip([m.node for m in loop.members], self._sites, strict=True))
            ).write()
        for (old, site), target in zip(outputs.items(), arguments[len(nest) :], strict=True):
            offset, size = inside.box(old, site)
            valid = None if constants(size) is not None else (1, *size)
            tile = at_end.reshape(inside.read(old, offset, size), (1, *size), valid)
            at_end.parallel_assemble(tile, named(target, old, "_parts"), (inside.share[0], *offset))
        totals = joined_totals(scope, dict(zip(outputs.values(), op.results, strict=True)))
        return [totals[old] for old in outputs]

    def _in_order(self) -> Sequence[SSAValue]:
        scope, values = self._scope, dict[SSAValue, SSAValue]()
        for old, site in self._outputs.items():
            has_start = site.stage.results[site.op.results.index(old)].destination is not None
            # A valid shape that the first iteration narrows is the same in all later ones.
            if site.tileable and site.tileable.resumes and not scope.emit.valids.is_full(old):
                has_start = False
            if site not in self._carried:
                values[old] = self._init(old, site, in_place=False)[0]
            elif has_start or old in scope.starts:
                values[old] = scope.start(site, old)
        if self._running and len(values) == len(self._outputs):
            found = self._streaming(values)
        else:
            found = self._nest(scope, scope.emit, self._loop.perfect_nest, values)
        totals = dict[SSAValue, SSAValue](zip(self._outputs, found, strict=True))
        for stream in filter(None, [site.stream for site in self._running if not scope.share]):
            finish(scope.emit, stream, totals)
        found = list(totals.values())
        for position, site in enumerate(self._outputs.values()):
            if site in self._carried - scope.summing and site.tileable and site.tileable.resumes:
                found[position] = rounded(site.tileable, scope.emit, [found[position]])[0]
        return found

    def _streaming(self, given: _Values) -> list[SSAValue]:
        """Writes a loop over the blocks that no mask hides."""
        scope, loop, greatest = self._scope, self._loop, self._running[0]
        blocks, cuts = ceildiv(scope.dim(loop.units), loop.step), dict(scope.cuts)
        for member, site in zip(loop.members, self._sites, strict=True):
            cuts[site] = dict(cuts.get(site, {}))
            for own, span in member.spans if member.is_carried else ():
                length = scope.dim(quotient(span.period, loop.units) or 0) * loop.step
                cuts[site][own] = cuts[site].get(own, (0, 0))[0] + BLOCK * length, length
        seen = [s for s in self._sites if s in self._outputs.values() or s.stage.has_checks]
        may_skip = self._carried.issuperset(seen)
        if not (skips := may_skip and skipping(scope.emit, greatest, seen, cuts, blocks)):
            return self._nest(scope, scope.emit, [loop], given)
        op, at_end = scope.emit.loop(*_own_part(scope, *skips.bounds, 1), 1, list(given.values()))
        counter, *arguments = op.regions[0].block.args
        block = skips.block(self._counter(scope, counter))
        given = {old: named(a, old, "_sum") for old, a in zip(given, arguments, strict=True)}

        def iteration(emit: Emitter) -> list[SSAValue]:
            return self._updated(self._iteration(scope, emit, loop, block * loop.step), loop, given)

        at_end.op.operands = unless_hidden(
            at_end, skips, block, given[greatest.op.results[0]], arguments, iteration
        )
        return list(op.results)

    def _nest(
        self, around: Scope, emit: Emitter, nest: Sequence[Loop], given: _Values
    ) -> list[SSAValue]:
        """Each loop carries the outputs whole."""
        loop = nest[0]

        def iteration(emit: Emitter, first: Dim, given: _Values) -> list[SSAValue]:
            inside = self._iteration(around, emit, loop, first)
            if nest[1:]:
                return self._nest(inside.scope, emit, nest[1:], given)
            return self._updated(inside, loop, given)

        # An op that has no start makes its accumulator in a first iteration, before the loop.
        first = 0 if len(given) == len(self._outputs) else loop.step
        inits = iteration(emit, 0, given) if first else list(given.values())
        op, at_end = emit.loop(
            *_own_part(around, first, around.dim(loop.units), loop.step), loop.step, inits
        )
        counter, *arguments = op.regions[0].block.args
        given = {
            old: named(argument, old, "_sum" if site in self._carried else "_out")
            for (old, site), argument in zip(self._outputs.items(), arguments, strict=True)
        }
        at_end.op.operands = iteration(at_end, self._counter(around, counter), given)
        return list(op.results)

    def _updated(self, iteration: _Iteration, loop: Loop, given: _Values) -> list[SSAValue]:
        scope, (inside, cores), found = self._scope, iteration, []
        for old, site in self._outputs.items():
            if site in self._carried and old in given:
                inside.starts[old] = given[old]
            elif old in scope.starts:
                # A halo would read what an earlier iteration has written.
                start = given[old] if cores[site] == inside.cuts[site] else scope.starts[old]
                whole = Part(start, scope.box(old, site))
                inside.starts[old] = inside.view(whole, inside.box(old, site), old, old)
            elif self._forall and site not in self._carried and cores[site] == inside.cuts[site]:
                inside.places[old] = Part(given[old], scope.box(old, site))
        self._body(inside, loop, repairs := Repairs(inside, self._running))
        repairs.end()
        for old, site in self._outputs.items():
            tile = inside.read(old, *(core := result_box(site, cores[site], old)))
            if site not in self._carried:
                tile = inside.emit.assemble(tile, given[old], core.within(scope.box(old, site)))
            found.append(inside.emit.cast(tile, given[old].type) if old in given else tile)
        return found

    def _sliding(self) -> Sequence[SSAValue]:
        scope, loop, outputs = self._scope, self._loop, self._outputs
        windows = Windows(scope, loop, self._sites)
        inits = [scope.room_for(old, scope.box(old, site)) for old, site in outputs.items()]
        first = -warm_up(loop.members, loop.units, loop.step) * loop.step
        op, at_end = scope.emit.loop(
            first, scope.dim(loop.units), loop.step, inits + windows.first_tails()
        )
        counter, *arguments = op.regions[0].block.args
        inside = self._iteration(scope, at_end, loop, self._counter(scope, counter)).scope
        windows.enter(inside, arguments[len(inits) :])
        self._body(inside, loop, windows)
        written = [
            windows.written(old, site, named(argument, old, "_out"))
            for (old, site), argument in zip(outputs.items(), arguments, strict=False)
        ]
        at_end.op.operands = written + windows.tails
        return op.results[: len(inits)]
