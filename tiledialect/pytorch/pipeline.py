"""From the imported IR of one part to machine code, or to Triton kernels."""

from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tiledialect.analysis.calls import entry_function
from tiledialect.backend.kernels.statements import Function
from tiledialect.backend.kernels.translation.builder import Builder
from tiledialect.backend.kernels.translation.function import translate
from tiledialect.backend.triton.builder import BlockBuilder
from tiledialect.backend.triton.module import Exported, exported
from tiledialect.diagnostics import collect
from tiledialect.passes.tile_pipeline import TilePipelinePass, stages_for
from tiledialect.pytorch.importing.modules import Imported
from tiledialect.pytorch.options import Options
from tiledialect.pytorch.progress import showing
from tiledialect.target.description import Target
from tiledialect.text import make_context, to_text

if TYPE_CHECKING:
    from tiledialect.backend.cpu.binary import Binary


def _schedule(
    module: ModuleOp, stages: list[ModulePass], dump: Path | None, title: str
) -> Path | None:
    """Returns the file that the tile IR was dumped to, if any."""
    with showing(f"scheduling {title}"), collect(remarks=bool(dump)) as remarks:
        for stage in stages:
            stage.apply(make_context(), module)
    if dump is None:
        return None
    dump.mkdir(parents=True, exist_ok=True)
    path = next(p for n in count() if not (p := dump / f"part-{n}.mlir").exists())
    path.write_text(to_text(module, locations=True), "utf-8")
    path.with_suffix(".txt").write_text("".join(f"{each}\n" for each in remarks), "utf-8")
    return path


def _translated(function: Imported, builder: type[Builder]) -> Function:
    strides = [each.strides for each in function.arguments]
    return translate(entry_function(function.module, None), strides, {}, builder)


def machine_code(function: Imported, frozen: int, options: Options, title: str) -> "Binary":
    """The last `frozen` arguments never change."""
    # It imports llvmlite, which a graph for a GPU does without.
    from tiledialect.backend.cpu.binary import Binary

    pipeline = TilePipelinePass(
        target="host", budget=options.budget, peak=options.peak, reassociate=options.reassociate
    )
    _schedule(function.module, pipeline.stages(), options.dump, title)
    with showing(f"compiling {title}"):
        count = len(function.arguments)
        return Binary.of(_translated(function, Builder), range(count - frozen, count))


def triton_kernels(function: Imported, options: Options, target: Target, title: str) -> Exported:
    stages = stages_for(target, reassociate=options.reassociate)
    dumped = _schedule(function.module, stages, options.dump, title)
    with showing(f"compiling {title}"):
        kernels = exported(_translated(function, BlockBuilder))
    if dumped:
        dumped.with_suffix(".py").write_text(kernels.text, "utf-8")
    return kernels
