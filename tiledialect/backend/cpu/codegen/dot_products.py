"""Instructions that add several narrow products to each lane, and the sums that suit them."""

from __future__ import annotations

from typing import Any, NamedTuple

from llvmlite import ir

from tiledialect.backend.cpu.codegen.code import I8, BFloatType, Code
from tiledialect.backend.cpu.processor import Processor
from tiledialect.backend.kernels.contractions import Contraction
from tiledialect.backend.kernels.terms import Term, bytes_per_element, is_small_integer

# Each lane of such an instruction takes a word of this many bytes from each factor.
WORD_BYTES = 4


def _as_bf16(factor: Term) -> Term | None:
    if factor.op == "fpext" and factor.operands[0].type == "bf16":
        return factor.operands[0]
    if is_small_integer(factor):
        bits = factor.cast("bitcast", "i32").apply("lshr", 16)
        return bits.cast("trunc", "i16")
    return None


def _as_i8(factor: Term, *widenings: str) -> Term | None:
    is_widened = factor.op in widenings and factor.operands[0].type == "i8"
    return factor.operands[0] if is_widened else None


class DotProduct(NamedTuple):
    intrinsic: str
    factor_type: str
    """The factors are held as integers of this type."""
    needs_offset: bool = False
    """Whether 128 must be added to the left factor, which the instruction takes as unsigned."""

    @property
    def group(self) -> int:
        """The number of products that each lane adds."""
        return WORD_BYTES // bytes_per_element(self.factor_type)

    def __call__(self, code: Code, total: Any, left: Any, right: Any) -> Any:
        element = I8 if self.factor_type == "i8" else BFloatType()
        type = ir.VectorType(element, total.type.count * self.group)
        factors = [code.builder.bitcast(each, type) for each in (left, right)]
        return code.external(self.intrinsic, total.type, total, *factors)


def dot_product_for(
    found: Contraction, processor: Processor
) -> tuple[DotProduct, Term, Term] | None:
    """Returns the instruction and its narrow factors, if the program allows what it computes."""
    if found.product_type == "f32" and found.fold.is_unordered and processor.bf16_dot:
        dot = DotProduct(processor.bf16_dot, "i16")
        left, right = _as_bf16(found.left), _as_bf16(found.right)
    elif found.product_type == "i32" and processor.i8_dot:
        is_mixed = processor.is_x86
        dot = DotProduct(processor.i8_dot, "i8", is_mixed and found.left.op == "sext")
        left = _as_i8(found.left, "sext", *["zext"] * is_mixed)
        right = _as_i8(found.right, "sext")
    else:
        return None
    return None if left is None or right is None else (dot, left, right)
