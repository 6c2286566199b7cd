"""The table of the ATen ops that we take. A rule has the arguments of its op, by their names."""

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple, TypeVar

import torch
from torch.fx import Node

from tiledialect.pytorch.importing.arrays import Array
from tiledialect.pytorch.importing.builder import Builder
from tiledialect.pytorch.importing.elements import Element, Unsupported, fits
from tiledialect.symbolic.expr import Dim, Dims


class Call(NamedTuple):
    builder: Builder
    node: Node
    shape: Dims
    """This is the shape of the first result, as PyTorch has inferred it."""
    dtype: torch.dtype
    is_negative: Callable[[Dim], bool]
    """Raises Unsupported unless all calls agree."""


_Rule = TypeVar("_Rule", bound=Callable[..., Any])
# A key is the name of one overload, or of all overloads of an op.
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


def require_fit(call: Call, numbers: Array) -> None:
    """Checks at run time that the numbers fit in the result's type, as `fits` does beforehand."""
    dtype = call.dtype

    def is_in_range(number: Element) -> Element:
        if dtype.is_floating_point:
            size = abs(number)
            return ~(size.compare("gt", torch.finfo(dtype).max) & size.compare("lt", inf))
        # ATen lets a negative number wrap into an unsigned type.
        most = torch.iinfo(dtype).max
        return number.compare("ge", torch.iinfo(dtype).min or -most) & number.compare("le", most)

    call.builder.require(is_in_range, f"a number does not fit in {dtype}", numbers)


def setting(call: Call, number: Any) -> Any:
    """Checks a number that eager converts to the result's type, and refuses if it does not fit."""
    dtype = call.dtype
    if number is None or isinstance(number, Array) or fits(number, dtype):
        return number
    if isinstance(number, int | float) or dtype.is_floating_point or not dtype.is_signed:
        raise Unsupported(f"one of its numbers may not fit in {dtype}")
    require_fit(call, Array.number(number, torch.int64))
    return number
