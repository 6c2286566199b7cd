"""What an op tells our passes, by a trait of its own or by one of our rules for MLIR's ops."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

from xdsl.ir import Operation
from xdsl.traits import OpTrait

from tiledialect.interfaces import Elementwise, Tiling, Untileable, ValidShape
from tiledialect.symbolic.expr import Dims, minimum
from tiledialect.tensors import is_tensor
from tiledialect.upstream.rules import RULES

_Trait = TypeVar("_Trait", bound=OpTrait)


def trait_of(op: Operation, kind: type[_Trait]) -> _Trait | None:
    """In place of `op.get_trait`, for the traits of `tiledialect.interfaces`."""
    for trait in (*op.traits, *RULES.get(type(op), ())):
        if isinstance(trait, kind):
            return trait
    return None


def carries_valid(op: Operation) -> bool:
    """Whether the valid shapes of the op's results depend on those of its operands."""
    return trait_of(op, ValidShape) is not None or trait_of(op, Tiling) is not None


def valid_results(
    op: Operation, valids: Sequence[Dims], shapes: Sequence[Dims], results: Sequence[Dims]
) -> Sequence[Dims]:
    if list(valids) == list(shapes):
        return results
    if (own := trait_of(op, ValidShape)) is not None:
        return own.rule(op, valids, shapes, results)
    if trait_of(op, Elementwise) is not None:
        least = tuple(map(minimum, *[valid for valid in valids if len(valid) == len(results[0])]))
        return [least] * len(results)
    if (tiling := trait_of(op, Tiling)) is not None:
        with suppress(Untileable):
            return tiling.loops(op).valid(valids, shapes, results)
    return results


def is_upstream_elementwise(op: Operation) -> bool:
    """Whether this is an `arith` or `math` op that works on tensors element by element."""
    return trait_of(op, Elementwise) is not None and any(map(is_tensor, op.operands))
