"""From a graph of ATen ops to one that calls compiled parts."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from itertools import count
from pathlib import Path

from torch.fx import GraphModule, Node
from xdsl.dialects.builtin import ModuleOp

from tiledialect.backend.binary import Binary
from tiledialect.backend.executable import Executable
from tiledialect.backend.translation.function import translate
from tiledialect.diagnostics import Diagnostic, TileError, collect
from tiledialect.interpreter.run import entry_function
from tiledialect.passes.canonicalize import SafeCanonicalizePass
from tiledialect.passes.cse import MergeFreeOpsPass
from tiledialect.passes.tile_pipeline import FormRegionsFor
from tiledialect.pytorch.importing.graphs import Imported, location_of
from tiledialect.pytorch.options import Options
from tiledialect.pytorch.partition import Partition, Stage, joined
from tiledialect.pytorch.parts import Part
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


def _dump(folder: Path, module: ModuleOp, remarks: list[Diagnostic]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    path = next(p for n in count() if not (p := folder / f"part-{n}.mlir").exists())
    path.write_text(to_text(module, locations=True), "utf-8")
    path.with_suffix(".txt").write_text("".join(f"{each}\n" for each in remarks), "utf-8")


def _compiled(function: Imported, options: Options, title: str) -> Part:
    module, machine = function.module, Machine.of(load_target("host"))
    # Taken to be as large as other sizes that vary, an image would get tiles of a few channels.
    images = tuple(function.image_sizes.items()) if options.peak is None else ()
    machine = machine._replace(varies_steps=True, typical_sizes=images)
    regions = FormRegionsFor(
        options.budget or machine.budget, options.peak, options.reassociate, rates=machine
    )
    with _showing(f"scheduling {title}"), collect(remarks=bool(options.dump)) as remarks:
        for stage in (regions, SafeCanonicalizePass(), MergeFreeOpsPass()):
            stage.apply(make_context(), module)
    if options.dump:
        _dump(options.dump, module, remarks)
    with _showing(f"compiling {title}"):
        strides = [each.strides for each in function.arguments]
        binary = Binary.of(translate(entry_function(module, None), strides, {}, has_holes=False))
    return Part(Executable(binary), function.arguments, function.results)


def _compiled_graph(graph: GraphModule, options: Options) -> tuple[GraphModule, list[str]]:
    with _showing(f"reading {len(graph.graph.nodes):,} ops"):
        graph = GraphModule(graph, deepcopy(graph.graph))
        update_in_place(graph.graph)
        partition = Partition(graph.graph)
    if (fallbacks := fallbacks_of(partition.refused)) and not options.fallback:
        raise refusing(fallbacks)
    functions = {i: stage.function for i, stage in enumerate(partition.stages) if stage.function}
    parts = {
        position: _compiled(function, options, f"part {number} of {len(functions)}")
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
