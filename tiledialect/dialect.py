"""The dialect itself."""

from xdsl.ir import Dialect

from tiledialect.attributes import DimsAttr, MemAttr, WaitsAttr
from tiledialect.compute_ops import COMPUTE_OPS
from tiledialect.ops import AssembleOp, CopyOutOp, OpaqueOp, ParallelAssembleOp, ReshapeOp, ViewOp

Tile = Dialect(
    "tile",
    [AssembleOp, ParallelAssembleOp, ViewOp, ReshapeOp, CopyOutOp, OpaqueOp, *COMPUTE_OPS],
    [DimsAttr, MemAttr, WaitsAttr],
)
