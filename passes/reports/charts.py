"""What the SVG pictures share."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import accumulate
from pathlib import Path

from tiledialect.diagnostics import Location, TileError

WIDTH, HEIGHT, LEFT, TOP, PANEL = 620, 160, 80, 50, 250
BOTTOM = TOP + HEIGHT
COLOURS = ("#cf222e", "#1a7f37", "#0969da", "#8250df")


def in_units(amount: float) -> str:
    for unit in ("bytes", "KiB", "MiB"):
        if amount < 1024:
            return f"{amount:.4g} {unit}"
        amount /= 1024
    return f"{amount:.4g} GiB"


def escaped(text: str) -> str:
    """XML has no way to write most control characters."""
    return escape("".join(each if each.isprintable() else "?" for each in text))


def label(x: float, y: float, text: str, anchor: str = "start", colour: str = "#24292f") -> str:
    return (
        f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" fill="{colour}">{escaped(text)}</text>'
    )


def axes(top: float) -> Iterator[str]:
    """Draws both axes of a panel whose heights are bytes, from 0 to `top`."""
    yield f'<path d="M{LEFT} {TOP}V{BOTTOM}H{LEFT + WIDTH}" stroke="#8c959f" fill="none"/>'
    yield label(LEFT - 6, TOP + 4, in_units(top), "end")
    yield label(LEFT - 6, BOTTOM + 4, "0", "end")


def picture(panels: Iterable[Iterable[str]], heights: Sequence[int] | None = None) -> str:
    """Puts the panels one below the other."""
    listed = list(panels)
    tops = list(accumulate(heights or [PANEL] * len(listed), initial=0))
    groups = [
        "\n".join([f'<g transform="translate(0 {top})">', *panel, "</g>"])
        for top, panel in zip(tops, listed, strict=False)
    ]
    size = f'width="{LEFT + WIDTH + 20}" height="{tops[-1]}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *groups, "</svg>", ""])


def check_name(svg: str | None) -> None:
    if svg is not None and not svg.endswith(".svg"):
        raise ValueError(f"svg must name a file that ends in .svg, not {svg}")


def write(path: str, text: str) -> None:
    try:
        Path(path).write_text(text, encoding="utf-8")
    except OSError as error:
        raise TileError(Location(path), f"cannot write: {error.strerror}") from None
