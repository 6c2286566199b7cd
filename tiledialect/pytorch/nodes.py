"""What the nodes of a graph of ATen ops are."""

from collections.abc import Iterable
from operator import getitem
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


def name_of(node: Node) -> str:
    """As in `add.Tensor`. An op from outside of ATen has its library in front, as in `my::op`."""
    if not private.is_op(node.target):
        return f"python::{getattr(node.target, '__name__', node.target)}"
    library, _, name = str(node.target).partition(".")
    return name if library in ("aten", "prims") else f"{library}::{name}"


def is_number(node: Node) -> bool:
    return type(node.meta.get("val")) in NUMBERS


def is_empty(node: Node) -> bool:
    example = node.meta.get("val")
    return isinstance(example, torch.Tensor) and 0 in map(private.known_size, example.shape)


def base_of(node: Node) -> Node | None:
    """The tensor whose memory it shares."""
    source: Any = node.args[0] if node.args else None
    if node.target is getitem:
        return source if base_of(source) else None
    return source if private.is_op(node.target) and node.target.is_view else None  # type: ignore[union-attr]


def root_of(node: Node) -> Node:
    return node if (base := base_of(node)) is None else root_of(base)


def may_see_strides(nodes: Iterable[Node]) -> bool:
    return any(name_of(node).startswith("as_strided") for node in nodes)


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
    return Layout(order, example.dtype, is_dense, None if is_dense else max(units, default=None))
