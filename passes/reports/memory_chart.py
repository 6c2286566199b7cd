"""Draws the live bytes over a program, as SVG."""

from collections.abc import Iterator, Sequence

from tiledialect.passes.reports import charts
from tiledialect.passes.reports.charts import BOTTOM, COLOURS, HEIGHT, LEFT, WIDTH, in_units, label

Curve = tuple[str, Sequence[int]]


def _outline(live: Sequence[int], top: int) -> str:
    """Each column of pixels shows the most of the ops in it, so that no peak is lost."""
    path, level = f"M{LEFT} {BOTTOM}", 0
    for x in range(WIDTH if live else 0):
        first = x * len(live) // WIDTH
        most = max(live[first : max((x + 1) * len(live) // WIDTH, first + 1)])
        if most != level:
            path, level = path + f"H{LEFT + x}V{BOTTOM - HEIGHT * most / top:.1f}", most
    return path + f"H{LEFT + WIDTH}V{BOTTOM}"


def _panel(name: str, curves: Sequence[Curve]) -> Iterator[str]:
    top = max([1, *[max(live, default=0) for _, live in curves]])
    yield label(LEFT, 18, f"Live intermediate bytes in @{name}")
    for position, (title, live) in enumerate(curves):
        colour, peak = COLOURS[position % len(COLOURS)], in_units(max(live, default=0))
        paint = f'stroke="{colour}" fill="{colour}" fill-opacity=".15"'
        yield f'<path d="{_outline(live, top)}" {paint}/>'
        x = LEFT + position * WIDTH // max(len(curves), 3)
        yield label(x, 38, f"{title}: peak {peak}", colour=colour)
    yield from charts.axes(top)
    yield label(LEFT, BOTTOM + 18, "first op")
    yield label(LEFT + WIDTH, BOTTOM + 18, "last op", "end")


def chart(panels: Sequence[tuple[str, Sequence[Curve]]]) -> str:
    """Draws a panel for each function, with a curve for each stage."""
    return charts.picture(_panel(*each) for each in panels)
