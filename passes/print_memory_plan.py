"""`--print-memory-plan`: writes the address and the lifetime of each buffer to stderr."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from tiledialect.analysis.calls import functions
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import ADDRESS
from tiledialect.diagnostics import TileError, table
from tiledialect.passes.kinds import Report
from tiledialect.passes.reports import charts
from tiledialect.passes.reports.charts import BOTTOM, COLOURS, HEIGHT, LEFT, WIDTH, label
from tiledialect.target.buffers import CoreBuffers
from tiledialect.tensors import space_name

# A buffer that is narrower or lower than this many pixels has no room for its name.
_LEAST_LABELLED = 44, 14


class Entry(NamedTuple):
    function: str
    space: str
    address: int
    bytes: int
    first: int
    last: int
    name: str


def memory_plan(function: FuncOp) -> list[Entry]:
    """A tile with two buffers has two entries. Positions count the ops of the function from 0."""
    placed = (op for op in all_ops(function) if ADDRESS in op.attributes)
    spaces = {space_name(value) for op in placed for value in op.results}
    buffers = CoreBuffers.in_spaces(function, spaces)
    for each in (b for b in buffers.all if b.addresses and b.bytes == inf):
        raise TileError.at(each.op, f"{each.name} has an address, but nothing bounds its size")
    return [
        Entry(function.sym_name.data, b.space, address, int(b.bytes), b.first, b.last, b.name)
        for b in buffers.all
        for address in b.addresses
    ]


def _panel(entries: Sequence[Entry]) -> Iterator[str]:
    """Time has a step wherever a buffer begins or ends."""
    moments = sorted({time for each in entries for time in (each.first, each.last + 1)})
    x = {time: LEFT + WIDTH * rank / (len(moments) - 1) for rank, time in enumerate(moments)}
    top = max(max(each.address + each.bytes for each in entries), 1)
    yield label(LEFT, 38, f"Addresses in {entries[0].space}, in @{entries[0].function}")
    colours: dict[tuple[str, int], str] = {}
    for each in entries:
        colour = colours.setdefault((each.name, each.first), COLOURS[len(colours) % len(COLOURS)])
        left, width = x[each.first], x[each.last + 1] - x[each.first]
        y, height = BOTTOM - HEIGHT * (each.address + each.bytes) / top, HEIGHT * each.bytes / top
        box = f'x="{left:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
        title = charts.escaped(f"{each.name}: {each.bytes:,} bytes at {each.address:,}")
        paint = f'stroke="{colour}" fill="{colour}" fill-opacity=".2"'
        yield f"<rect {box} {paint}><title>{title}</title></rect>"
        if width >= _LEAST_LABELLED[0] and height >= _LEAST_LABELLED[1]:
            name = each.name[: int(width // 8)]
            yield label(round(left + width / 2), round(y + height / 2 + 4), name, "middle")
    yield from charts.axes(top)
    yield label(LEFT, BOTTOM + 18, f"op {moments[0]}")
    yield label(LEFT + WIDTH, BOTTOM + 18, f"op {moments[-1] - 1}", "end")


@dataclass(frozen=True)
class PrintMemoryPlanPass(Report):
    name = "print-memory-plan"

    json: bool = False
    svg: str | None = None
    """Names a file for the picture of addresses over time, in place of the table."""

    def __post_init__(self) -> None:
        charts.check_name(self.svg)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        plans = {function: memory_plan(function) for function in functions(op)}
        entries = [each for plan in plans.values() for each in plan]
        if self.svg is not None:
            groups: dict[tuple[str, str], list[Entry]] = {}
            for each in entries:
                groups.setdefault(each[:2], []).append(each)
            panels = [list(_panel(each)) for each in groups.values()]
            empty = [label(LEFT, 38, "No buffer has an address")]
            charts.write(self.svg, charts.picture(panels or [empty]))
        if self.json:
            listed = [dict(zip(Entry._fields[:-1], each, strict=False)) for each in entries]
            print(json.dumps(listed, indent=2), file=sys.stderr)
        for function, plan in () if self.json or self.svg else plans.items():
            rows = [[each.name, each.space, *[f"{n:,}" for n in each[2:-1]]] for each in plan]
            head = [f"@{function.sym_name.data}", *Entry._fields[1:-1]]
            text = table([head, *rows]) if rows else f"{head[0]} has no buffer with an address"
            print(text, file=sys.stderr)
