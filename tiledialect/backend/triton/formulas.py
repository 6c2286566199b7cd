"""Evaluates the formula of one write on Triton's blocks. totals.py adds the reductions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tiledialect.backend.kernels.terms import TRUE, Buffer, Term, affine_of, const
from tiledialect.backend.kernels.translation.values import conjuncts
from tiledialect.backend.triton import elementwise
from tiledialect.backend.triton.blocks import Blocks, block_of
from tiledialect.backend.triton.builder import mask_of, may_skip
from tiledialect.backend.triton.elementwise import dtype, literal, takes_literal, typed_constant
from tiledialect.backend.triton.launch import Usage
from tiledialect.backend.triton.memory import Memory
from tiledialect.backend.triton.registers import axes_read
from tiledialect.backend.triton.source import Operand
from tiledialect.backend.triton.values import Block, Frame
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim


@dataclass
class Context:
    """Holds what all writes of a kernel share."""

    memory: Memory
    usage: Usage
    has_descriptors: bool
    registers: dict[Buffer, Block] = field(default_factory=dict)
    """Their dimensions have the axes of each buffer's own shape."""
    padding: dict[Operand, tuple[Dim, Operand]] = field(default_factory=dict)
    """Gives some blocks of a stream the size of their data, and the number in their padding."""


class Accuracy(NamedTuple):
    is_quick: bool = False
    """Whether functions of f32 may be off by a few units of the last place."""
    is_streaming: bool = False
    """Whether terms may stay in f32 where the program rounds them."""


def folded(term: Term) -> Term:
    """Folds the conversions of a constant, and a widening that is undone at once."""
    if term.op not in ("fpext", "fptrunc"):
        return term
    if (inner := folded(term.operands[0])).op == "const":
        return const(elementwise.number_in(inner), term.type)
    is_undone = inner.op == "fpext" and inner.operands[0].type == term.type
    return folded(inner.operands[0]) if is_undone else term


def _difference(comparison: Term) -> Affine | None:
    """Returns a form that is at least 0 exactly where an ordering of two indices holds."""
    if comparison.op != "icmp" or comparison.detail[0] != "s":
        return None
    left, right = map(affine_of, comparison.operands)
    if left is None or right is None:
        return None
    difference = left + right * -1 if comparison.detail[1] == "g" else right + left * -1
    return difference + Affine.of(-(comparison.detail[2] == "t"))


