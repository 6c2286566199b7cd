"""The back end of `torch.compile`. docs/pytorch.md has its manual."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from torch.fx import GraphModule

from tiledialect.limits import OBJECTS_PER_COLLECTION
from tiledialect.pytorch import private
from tiledialect.pytorch.compiler import compiled_graph
from tiledialect.pytorch.decompositions import decompositions, tracing_as_eager
from tiledialect.pytorch.fallbacks import UncompiledGraph, warn_of_ops
from tiledialect.pytorch.options import OptionError, Options
from tiledialect.pytorch.saving import CompiledGraph


@contextmanager
def _seldom_collected() -> Iterator[None]:
    """With PyTorch loaded, each full collection takes a tenth of a second, and IR brings many."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], OBJECTS_PER_COLLECTION))
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _may_fall_back(error: Exception, options: Options) -> bool:
    # PyTorch would not keep to a peak, and a graph that is not compiled cannot be saved.
    is_allowed = options.fallback and options.peak is None and not private.is_to_be_saved()
    return is_allowed and not isinstance(error, (OptionError, Warning, *private.DYNAMOS_ERRORS))


@_seldom_collected()
def compile_graph(
    graph: GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    if mode:
        raise OptionError(f"tiledialect has no modes; leave out mode={mode!r}")
    settings = Options.of(options or {})

    def forward(aten: GraphModule, examples: object) -> CompiledGraph:
        compiled, fallbacks = compiled_graph(aten, settings)
        if fallbacks:
            warn_of_ops(fallbacks)
        return CompiledGraph(compiled)

    @_seldom_collected()
    def backward(aten: GraphModule, examples: object) -> CompiledGraph:
        try:
            return forward(aten, examples)
        except Exception as error:
            if not _may_fall_back(error, settings):
                raise
            return CompiledGraph(UncompiledGraph(aten, error))

    try:
        with tracing_as_eager():
            return private.through_autograd(graph, inputs, forward, backward, decompositions())
    except Exception as error:
        if not _may_fall_back(error, settings):
            raise
        return UncompiledGraph(graph, error).forward
