"""`--print-tile-cost`: writes the memory, the work and the copies of each function to stderr."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tiledialect.analysis.calls import functions, symbol_path
from tiledialect.analysis.cost import Cost, cost_of
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.diagnostics import table, warn
from tiledialect.passes.kinds import Report
from tiledialect.passes.reports import charts, target_cost
from tiledialect.passes.reports.memory_chart import chart
from tiledialect.sizes import Bytes, check_counts, optional_bytes
from tiledialect.target.description import Target
from tiledialect.target.estimate import estimate
from tiledialect.target.reading import load_accelerator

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
    """Makes the table of one function, with a column for each stage."""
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
    target: str | None = None
    """The name of a built-in one, or a TOML file."""
    sweep: str | None = None
    """A memory of the target, for whose sizes the program is planned."""

    def __post_init__(self) -> None:
        check_counts(0, length=self.length)
        optional_bytes(1, budget=self.budget)
        charts.check_name(self.svg)
        names = (
            []
            if self.target is None
            else [each.name for each in load_accelerator(self.target).own_memories]
        )
        if self.sweep is not None and self.sweep not in names:
            known = f"one of {', '.join(names)}" if names else "a memory of a target"
            raise ValueError(f"sweep must name {known}, not {self.sweep}")

    def _sweep(self, op: ModuleOp, target: Target, memory: str) -> None:
        found = target_cost.sweep(op, target, memory, self.length)
        if self.svg is not None:
            panels = (
                target_cost.sweep_panel(name, target, memory, each) for name, each in found.items()
            )
            charts.write(self.svg, charts.picture(panels))
        listed = [
            {"function": name, **{key: target_cost.known(n) for key, n in each._asdict().items()}}
            for name, points in found.items()
            for each in points
        ]
        tables = [
            target_cost.sweep_table(name, target, memory, each) for name, each in found.items()
        ]
        print(json.dumps(listed, indent=2) if self.json else "\n".join(tables), file=sys.stderr)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        target = None if self.target is None else load_accelerator(self.target)
        if target is not None and self.sweep is not None:
            return self._sweep(op, target, self.sweep)
        stages, found = _STAGES.setdefault(op, []), list(functions(op))
        measured = [
            cost_of(function, self.length, optional_bytes(1, budget=self.budget))
            for function in found
        ]
        stages.append({symbol_path(f): each for f, each in zip(found, measured, strict=True)})
        history = [[stage[key] for stage in stages if key in stage] for key in stages[-1]]
        objects = [cost._asdict() for cost, _ in measured]
        tables = [as_table([cost for cost, _ in runs]) for runs in history]
        for position, function in enumerate(found if target is not None else ()):
            assert target is not None
            loads = estimate(function, target, self.length)
            objects[position] |= target_cost.as_fields(target, loads)
            tables[position] = target_cost.as_table(function, target, loads)
        for text in [json.dumps(objects, indent=2)] if self.json else tables:
            print(text, file=sys.stderr)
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
        charts.write(self.svg, chart(panels))
