"""Starts and joins the partial totals of a reduction that several programs share."""

from collections.abc import Mapping

from xdsl.dialects import arith
from xdsl.ir import Block, SSAValue

from tiledialect.arithmetic.scalars import Scalars, neutral, working_type
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.generics import generic
from tiledialect.passes.tiling.rows import on_rows, reassociated
from tiledialect.passes.tiling.scope import Scope
from tiledialect.passes.tiling.streams import finish, repair_between
from tiledialect.schedule.gpu.partials import combiner_of
from tiledialect.schedule.sites import Site
from tiledialect.symbolic.expr import Dims
from tiledialect.tensors import element_of


def _combiner(site: Site, emit: Emitter) -> str:
    combiner = combiner_of(site, emit.valids)
    assert combiner is not None
    return combiner


def empty_total(emit: Emitter, site: Site, shape: Dims) -> SSAValue:
    """Makes the total of no terms."""
    element = element_of(site.op.results[0])

    def body(block: Block) -> SSAValue:
        add = Scalars(block, element)
        return add.retyped(add.number(neutral(_combiner(site, emit), element)), element)

    return generic(emit, [], emit.empty(shape, element), body)


def _joined(scope: Scope, site: Site, parts: SSAValue) -> SSAValue:
    emit, old = scope.emit, site.op.results[0]
    combiner, rank = _combiner(site, emit), len(emit.valids.shape(old))

    def body(block: Block) -> SSAValue:
        add = Scalars(block, element_of(old))
        part, total = (add.retyped(each, working_type(add.element)) for each in block.args)
        if (combiner, add.kind) == ("add", "float"):
            return add.retyped(add(reassociated(arith.AddfOp, total, part)), add.element)
        return add.retyped(add.binary(combiner, total, part), add.element)

    return generic(emit, [(parts, [rank, *range(rank)])], scope.start(site, old), body)


def joined_totals(scope: Scope, parts: Mapping[Site, SSAValue]) -> dict[SSAValue, SSAValue]:
    """Each tensor of `parts` has a first axis for the programs. Gives the value of each result."""
    emit, parts = scope.emit, dict(parts)
    maxima = [site for site in parts if site.stream and site.op is site.stream.maximum.op]
    totals: dict[SSAValue, SSAValue] = {
        site.op.results[0]: _joined(scope, site, parts[site]) for site in maxima
    }
    for greatest in maxima:
        stream, own = greatest.stream, parts[greatest]
        assert stream is not None
        for site in [each for each in parts if each.op in stream.sums]:
            # A part's terms are relative to its own maximum, as those of a loop's iteration are.
            total, repair = stream.sums[site.op]
            new, element = totals[greatest.op.results[0]], element_of(parts[site])
            factor = repair_between(emit, stream, repair, own, new, element)
            parts[site] = on_rows(
                emit,
                parts[site],
                [0, *[axis + 1 for axis in total.rows]],
                factor,
                lambda add, total, factor: add(reassociated(arith.MulfOp, total, factor)),
            )
    totals |= {s.op.results[0]: _joined(scope, s, parts[s]) for s in parts if s not in maxima}
    for stream in filter(None, [site.stream for site in maxima]):
        finish(emit, stream, totals)
    return totals
