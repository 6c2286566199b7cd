"""What a loop carries, at any iteration and after the last, without running the iterations.

The body is traced once, on tensors whose elements are origins of their own. Each of these is then
replaced by what the last earlier iteration wrote there, or else by the first value.
"""

from collections.abc import Callable, Sequence

import islpy as isl

from tiledialect.checker.proof.integers import Unproved
from tiledialect.checker.proof.tracer import (
    Traced,
    Tracer,
    defined,
    maps_of,
    merged,
    through,
    unmarked,
)
from tiledialect.symbolic.expr import Dims

LoopBody = Callable[[Dims, Sequence[Traced]], Sequence[Traced]]


class _Carried:
    """One carried tensor. Its methods must be called while the loop is being traced."""

    def __init__(self, tracer: Tracer, iterations: Dims, init: Traced, position: int) -> None:
        self._tracer, self._iterations, self._init = tracer, iterations, init
        self.name = f"carried{len(tracer.integers.iterations)}_{position}"
        self.given = tracer.distinct(self.name, init.shape)._replace(valid=init.valid)

    def take(self, yielded: Traced) -> None:
        """Finds which elements an iteration writes. It keeps the others as it was given them."""
        tracer, integers, shape = self._tracer, self._tracer.integers, self._init.shape
        if not integers.holds(integers.same(yielded.shape, shape)):
            raise Unproved("a tensor changes its shape from iteration to iteration")
        elements = yielded.elements.intersect_params(integers.where)
        kept = unmarked(elements.intersect(self.given.elements)).domain()
        self.written = merged(elements.subtract_domain(kept))
        changed = tracer.by_iteration(
            self.given.elements.subtract_domain(kept), len(shape), self._iterations
        )
        iterations, index = (
            integers.variables(len(self._iterations)),
            integers.variables(len(shape), len(self._iterations)),
        )
        places = isl.UnionMap.from_map(integers.graph((*iterations, *index), index))
        self.writers = merged(places.intersect_domain(defined(changed)).reverse())

    def after(self, iterations: isl.Set | None) -> isl.UnionMap:
        """Gives the elements after these iterations, or after all of them for None."""
        rank, writers = len(self._init.shape), self.writers
        if iterations is not None:
            writers = writers.intersect_range(iterations.add_dims(isl.dim_type.set, rank))
        written = writers.lexmax().apply_range(
            self._tracer.by_iteration(self.written, rank, self._iterations)
        )
        return merged(written.union(self._init.elements.subtract_domain(writers.domain())))


def _names(elements: isl.UnionMap) -> set[str | None]:
    return {each.get_tuple_name(isl.dim_type.out) for each in maps_of(elements)}


def _replaced(elements: isl.UnionMap, name: str, by: isl.UnionMap) -> isl.UnionMap:
    for each in maps_of(elements):
        if each.get_tuple_name(isl.dim_type.out) == name:
            rest = elements.subtract_domain(each.domain())
            return rest.union(through(each.reset_tuple_id(isl.dim_type.out), by))
    return elements


def _resolve(tracer: Tracer, carried: Sequence[_Carried], earlier: isl.Set, first: int) -> None:
    """Takes the origins that stand for carried elements out of all that the body made."""
    pending, made = list(carried), tracer.computations[first:]
    while pending:
        names = {each.name for each in pending}
        ready = next((each for each in pending if not _names(each.written) & names), None)
        if ready is None:
            raise Unproved("an iteration moves elements that an earlier iteration may have moved")
        pending.remove(ready)
        uses = [each.written for each in pending] + [r for each in made for r in each.operands]
        if any(ready.name in _names(each) for each in uses):
            entering = merged(ready.after(earlier).intersect_params(tracer.integers.where))
            for other in pending:
                other.written = _replaced(other.written, ready.name, entering)
            for each in made:
                each.operands = [_replaced(read, ready.name, entering) for read in each.operands]


def _reached(tracer: Tracer, init: Traced, reaches: Sequence[isl.Map], iterations: isl.Set) -> Dims:
    """Gives the valid shape after the iterations, assuming that each can only widen it."""
    integers = tracer.integers
    valid = [
        size
        if entry == size
        else integers.named(
            (iterations.apply(reach) | integers.graph((), (entry,)).range())
            .intersect_params(integers.where)
            .coalesce()
            .dim_max(0)
        )
        for entry, size, reach in zip(init.valid, init.shape, reaches, strict=True)
    ]
    return tracer.fullest(tuple(valid), init.shape)


def repeated(
    tracer: Tracer, counts: Dims, inits: Sequence[Traced], body: LoopBody, parallel: bool = False
) -> list[Traced]:
    """Traces loops with these trip counts, whose iterations run in row-major order.

    If an iteration changes a valid shape, the first tracing only serves to guess it. The
    second checks the guess by induction.
    """
    integers, every = tracer.integers, tracer.integers.box(counts)
    first, failures, loop = len(tracer.computations), len(integers.failures), integers.op
    reaches: list[list[isl.Map]] = []

    def valids(iterations: isl.Set) -> list[Dims]:
        if not reaches:
            return [init.valid for init in inits]
        return [_reached(tracer, *both, iterations) for both in zip(inits, reaches, strict=True)]

    while True:
        with tracer.loops(counts) as iterations:
            now = integers.graph((), iterations).range()
            earlier = every.lex_lt_set(now).domain()
            carried = [_Carried(tracer, iterations, init, i) for i, init in enumerate(inits)]
            given = [
                c.given._replace(valid=v) for c, v in zip(carried, valids(earlier), strict=True)
            ]
            yielded = body(iterations, given)
            integers.op = loop
            handed = zip(yielded, valids(earlier | now), strict=True)
            if all(integers.holds(integers.same(each.valid, valid)) for each, valid in handed):
                for each, tensor in zip(carried, yielded, strict=True):
                    each.take(tensor)
                if parallel and not all(each.writers.is_single_valued() for each in carried):
                    raise Unproved("two iterations that may run at once write the same element")
                _resolve(tracer, carried, earlier, first)
                results = [each.after(None) for each in carried]
                break
            if reaches:
                raise Unproved("a valid shape may shrink from iteration to iteration")
            reaches = [
                [integers.graph(iterations, (entry,), integers.where) for entry in each.valid]
                for each in yielded
            ]
            del tracer.computations[first:], integers.failures[failures:]
    return [
        Traced(init.shape, valid, merged(elements.gist_params(integers.where)))
        for init, valid, elements in zip(inits, valids(every), results, strict=True)
    ]
