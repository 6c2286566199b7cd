"""`--print-timeline`: simulates a plan's queues, and writes to stderr where its time goes."""

import json
import sys
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tiledialect.analysis.calls import functions
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.passes.kinds import Report
from tiledialect.passes.reports import charts, timeline
from tiledialect.sizes import check_counts
from tiledialect.target.commands.export import unrolled_plan
from tiledialect.target.commands.timeline import Timeline
from tiledialect.target.reading import load_accelerator


@dataclass(frozen=True)
class PrintTimelinePass(Report):
    name = "print-timeline"

    target: str
    """Names a built-in target or a TOML file."""
    json: bool = False
    trace: str | None = None
    """Names a file for a trace that Perfetto opens."""
    svg: str | None = None
    """Names a file for a picture with a lane for each core."""
    length: int | None = None
    """Each `?` axis counts as this long."""
    sym: str | tuple[str, ...] = ()
    """Each entry binds a symbol or an integer argument, as `n:3` does."""

    def __post_init__(self) -> None:
        load_accelerator(self.target)
        check_counts(0, length=self.length)
        charts.check_name(self.svg)
        if self.trace is not None and not self.trace.endswith(".json"):
            raise ValueError(f"trace must name a file that ends in .json, not {self.trace}")
        self._symbols()

    def _symbols(self) -> dict[str, int]:
        entries = [
            each.partition(":") for each in ((self.sym,) if isinstance(self.sym, str) else self.sym)
        ]
        for entry in (each for each in entries if not each[2].isdecimal()):
            raise ValueError(f"sym must be a list such as n:3,t:0, but has {''.join(entry)}")
        return {name: int(number) for name, _, number in entries}

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        target, found = load_accelerator(self.target), list[tuple[str, Timeline]]()
        for function in functions(op):
            plan = unrolled_plan(function, target, self._symbols(), self.length)
            found.append((function.sym_name.data, Timeline(plan.runs, target)))
        if self.trace is not None:
            charts.write(self.trace, timeline.as_trace(found))
        if self.svg is not None:
            charts.write(
                self.svg, timeline.as_picture([(f"@{name}", each) for name, each in found])
            )
        summaries = [timeline.summary(*each) for each in found]
        tables = [timeline.as_table(each, target) for each in summaries]
        print(json.dumps(summaries, indent=2) if self.json else "\n".join(tables), file=sys.stderr)
