"""What the user is told of the ops, or the whole graphs, that run in PyTorch."""

import re
import traceback
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch.fx import GraphModule, Node
from torch.nn import Module

from tiledialect.diagnostics import TileError
from tiledialect.pytorch.nodes import TORCH_FOLDER, line_of


def _module_of(node: Node) -> str | None:
    """The innermost module that runs the op, as in `Dropout 'layers.1'`."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    if not stack:
        return None
    path, kind = list(stack.values())[-1]
    # Dynamo spells a path as Python code, which begins with the outermost module: L['self'].
    names = [each for each in re.findall(r"\w+", path) if each not in ("getattr", "_modules")]
    inner = ".".join(names[2 if names[0] in "LG" else 1 :]) if names else ""
    kind = getattr(kind, "__name__", None) or str(kind).rpartition(".")[2]
    return f"{kind} '{inner}'" if inner else kind


def _place_of(node: Node) -> str:
    file, line = line_of(node)
    is_users = line and not file.startswith(TORCH_FOLDER)
    return (None if is_users else _module_of(node)) or (f"{file}:{line}" if line else "the model")


def fallbacks_of(refused: Mapping[Node, str]) -> list[str]:
    """One line for each kind of op, at its first place."""
    lines: dict[tuple[object, str], str] = {}
    for node, reason in refused.items():
        lines.setdefault((node.target, reason), f"{_place_of(node)}: {node.target}: {reason}")
    return list(lines.values())


def refusing(fallbacks: list[str]) -> NotImplementedError:
    return NotImplementedError("\n".join(["tiledialect cannot compile these ops:", *fallbacks]))


def _leaving(fallbacks: list[str]) -> str:
    return "\n".join(["tiledialect leaves these ops to PyTorch:", *fallbacks])


def warn_of_ops(fallbacks: list[str]) -> None:
    warnings.warn(_leaving(fallbacks), stacklevel=1)


def _explained(error: Exception) -> str:
    """A TileError names a limit that is known. Any other error is a fault of ours."""
    if isinstance(error, TileError):
        _, location, message = error.diagnostic
        place = f"{location}: " if location.line else ""
        return _leaving([f"all of a graph, since {place}{message}"])
    frame = traceback.extract_tb(error.__traceback__)[-1]
    summary = str(error).strip().partition("\n")[0]
    return (
        f"tiledialect failed inside, so a whole graph runs in PyTorch: {type(error).__name__} at "
        f"{Path(frame.filename).name}:{frame.lineno}: {summary}\n"
        'Please report this, with the traceback that options={"fallback": False} gives.'
    )


class UncompiledGraph(Module):
    """It warns after its first run. If that fails too, the fault lay in the graph, not with us."""

    def __init__(self, graph: GraphModule, error: Exception) -> None:
        super().__init__()
        self._graph, self._pending = graph, [_explained(error)]

    def forward(self, *inputs: Any) -> Any:
        results = self._graph.forward(*inputs)
        while self._pending:
            warnings.warn(self._pending.pop(), stacklevel=1)
        return results
