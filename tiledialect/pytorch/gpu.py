"""Graphs on CUDA tensors: which GPU they are planned for, and their parts as Triton kernels."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from tiledialect.diagnostics import TileError
from tiledialect.pytorch import private
from tiledialect.pytorch.importing.graphs import refusal
from tiledialect.pytorch.layouts import Layout, Signature
from tiledialect.pytorch.nodes import name_of
from tiledialect.pytorch.options import OptionError, Options
from tiledialect.target.description import Target
from tiledialect.target.reading import load_target

if TYPE_CHECKING:
    from tiledialect.backend.triton.module import Exported

_HOPPER = (9, 0)


class Gpu(NamedTuple):
    target: Target
    device: torch.device
    obstacle: str | None
    """Why the whole graph has to run in PyTorch, if it has to."""

    def is_host_number(self, node: Node) -> bool:
        """PyTorch computes with a Python float that varies as a tensor of rank 0 on the CPU."""
        example = node.meta.get("val")
        is_scalar = isinstance(example, torch.Tensor) and not example.ndim
        return is_scalar and self.device.type == "cuda" and getattr(example, "is_cpu", False)

    def refusal(self, node: Node) -> str | None:
        if name_of(node).startswith("cumsum"):
            return "a GPU would take its steps one after the other"
        return self.obstacle or refusal(node, self.device)


def gpu_for(graph: GraphModule, options: Options) -> Gpu | None:
    """None for a graph that is compiled for the CPU. Raises OptionError."""
    examples = private.leaves([node.meta.get("val") for node in graph.graph.nodes])
    devices = [each.device for each in examples if getattr(each, "is_cuda", False)]
    if not devices and options.target is None:
        return None
    try:
        target, obstacle = load_target(options.target or "h100"), None
    except TileError as error:
        raise OptionError(str(error)) from None
    if target.triton is None:
        raise OptionError(
            f"the option 'target' must name a GPU, and {target.name} has no [triton] table"
        )
    if options.target is None:
        properties = torch.cuda.get_device_properties(devices[0])
        target = replace(target, cores=properties.multi_processor_count)
        if (properties.major, properties.minor) != _HOPPER or torch.version.hip:
            obstacle = f"no target is built in for the {properties.name}; give the option 'target'"
    if importlib.util.find_spec("triton") is None:
        obstacle = "triton is not installed"
    elif options.budget is not None or options.peak is not None:
        obstacle = "the options 'budget' and 'peak' are for the CPU"
    return Gpu(target, devices[0] if devices else torch.device("cpu"), obstacle)


@cache
def _folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="tiledialect-")


@cache
def _loaded(kernels: Exported) -> Callable[..., tuple[torch.Tensor, ...]]:
    """Triton reads the source of a kernel from its file."""
    path = Path(_folder().name, f"kernels_{sha256(kernels.text.encode()).hexdigest()[:32]}.py")
    path.write_text(kernels.text, "utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    function: Callable[..., tuple[torch.Tensor, ...]] = getattr(module, kernels.entry)
    return function


class TritonPart(torch.nn.Module):
    def __init__(
        self,
        name: str,
        kernels: Exported,
        device: torch.device,
        arguments: Sequence[Layout],
        results: Sequence[Layout],
    ) -> None:
        super().__init__()
        self.name, self.kernels, self.device = name, kernels, device
        self.signature = Signature(name, arguments, device)
        self.orders = [None if each.is_row_major else each.inverse for each in results]

    def forward(self, *given: Any) -> list[torch.Tensor]:
        # A part without a tensor among its arguments runs on the current device.
        device = torch.cuda.device(self.device if self.device.type == "cuda" else -1)
        with private.profiled(self.name), device:
            self.signature.conform(tensors := list(given), range(len(given)))
            found = _loaded(self.kernels)(*tensors)
        results = zip(found, self.orders, strict=True)
        return [each if order is None else each.permute(order) for each, order in results]
