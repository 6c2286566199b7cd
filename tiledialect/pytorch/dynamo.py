"""The back end of `torch.compile`. docs/pytorch.md has its manual."""

import gc
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule

from tiledialect.limits import OBJECTS_PER_COLLECTION
from tiledialect.pytorch import cache, private
from tiledialect.pytorch.options import Options


class _Compiled(NamedTuple):
    graph: GraphModule
    fallbacks: list[str]


class _Shortcut(NamedTuple):
    """From Dynamo's graph to its compiled form, past AOTAutograd, whose tracing takes seconds."""

    key: str | None
    guards: str | None


def _run(compiled: _Compiled) -> Callable[..., Any]:
    if compiled.fallbacks:
        lines = "\n".join(compiled.fallbacks)
        warnings.warn(f"tiledialect leaves these ops to PyTorch:\n{lines}", stacklevel=1)
    return compiled.graph.forward


def _is_inference(inputs: Sequence[Any]) -> bool:
    tensors = [each for each in inputs if isinstance(each, torch.Tensor)]
    return (
        all(type(each) in (torch.Tensor, torch.nn.Parameter) for each in tensors)
        and not (torch.is_grad_enabled() and any(each.requires_grad for each in tensors))
        and not torch.is_autocast_enabled("cpu")
    )


@contextmanager
def _seldom_collected() -> Iterator[None]:
    """With PyTorch loaded, each full collection takes a tenth of a second, and IR brings many."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], OBJECTS_PER_COLLECTION))
    try:
        yield
    finally:
        gc.set_threshold(*before)


@_seldom_collected()
def compile_graph(
    graph: GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    if mode:
        raise ValueError(f"tiledialect has no modes; leave out mode={mode!r}")
    settings = Options.of(options or {})
    outer = cache.key_of("dynamo", graph, settings) if _is_inference(inputs) else None
    if (shortcut := cache.load(outer)) and (compiled := cache.load(shortcut.key)):
        if private.assume(graph, shortcut.guards):
            return private.untraced(_run(compiled))
    plain: list[str | None] = []

    @_seldom_collected()
    def compile_aten(aten: GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
        if (compiled := cache.load(key := cache.key_of("aten", aten, settings))) is None:
            # The compiler takes a second to import, which a cached graph is spared.
            from tiledialect.pytorch.compiler import compiled_graph

            cache.store(key, compiled := _Compiled(*compiled_graph(aten, settings)))
        if outer and key and len(examples) == len(inputs) and private.needs_no_wrapper():
            plain.append(key)
        return private.boxed(_run(compiled))

    function: Callable[..., Any] = private.through_autograd(graph, inputs, compile_aten)
    if plain:
        cache.store(outer, _Shortcut(plain[0], private.guards_of(graph)))
    return function
