"""What the nodes of a graph of ATen ops are."""

import re
from operator import getitem
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node

from tiledialect.pytorch import private
from tiledialect.pytorch.layouts import Layout

NUMBERS: dict[type, torch.dtype] = {
    **dict.fromkeys((int, torch.SymInt), torch.int64),
    **dict.fromkeys((float, torch.SymFloat), torch.float64),
    **dict.fromkeys((bool, torch.SymBool), torch.bool),
}
# For a size that depends on data. Dense strides have the same order at any size above 1.
_ANY_SIZE = 4096
TORCH_FOLDER = f"{Path(torch.__file__).parent}/"
_FRAME = re.compile(r'File "(.*)", line (\d+)')


def name_of(node: Node) -> str:
    """As in `add.Tensor`. An op from outside of ATen has its library in front, as in `my::op`."""
    if not private.is_op(node.target):
        return f"python::{getattr(node.target, '__name__', node.target)}"
    library, _, name = str(node.target).partition(".")
    return name if library == "aten" else f"{library}::{name}"


def line_of(node: Node) -> tuple[str, int]:
    """The innermost line that is not PyTorch's own. A line of 0 means that none is known."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "") or [("<graph>", 0)]
    file, line = ([each for each in frames if not each[0].startswith(TORCH_FOLDER)] or frames)[-1]
    return file, int(line)


def is_number(node: Node) -> bool:
    return type(node.meta.get("val")) in NUMBERS


def is_empty(node: Node) -> bool:
    example = node.meta.get("val")
    return isinstance(example, torch.Tensor) and 0 in map(private.known_size, example.shape)


def is_frozen(node: Node) -> bool:
    """Whether it is an input that stays the same from call to call."""
    return "is_frozen" in node.meta


def base_of(node: Node) -> Node | None:
    """The tensor whose memory it shares."""
    source: Any = node.args[0] if node.args else None
    if node.target is getitem:
        return source if base_of(source) else None
    return source if private.is_op(node.target) and node.target.is_view else None  # type: ignore[union-attr]


def root_of(node: Node) -> Node:
    while (base := base_of(node)) is not None:
        node = base
    return node


def sees_strides(node: Node) -> bool:
    return name_of(node).startswith("as_strided")


def _example(size: int | torch.SymInt) -> int:
    if isinstance(size, int):
        return size
    expr, hint = size.node.expr, size.node.hint
    return int(expr.xreplace(dict.fromkeys(expr.free_symbols, _ANY_SIZE)) if hint is None else hint)


def layout_of(example: torch.Tensor) -> Layout:
    """Asks nothing of symbols, since each question would be a guard."""
    strides, sizes = example.stride(), list(map(private.known_size, example.shape))
    long = [axis for axis, size in enumerate(sizes) if size != 1]
    by_stride = iter(sorted(long, key=lambda axis: -(_example(strides[axis]) or float("inf"))))
    order = tuple([next(by_stride) if axis in long else axis for axis in range(len(sizes))])
    step: Any = 1
    is_dense = True
    for axis in (axis for axis in reversed(order) if axis in long):
        is_dense = is_dense and private.surely(strides[axis] == step)
        step *= example.shape[axis]
    units = [i for i, axis in enumerate(order) if private.known_size(strides[axis]) == 1]
    shape = [str(size) if n is None else n for size, n in zip(example.shape, sizes, strict=True)]
    unit = None if is_dense else max(units, default=None)
    return Layout(order, example.dtype, is_dense, unit, tuple(shape))
