"""`--infer-valid-shapes`: states the valid shape on every view, reshape and assemble."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import prod

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from tiledialect.analysis.admissible import Extents, fits_of, symbol_ranges
from tiledialect.analysis.calls import enclosing_function
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.diagnostics import remark, warn
from tiledialect.geometry import Box, Shape
from tiledialect.geometry.strided import TooIntricate, region_of, reshape_region, restrict
from tiledialect.geometry.valid import may_cover_padding
from tiledialect.limits import MAX_VALID_SYMBOLS
from tiledialect.ops import AssembleOp, MoveOp, ReshapeOp
from tiledialect.symbolic.algebra import Simplifier
from tiledialect.symbolic.expr import Dim, Dims, can_state, constants, format_dims
from tiledialect.tensors import resized, shape_of, static_shape


@dataclass(frozen=True)
class InferValidShapesPass(ModulePass):
    name = "infer-valid-shapes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        valids = ValidShapes(MAX_VALID_SYMBOLS)
        extents = Extents(valids)

        @cache
        def simplifier(function: FuncOp | None) -> Callable[[Dim], Dim]:
            fits = [] if function is None else fits_of(function, valids)
            return Simplifier(symbol_ranges(fits), fits)

        def simplified(valid: Dims, move: MoveOp) -> Dims:
            if constants(valid) is not None:
                return valid
            return tuple(map(simplifier(enclosing_function(move)), valid))

        inferred = {}
        for move in all_ops(op):
            if not isinstance(move, MoveOp):
                continue
            valid = valids.written(move) if isinstance(move, AssembleOp) else valids[move.result]
            valid = simplified(valid, move)
            if not can_state(valid) and move.stated_valid is not None:
                continue
            if shape_of(move.result) is None or not can_state(valid):
                reason = "it follows from a `?` axis or an unknown rank, or is past the limits"
                remark(move, f"the valid shape is not stated: {reason}")
                continue
            inferred[move] = valid
            if isinstance(move, ReshapeOp) and move.stated_valid is None:
                _warn_of_padding(move, simplified(valids[move.source], move), valid)
            elif isinstance(move, ReshapeOp):
                _warn_of_lost_data(move, extents[move.source], extents[move.result])
        for move, valid in inferred.items():
            offset = None if isinstance(move, ReshapeOp) else move.offsets
            move.restate(move.tensors, offset, valid, move.stated_size)


def _warn_of_padding(op: ReshapeOp, held: Dims, derived: Dims) -> None:
    source, result = static_shape(op.source), static_shape(op.result)
    if source is not None and result is not None and may_cover_padding(held, source, result):
        warn(
            op,
            f"the derived valid shape {format_dims(derived)} may cover padding: "
            f"the valid part {format_dims(held)} of {list(source)} is no box in {list(result)}",
        )


def _warn_of_lost_data(op: ReshapeOp, held: Shape | None, stated: Shape | None) -> None:
    """A reshape moves padding as it does data, so a stated valid shape compacts nothing."""
    source, result = static_shape(op.source), static_shape(op.result)
    if not (source and result and held and stated) or 0 in held + stated:
        return
    try:
        data = reshape_region(region_of(Box.whole(held)), source, result)
    except TooIntricate:
        return
    kept = sum(prod(run.length for run in part) for part in restrict(data, Box.whole(stated)))
    if kept < min(prod(held), prod(stated)):
        warn(
            op,
            f"valid {format_dims(op.stated_valid or ())} covers no data in part "
            f"({prod(stated) - kept} of "
            f"{prod(stated)} elements), and drops data ({prod(held) - kept} of {prod(held)}); to "
            f"compact the data, first take a tile.view at {[0] * len(source)} of "
            f"{resized(op.source, held)}, and reshape that",
        )
