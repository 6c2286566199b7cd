"""What ops of any dialect can tell our passes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.dialects.builtin import UnregisteredOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.traits import IsTerminator, OpTrait
from xdsl.utils.exceptions import VerifyException

from tiledialect import shapes
from tiledialect.geometry.iteration import IterationSpace
from tiledialect.shapes import PartialShape, ShapeError, ShapeLike, describe
from tiledialect.symbolic.expr import Dims
from tiledialect.tensors import shape_of


@dataclass(frozen=True)
class InferShapes(OpTrait):
    """Gives an op a shape rule, which both its verifier and `--infer-shapes` use.

    `rule(op, operand_shapes)` returns a shape for each result, or raises ShapeError.
    """

    rule: Callable[..., Sequence[ShapeLike]]

    def infer(self, op: Operation, operands: Sequence[PartialShape]) -> list[PartialShape]:
        """All that the rule and the stated result types say, for operands of these shapes."""
        refined = []
        for result, inferred in zip(op.results, self.rule(op, operands), strict=True):
            try:
                refined.append(shapes.same(inferred, shape_of(result)))
            except ShapeError:
                raise ShapeError(
                    f"the result is stated as {describe(shape_of(result))}, but operands of "
                    f"{' and '.join(map(describe, operands))} give {describe(inferred)}"
                ) from None
        return refined

    def verify(self, op: Operation) -> None:
        try:
            self.infer(op, [shape_of(operand) for operand in op.operands])
        except ShapeError as error:
            raise VerifyException(str(error)) from None


class Untileable(Exception):
    """A tiling rule does not cover this op. The message says why, in words for the user."""


class Tile(NamedTuple):
    """One box of an op's loops."""

    offsets: Sequence[int | SSAValue]
    """Where it starts along each loop."""
    operands: Sequence[SSAValue]
    """The part of each operand that it touches. One of which it touches nothing is left out."""
    result_types: Sequence[Attribute]


def same_op(op: Operation, tile: Tile) -> Operation:
    """A copy of the op, on the operands of the tile."""
    return op.create(
        operands=tile.operands,
        result_types=tile.result_types,
        properties=op.properties,
        attributes=op.attributes,
        location=op.location,
        regions=[region.clone() for region in op.regions],
    )


@dataclass(frozen=True)
class Tiling(OpTrait):
    """Lets the passes cut an op on ranked tensors into tiles.

    `loops(op)` gives its iteration space, or raises Untileable. `make(op, tile)` builds one tile.
    """

    loops: Callable[[Any], IterationSpace]
    make: Callable[[Any, Tile], Operation] = same_op
    needs_offsets: Callable[[Any], bool] = lambda op: True
    """If not, `make` is given offsets of 0, and no op is spent on computing them."""
    static_tiles: Callable[[Any], bool] = lambda op: False
    """Whether a tile has to state its shape, so that it cannot have a `?` axis."""


@dataclass(frozen=True)
class ValidShape(OpTrait):
    """Gives an op a rule for its results' valid shapes, in place of the one that its loops give.

    `rule(op, valid shapes of the operands, their shapes, the results' shapes)` is called with
    expressions by the analyses, and with integers by the interpreter.
    """

    rule: Callable[[Any, Sequence[Dims], Sequence[Dims], Sequence[Dims]], Sequence[Dims]]


@dataclass(frozen=True)
class Elementwise(OpTrait):
    """All tensors of the op have one shape, and each element stands alone."""


class InTerminator(IsTerminator):
    """For a write in the terminator of an `scf.forall`, which may hold several.

    It has no result, but must never be taken for unused: what it writes is its loop's result.
    """

    def verify(self, op: Operation) -> None:
        pass


def name_of(op: Operation) -> str:
    return op.op_name.data if isinstance(op, UnregisteredOp) else op.name
