"""Writes the commands of a plan as JSON. docs/commands.md describes the format."""

import json
from collections.abc import Iterator, Mapping
from math import inf, prod
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from tiledialect.analysis.cost import Model
from tiledialect.analysis.loops import Loop
from tiledialect.diagnostics import TileError, location_of
from tiledialect.indices import readable
from tiledialect.interfaces import name_of
from tiledialect.symbolic.expr import Dim, Expr, split_constant
from tiledialect.target.assignment import rounded_up
from tiledialect.target.buffers import CoreBuffer
from tiledialect.target.check import check_target
from tiledialect.target.commands.numbers import Numbers
from tiledialect.target.commands.prices import Prices
from tiledialect.target.commands.program import Access, Command, Part, has_commands
from tiledialect.target.commands.regions import Region
from tiledialect.target.commands.timeline import Timeline
from tiledialect.target.commands.unrolling import Run, Unrolled
from tiledialect.target.description import Target
from tiledialect.tensors import element_bytes, element_of


def unrolled_plan(
    function: FuncOp, target: Target, symbols: Mapping[str, int] = {}, length: int | None = None
) -> Unrolled:
    """Only a plan that passes the check is unrolled. Raises TileError."""
    if target.is_cached:
        raise TileError.at(function, f"{target.name} has caches, so its plans have no commands")
    if not has_commands(function):
        problem = f"it states no commands; plan it first, by --tile-pipeline=target={target.name}"
        raise TileError.at(function, problem)
    for error in check_target(function, target, 1).errors:
        raise TileError(error.location, error.message)
    return Unrolled(Prices(function, target, Model(function, length, None)), symbols)


def _text(dim: Dim) -> int | str:
    return dim if isinstance(dim, int) else readable([dim]).strip("[]")