class Evaluator:
    """Evaluates formulas in one frame. `blocks` is the layout of the whole write."""

    def __init__(self, context: Context, frame: Frame, blocks: Blocks, accuracy: Accuracy) -> None:
        self._context, self._frame, self._blocks, self._accuracy = context, frame, blocks, accuracy
        self._source = frame.source
        self.known: dict[Term, Block] = {}

    def __call__(self, term: Term) -> Block:
        """Returns a block of the term's type."""
        block = self._any_width(term)
        return elementwise.cast(self._frame, block, "tl.int64") if block.is_int32 else block

    def number(self, term: Term) -> Block:
        """Evaluates a term for a place that gives a Python number the right type."""
        is_literal = term.op == "const" and takes_literal(term)
        return Block(literal(term) or "") if is_literal else self(term)

    def whole(self, term: Term, dimensions: Sequence[tuple[int, ...]]) -> Block:
        return self._frame.spread(self.number(term), dimensions, dtype(term.type))

    def _any_width(self, term: Term) -> Block:
        if term not in self.known:
            dtype(term.type)
            self.known[term] = self.evaluated(term)
        return self.known[term]

    def evaluated(self, term: Term) -> Block:
        frame, (is_quick, is_streaming) = self._frame, self._accuracy
        if term.op in ("const", "undefined"):
            return typed_constant(self._source, term if term.op == "const" else const(0, term.type))
        if term.op == "index":
            return frame.indices(term.affine)
        if term.op == "load":
            return self._loaded(term)
        first = term.operands[0]
        if (simpler := folded(term)) is not term:
            return self(simpler)
        if (term.op, term.type) == ("fpext", "f32") and is_streaming and may_skip(first):
            return self._before_rounding(first)
        if (term.op, first.type) == ("fptrunc", "f32"):
            return elementwise.cast(frame, self._before_rounding(term), dtype(term.type))
        if (term.op, first.op, first.detail) == ("fdiv", "const", const(1, term.type).detail):
            if term.operands[1].detail == "sqrt" and is_quick:
                return frame.apply("tl.rsqrt({})", self(term.operands[1].operands[0]))
        if other := elementwise.expanded(term) or (is_quick and elementwise.quicker(term)):
            return self(other)
        if (term.op, term.type) == ("xor", "i1") and term.operands[1] is TRUE:
            block = self(first)
            return frame.apply("~{}" if block.dimensions else "{} == 0", block)
        return self._with_mask(term) or self.computed(term, self._operands(term))

    def computed(self, term: Term, operands: list[Block]) -> Block:
        if term.type == "f32" and term.op in ("math", "intrinsic", "fdiv", "frem"):
            self._context.usage.needs_denormals |= not self._accuracy.is_quick
        return elementwise.computed(self._frame, term, operands, self._accuracy.is_quick)

    def _before_rounding(self, rounding: Term) -> Block:
        (wide,) = rounding.operands
        if (wide.op, wide.detail, rounding.type) == ("math", "tanh", "bf16"):
            return self._frame.apply("bf16_tanh({})", self(wide.operands[0]))
        return self(wide)

    def _operands(self, term: Term) -> list[Block]:
        operands = [folded(each) for each in term.operands]
        numbers = operands[term.op == "select" :]
        is_alone = all(each.op == "const" for each in numbers)
        is_unsigned = term.op == "icmp" and term.detail[0] == "u"
        if term.op in ("icmp", "sitofp") and not is_unsigned:
            value = self._any_width
        else:
            value = self.__call__
        if is_alone and (term.op, term.type) != ("select", "f32"):
            return list(map(self, operands))
        is_call = term.op == "math"
        return [
            self.number(each) if each.op == "const" and not is_call else value(each)
            for each in operands
        ]

    def _everywhere(self, condition: Term, truth: bool) -> list[Dim] | None:
        """Returns numbers that are at least 0 only if all lanes have this truth."""
        if condition.op == "xor" and condition.operands[1] is TRUE:
            return self._everywhere(condition.operands[0], not truth)
        if condition.op == ("and" if truth else "or"):
            left, right = (self._everywhere(each, truth) for each in condition.operands)
            return None if left is None or right is None else left + right
        if (difference := _difference(condition)) is None:
            return None
        difference = difference if truth else difference * -1 + Affine.of(-1)
        least = difference.constant
        for axis, stride in difference.terms:
            if not isinstance(stride, int):
                return None
            least += min(stride, 0) * (self._frame.lanes[axis] - 1)
        return [least]

    def _with_mask(self, term: Term) -> Block | None:
        """A load takes a select's other value. In a stream, most blocks need no mask at all."""
        if term.op == "select":
            condition, then, otherwise = map(folded, term.operands)
            is_masked = then.op == "load" and mask_of(then) is condition
            if is_masked and otherwise.op == "const" and not then.detail[0].in_registers:
                return self._loaded(then, otherwise)
        if not self._accuracy.is_streaming or term.op not in ("select", "fadd"):
            return None
        for plain in term.operands[-2:]:
            choice = term if term.op == "select" else term.operands[term.operands[0] is plain]
            while choice.op in ("fpext", "fptrunc") and choice is not term:
                choice = choice.operands[0]
            is_mask = choice.op == "select" and len(choice.operands[0].axes) >= 2
            if not is_mask or folded(plain).op == "const":
                continue
            idle = plain if term.op == "select" else const(0, choice.type)
            values = [each if each is plain else folded(each) for each in choice.operands[1:]]
            if idle in values:
                ends = self._everywhere(choice.operands[0], values[0] is idle)
                if ends is not None:
                    tests = [Block(self._frame.integers.code(each)) for each in ends]
                    template = " | ".join(["({} < 0)"] * len(tests))
                    needed = self._frame.apply(template, *tests, hint="needs_mask")
                    return self._only_if(needed, plain, term)
        return None

    def _only_if(self, needed: Block, plain: Term, masked: Term) -> Block:
        dimensions = self._frame.along(masked.axes)
        variable = self._source.variable("masked", self.whole(plain, dimensions).code)
        block, known = Block(variable, dimensions), self.known
        with self._source.branch("if", needed.code):
            self.known = known | {plain: block}
            found = elementwise.computed(self._frame, masked, self._operands(masked), True)
            self._source.assign([variable], [found.code])
        self.known = known
        return block

    def _loaded(self, term: Term, other: Term | None = None) -> Block:
        (buffer, place), frame = term.detail, self._frame
        if buffer.in_registers:
            return self._from_registers(buffer, place)
        mask, offset = mask_of(term), next((o for o in term.operands if o.type != "i1"), None)
        if offset is not None and offset.op == "select" and offset.operands[2] is const(0, "i64"):
            mask, offset = mask & offset.operands[0], offset.operands[1]
        given = None
        if other is not None and other.detail:
            given = self.number(other)
        masks = frame.all_of(map(self, conjuncts(mask)))
        return self._context.memory.load(
            frame, buffer, place, None if offset is None else self(offset), masks, given
        )

    def _from_registers(self, buffer: Buffer, place: Affine) -> Block:
        frame, shape, block = self._frame, buffer.shape or (), self._context.registers[buffer]
        axes, type = axes_read(place, shape, self._blocks), dtype(buffer.type)
        assert axes is not None
        renamed = [tuple([a for axis in each for a in axes[axis]]) for each in block.dimensions]
        if any(len(each) != 1 for each in axes.values()):
            lanes = {axis: int(block_of(size)) for axis, size in enumerate(shape)}
            own = frame._replace(dimensions=tuple(zip(sorted(axes))), lanes=lanes)
            is_kept = all(
                new and list(old) == sorted(old) and own.length(old) == frame.length(new)
                for old, new in zip(block.dimensions, renamed, strict=True)
            )
            if not is_kept or sum(map(len, renamed)) < sum(map(len, axes.values())):
                block = own.spread(
                    own.rearranged(block, own.dimensions, type), own.dimensions, type
                )
                apart = tuple([(a,) for axis in sorted(axes) for a in axes[axis]])
                code = self._source.code(f"tl.reshape({{}}, {frame.shape(apart)})", block.code)
                return frame.rearranged(Block(code, apart), frame.dimensions, type)
        return frame.rearranged(Block(block.code, tuple(renamed)), frame.dimensions, type)
