"""From a graph of ATen ops to one that calls compiled parts."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from itertools import count
from pathlib import Path

from torch.fx import GraphModule, Node
from torch.nn import Module
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tiledialect.backend.translation.builder import Builder
from tiledialect.backend.translation.function import translate
from tiledialect.backend.triton.builder import BlockBuilder
from tiledialect.backend.triton.module import exported
from tiledialect.diagnostics import Diagnostic, TileError, collect
from tiledialect.interpreter.run import entry_function
from tiledialect.passes.canonicalize import SafeCanonicalizePass
from tiledialect.passes.cse import MergeFreeOpsPass
from tiledialect.passes.plan_for_gpu import PlanForGpu
from tiledialect.passes.tile_pipeline import FormRegionsFor
from tiledialect.pytorch.gpu import Gpu, TritonPart, gpu_for
from tiledialect.pytorch.importing.graphs import Imported, location_of
from tiledialect.pytorch.options import Options
from tiledialect.pytorch.partition import Partition, Stage, joined
from tiledialect.pytorch.updates import update_in_place
from tiledialect.schedule.cost import Machine
from tiledialect.symbolic.expr import ExprError
from tiledialect.target.reading import load_target
from tiledialect.text import make_context, to_text


@contextmanager
def _showing(step: str) -> Iterator[None]:
    is_watched = sys.stderr is not None and sys.stderr.isatty()
    if is_watched:
        print(f"tiledialect: {step} ...", end="", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        if is_watched:
            print("\r\033[K", end="", file=sys.stderr, flush=True)


def fallbacks_of(refused: Mapping[Node, str]) -> list[str]:
    """One line for each kind of op, at its first place."""
    lines: dict[tuple[object, str], str] = {}
    for node, reason in refused.items():
        place = location_of(node)
        line = f"{place.filename.data}:{place.line.data}: {node.target}: {reason}"
        lines.setdefault((node.target, reason), line)
    return list(lines.values())


def refusing(fallbacks: list[str]) -> NotImplementedError:
    return NotImplementedError("\n".join(["tiledialect cannot compile these ops:", *fallbacks]))


def _dump(folder: Path, module: ModuleOp, remarks: list[Diagnostic]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = next(p for n in count() if not (p := folder / f"part-{n}.mlir").exists())
    path.write_text(to_text(module, locations=True), "utf-8")
    path.with_suffix(".txt").write_text("".join(f"{each}\n" for each in remarks), "utf-8")
    return path


def _regions_for_cpu(function: Imported, options: Options) -> ModulePass:
    # Taken to be as large as other sizes that vary, an image would get tiles of a few channels.
    images = tuple(function.image_sizes.items()) if options.peak is None else ()
    machine = Machine.of(load_target("host"))._replace(varies_steps=True, typical_sizes=images)
    budget = options.budget or machine.budget
    return FormRegionsFor(budget, options.peak, options.reassociate, rates=machine)


def _compiled(function: Imported, options: Options, gpu: Gpu | None, title: str) -> Module:
    module, strides = function.module, [each.strides for each in function.arguments]
    regions = (
        PlanForGpu(gpu.target, options.reassociate) if gpu else _regions_for_cpu(function, options)
    )
    with _showing(f"scheduling {title}"), collect(remarks=bool(options.dump)) as remarks:
        for stage in (regions, SafeCanonicalizePass(), MergeFreeOpsPass()):
            stage.apply(make_context(), module)
    dumped = _dump(options.dump, module, remarks) if options.dump else None
    with _showing(f"compiling {title}"):
        builder = BlockBuilder if gpu else Builder
        translated = translate(entry_function(module, None), strides, {}, False, builder)
        if gpu is None:
            # It imports llvmlite, which a graph for a GPU does without.
            from tiledialect.pytorch.parts import Part

            return Part(translated, function.arguments, function.results)
        kernels = exported(translated)
        if dumped:
            dumped.with_suffix(".py").write_text(kernels.text, "utf-8")
        return TritonPart(kernels, gpu.device, function.arguments, function.results)


def _compiled_graph(graph: GraphModule, options: Options) -> tuple[GraphModule, list[str]]:
    gpu = gpu_for(graph, options)
    with _showing(f"reading {len(graph.graph.nodes):,} ops"):
        graph = GraphModule(graph, deepcopy(graph.graph))
        update_in_place(graph.graph)
        partition = Partition(graph.graph, gpu)
    if (fallbacks := fallbacks_of(partition.refused)) and not options.fallback:
        raise refusing(fallbacks)
    functions = {i: stage.function for i, stage in enumerate(partition.stages) if stage.function}
    parts = {
        position: _compiled(function, options, gpu, f"part {number} of {len(functions)}")
        for number, (position, function) in enumerate(functions.items(), 1)
    }
    return joined(graph, partition.stages, parts), fallbacks


def compiled_graph(graph: GraphModule, options: Options) -> tuple[GraphModule, list[str]]:
    """With a line for each kind of op that is left to PyTorch."""
    try:
        return _compiled_graph(graph, options)
    except (TileError, ExprError) as error:
        # PyTorch would not keep to a peak.
        if not options.fallback or options.peak is not None:
            raise
        return joined(graph, [Stage([], [], None, list(graph.graph.nodes)[:-1])], {}), [
            f"all of a graph, since {error}"
        ]