class _Writer:
    def __init__(self, plan: Unrolled) -> None:
        self._program, self._numbers, self._target = plan.program, plan.numbers, plan.program.target
        self._bases: dict[CoreBuffer, tuple[int, int]] = {}
        """Places each buffer without an address behind the workspace, with a step per core."""
        home = self._target.memories[self._target.home]
        common, each = self._program.parts.get(home.name, Part())
        self.home_bytes, buffers = common + self._target.cores * each, self._program.buffers
        for buffer in (b for b in buffers.all if b.address is None):
            if (
                buffer in self._program.accesses_of
                or buffers.is_given(buffer)
                or buffer in buffers.results
            ):
                first = rounded_up(self.home_bytes, max(home.alignment, element_bytes(buffer.made)))
                size, is_own = (
                    rounded_up(self._bytes(buffer), home.alignment),
                    self._program.is_own(buffer),
                )
                self._bases[buffer] = first, size * is_own
                self.home_bytes = first + size * (self._target.cores if is_own else 1)
        self._spans = buffers.timeline.spans
        self._strided: dict[Region, tuple[Dim, tuple[Dim, ...]] | None] = {}
        self._own = {each: self._program.is_own(each) for each in buffers.all}

    def _bytes(self, buffer: CoreBuffer) -> int:
        if buffer.bytes < inf:
            return int(buffer.bytes)
        sizes = [self._numbers.most(dim) for dim in self._program.valids.shape(buffer.made)]
        if inf in sizes:
            raise TileError.at(
                buffer.op, f"nothing bounds the size of {buffer.name}; {Numbers.ADVICE}"
            )
        return int(prod(sizes)) * element_bytes(buffer.made)

    def _address(self, buffer: CoreBuffer, run: Run | None) -> int:
        core = run.core if run else 0
        if buffer.address is None:
            return self._bases[buffer][0] + core * self._bases[buffer][1]
        depth, address = len(self._program.loops_around_maker(buffer)), buffer.address
        if run and depth and buffer.second_address is not None and run.parities[depth - 1]:
            address = buffer.second_address
        part = self._program.parts.get(buffer.space, Part())
        return address + core * part.each * self._own[buffer]

    def entry(self, access: Access, run: Run | None = None) -> dict[str, Any]:
        """In a core's own memory it gives the whole buffer, and `offset` says where the tile is."""
        buffer, region, value = access.buffer, access.region, self._numbers.value
        if region not in self._strided:
            self._strided[region] = region.strided()
        width, address = element_bytes(buffer.made), self._address(buffer, run)
        entry: dict[str, Any] = {"space": buffer.space, "address": address}
        entry |= {} if access.operand is None else {"operand": access.operand}
        if (strided := self._strided[region]) is None:
            return entry | {"bytes": self._bytes(buffer), "type": str(element_of(buffer.made))}
        offset, shape = value(strided[0]) * width, [value(size) for size in region.size]
        if not self._target.is_shared(buffer.space):
            entry["bytes"] = int(buffer.bytes)
        else:
            offset, known = split_constant(offset) if isinstance(offset, Expr) else (0, offset)
            most = prod([max(self._numbers.bounds(size)[1], 0) for size in region.size])
            entry |= {"address": address + known, "bytes": int(most) * width}
        return entry | {
            "offset": _text(offset),
            "type": str(element_of(buffer.made)),
            "shape": list(map(_text, shape)),
            "strides": [_text(value(stride)) for stride in strided[1]],
        }

    def _tensor(self, buffer: CoreBuffer, value: SSAValue) -> dict[str, Any]:
        return self.entry(Access(buffer, self._program.regions[value], False))

    def tensors(self) -> dict[str, object]:
        function, buffers = self._program.function, self._program.buffers
        end, given = function.body.block.last_op, {i: b for b, i in buffers.arguments.items()}
        assert end is not None
        used = [buffers.used_by(end, position) for position in range(len(end.operands))]
        return {
            "arguments": [
                (i in given and self._tensor(given[i], v)) or None
                for i, v in enumerate(function.args)
            ],
            "results": [b and self._tensor(b, v) for b, v in zip(used, end.operands, strict=True)],
            "constants": [
                self._tensor(each, each.made) | {"position": self._spans[each.op].first}
                for each in buffers.constants
            ],
        }

    def commands(self, timeline: Timeline) -> Iterator[dict[str, object]]:
        fixed: dict[Command, tuple[Any, ...]] = {}
        for command in self._program.commands:
            loops = filter(None, map(Loop.of, command.loops))
            counters = [counter for loop in loops for counter in loop.counters]
            fixed[command] = counters, name_of(command.op), str(location_of(command.op))
        for number, run in enumerate(timeline.runs):
            (counters, name, location), accesses = fixed[run.command], run.command.accesses
            self._numbers.enter(counters, run.counters)
            yield {
                "id": number,
                "core": run.core,
                "queue": run.command.queue,
                "op": name,
                "waits": run.waits,
                "start": round(timeline.starts[number]),
                "end": round(timeline.ends[number]),
                "location": location,
                "position": self._spans[run.command.op].first,
                "counters": run.counters,
                "reads": [self.entry(each, run) for each in accesses if not each.is_written],
                "writes": [self.entry(each, run) for each in accesses if each.is_written],
            }


def export_commands(
    function: FuncOp, target: Target, symbols: Mapping[str, int] = {}, length: int | None = None
) -> str:
    """Raises TileError."""
    return as_json(unrolled_plan(function, target, symbols, length))


def as_json(plan: Unrolled) -> str:
    """Each command has a line of its own."""
    target = plan.program.target
    timeline, writer = Timeline(plan.runs, target), _Writer(plan)
    head = {
        "cycles": round(timeline.cycles),
        "target": target.name,
        "home_bytes": writer.home_bytes,
    }
    lines = ",\n".join(map(json.dumps, writer.commands(timeline)))
    return f'{json.dumps(head | writer.tensors())[:-1]}, "commands": [\n{lines}\n]}}\n'
