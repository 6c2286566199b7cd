"""Keeps the images that a backward pass needs with their channels innermost.

They lie so between convolutions, in both passes. Saving them in PyTorch's order would transpose
each of them twice.
"""

from functools import partial
from operator import is_not
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tiledialect.pytorch.importing.convolutions import LEAST_FILTERS
from tiledialect.pytorch.nodes import base_of, layout_of, name_of

_clone = torch.ops.aten.clone.default


def _images(module: GraphModule) -> set[Node]:
    """The results of convolutions, and the images that are made from them."""
    found = set[Node]()
    for node in module.graph.nodes:
        follows = name_of(node) == "convolution.default" or found.intersection(node.all_input_nodes)
        example = node.meta.get("val")
        if follows and (isinstance(example, tuple | list) or _is_image(example)):
            found.add(node)
    return found


def _is_image(example: Any) -> bool:
    if not (isinstance(example, torch.Tensor) and example.is_cpu and example.ndim == 4):
        return False
    sizes = example.shape[1:]
    is_static = all(isinstance(each, int) for each in sizes)
    return is_static and sizes[0] >= LEAST_FILTERS and sizes[1:] != (1, 1)


def _copied(node: Node, before: Node, layout: torch.memory_format) -> Node:
    with node.graph.inserting_before(before):
        copy = node.graph.call_function(_clone, (node,), {"memory_format": layout})
    example = node.meta["val"]
    with example.fake_mode:
        copy.meta.update(node.meta, val=example.clone(memory_format=layout))
    return copy


def save_channels_last(forward: GraphModule, backward: GraphModule, results: int) -> None:
    """The first `results` outputs of the forward graph are the user's, and the others are saved."""
    end, images = forward.graph.output_node(), _images(forward)
    outputs: list[Any] = list(end.args[0])  # type: ignore[arg-type]
    saved = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
    for position, node in enumerate(outputs[results:], results):
        is_own = node in images and node.name in saved and outputs.count(node) == 1
        if is_own and base_of(node) is None and layout_of(node.meta["val"]).is_row_major:
            outputs[position] = _copied(node, end, torch.channels_last)
            given = saved[node.name]
            # An op that runs in PyTorch still gets the strides with which it was traced.
            restored = _copied(given, list(saved.values())[-1].next, torch.contiguous_format)
            given.replace_all_uses_with(restored, partial(is_not, restored))
            given.meta["val"] = outputs[position].meta["val"]
    end.args = (tuple(outputs),)
    forward.recompile()
    backward.recompile()
