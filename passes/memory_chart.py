"""Draws the live bytes over a program, as SVG."""

from collections.abc import Iterator, Sequence
from html import escape

Curve = tuple[str, Sequence[int]]

_WIDTH, _HEIGHT, _LEFT, _TOP, _PANEL = 620, 160, 80, 50, 250
_COLOURS = ("#cf222e", "#1a7f37", "#0969da", "#8250df")


def _in_units(amount: float) -> str:
    for unit in ("bytes", "KiB", "MiB"):
        if amount < 1024:
            return f"{amount:.4g} {unit}"
        amount /= 1024
    return f"{amount:.4g} GiB"


def _text(x: int, y: int, text: str, anchor: str = "start", colour: str = "#24292f") -> str:
    # XML has no way to write most control characters.
    shown = escape("".join(each if each.isprintable() else "?" for each in text))
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{shown}</text>'


def _outline(live: Sequence[int], top: int) -> str:
    """Each column of pixels shows the most of the ops in it, so that no peak is lost."""
    path, level = f"M{_LEFT} {_TOP + _HEIGHT}", 0
    for x in range(_WIDTH if live else 0):
        first = x * len(live) // _WIDTH
        most = max(live[first : max((x + 1) * len(live) // _WIDTH, first + 1)])
        if most != level:
            path, level = path + f"H{_LEFT + x}V{_TOP + _HEIGHT * (1 - most / top):.1f}", most
    return path + f"H{_LEFT + _WIDTH}V{_TOP + _HEIGHT}"


def _panel(name: str, curves: Sequence[Curve]) -> Iterator[str]:
    top, bottom = max([1, *[max(live, default=0) for _, live in curves]]), _TOP + _HEIGHT
    yield _text(_LEFT, 18, f"Live intermediate bytes in @{name}")
    for position, (title, live) in enumerate(curves):
        colour, peak = _COLOURS[position % len(_COLOURS)], _in_units(max(live, default=0))
        paint = f'stroke="{colour}" fill="{colour}" fill-opacity=".15"'
        yield f'<path d="{_outline(live, top)}" {paint}/>'
        x = _LEFT + position * _WIDTH // max(len(curves), 3)
        yield _text(x, 38, f"{title}: peak {peak}", colour=colour)
    yield f'<path d="M{_LEFT} {_TOP}V{bottom}H{_LEFT + _WIDTH}" stroke="#8c959f" fill="none"/>'
    yield _text(_LEFT - 6, _TOP + 4, _in_units(top), "end")
    yield _text(_LEFT - 6, bottom + 4, "0", "end")
    yield _text(_LEFT, bottom + 18, "first op")
    yield _text(_LEFT + _WIDTH, bottom + 18, "last op", "end")


def chart(panels: Sequence[tuple[str, Sequence[Curve]]]) -> str:
    """A panel for each function, with a curve for each stage."""
    size = f'width="{_LEFT + _WIDTH + 20}" height="{_PANEL * len(panels)}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
        f'<rect {size} fill="white"/>',
    ]
    for position, panel in enumerate(panels):
        lines += [f'<g transform="translate(0 {position * _PANEL})">', *_panel(*panel), "</g>"]
    return "\n".join([*lines, "</svg>", ""])
