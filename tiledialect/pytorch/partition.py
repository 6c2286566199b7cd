"""Divides a graph into parts that we compile, and the ops that PyTorch runs between them."""

from collections.abc import Callable, Iterable, Mapping
from operator import getitem
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import Graph, GraphModule, Node

from tiledialect.pytorch import private
from tiledialect.pytorch.gpu import Gpu
from tiledialect.pytorch.importing.builder import Purpose
from tiledialect.pytorch.importing.graphs import refusal
from tiledialect.pytorch.importing.modules import Imported, imported
from tiledialect.pytorch.layers import layers_in
from tiledialect.pytorch.nodes import (
    base_of,
    is_empty,
    is_frozen,
    is_number,
    layout_of,
    name_of,
    root_of,
    sees_strides,
)
from tiledialect.pytorch.options import Options

_aten = torch.ops.aten
# Checks that the graph makes of itself. They are no work, so they need no warning.
_CHECKS = "_assert", "sym_constrain_range", "_local_scalar_dense"
_LARGEST_FACTOR = 2**16


class Stage(NamedTuple):
    """A compiled part, and the ops that PyTorch runs after it."""

    inputs: list[Node]
    outputs: list[Node]
    function: Imported | None
    others: list[Node]


def _seen_storages(nodes: list[Node]) -> set[Node]:
    """The ops whose storage holds more than their elements, where `as_strided` could read that.

    A compiled part gives only the elements. A scatter keeps all the storage of the tensor that it
    updates, and for an input, PyTorch does not guard how much of that there is.
    """
    if not (readers := list(filter(sees_strides, nodes))):
        return set()
    found = set[Node]()
    for node in (each for each in nodes if not base_of(each)):
        examples = [e for e in private.leaves(node.meta.get("val")) if isinstance(e, torch.Tensor)]
        if not all(e.layout == torch.strided and layout_of(e).is_dense for e in examples):
            found.add(node)
    for reader in readers:
        node, updates = root_of(reader.all_input_nodes[0]), list[Node]()
        while name_of(node).endswith("_scatter.default") or node.target is _aten.copy.default:
            updates.append(node)
            node = root_of(updated := node.all_input_nodes[0])
            if node.op == "placeholder" or node is not updated:
                found.update(updates)
    return found


def _sizes_of(nodes: Iterable[Node]) -> set[sympy.Expr]:
    examples = private.leaves([node.meta["val"] for node in nodes])
    sizes = [size for example in examples for size in getattr(example, "shape", ())]
    return {size.node.expr for size in sizes if isinstance(size, torch.SymInt)}


def _is_small(expr: sympy.Expr, axes: set[sympy.Expr]) -> bool:
    """Whether i64 surely computes it as Python does. Any other integer is computed by Python."""
    products = [
        each for each in expr.atoms(sympy.Mul) if not each.args[0].is_Number or each.args[2:]
    ]
    return (
        expr.free_symbols <= axes
        and not (products or expr.has(sympy.Pow, sympy.Float))
        and all(abs(number) < _LARGEST_FACTOR for number in expr.atoms(sympy.Integer))
    )


