"""`xdsl-opt -f tile`: the reader of `tile-opt`, as a front end of xDSL."""

from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.linalg.ops import GenericOp
from xdsl.ir import Operation
from xdsl.utils.exceptions import DiagnosticException
from xdsl.utils.frontend import Frontend

from tiledialect.analysis.walks import all_ops
from tiledialect.tensors import is_tensor
from tiledialect.text import parse
from tiledialect.tools.cli import decoded
from tiledialect.upstream.ops import as_in_mlir


@dataclass(frozen=True)
class TileFrontend(Frontend):
    name = "tile"

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        module = parse(decoded(input.read(), input_name), input_name, ctx)
        for op in filter(_is_misjudged, all_ops(module)):
            op.__class__ = as_in_mlir(type(op))
        return module


def _is_misjudged(op: Operation) -> bool:
    """Whether xDSL's own class for an op of MLIR would refuse it, or print it as another op."""
    if not type(op).__module__.startswith("xdsl."):
        return False
    if isinstance(op, arith.SelectOp):
        return is_tensor(op.cond)
    if "indexing_maps" in op.properties and not isinstance(op, GenericOp):
        return True
    try:
        op.verify_()
    except (DiagnosticException, AssertionError, ValueError):
        return True
    return False
