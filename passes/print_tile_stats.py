"""`--print-tile-stats`: writes the dependencies across each barrier to stderr."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tiledialect.analysis.stats import TileStats, largest, tile_stats, total
from tiledialect.diagnostics import table
from tiledialect.passes.kinds import Report

_MOST_ROWS = 12


def as_json(stats: Sequence[TileStats]) -> str:
    return json.dumps([row._asdict() | {"location": str(row.location)} for row in stats], indent=2)


def _or_endless(count: int | None) -> float:
    return inf if count is None else count


def as_table(stats: Sequence[TileStats]) -> str:
    rows: list[Sequence[object]] = [TileStats._fields, *stats]
    if len(stats) > _MOST_ROWS:
        worst = sorted(
            stats,
            key=lambda row: (-_or_endless(row.false_dependencies), -_or_endless(row.largest_bytes)),
        )
        rows[1:] = [*worst[:_MOST_ROWS], [f"({len(stats) - _MOST_ROWS} more)", *[""] * 6]]
    if stats[1:]:
        *counts, sizes, copied = list(zip(*stats, strict=True))[1:]
        rows.append(["total", *map(total, counts), largest(sizes), total(copied)])
    cells = [["unknown" if cell is None else str(cell) for cell in row] for row in rows]
    return table(cells)


@dataclass(frozen=True)
class PrintTileStatsPass(Report):
    name = "print-tile-stats"

    json: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        print((as_json if self.json else as_table)(tile_stats(op)), file=sys.stderr)
