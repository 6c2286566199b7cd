"""`--print-tile-cost=target=...`: the loads of paths and units, and the sweep over a size."""

from collections.abc import Iterator, Sequence
from math import inf, log2
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from tiledialect.analysis.calls import functions
from tiledialect.analysis.cost import known
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.walks import all_ops
from tiledialect.diagnostics import TileError, collect, table
from tiledialect.passes.reports import charts
from tiledialect.passes.reports.charts import BOTTOM, COLOURS, HEIGHT, LEFT, WIDTH, in_units, label
from tiledialect.passes.tile_pipeline import stages_for
from tiledialect.target.bound import least_traffic
from tiledialect.target.description import Target
from tiledialect.target.estimate import Estimate, estimate
from tiledialect.text import make_context

_FACTORS = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)


def _cell(amount: float | None) -> str:
    return "" if amount is None else "unknown" if amount == inf else f"{amount:,.0f}"


def as_fields(target: Target, found: Estimate) -> dict[str, object]:
    paths = [each for each in found.loads if each.bytes is not None]
    return {
        "target": target.name,
        "path_bytes": {each.name: known(each.bytes) for each in paths},
        "path_cycles": {each.name: known(each.cycles) for each in paths},
        "unit_cycles": {e.name: known(e.cycles) for e in found.loads if e.bytes is None},
        "home_bytes": known(found.home_bytes),
        "cycles": known(found.cycles),
        "microseconds": found.cycles / target.megahertz
        if target.megahertz and found.cycles < inf
        else None,
        "limit": found.limit,
    }


def as_table(function: FuncOp, target: Target, found: Estimate) -> str:
    rows = [
        [f"  {name}", _cell(size), _cell(cycles), "the limit" if name == found.limit else ""]
        for name, size, cycles in found.loads
    ]
    head = [f"@{function.sym_name.data} on {ascii(target.name)[1:-1]}", "bytes", "cycles", ""]
    end = [f"to and from {target.home}, and all", _cell(found.home_bytes), _cell(found.cycles), ""]
    caveat = "The cycles follow from the target's rates, which are assumptions."
    if target.megahertz and found.cycles < inf:
        caveat += (
            f" At {target.megahertz:,g} MHz they take {found.cycles / target.megahertz:,.1f} us."
        )
    return f"{table([head, *rows, end])}\n{caveat}"


class Point(NamedTuple):
    size: int
    home_bytes: float | None
    """This is None if there is no plan."""
    least_bytes: float
    cycles: float | None


def sweep(
    module: ModuleOp, target: Target, memory: str, length: int | None
) -> dict[str, list[Point]]:
    """Plans the module for each size."""
    for op in filter(Loop.of, all_ops(module)):
        raise TileError.at(
            op, "a sweep plans the program itself, so it must come before any tiling"
        )
    given = list(functions(module))
    points: dict[str, list[Point]] = {each.sym_name.data: [] for each in given}
    figures: Sequence[tuple[float | None, float | None]]
    for size in sorted({max(int(target.memories[memory].size * n), 1) for n in _FACTORS}):
        changed, planned = target.resized(memory, size), module.clone()
        try:
            with collect():
                for stage in stages_for(changed):
                    stage.apply(make_context(), planned)
            found = [estimate(each, changed, length) for each in functions(planned)]
            figures = [(each.home_bytes, each.cycles) for each in found]
        except TileError:
            if size == target.memories[memory].size:
                raise
            figures = [(None, None) for _ in given]
        for function, (traffic, cycles) in zip(given, figures, strict=True):
            least = least_traffic(function, changed, length)
            points[function.sym_name.data].append(Point(size, traffic, least, cycles))
    return points


def sweep_table(name: str, target: Target, memory: str, points: Sequence[Point]) -> str:
    traffic = f"bytes to and from {target.home}"
    head = [f"@{name}, with {memory} of", traffic, "lower bound", "cycles"]
    rows = [
        [in_units(p.size), _cell(p.home_bytes) or "no plan", _cell(p.least_bytes), _cell(p.cycles)]
        for p in points
    ]
    return table([head, *rows])


def sweep_panel(name: str, target: Target, memory: str, points: Sequence[Point]) -> Iterator[str]:
    curves: dict[str, Sequence[tuple[int, float]]] = {
        "planned": [(p.size, n) for p in points if (n := known(p.home_bytes)) is not None],
        "lower bound": [(p.size, p.least_bytes) for p in points if p.least_bytes < inf],
    }
    top = max([1, *[amount for curve in curves.values() for _, amount in curve]])
    doublings = max(log2(points[-1].size / points[0].size), 1)

    def x(size: int) -> int:
        return LEFT + 20 + round((WIDTH - 40) * log2(size / points[0].size) / doublings)

    yield label(LEFT, 18, f"Traffic of @{name} to and from {target.home}, by the size of {memory}")
    for position, (title, curve) in enumerate(curves.items()):
        dots = [(x(size), round(BOTTOM - HEIGHT * n / top, 1)) for size, n in curve]
        colour = COLOURS[position]
        yield label(LEFT + 100 * position, 38, title, colour=colour)
        line = " ".join(f"{a},{b}" for a, b in dots)
        yield f'<polyline points="{line}" stroke="{colour}" fill="none"/>'
        yield from (f'<circle cx="{a}" cy="{b}" r="3" fill="{colour}"/>' for a, b in dots)
    yield from charts.axes(top)
    yield from (label(x(each.size), BOTTOM + 18, in_units(each.size), "middle") for each in points)
