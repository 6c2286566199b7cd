"""A compiled graph in the form that `torch.compile(...).aot_compile` saves and loads."""

from collections.abc import Sequence
from typing import Any, Self

from torch.nn import Module

from tiledialect.pytorch import private
from tiledialect.pytorch.cache import sources_digest


class CompiledGraph(private.OutputCode):
    def __init__(self, graph: Module) -> None:
        super().__init__()
        # The flag tells AOTAutograd to pass the inputs as one list.
        self._graph, self._boxed_call = graph, True

    def __call__(self, inputs: Sequence[Any]) -> Any:
        return self._graph.forward(*inputs)

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _loaded, (sources_digest(), private.graph_to_bytes(self._graph))

    def prepare_for_serialization(self) -> None:
        """Pickling leaves it as it is, so there is nothing to prepare."""

    def post_compile(self, *arguments: Any, **named: Any) -> None:
        """It is ready to run once it is unpickled."""


def _loaded(digest: str, graph: bytes) -> CompiledGraph:
    if digest != sources_digest():
        raise RuntimeError("another version of tiledialect saved this function; compile it again")
    return CompiledGraph(private.graph_from_bytes(graph))
