"""From a graph of ATen ops to one that calls compiled parts."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING

from torch.fx import GraphModule
from torch.nn import Module

from tiledialect.analysis.calls import entry_function
from tiledialect.analysis.walks import all_ops
from tiledialect.diagnostics import location_of
from tiledialect.pytorch.cache import cached
from tiledialect.pytorch.fallbacks import fallbacks_of, refusing
from tiledialect.pytorch.freezing import Freezing
from tiledialect.pytorch.gpu import Gpu, TritonPart, gpu_for
from tiledialect.pytorch.importing.modules import Imported
from tiledialect.pytorch.nodes import is_frozen
from tiledialect.pytorch.options import Options
from tiledialect.pytorch.partition import Partition, joined
from tiledialect.pytorch.progress import showing
from tiledialect.pytorch.updates import update_in_place
from tiledialect.target.host import host_figures
from tiledialect.text import to_text

if TYPE_CHECKING:
    from tiledialect.backend.cpu.binary import Binary


def _binary(function: Imported, frozen: int, options: Options, title: str) -> "Binary":
    from tiledialect.backend.cpu.processor import Processor

    def compile_part() -> "Binary":
        # The scheduler takes a while to import, which a process with a warm cache is spared.
        from tiledialect.pytorch.pipeline import machine_code

        return machine_code(function, frozen, options, title)

    machine = Processor.host(), host_figures()
    if options.dump:
        return compile_part()
    # Machine code has no names, and without them equal layers have equal keys.
    for argument in entry_function(function.module, None).args:
        argument.name_hint = None
    # The printer takes far longer to spell each op's file than all the rest.
    program = to_text(function.module), list(map(location_of, all_ops(function.module)))
    strides = [each.strides for each in function.arguments]
    settings = options.budget, options.peak, options.reassociate
    return cached((program, strides, frozen, settings, machine), compile_part)


def _compiled(
    function: Imported, frozen: int, options: Options, gpu: Gpu | None, title: str
) -> Module:
    file, line, _ = location_of(function.module)
    name = f"tiledialect {title}" + (f" ({Path(file).name}:{line})" if line else "")
    if gpu is None:
        # It imports llvmlite, which a graph for a GPU does without.
        from tiledialect.pytorch.parts import Part

        binary = _binary(function, frozen, options, title)
        return Part(name, binary, function.arguments, function.results, frozen)
    from tiledialect.pytorch.pipeline import triton_kernels

    # Triton keeps the machine code of these kernels in its own cache.
    kernels = triton_kernels(function, options, gpu.target, title)
    return TritonPart(name, kernels, gpu.device, function.arguments, function.results)


def compiled_graph(
    graph: GraphModule, options: Options, weights: Sequence[int] = ()
) -> tuple[GraphModule, list[str]]:
    """Freezes the inputs at `weights`. Also returns a line for each kind of op left to PyTorch."""
    gpu = gpu_for(graph, options)
    with showing(f"reading {len(graph.graph.nodes):,} ops"):
        graph = GraphModule(graph, deepcopy(graph.graph))
        update_in_place(graph.graph)
        freezing = Freezing(graph, weights) if weights else None
        partition = Partition(graph.graph, gpu, options)
    if (fallbacks := fallbacks_of(partition.refused)) and not options.fallback:
        raise refusing(fallbacks)
    functions = {i: stage.function for i, stage in enumerate(partition.stages) if stage.function}
    parts = {}
    for number, (position, function) in enumerate(functions.items(), 1):
        count = sum(map(is_frozen, partition.stages[position].inputs))
        title = f"part {number} of {len(functions)}"
        parts[position] = _compiled(function, count, options, gpu, title)
    whole = joined(graph, partition.stages, parts)
    return freezing.finish(whole) if freezing else whole, fallbacks
