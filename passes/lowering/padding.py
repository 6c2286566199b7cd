"""Refuses a reduction that would add padding to data: upstream has no undefined elements."""

from xdsl.dialects.builtin import ModuleOp

from tiledialect.analysis.calls import entry_points
from tiledialect.analysis.symbols import stated_dims
from tiledialect.analysis.walks import all_ops
from tiledialect.checker.padding import find_mixing
from tiledialect.diagnostics import TileError
from tiledialect.interfaces import name_of

_ADVICE = "reduce a tile.view of the valid part, or assemble the data into a filled tensor first"


def check_padding_stays_out(module: ModuleOp) -> None:
    if not any(op.name.startswith("tile.") or stated_dims(op) for op in all_ops(module)):
        return
    for op, problem in filter(None, map(find_mixing, entry_points(module))):
        raise TileError.at(op, f"'{name_of(op)}' op: {problem}; {_ADVICE}")
