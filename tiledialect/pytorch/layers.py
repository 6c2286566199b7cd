"""Finds the runs of ops that a graph repeats, so that a stack of layers is compiled once."""

from collections.abc import Hashable, Sequence
from operator import getitem
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.fx.node import map_arg

from tiledialect.pytorch import private
from tiledialect.pytorch.nodes import base_of, is_number, line_of, root_of

# Nothing is fused across the end of a layer, which costs about 2% of the time and a tensor or two.
# So only a deep stack is cut. A layer whose sizes vary takes twice as long to compile.
_FEWEST_LAYERS, _FEWEST_DYNAMIC_LAYERS = 16, 8
_FEWEST_OPS, _MOST_OPS = 12, 2048


def _described(example: Any) -> Hashable:
    if isinstance(example, torch.Tensor):
        return example.dtype, *map(
            _described, (*example.shape, *example.stride(), example.storage_offset())
        )
    return example.node.expr if hasattr(example, "node") else repr(example)


def described(node: Node) -> Hashable:
    """Describes what the node gives, in terms that are equal for equal layers."""
    return tuple(map(_described, private.leaves(node.meta.get("val"))))


def signature(node: Node) -> Hashable:
    """Describes the op, apart from the nodes that it reads."""
    arguments = repr(map_arg((node.args, node.kwargs), lambda _: "%"))
    return node.target, arguments, described(node), line_of(node)


def _longest_stack(kinds: Any, fewest: int) -> tuple[int, int, int]:
    """Returns the start, the end and the period of the stretch whose repeats have most ops."""
    best, saved = (0, 0, 1), 0
    for period in range(_FEWEST_OPS, min(len(kinds) // fewest, _MOST_OPS) + 1):
        breaks = np.flatnonzero(np.r_[True, kinds[period:] != kinds[:-period], True])
        longest = int(np.argmax(np.diff(breaks)))
        start, end = int(breaks[longest]), int(breaks[longest + 1]) - 1 + period
        count = (end - start) // period
        if count >= fewest and (count - 1) * period > saved:
            best, saved = (start, end, period), (count - 1) * period
    return best


def readers_of(node: Node) -> list[Node]:
    """The ops that read its elements, directly or through views."""
    found, pending = list[Node](), [node]
    for each in pending:
        for user in (user for user in each.users if not is_number(user)):
            (pending if base_of(user) is each else found).append(user)
    return found


def _first_cut(ops: Sequence[Node], start: int, end: int, period: int) -> int:
    """Layers meet where fewest tensors pass, best at one that several ops read, which is stored."""
    places = {node: place for place, node in enumerate(ops[start : start + 3 * period], start)}
    readers = {
        node: [places[each] for each in readers_of(node) if each in places] for node in places
    }

    def price(cut: int) -> tuple[int, ...]:
        passing = [n for n in ops[cut - period : cut] if max(readers[n], default=0) >= cut]
        unstored = sum(not readers[node][1:] for node in passing)
        return ops[cut].target is getitem, len(passing), unstored, -((end - cut) // period)

    return min(range(start + period, start + 2 * period), key=price) - period


def layers_in(nodes: Sequence[Node]) -> list[list[Node]]:
    """Returns the ops of each layer, without views. They follow each other among the nodes."""
    ops, numbers = [node for node in nodes if root_of(node) is node], dict[Hashable, int]()
    kinds = np.array([numbers.setdefault(signature(each), len(numbers)) for each in ops])
    is_dynamic = any(has_free_symbols(each.meta["val"]) for each in ops)
    fewest = _FEWEST_DYNAMIC_LAYERS if is_dynamic else _FEWEST_LAYERS
    layers, pending = [], [(0, len(ops))]
    for first, last in pending:
        start, end, period = _longest_stack(kinds[first:last], fewest)
        if end:
            start, end = first + start, first + end
            cuts = range(_first_cut(ops, start, end, period), end - period + 1, period)
            layers += [ops[cut : cut + period] for cut in cuts]
            pending += [(first, start), (end, last)]
    return [layer for layer in layers if _is_closed(layer)]


def _is_closed(layer: list[Node]) -> bool:
    """Only tensors can pass to and from a function, so an op must be with all its results."""
    inside = set(layer)
    return all(
        (node.args[0] in inside if node.target is getitem else True)
        and all(user in inside for user in node.users if user.target is getitem)
        for node in layer
    )
