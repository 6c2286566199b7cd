"""`--print-tile-cost`: writes the memory, the work and the copies of each function to stderr."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tiledialect.analysis.calls import functions, symbol_path
from tiledialect.analysis.cost import Cost, cost_of, known
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.diagnostics import table, warn
from tiledialect.passes.kinds import Report
from tiledialect.passes.reports import charts, target_cost
from tiledialect.passes.reports.memory_chart import chart
from tiledialect.sizes import Bytes, check_counts, optional_bytes
from tiledialect.target.description import Target
from tiledialect.target.estimate import estimate
from tiledialect.target.reading import load_accelerator

# A stage has each function's cost and live bytes, from one run of this pass on a module.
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
    """Each `?` axis that nothing bounds counts as this long."""
    svg: str | None = None
    """Names a file for the picture of the live bytes."""
    budget: Bytes | None = None
    """A larger tile counts as traffic too."""
    target: str | None = None
    """Names a built-in target or a TOML file."""
    sweep: str | None = None
    """Names a memory of the target. The program is planned for several sizes of it."""

    def __post_init__(self) -> None:
        check_counts(0, length=self.length)
        optional_bytes(1, budget=self.budget)
        charts.check_name(self.svg)
        target = None if self.target is None else load_accelerator(self.target)
        names = (
            [each.name for each in target.memories.values() if each.name != target.home]
            if target
            else []
        )
        if self.sweep is not None and self.sweep not in names:
            wanted = f"one of {', '.join(names)}" if names else "a memory of a target"
            raise ValueError(f"sweep must name {wanted}, not {self.sweep}")

    def _sweep(self, op: ModuleOp, target: Target, memory: str) -> None:
        found = target_cost.sweep(op, target, memory, self.length)
        if self.svg is not None:
            panels = (
                target_cost.sweep_panel(name, target, memory, each) for name, each in found.items()
            )
            charts.write(self.svg, charts.picture(panels))
        listed = [
            {"function": name, **{key: known(n) for key, n in each._asdict().items()}}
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
        budget = optional_bytes(1, budget=self.budget)
        measured = [cost_of(function, self.length, budget) for function in found]
        stages.append({symbol_path(f): each for f, each in zip(found, measured, strict=True)})
        history = [[stage[key] for stage in stages if key in stage] for key in stages[-1]]
        objects = [cost._asdict() for cost, _ in measured]
        tables = [as_table([cost for cost, _ in runs]) for runs in history]
        if target is not None:
            for position, function in enumerate(found):
                loads = estimate(function, target, self.length)
                objects[position] |= target_cost.as_fields(target, loads)
                tables[position] = target_cost.as_table(function, target, loads)
        for text in [json.dumps(objects, indent=2)] if self.json else tables:
            print(text, file=sys.stderr)
        if self.svg is None:
            return
        panels = []
        for function, runs in zip(found, history, strict=True):
            titled = zip(_titles(len(runs)), runs, strict=True)
            curves = [(title, live) for title, (_, live) in titled if live is not None]
            panels.append((function.sym_name.data, curves))
            if len(curves) < len(runs):
                advice = "for `?` axes, give length=N"
                warn(function, f"the picture leaves out memory that is unknown; {advice}")
        charts.write(self.svg, chart(panels))
