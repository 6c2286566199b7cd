"""`xdsl-opt -t triton`: the export of `tile-translate --export-triton`, as a target of xDSL."""

from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.target import Target

from tiledialect.backend.triton import export_triton


@dataclass(frozen=True)
class TritonTarget(Target):
    name = "triton"

    entry: str | None = None

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        output.write(export_triton(module, self.entry))
