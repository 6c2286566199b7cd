"""The back end of `torch.compile`. docs/pytorch.md has its manual."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from tiledialect.pytorch import private
from tiledialect.pytorch.compiler import compiled_graph
from tiledialect.pytorch.cpython import long_running
from tiledialect.pytorch.decompositions import decompositions, tracing_as_eager
from tiledialect.pytorch.fallbacks import UncompiledGraph, warn_of_ops
from tiledialect.pytorch.options import OptionError, Options
from tiledialect.pytorch.saved_images import save_channels_last
from tiledialect.pytorch.saving import CompiledGraph


def _may_fall_back(error: Exception, options: Options) -> bool:
    # PyTorch would not keep to a peak, and a graph that is not compiled cannot be saved.
    is_allowed = options.fallback and options.peak is None and not private.is_to_be_saved()
    return is_allowed and not isinstance(error, (OptionError, Warning, *private.DYNAMOS_ERRORS))


@long_running
def compile_graph(
    graph: GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    if mode:
        raise OptionError(f"tiledialect has no modes; leave out mode={mode!r}")
    settings = Options.of(options or {})

    def forward(aten: GraphModule, examples: object, frozen: Sequence[int] = ()) -> CompiledGraph:
        compiled, fallbacks = compiled_graph(aten, settings, frozen)
        if fallbacks:
            warn_of_ops(fallbacks)
        return CompiledGraph(compiled)

    def inference(aten: GraphModule, examples: object) -> CompiledGraph:
        return forward(
            aten, examples, private.weight_positions(aten, inputs) if settings.freeze else ()
        )

    @long_running
    def backward(aten: GraphModule, examples: object) -> CompiledGraph:
        try:
            return forward(aten, examples)
        except Exception as error:
            if not _may_fall_back(error, settings):
                raise
            return CompiledGraph(UncompiledGraph(aten, error))

    try:
        with tracing_as_eager():
            return private.through_autograd(
                graph, inputs, inference, forward, backward, decompositions(), save_channels_last
            )
    except Exception as error:
        if not _may_fall_back(error, settings):
            raise
        return UncompiledGraph(graph, error).forward
