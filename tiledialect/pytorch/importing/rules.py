"""The table of the ATen ops that we take. A rule has the arguments of its op, by their names."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch.fx import Node

from tiledialect.pytorch.importing.arrays import Array
from tiledialect.pytorch.importing.builder import Builder
from tiledialect.pytorch.importing.elements import Unsupported, fits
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
        raise Unsupported(
            "a setting, such as a window or a step, varies at run time; try dynamic=False"
        )
    return list(numbers)


def require_one_type(*operands: Array | None) -> None:
    if len({each.dtype for each in operands if each is not None}) > 1:
        raise Unsupported("its operands have different types")


def setting(call: Call, number: Any) -> Any:
    """A number that eager converts to the result's type, or refuses if it does not fit in that."""
    dtype = call.dtype
    if number is None or isinstance(number, Array) or fits(number, dtype):
        return number
    if isinstance(number, int | float) or dtype.is_floating_point or not dtype.is_signed:
        raise Unsupported(f"one of its numbers may not fit in {dtype}")
    given, problem = Array.number(number, torch.int64), f"a number does not fit in {dtype}"
    call.builder.require(lambda n: n.compare("eq", n.to(dtype)), problem, given)
    return number
