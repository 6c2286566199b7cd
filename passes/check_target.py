"""`--check-target`: fails unless each function fits a target."""

import sys
from dataclasses import dataclass
from math import inf

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tiledialect.analysis.calls import functions
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.diagnostics import Diagnostic, TileError, counted, report
from tiledialect.passes.kinds import Report
from tiledialect.target.check import check_target
from tiledialect.target.reading import load_accelerator


@dataclass(frozen=True)
class CheckTargetPass(Report):
    name = "check-target"

    target: str
    """Names a built-in target or a TOML file."""

    def __post_init__(self) -> None:
        load_accelerator(self.target)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        target, errors, count = load_accelerator(self.target), list[Diagnostic](), 0
        for function in functions(op):
            outcome = check_target(function, target)
            errors, count = errors + outcome.errors, count + outcome.faults
            if not outcome.faults:
                used = [
                    f"{name} {size:,} of {target.memories[name].size:,} bytes"
                    if target.memories[name].size < inf
                    else f"a workspace of {size:,} bytes in {name}"
                    for name, size in outcome.used_bytes.items()
                ]
                verdict = "fits" if outcome.has_addresses or not used else "has a placement on"
                listed = f": {', '.join(used)}" * bool(used)
                print(
                    f"@{function.sym_name.data} {verdict} {ascii(target.name)[1:-1]}{listed}",
                    file=sys.stderr,
                )
        if errors:
            for each in errors[:-1]:
                report(each)
            more = f" (and {counted(count - len(errors), 'more fault')})" * (count > len(errors))
            raise TileError(errors[-1].location, errors[-1].message + more)
