"""The option `freeze`: what depends only on a model's weights is computed once."""

import ctypes
import weakref
from collections.abc import Sequence
from operator import getitem
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from tiledialect.pytorch import private
from tiledialect.pytorch.nodes import base_of, root_of, sees_strides

# A result up to this size is kept even if it is larger than the weights that it is made from.
_SMALL_BYTES = 2**20
_SAMPLE_BYTES = 64


def _static_bytes(node: Node) -> int | None:
    """Returns None unless all its results are tensors of known sizes."""
    examples = private.leaves(node.meta.get("val"))
    if not all(isinstance(each, Tensor) and each.layout == torch.strided for each in examples):
        return None
    numbers = [n for each in examples for n in (*each.shape, *each.stride())]
    if not all(isinstance(each, int) for each in numbers):
        return None
    return sum(each.numel() * each.itemsize for each in examples)


def _is_pure(node: Node) -> bool:
    return node.target is getitem or (private.is_pure_op(node.target) and not sees_strides(node))


def _start_of(weight: Tensor) -> Any:
    """Returns a view of its first bytes, which is valid while the weight keeps its address."""
    room = weight.untyped_storage().nbytes() - weight.storage_offset() * weight.itemsize
    return (ctypes.c_char * min(max(int(room), 0), _SAMPLE_BYTES)).from_address(weight.data_ptr())


class _Entry(NamedTuple):
    state: tuple[list[int], list[int]]
    """These are the addresses of the weights, and the counts of their updates."""
    starts: list[Any]
    sample: bytes
    """PyTorch counts no update by a fused optimizer or a batch norm, but those show here."""
    tensors: list[Tensor]


class Freezer(torch.nn.Module):
    """Gives the frozen tensors for some weights, as the same objects while those stay as they are.

    Dynamo runs one graph for all instances of a module, so each set of weights has its own entry.
    """

    def __init__(self, folding: GraphModule) -> None:
        super().__init__()
        self.folding = folding
        self.entries: dict[tuple[int, ...], _Entry] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Freezer, (self.folding,)

    def __call__(self, *weights: Tensor) -> list[Tensor]:
        key = tuple(map(id, weights))
        state = list(map(Tensor.data_ptr, weights)), private.versions_of(weights)
        if (entry := self.entries.get(key)) is None:
            for weight in weights:
                weakref.finalize(weight, _forget, weakref.ref(self), key).atexit = False
        if entry is None or entry.state != state or entry.sample != b"".join(entry.starts):
            with torch.no_grad():
                tensors = [each.detach() for each in self.folding(*weights)]
            starts = list(map(_start_of, weights))
            entry = self.entries[key] = _Entry(state, starts, b"".join(starts), tensors)
        return entry.tensors


def _forget(owner: weakref.ref[Freezer], key: tuple[int, ...]) -> None:
    if (freezer := owner()) is not None:
        freezer.entries.pop(key, None)


class Freezing:
    """Replaces the weights of a graph, and the ops on them alone, by further inputs."""

    def __init__(self, module: GraphModule, positions: Sequence[int]) -> None:
        graph = module.graph
        inputs = graph.find_nodes(op="placeholder")
        written = {
            root_of(node.all_input_nodes[0])
            for node in graph.nodes
            if private.is_mutating_op(node.target)
        }
        # A result that shared memory with a frozen tensor would let the caller change it.
        self._unfrozen = written | set(map(root_of, graph.output_node().all_input_nodes))
        self._positions = [
            i
            for i in positions
            if inputs[i] not in self._unfrozen
            and _static_bytes(inputs[i])
            and inputs[i].meta["val"].is_cpu
        ]
        weights = [inputs[i] for i in self._positions]
        self._sources = self._weights_behind(graph, weights)
        kept = self._kept(graph)
        self._folding = _subgraph(module, weights, kept)
        self.inputs: list[Node] = []
        """These are the new inputs, which follow all others."""
        for node in kept:
            with graph.inserting_after((self.inputs or inputs)[-1]):
                self.inputs.append(new := graph.placeholder(f"frozen_{node.name}"))
            new.meta.update(val=node.meta["val"], is_frozen=True)
            node.replace_all_uses_with(new)
        for node in reversed(self._sources):
            if node.op == "call_function" and not node.users:
                graph.erase_node(node)

    def _weights_behind(self, graph: Graph, weights: list[Node]) -> dict[Node, frozenset[Node]]:
        """Has an entry for each node that is the same in all calls."""
        sources = {each: frozenset([each]) for each in weights}
        for node in graph.nodes:
            is_constant = node.op == "get_attr" or (node.op == "call_function" and _is_pure(node))
            if (
                is_constant
                and _static_bytes(node)
                and all(e in sources for e in node.all_input_nodes)
            ):
                sources[node] = frozenset[Node]().union(
                    *map(sources.__getitem__, node.all_input_nodes)
                )
        return sources

    def _is_worth_keeping(self, node: Node) -> bool:
        """A view costs nothing, and a mask or a dequantised weight is better computed than read."""
        weights = sum(_static_bytes(each) or 0 for each in self._sources[node])
        return (
            isinstance(node.meta["val"], Tensor)
            and base_of(node) is None
            and node not in self._unfrozen
            and weights > 0
            and (_static_bytes(node) or 0) <= max(weights, _SMALL_BYTES)
        )

    def _kept(self, graph: Graph) -> list[Node]:
        """Returns the last nodes that are worth keeping on each way from the weights."""
        kept, computed = list[Node](), set[Node]()
        for node in reversed(graph.nodes):
            if node not in self._sources:
                computed.add(node)
            elif computed.intersection(node.users):
                (kept.append if self._is_worth_keeping(node) else computed.add)(node)
        return kept[::-1]

    def finish(self, module: GraphModule) -> GraphModule:
        """Makes a graph that has the new inputs get them from the weights again."""
        if not self.inputs:
            return module
        graph, count = module.graph, len(self.inputs)
        inputs = graph.find_nodes(op="placeholder")
        module.add_module("freezer", Freezer(self._folding))
        with graph.inserting_before(inputs[-1].next):
            call = graph.call_module("freezer", tuple([inputs[i] for i in self._positions]))
            for position, node in enumerate(inputs[-count:]):
                node.replace_all_uses_with(graph.call_function(getitem, (call, position)))
                graph.erase_node(node)
        module.recompile()
        return module


def _subgraph(module: GraphModule, inputs: list[Node], outputs: list[Node]) -> GraphModule:
    needed = set(outputs)
    for node in reversed(module.graph.nodes):
        needed.update(node.all_input_nodes if node in needed else ())
    graph = Graph()
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node in module.graph.nodes:
        if node in needed and node not in copies:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta = {}
    graph.output([copies[each] for each in outputs])
    return GraphModule(module, graph)
