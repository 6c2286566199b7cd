"""Says so where an exact split multiplies the ops or the bytes copied, and what would avoid it."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod

from xdsl.ir import Operation, SSAValue

from tiledialect.geometry import Shape
from tiledialect.geometry.groups import Grid, smallest_groups
from tiledialect.ops import AssembleOp, MoveOp, ViewOp, assemble_chain
from tiledialect.passes.splitting.report import Report
from tiledialect.passes.splitting.rewrites import Rewrite
from tiledialect.passes.splitting.steps import Step
from tiledialect.tensors import bytes_of, element_of, static_shape

_MULTIPLIED = 2
# A handful of ops is no cost, whatever the factor.
_FEW_OPS = 64


def _grid(tensor: SSAValue, tiles: Sequence[SSAValue]) -> Grid:
    """Takes the usual tile, which ragged edges only make smaller."""
    shape = static_shape(tensor) or ()
    usual = map(max, zip(*[static_shape(tile) or shape for tile in tiles], strict=True))
    return Grid(shape, tuple(map(min, usual, shape)))


def _better_tiling(written: Grid, read: Grid) -> str | None:
    """The smaller of the two tiles that take whole tiles of the other side."""
    options: list[tuple[Shape, str]] = []
    for name, kept, changed in (("consumer", written, read), ("producer", read, written)):
        block = smallest_groups(kept, Grid(changed.shape, (1,) * len(changed.shape)))[1]
        options += [(block, name)] if block != changed.shape else []
    if not options:
        return None
    tile, name = min(options, key=lambda option: prod(option[0]))
    return f"{name} tiles of {list(tile)} would need no cut"


def explain_growth(reports: Iterable[Report], rewrites: Mapping[MoveOp, Rewrite]) -> None:
    planned: dict[Operation, dict[Step, None]] = {}
    for rewrite in (each for each in rewrites.values() if each.frees):
        steps = planned.setdefault(rewrite.frees[0], {})
        steps.update(dict.fromkeys(rewrite.source.planned_ops(steps)))
    for report in (each for each in reports if each.op in planned):
        source, result, steps = report.op.operands[0], report.op.result, planned[report.op]
        tiles = [write.tile for write in assemble_chain(source)[1]]
        views = [use.operation.result for use in result.uses if isinstance(use.operation, ViewOp)]
        if (
            len(steps) < _FEW_OPS
            or not tiles
            or not views
            or not all(map(static_shape, (source, result, *tiles, *views)))
        ):
            continue
        writes = [step for step in steps if step.kind is AssembleOp]
        ops = len(steps) / (len(tiles) + len(views) + 1)
        before = sum(bytes_of(prod(static_shape(tile) or ()), element_of(tile)) for tile in tiles)
        copied = sum(step.operands[0].bytes for step in writes) / max(before, 1)
        if max(ops, copied) >= _MULTIPLIED:
            runs = (
                f", in runs as short as {min(step.run_bytes for step in writes)} bytes"
                if writes
                else ""
            )
            report.notes.append(
                f"that takes {ops:.1f} times the ops and copies {copied:.1f} times the bytes{runs}"
            )
            report.notes += filter(
                None, [_better_tiling(_grid(source, tiles), _grid(result, views))]
            )
