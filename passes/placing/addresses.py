"""Packs the buffers of each memory by their lifetimes, and doubles those whose copy can overlap."""

from collections.abc import Sequence
from math import inf, prod

from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.aliasing import aliased
from tiledialect.analysis.liveness import Lifetime, most_alive, stretches
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.nests import loops_around
from tiledialect.analysis.placement import place
from tiledialect.attributes import ADDRESS, SECOND_ADDRESS
from tiledialect.diagnostics import TileError
from tiledialect.ops import ViewOp
from tiledialect.symbolic.expr import ceildiv
from tiledialect.target.assignment import rounded_up
from tiledialect.target.buffers import CoreBuffer, CoreBuffers
from tiledialect.target.description import Memory, Target


def _iterations_of_a_core(loop: Loop, buffers: CoreBuffers, cores: int) -> float:
    ranges = map(buffers.valids.range_of, loop.counters)
    counts = buffers.lengths.most(tuple([ceildiv(b - a, step) for a, b, step in ranges]))
    is_shared = loop.is_parallel and not any(each.is_parallel for each in loops_around(loop.op))
    return prod(counts) / (cores if is_shared else 1)


def _is_made_in(loop: Loop, value: SSAValue) -> bool:
    """What a parallel loop carries was there before it."""
    return loop.op.is_ancestor(value.owner) and not (loop.is_parallel and value in loop.arguments)


def _prefetchable(buffers: CoreBuffers, target: Target) -> dict[Operation, list[CoreBuffer]]:
    """Finds for each loop the copies that its next iteration could begin early."""
    found: dict[Operation, list[CoreBuffer]] = {}
    early = set[CoreBuffer]()
    for buffer in buffers.all:
        view, loop = buffer.op, Loop.of(buffer.op.parent_op())
        if loop is None or not isinstance(view, ViewOp):
            continue
        root = view.source
        while (
            root not in buffers.buffer_of and _is_made_in(loop, root) and (source := aliased(root))
        ):
            root = source
        if buffers.buffer_of.get(root) in early or not (
            root in buffers.buffer_of or _is_made_in(loop, root)
        ):
            if _iterations_of_a_core(loop, buffers, target.cores) > 1:
                early.add(buffer)
                found.setdefault(loop.op, []).append(buffer)
    return found


def _packed(
    buffers: Sequence[CoreBuffer], doubled: dict[CoreBuffer, Lifetime], memory: Memory
) -> list[int] | None:
    """Returns the addresses of the buffers and then the second ones, or None if they do not fit."""
    every = [*buffers, *doubled]
    sizes = [rounded_up(int(each.bytes), memory.alignment) for each in every]
    lifetimes = [doubled.get(each, each) for each in every]
    size_of = {Lifetime(each.first, each.last): n for each, n in zip(lifetimes, sizes, strict=True)}
    if most_alive(size_of, size_of.__getitem__)[0] > memory.size:
        return None
    offsets = place(sizes, lifetimes)
    fits = all(at + each.bytes <= memory.size for at, each in zip(offsets, every, strict=True))
    return offsets if fits else None


def _state(buffer: CoreBuffer, name: str, address: int) -> None:
    op, stated = buffer.op, IntegerAttr(address, i64)
    if len(op.results) == 1:
        op.attributes[name] = stated
        return
    old = op.attributes.get(name)
    entries = list(old if isinstance(old, ArrayAttr) else [stated] * len(op.results))
    entries[op.results.index(buffer.made)] = stated
    op.attributes[name] = ArrayAttr(entries)


def assign_addresses(function: FuncOp, target: Target) -> None:
    """Raises TileError if the buffers of a memory cannot be packed."""
    buffers = CoreBuffers.in_spaces(function, {memory.name for memory in target.own_memories})
    loops = _prefetchable(buffers, target)
    spans = {each: buffers.timeline.spans[loop] for loop in loops for each in loops[loop]}
    for memory in target.own_memories:
        own = [each for each in buffers.all if each.space == memory.name]
        for indices in stretches([spans.get(each, each) for each in own]):
            stretch = [own[index] for index in indices]
            doubled: dict[CoreBuffer, Lifetime] = {}
            is_bounded = all(each.bytes < inf for each in stretch)
            if not is_bounded or (offsets := _packed(stretch, {}, memory)) is None:
                op, size = max(stretch, key=lambda each: each.bytes).op, f"{int(memory.size):,}"
                problem = f"could not be packed into the {size} bytes of {memory.name}"
                raise TileError.at(op, f"the buffers here {problem}")
            wanted = [each for each in stretch if each in spans]
            wanted.sort(key=lambda each: (-len(loops_around(each.op)), -each.bytes))
            for group in [wanted, *[[each] for each in wanted]]:
                more = doubled | {each: spans[each] for each in group}
                if more.keys() != doubled.keys() and (found := _packed(stretch, more, memory)):
                    doubled, offsets = more, found
            for position, buffer in enumerate([*stretch, *doubled]):
                name = ADDRESS if position < len(stretch) else SECOND_ADDRESS
                _state(buffer, name, offsets[position])
