"""What ops of any dialect can tell our passes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import UnregisteredOp
from xdsl.ir import Operation
from xdsl.traits import OpTrait
from xdsl.utils.exceptions import VerifyException

from tiledialect import shapes
from tiledialect.shapes import PartialShape, ShapeError, ShapeLike, describe
from tiledialect.tensors import is_tensor, shape_of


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


def name_of(op: Operation) -> str:
    return op.op_name.data if isinstance(op, UnregisteredOp) else op.name


def is_upstream_elementwise(op: Operation) -> bool:
    """Whether this is an `arith` or `math` op that works on tensors element by element."""
    return name_of(op).startswith(("arith.", "math.")) and any(map(is_tensor, op.operands))