class Partition:
    def __init__(self, graph: Graph, gpu: Gpu | None, options: Options) -> None:
        """Frozen inputs come last among the arguments of each part."""
        self._gpu, self._options = gpu, options
        self._nodes = [node for node in graph.nodes if node.op == "call_function"]
        self._places = {node: place for place, node in enumerate(graph.nodes)}
        self._end = graph.output_node()
        self._symbols = {
            node.meta["val"].node.expr: node
            for node in reversed(graph.nodes)
            if isinstance(node.meta.get("val"), torch.SymInt)
        }
        self.refused: dict[Node, str] = {}
        """The ops that run in PyTorch, though they are work, each with the reason."""
        seen = _seen_storages(self._nodes)
        for node in self._nodes:
            if node.target is getitem or self._is_bookkeeping(node) or self._is_pure_number(node):
                continue
            if reason := gpu.refusal(node) if gpu else refusal(node):
                self.refused[node] = reason
            elif node in seen:
                self.refused[node] = "the graph may depend on the storage around its elements"
        while (stages := self._divided()) is None:
            pass
        self.stages: list[Stage] = stages

    @staticmethod
    def _updates(node: Node) -> bool:
        return node.target is _aten.copy_.default or "is_update" in node.meta

    def _is_bookkeeping(self, node: Node) -> bool:
        is_on_host = self._gpu is not None and self._gpu.is_host_number(node)
        return self._updates(node) or name_of(node).startswith(_CHECKS) or is_on_host

    @staticmethod
    def _is_pure_number(node: Node) -> bool:
        """A size, or a tensor without elements."""
        is_size = not private.is_op(node.target) or name_of(node).startswith("sym_")
        return (is_number(node) and is_size) or (is_empty(node) and node.target is not getitem)

    def _is_pytorchs(self, node: Node) -> bool:
        if node.target is getitem:
            return self._is_pytorchs(node.args[0])  # type: ignore[arg-type]
        return node in self.refused or self._is_bookkeeping(node)

    def _is_free(self, node: Node) -> bool:
        """Whether either side makes it when it needs it. So a view that leaves stays a view."""
        if node.op != "call_function" or self._is_pytorchs(node):
            return False
        return base_of(node) is not None or self._is_pure_number(node)

    def _levels(self) -> dict[Node, int]:
        """The first part that can use each. PyTorch's ops keep their order."""
        levels, last = dict[Node, int](), 0
        for node in self._nodes:
            needed = [
                levels.get(each, 0) + self._is_behind(each, node) for each in node.all_input_nodes
            ]
            levels[node] = max(needed, default=0)
            if self._is_pytorchs(node):
                levels[node] = last = max(levels[node], last)
        # Any part may read an input, so updates wait for all.
        end = max(levels.values(), default=0) + 1
        return levels | dict.fromkeys(filter(self._updates, self._nodes), end)

    def _is_behind(self, source: Node, user: Node) -> bool:
        """Whether PyTorch needs what only the end of a part gives."""
        if not self._is_pytorchs(user) or source.op != "call_function":
            return False
        return any(not self._is_pytorchs(each) for each in self._sources([source]))

    def _sources(self, nodes: Iterable[Node]) -> set[Node]:
        """The ops that these are, or are made from at no cost."""
        found, pending, seen = set[Node](), list(nodes), set[Node]()
        while pending:
            if (node := pending.pop()) not in seen and node.op == "call_function":
                seen.add(node)
                pending += node.all_input_nodes if self._is_free(node) else ()
                found.update(() if self._is_free(node) else [node])
        return found

    def _divided(self) -> list[Stage] | None:
        """None if it has found more ops to refuse."""
        levels, count = self._levels(), len(self.refused)
        others = [node for node in self._nodes if self._is_pytorchs(node)]
        needed = self._sources([e for node in (*others, self._end) for e in node.all_input_nodes])
        stages = []
        for level in range(max(levels.values(), default=0), -1, -1):
            outputs = [n for n in needed if levels[n] == level and not self._is_pytorchs(n)]
            outputs.sort(key=self._places.__getitem__)
            inputs, nodes = self._part(outputs, lambda node, level=level: levels[node] == level)  # type: ignore[misc]
            needed |= self._sources(inputs)
            function = self._imported(inputs, nodes, outputs) if outputs else None
            self.refused |= function.refused if function else {}
            stages.append(
                Stage(inputs, outputs, function, [n for n in others if levels[n] == level + 1])
            )
        first = Stage([], [], None, [node for node in others if not levels[node]])
        return [first, *reversed(stages)] if len(self.refused) == count else None

    def _imported(self, inputs: list[Node], nodes: list[Node], outputs: list[Node]) -> Imported:
        purpose, options = Purpose.CPU if self._gpu is None else Purpose.GPU, self._options
        # A peak holds for one function, and a GPU's kernels are not planned across calls.
        layers = layers_in(nodes) if self._gpu is None and options.peak is None else []
        return imported(inputs, nodes, outputs, layout_of, purpose, layers, options.reassociate)

    def _part(
        self, outputs: list[Node], is_inside: Callable[[Node], bool]
    ) -> tuple[list[Node], list[Node]]:
        """Its inputs, and its nodes."""
        inputs, nodes, pending = set[Node](), set[Node](), list(outputs)
        integers = set[Node]()
        while pending:
            if (node := pending.pop()) in nodes or node in inputs or is_empty(node):
                continue
            if isinstance(example := node.meta["val"], torch.SymInt | int | float):
                integers.update([node] if isinstance(example, torch.SymInt) else ())
                continue
            is_computed = node.op == "call_function" and not self._is_pytorchs(node)
            if is_computed and not is_number(node) and (self._is_free(node) or is_inside(node)):
                nodes.add(node)
                pending += node.all_input_nodes
            else:
                inputs.add(node)
        sizes, axes = _sizes_of(nodes | inputs), _sizes_of(inputs)
        for node in integers:
            expr = node.meta["val"].node.expr
            is_at_hand = all(map(self._is_pytorchs, self._sources([node])))
            if expr not in sizes and not _is_small(expr, axes) and is_at_hand:
                inputs.add(node)
            else:
                sizes.add(expr)
        wanted = {symbol for size in sizes for symbol in size.free_symbols} - axes
        inputs.update(self._symbols[each] for each in wanted if each in self._symbols)
        arguments = sorted(inputs, key=lambda node: (is_frozen(node), self._places[node]))
        return arguments, sorted(nodes, key=self._places.__getitem__)


def joined(
    given: GraphModule, stages: list[Stage], parts: Mapping[int, torch.nn.Module]
) -> GraphModule:
    """The graph with a call of each part, by the position of its stage."""
    graph, copies, attributes = Graph(), dict[Node, Node](), dict[str, Any]()

    def copied(last: Node) -> Node:
        """What it needs and is not there yet comes first. That may be a long chain of views."""
        pending = [last]
        while pending:
            node = pending[-1]
            if node in copies:
                pending.pop()
            elif missing := [each for each in node.all_input_nodes if each not in copies]:
                pending += missing
            else:
                copies[node] = graph.node_copy(node, copies.__getitem__)
                copies[node].meta = {}
                if node.op == "get_attr":
                    attributes[str(node.target)] = getattr(given, str(node.target))
        return copies[last]

    for node in given.graph.find_nodes(op="placeholder"):
        copied(node)
    for position, stage in enumerate(stages):
        if position in parts:
            attributes[name := f"part{position}"] = parts[position]
            call = graph.call_module(name, tuple(map(copied, stage.inputs)))
            for index, node in enumerate(stage.outputs):
                copies[node] = graph.call_function(getitem, (call, index))
        for node in stage.others:
            copied(node)
    copied(given.graph.output_node())
    return GraphModule(attributes, graph)
