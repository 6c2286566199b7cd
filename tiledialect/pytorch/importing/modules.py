"""Writes a part of a graph as a module: `main`, and a function for each layer that it repeats."""

import re
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple

import torch
from torch.fx import Node
from torch.fx.node import map_arg
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute

from tiledialect.pytorch.importing.arrays import Array
from tiledialect.pytorch.importing.builder import Passing, Purpose
from tiledialect.pytorch.importing.elements import Unsupported
from tiledialect.pytorch.importing.graphs import Importer, location_of
from tiledialect.pytorch.layers import described, readers_of, signature
from tiledialect.pytorch.layouts import Layout
from tiledialect.pytorch.nodes import NUMBERS, base_of, is_empty, is_number, root_of


class Imported(NamedTuple):
    module: ModuleOp
    arguments: list[Layout]
    results: list[Layout]
    refused: dict[Node, str]
    """With the reasons. If there are any, the module is of no use."""


class _Body(NamedTuple):
    inputs: list[Node]
    nodes: list[Node]
    outputs: list[Node]

    @property
    def form(self) -> Hashable:
        """It is equal for two layers that one function can compute."""
        places = {node: place for place, node in enumerate((*self.inputs, *self.nodes))}

        def sources(node: Node) -> Hashable:
            found: list[Node] = []
            map_arg((node.args, node.kwargs), found.append)
            return tuple([places[each] if each in places else described(each) for each in found])

        return (
            tuple([(described(each), root_of(each).op) for each in self.inputs]),
            tuple([(signature(each), sources(each)) for each in self.nodes]),
            tuple([places[each] for each in self.outputs]),
        )


class _Callee(NamedTuple):
    function: func.FuncOp
    results: list[Passing]


class _Calls:
    """Writes layers as calls from `main`."""

    def __init__(self, main: Importer, outputs: Collection[Node]) -> None:
        self._main, self._outputs, self._naming = main, outputs, main.naming_arguments
        self.callees: dict[Hashable, _Callee] = {}

    def _is_made_again(self, node: Node) -> bool:
        """A function makes its own views and masks, so that they take no memory."""
        if node in self._main.inputs:
            return False
        if base_of(node) is not None:
            return True
        if not isinstance(array := self._main.values.get(node), Array):
            raise Unsupported("")
        return array.is_cheap and bool(array.cost or not array.loads)

    def _body(self, layer: list[Node]) -> _Body:
        inside, seen, inputs, nodes = set(layer), set[Node](), list[Node](), list[Node]()
        pending = [(node, False) for node in reversed(layer)]
        while pending:
            node, is_ready = pending.pop()
            if is_ready:
                nodes.append(node)
            elif node in seen or is_empty(node) or isinstance(node.meta["val"], torch.SymInt):
                continue
            elif is_number(node):
                inputs += [node] if node in self._main.inputs else []
            elif node in inside or self._is_made_again(node):
                pending += [(node, True), *[(each, False) for each in node.all_input_nodes]]
            else:
                inputs.append(node)
            seen.add(node)
        outputs = [n for n in layer if n in self._outputs or not inside.issuperset(readers_of(n))]
        return _Body(inputs, nodes, outputs)

    def _callee(self, body: _Body, parameters: Sequence[tuple[Attribute, Passing]]) -> _Callee:
        builder, layouts = self._main.builder, self._main.inputs
        callee = Importer(body.nodes[0], builder.purpose, builder.reassociates)
        naming = [node for place, node in enumerate(layouts) if place in self._naming]
        callee.add_arguments(naming, [layouts[node] for node in naming])
        for node, (type, passing) in zip(body.inputs, parameters, strict=True):
            callee.receive(node, callee.block.insert_arg(type, len(callee.block.args)), passing)
        for node in body.nodes:
            callee.add(node)
        sent = [callee.builder.sent(callee.values[node]) for node in body.outputs]
        function = callee.function(f"layer{len(self.callees)}", [value for value, _ in sent])
        return _Callee(function, [passing for _, passing in sent])

    def add(self, layer: list[Node]) -> None:
        """Gives values to those of the layer's ops that are used outside it."""
        main, body = self._main, self._body(layer)
        if not all(isinstance(main.values[each], Array) for each in body.inputs):
            raise Unsupported("")
        main.emit.location = location_of(layer[0])
        sent = [main.builder.sent(main.values[each]) for each in body.inputs]
        parameters = tuple([(value.type, passing) for value, passing in sent])
        if (key := (body.form, parameters)) not in self.callees:
            self.callees[key] = self._callee(body, parameters)
        function, results = self.callees[key]
        operands = [*[main.block.args[i] for i in self._naming], *[value for value, _ in sent]]
        call = func.CallOp(function.sym_name.data, operands, function.function_type.outputs.data)
        call.location = main.emit.location
        main.emit.add(call)
        for node, value, passing in zip(body.outputs, call.results, results, strict=True):
            main.receive(node, value, passing)


def imported(
    inputs: Sequence[Node],
    nodes: Sequence[Node],
    outputs: Sequence[Node],
    layout_of: Callable[[torch.Tensor], Layout],
    purpose: Purpose,
    layers: Sequence[list[Node]] = (),
    reassociates: bool = False,
) -> Imported:
    """Arguments and results have their axes in the order of their layouts."""
    arguments = [
        Layout((), NUMBERS[type(n.meta["val"])], True) if is_number(n) else layout_of(n.meta["val"])
        for n in inputs
    ]
    main = Importer(nodes[0] if nodes else outputs[0], purpose, reassociates)
    refused: dict[Node, str] = {}
    main.add_arguments(inputs, arguments)
    for node, argument in zip(inputs, main.block.args, strict=True):
        argument.name_hint = re.sub(r"\W", "_", node.name, flags=re.ASCII)
    calls, starts, called = _Calls(main, set(outputs)), {e[0]: e for e in layers}, set[Node]()
    for node in nodes:
        # The ops of a layer that cannot be a function are tried one by one, to find those at fault.
        with suppress(Unsupported):
            if node in starts:
                calls.add(starts[node])
                called.update(starts[node])
        if node in called or (root_of(node) in called and root_of(node) not in main.values):
            continue
        try:
            main.add(node)
        except Unsupported as cause:
            refused |= {node: str(cause)} if str(cause) else {}
            main.values[node] = main.stand_in(node.meta["val"])
    results = [layout_of(node.meta["val"]) for node in outputs]
    returned = [
        main.builder.tensor(main.values[node].permuted(layout.order))
        for node, layout in zip(() if refused else outputs, results, strict=False)
    ]
    function = main.function("main", returned)
    module = ModuleOp([function, *[each.function for each in calls.callees.values()]])
    module.location = function.location
    return Imported(module, arguments, results, refused)
