"""The table of the ATen ops that we take. A rule has the arguments of its op, by their names."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch.fx import Node

from tiledialect.pytorch.importing.arrays import Array
from tiledialect.pytorch.importing.builder import Builder
from tiledialect.pytorch.importing.elements import Unsupported
from tiledialect.symbolic.expr import Dim, Dims


class Call(NamedTuple):
    builder: Builder
    node: Node
    shape: Dims
    """Of the first result, as PyTorch has inferred it."""
    dtype: torch.dtype
    is_negative: Callable[[Dim], bool]
    """Raises Unsupported unless all calls agree."""


_Rule = TypeVar("_Rule", bound=Callable[..., Any])
# By the name of an overload, or of all overloads.
RULES: dict[str, Callable[..., Any]] = {}


def rule(names: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def as_array(operand: Array | float | Dim, dtype: torch.dtype) -> Array:
    return operand.to(dtype) if isinstance(operand, Array) else Array.number(operand, dtype)


def static(*numbers: Any) -> list[Any]:
    if not all(isinstance(each, int | float) for each in numbers):
        raise Unsupported("one of its settings is known only at run time")
    return list(numbers)
