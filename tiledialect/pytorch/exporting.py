"""Writes a module as linalg on tensors, for `tile-opt`."""

import os
import warnings
from collections.abc import Mapping
from operator import getitem
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from tiledialect.analysis.calls import entry_function
from tiledialect.analysis.typical_sizes import state_typical_sizes, typical_sizes
from tiledialect.passes.manager import run_passes
from tiledialect.pytorch import private
from tiledialect.pytorch.decompositions import decompositions, tracing_as_eager
from tiledialect.pytorch.fallbacks import fallbacks_of, refusing
from tiledialect.pytorch.importing.builder import Purpose
from tiledialect.pytorch.importing.graphs import refusal
from tiledialect.pytorch.importing.modules import imported
from tiledialect.pytorch.layouts import Layout
from tiledialect.pytorch.nodes import is_empty, is_number, name_of
from tiledialect.text import to_text


def _row_major(example: torch.Tensor) -> Layout:
    return Layout(tuple(range(example.ndim)), example.dtype, True)


def _is_tensor(node: object) -> bool:
    return isinstance(node, Node) and isinstance(node.meta.get("val"), torch.Tensor)


def export(
    model: torch.nn.Module,
    inputs: tuple[Any, ...],
    path: str | os.PathLike[str],
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> list[torch.Tensor]:
    """Returns the arguments of the function: the tensors among the inputs, and then the weights.

    `inputs`, `kwargs` and `dynamic_shapes` are those of `torch.export.export`.
    """
    # PyTorch remembers its composite ops, so it has to list them while its kernels are its own.
    composite = private.composite_ops()
    with torch.no_grad(), tracing_as_eager(), warnings.catch_warnings():
        # PyTorch warns of a call that it makes itself.
        warnings.filterwarnings("ignore", "`isinstance.treespec", FutureWarning)
        program = torch.export.export(model, inputs, kwargs, dynamic_shapes=dynamic_shapes)
        program = program.run_decompositions(composite | decompositions())
    signature, weights = program.graph_signature, program.state_dict | program.constants
    given = iter(private.leaves((inputs, kwargs or {})))
    users, others = dict[Node, Any](), dict[Node, Any]()
    placeholders = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(placeholders, signature.input_specs, strict=True):
        if spec.kind is InputKind.USER_INPUT:
            users[node] = next(given)
        elif node.users:
            others[node] = weights[str(spec.target)]
    arguments = {node: each for node, each in (users | others).items() if _is_tensor(node)}
    results = zip(program.graph.output_node().args[0], signature.output_specs, strict=True)
    ordered = sorted(results, key=lambda each: each[1].kind is not OutputKind.USER_OUTPUT)
    outputs = [node for node, _ in ordered if _is_tensor(node)]
    needed, nodes = set(outputs), list[Node]()
    for node in reversed(program.graph.nodes):
        is_size = is_number(node) and name_of(node) != "_local_scalar_dense.default"
        if node in needed and node.op == "call_function" and not (is_size or is_empty(node)):
            nodes.insert(0, node)
            needed.update(node.all_input_nodes)
    refused = {n: reason for n in nodes if n.target is not getitem and (reason := refusal(n))}
    if refused or not outputs:
        raise refusing(fallbacks_of(refused) or ["there is none that gives a tensor"])
    function = imported(list(arguments), nodes, outputs, _row_major, Purpose.EXPORT)
    if function.refused:
        raise refusing(fallbacks_of(function.refused))
    typical = typical_sizes(main := entry_function(function.module, None))
    run_passes(function.module, "convert-tile-to-tensor")
    # The conversion drops our attributes. MLIR ignores this one, and `tile-opt` needs it.
    state_typical_sizes(main, typical)
    Path(path).write_text(to_text(function.module, locations=True), "utf-8")
    return [each.detach() for each in arguments.values()]
