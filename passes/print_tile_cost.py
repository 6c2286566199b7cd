"""`--print-tile-cost`: writes the memory, the work and the copies of each function to stderr."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tiledialect.analysis.calls import functions, symbol_path
from tiledialect.analysis.cost import Cost, cost_of
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.diagnostics import Location, TileError, table, warn
from tiledialect.passes.kinds import Report
from tiledialect.passes.memory_chart import chart
from tiledialect.sizes import Bytes, check_counts, optional_bytes

# For each run of this pass on a module so far, each function's cost and live bytes.
_Stage = dict[object, tuple[Cost, list[int] | None]]
_STAGES: WeakKeyDictionary[ModuleOp, list[_Stage]] = WeakKeyDictionary()


def _titles(count: int) -> list[str]:
    return ["before", "after"] if count == 2 else [f"stage {i + 1}" for i in range(count)]


def _rows(costs: Sequence[Cost]) -> Iterator[list[str]]:
    def cell(amount: int | None) -> str:
        return "unknown" if amount is None else f"{amount:,}"

    yield [f"@{costs[0].function}", *(_titles(len(costs)) if costs[1:] else [""])]
    yield ["peak_bytes", *[cell(cost.peak_bytes) for cost in costs]]
    spaces = sorted({space for cost in costs for space in cost.peak_bytes_by_space})
    for space in spaces if spaces != ["undecided"] else ():
        yield [f"  in {space}", *[cell(cost.peak_bytes_by_space.get(space, 0)) for cost in costs]]
    for name in Cost._fields[3:-1]:
        yield [name, *[cell(getattr(cost, name)) for cost in costs]]
    runs = [
        "no copy" if cost.copied_bytes == 0 else cell(cost.shortest_run_bytes) for cost in costs
    ]
    yield ["shortest_run_bytes", *runs]


def as_table(costs: Sequence[Cost]) -> str:
    """Of one function, with a column for each stage."""
    return table(list(_rows(costs)))


@dataclass(frozen=True)
class PrintTileCostPass(Report):
    name = "print-tile-cost"

    json: bool = False
    length: int | None = None
    """The size of each `?` axis that nothing bounds."""
    svg: str | None = None
    """A file for the picture of the live bytes."""
    budget: Bytes | None = None
    """A larger tile counts as traffic too."""

    def __post_init__(self) -> None:
        check_counts(0, length=self.length)
        optional_bytes(1, budget=self.budget)
        if self.svg is not None and not self.svg.endswith(".svg"):
            raise ValueError(f"svg must name a file that ends in .svg, not {self.svg}")

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        stages, found = _STAGES.setdefault(op, []), list(functions(op))
        measured = [
            cost_of(function, self.length, optional_bytes(1, budget=self.budget))
            for function in found
        ]
        stages.append({symbol_path(f): each for f, each in zip(found, measured, strict=True)})
        history = [[stage[key] for stage in stages if key in stage] for key in stages[-1]]
        if self.json:
            print(json.dumps([cost._asdict() for cost, _ in measured], indent=2), file=sys.stderr)
        for runs in () if self.json else history:
            print(as_table([cost for cost, _ in runs]), file=sys.stderr)
        if self.svg is None:
            return
        panels = []
        for function, runs in zip(found, history, strict=True):
            curves = zip(_titles(len(runs)), [live for _, live in runs], strict=True)
            panels.append(
                (
                    function.sym_name.data,
                    [(title, live) for title, live in curves if live is not None],
                )
            )
            if len(panels[-1][1]) < len(runs):
                warn(
                    function,
                    "the picture leaves out memory that is unknown; for `?` axes, give length=N",
                )
        try:
            Path(self.svg).write_text(chart(panels), encoding="utf-8")
        except OSError as error:
            raise TileError(Location(self.svg), f"cannot write: {error.strerror}") from None
