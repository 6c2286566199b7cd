"""Evaluates the formula of one write on Triton's blocks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from tiledialect.backend.sizes import Counter
from tiledialect.backend.terms import (
    TRUE,
    Affine,
    Buffer,
    Term,
    accumulator,
    affine_of,
    bytes_per_element,
    const,
    index,
    is_narrow_float,
    loads,
    reindexed,
)
from tiledialect.backend.translation.values import conjuncts
from tiledialect.backend.triton import elementwise
from tiledialect.backend.triton.blocks import Blocks, block_of
from tiledialect.backend.triton.builder import mask_of
from tiledialect.backend.triton.elementwise import dtype, literal, takes_literal, typed_constant
from tiledialect.backend.triton.launch import Usage
from tiledialect.backend.triton.memory import Memory
from tiledialect.backend.triton.reductions import Fold, Product, fold_of, product_of
from tiledialect.backend.triton.registers import axes_read
from tiledialect.backend.triton.source import Code, Operand
from tiledialect.backend.triton.values import Block, Frame
from tiledialect.symbolic.expr import Dim, minimum
from tiledialect.target.gpu import TENSOR_CORE_TYPES

_REDUCTIONS = {
    **dict.fromkeys(("fadd", "add"), "tl.sum({}, AXIS)"),
    **dict.fromkeys(("fmul", "mul"), "tl.reduce({}, AXIS, multiply)"),
    **dict.fromkeys(("maximumnum", "smax", "umax"), "tl.max({}, AXIS)"),
    **dict.fromkeys(("minimumnum", "smin", "umin"), "tl.min({}, AXIS)"),
    **{"maximum": "max_along({}, AXIS)", "minimum": "min_along({}, AXIS)"},
    **{name: f"tl.reduce({{}}, AXIS, bitwise_{name})" for name in ("and", "or")},
    "xor": "tl.xor_sum({}, AXIS)",
}
_MINUS_INFINITY = literal(const(-inf, "f32"))
_ON_BOOLEANS = {"and": "smin", "mul": "smin", "smax": "smin", "umin": "smin", "add": "xor"}
_ON_BOOLEANS |= {"or": "smax", "smin": "smax", "umax": "smax", "xor": "xor"}


@dataclass
class Context:
    """What all writes of a kernel share."""

    memory: Memory
    usage: Usage
    has_descriptors: bool
    registers: dict[Buffer, Block] = field(default_factory=dict)
    """Their dimensions have the axes of each buffer's own shape."""
    padding: dict[Operand, tuple[Dim, Operand]] = field(default_factory=dict)
    """For some blocks of a stream: the size of their data, and the number that lies past it."""


class Accuracy(NamedTuple):
    is_quick: bool = False
    """Whether functions of f32 may be off by a few units of the last place."""
    is_streaming: bool = False
    """Whether terms may stay in f32 where the program rounds them."""


@contextmanager
def counting(frame: Frame, counter: Counter, hint: str, changing: Sequence[Code]) -> Iterator[None]:
    integers = frame.integers
    is_wide = integers.is_wide(counter)
    ends = [counter.first, counter.end, counter.step]
    ends = ends if counter.step != 1 else ends[counter.first == 0 : 2]
    operands = [integers.code(each, is_wide, "end") for each in ends]
    template = f"range({', '.join(['{}'] * len(ends))})"
    with frame.source.loop(hint, changing, template, *operands) as variable:
        integers.define(counter, variable, is_wide)
        yield


def cut(frame: Frame, counters: Mapping[int, Counter]) -> tuple[Frame, dict[int, Affine]]:
    """The frame of one iteration of loops along these axes, and the indices in it."""
    sizes, indices = dict(frame.sizes), {}
    for axis, counter in counters.items():
        lanes = frame.lanes[axis]
        is_even = lanes == 1 or sizes[axis] % lanes == 0
        sizes[axis] = lanes if is_even else minimum(sizes[axis] - counter, lanes)
        indices[axis] = Affine.of(counter, {axis: int(lanes > 1)})
    return frame._replace(sizes=sizes), indices


def _folded(term: Term) -> Term:
    """Without the conversions of a constant, and without a widening that is undone at once."""
    if term.op not in ("fpext", "fptrunc"):
        return term
    if (inner := _folded(term.operands[0])).op == "const":
        return const(elementwise.number_in(inner), term.type)
    is_undone = inner.op == "fpext" and inner.operands[0].type == term.type
    return _folded(inner.operands[0]) if is_undone else term


def _difference(comparison: Term) -> Affine | None:
    """What is at least 0 exactly where an ordering of two indices holds."""
    if comparison.op != "icmp" or comparison.detail[0] != "s":
        return None
    left, right = map(affine_of, comparison.operands)
    if left is None or right is None:
        return None
    difference = left + right * -1 if comparison.detail[1] == "g" else right + left * -1
    return difference + Affine(-(comparison.detail[2] == "t"))


class Evaluator:
    """In one frame. `blocks` is the layout of the whole write."""

    def __init__(self, context: Context, frame: Frame, blocks: Blocks, accuracy: Accuracy) -> None:
        self._context, self._frame, self._blocks, self._accuracy = context, frame, blocks, accuracy
        self._source = frame.source
        self.known: dict[Term, Block] = {}

    def _inside(self, frame: Frame) -> Evaluator:
        return Evaluator(self._context, frame, self._blocks, self._accuracy)

    def __call__(self, term: Term) -> Block:
        """It has the term's type."""
        block = self._any_width(term)
        return elementwise.cast(self._frame, block, "tl.int64") if block.is_int32 else block

    def number(self, term: Term) -> Block:
        """For a place that gives a Python number the right type."""
        is_literal = term.op == "const" and takes_literal(term)
        return Block(literal(term) or "") if is_literal else self(term)

    def whole(self, term: Term, dimensions: Sequence[tuple[int, ...]]) -> Block:
        return self._frame.spread(self.number(term), dimensions, dtype(term.type))

    def _any_width(self, term: Term) -> Block:
        if term not in self.known:
            dtype(term.type)
            self.known[term] = self._evaluated(term)
        return self.known[term]

    def _evaluated(self, term: Term) -> Block:
        frame, (is_quick, is_streaming) = self._frame, self._accuracy
        if term.op in ("const", "undefined"):
            return typed_constant(self._source, term if term.op == "const" else const(0, term.type))
        if term.op == "index":
            return frame.index(term.affine)
        if term.op == "load":
            return self._loaded(term)
        if term.op == "reduce":
            return self._reduced(term)
        first = term.operands[0]
        if (simpler := _folded(term)) is not term:
            return self(simpler)
        is_rounding = first.op == "fptrunc" and first.operands[0].type == term.type == "f32"
        if term.op == "fpext" and is_rounding and is_streaming:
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
        if (block := self._with_mask(term)) is not None:
            return block
        operands = self._operands(term)
        block = elementwise.computed(frame, term, operands, is_quick)
        self._note_padding(term, operands, block)
        return block

    def _before_rounding(self, rounding: Term) -> Block:
        (wide,) = rounding.operands
        if (wide.op, wide.detail, rounding.type) == ("math", "tanh", "bf16"):
            return self._frame.apply("bf16_tanh({})", self(wide.operands[0]))
        return self(wide)

    def _operands(self, term: Term) -> list[Block]:
        operands = [_folded(each) for each in term.operands]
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
        """Numbers that are at least 0 only if the condition has this truth in all lanes."""
        if condition.op == "xor" and condition.operands[1] is TRUE:
            return self._everywhere(condition.operands[0], not truth)
        if condition.op == ("and" if truth else "or"):
            left, right = (self._everywhere(each, truth) for each in condition.operands)
            return None if left is None or right is None else left + right
        if (difference := _difference(condition)) is None:
            return None
        difference = difference if truth else difference * -1 + Affine(-1)
        least = difference.base
        for axis, stride in difference.strides:
            if not isinstance(stride, int):
                return None
            least += min(stride, 0) * (self._frame.lanes[axis] - 1)
        return [least]

    def _with_mask(self, term: Term) -> Block | None:
        """A load takes a select's other value. In a stream, most blocks need no mask at all."""
        if term.op == "select":
            condition, then, otherwise = map(_folded, term.operands)
            is_masked = then.op == "load" and mask_of(then) is condition
            if is_masked and otherwise.op == "const" and not then.detail[0].in_registers:
                return self._loaded(then, otherwise)
        if not self._accuracy.is_streaming or term.op not in ("select", "fadd"):
            return None
        for plain in term.operands[-2:]:
            choice = term if term.op == "select" else term.operands[term.operands[0] is plain]
            while choice.op in ("fpext", "fptrunc") and choice is not term:
                choice = choice.operands[0]
            if (
                choice.op != "select"
                or _folded(plain).op == "const"
                or len(choice.operands[0].axes) < 2
            ):
                continue
            idle = plain if term.op == "select" else const(0, choice.type)
            values = [each if each is plain else _folded(each) for each in choice.operands[1:]]
            if idle in values:
                ends = self._everywhere(choice.operands[0], values[0] is idle)
                if ends is not None:
                    tests = [Block(self._frame.integers.code(each)) for each in ends]
                    needed = self._frame.apply(" | ".join(["({} < 0)"] * len(tests)), *tests)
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
            frame, buffer, place, offset and self(offset), masks, given
        )

    def _from_registers(self, buffer: Buffer, place: Affine) -> Block:
        frame, shape, block = self._frame, buffer.shape or (), self._context.registers[buffer]
        axes, type = axes_read(place, shape, self._blocks), dtype(buffer.type)
        assert axes is not None
        if any(len(each) != 1 for each in axes.values()):
            lanes = {axis: int(block_of(size)) for axis, size in enumerate(shape)}
            own = frame._replace(dimensions=tuple(zip(sorted(axes))), lanes=lanes)
            renamed = [tuple([a for axis in each for a in axes[axis]]) for each in block.dimensions]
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
        renamed = [tuple([a for axis in each for a in axes[axis]]) for each in block.dimensions]
        return frame.rearranged(Block(block.code, tuple(renamed)), frame.dimensions, type)

    def _reduced(self, term: Term) -> Block:
        blocks, frame, fold = self._blocks, self._frame, None
        if blocks.fold is not None:
            # The write's own loops have moved the indices since it was laid out.
            fold = fold_of(term)
            assert fold is not None
        count = len(term.operands) // 2
        starts = [fold.start] if fold else list(term.operands[count:])
        dimensions = frame.along(term.axes | {*blocks.rows, *blocks.columns})
        looped = [axis for axis in frame.sizes if axis < 0 and blocks.is_looped(axis)]
        counters = {axis: Counter(0, frame.sizes[axis], frame.lanes[axis]) for axis in looped}
        inner, indices = cut(frame._replace(dimensions=frame.dimensions + blocks.reduced), counters)
        indices |= {a: Affine() for a, size in frame.sizes.items() if a < 0 and size == 1}
        totals = list(map(self.number, starts))
        variables = []
        if counters:
            totals = [self.whole(each, dimensions) for each in starts]
            variables = [self._source.variable("total", each.code) for each in totals]
            totals = [Block(each, dimensions) for each in variables]
        with ExitStack() as stack:
            for counter in counters.values():
                stack.enter_context(counting(frame, counter, "k", variables))
            inside = self._inside(inner)
            if fold is None:
                for position, start in enumerate(starts):
                    total = totals[position] if counters else self(start)
                    inside.known[accumulator(position, start.type)] = total
                found = [inside(reindexed(step, indices)) for step in term.operands[:count]]
            else:
                moved = fold._replace(
                    element=reindexed(fold.element, indices), given=reindexed(fold.given, indices)
                )
                add = inside._dot if blocks.product else inside._fold
                found = [add(moved, totals[0])]
            if counters:
                types = [dtype(each.type) for each in starts]
                new = [
                    frame.spread(b, dimensions, t).code for b, t in zip(found, types, strict=True)
                ]
                self._source.assign(variables, new)
        result = totals[0] if counters else found[0]
        is_widened = fold is not None and is_narrow_float(term.type)
        return elementwise.cast(frame, result, dtype(term.type)) if is_widened else result

    def _along_reduced(self, combiner: str, block: Block, type: str) -> Block:
        frame, is_unsigned = self._frame, combiner in ("umax", "umin") and type != "i1"
        # Triton would widen short integers in a reduction, and each has its own rule for booleans.
        is_short = type in ("i1", "i8", "i16")
        if is_unsigned:
            block = elementwise.cast(frame, block, dtype(type).replace("int", "uint"))
        block = elementwise.cast(frame, block, "tl.int32") if is_short else block
        template = _REDUCTIONS[_ON_BOOLEANS[combiner] if type == "i1" else combiner]
        for dimension in reversed(self._blocks.reduced):
            position = block.dimensions.index(dimension)
            code = self._source.code(template.replace("AXIS", str(position)), block.code)
            block = Block(code, block.dimensions[:position] + block.dimensions[position + 1 :])
        return elementwise.cast(frame, block, dtype(type)) if is_short or is_unsigned else block

    def _fold(self, fold: Fold, total: Block) -> Block:
        frame, reduced, type = self._frame, self._blocks.reduced, fold.element.type
        axes = [axis for each in reduced for axis in each]
        if fold.combiner == "pick":
            return self._picked(fold, total)
        given = frame.all_of([frame.inside(axes), *map(self, conjuncts(fold.given))])
        element = self(fold.element)
        if given is not None and not (fold.given is TRUE and self._is_cleared(fold)):
            element = self._cleared(element, given, fold.neutral, fold.given is TRUE)
        dimensions = frame.along([*axes, *[a for each in element.dimensions for a in each]])
        self._context.usage.note_block(frame, dimensions)
        part = self._along_reduced(
            fold.combiner, frame.spread(element, dimensions, dtype(type)), type
        )
        if total.code == literal(fold.neutral):
            return part
        left, right = accumulator(0, type), accumulator(1, type)
        total = self._typed(total, fold)
        return elementwise.computed(frame, fold.combined(left, right), [total, part], False)

    def _cleared(self, block: Block, mask: Block, neutral: Term, is_padding: bool) -> Block:
        """With the neutral number outside the mask. Only a stream's last block has padding."""
        frame, source, number = self._frame, self._source, self.number(neutral)
        axes = [axis for each in self._blocks.reduced for axis in each]
        is_last = is_padding and len(axes) == 1 and (axes[0],) in block.dimensions
        if not (is_last and self._accuracy.is_streaming) or isinstance(frame.sizes[axes[0]], int):
            return frame.apply("tl.where({}, {}, {})", mask, block, number)
        size, context = frame.sizes[axes[0]], self._context
        if context.padding.get(block.code) == (size, number.code):
            return block
        variable = source.variable("padded", block.code)
        count = Block(frame.integers.code(size, hint="count"))
        is_short = frame.apply(f"{{}} < {frame.lanes[axes[0]]}", count, hint="is_last")
        with source.branch("if", is_short.code):
            cleared = frame.apply(
                "tl.where({}, {}, {})", mask, block._replace(code=variable), number
            )
            source.assign([variable], [cleared.code])
        context.padding[variable] = size, number.code
        # Padding may hold anything, so later readers take this block, and only one is alive.
        for buffer, held in context.registers.items():
            if held.code is block.code and getattr(held.code, "scope", None) is variable.scope:
                context.registers[buffer] = held._replace(code=variable)
        return Block(variable, block.dimensions)

    def _note_padding(self, term: Term, operands: Sequence[Block], block: Block) -> None:
        """A stream's padding of -inf stays so below the maximum, and then has a weight of 0."""
        size, number = self._context.padding.get(operands[0].code, (0, None))
        if number == _MINUS_INFINITY:
            other = _folded(term.operands[-1])
            is_scaled = (
                term.op == "fmul" and other.op == "const" and elementwise.number_in(other) > 0
            )
            sizes = [self._frame.sizes[a] for each in operands[-1].dimensions for a in each]
            is_shifted = term.op == "fsub" and size not in sizes
            if is_scaled or is_shifted:
                self._context.padding[block.code] = size, number
            elif (term.op, term.detail) == ("math", "exp2"):
                self._context.padding[block.code] = size, "0.0"

    def _picked(self, fold: Fold, total: Block) -> Block:
        """The element at the one index where the condition holds, if that lies in this block."""
        frame, (position, wanted) = (
            self._frame,
            sorted(fold.given.operands, key=lambda t: -1 not in t.axes),
        )
        if not self._blocks.reduced:
            return frame.apply("tl.where({}, {}, {})", self(fold.given), self(fold.element), total)
        first = reindexed(position, {-1: Affine()})
        lane = wanted - first if position.affine.stride(-1) > 0 else first - wanted
        is_here = frame.apply("{} == {}", frame.lane(-1), self(lane.cast("trunc", "i32")))
        element = frame.apply("tl.where({}, {}, 0.0)", is_here, self(fold.element))
        part = self._along_reduced("fadd", element, fold.element.type)
        is_inside = lane.compare("sge", 0) & lane.compare("slt", index(frame.sizes[-1]))
        return frame.apply("tl.where({}, {}, {})", self(is_inside), part, self._typed(total, fold))

    def _typed(self, total: Block, fold: Fold) -> Block:
        return self(fold.start) if isinstance(total.code, str) else total

    def _is_cleared(self, fold: Fold) -> bool:
        """Whether the padding of a sum's terms is 0 anyway, since they are just loaded."""
        return fold.combiner in ("fadd", "add") and self._is_loaded(fold.element)

    def _is_loaded(self, term: Term) -> bool:
        """Whether its lanes of padding along the reduced axes are 0."""
        while term.op in ("fpext", "fptrunc", "sext", "sitofp"):
            term = term.operands[0]
        if term.op == "select" and _folded(term.operands[2]) is const(0, term.type):
            term = term.operands[1]
        axes = {axis for each in self._blocks.reduced for axis in each}
        return term.op == "load" and not term.detail[0].in_registers and axes <= term.axes

    def _factor(self, term: Term, dimensions: tuple[tuple[int, ...], ...]) -> Block:
        frame, context = self._frame._replace(dimensions=dimensions), self._context
        inside, block = self._inside(frame), None
        is_plain = term.op == "load" and not term.operands and not term.detail[0].in_registers
        if is_plain and context.has_descriptors and term.type in TENSOR_CORE_TYPES:
            block = context.memory.load_box(frame, *term.detail)
        is_box = block is not None
        mask = None if self._is_loaded(term) else frame.inside(self._blocks.reduced[0])
        if block is None and mask is not None:
            # Before it is rounded, the sum of a stream's weights has cleared the same block.
            term = _folded(term)
            wide = term.operands[0] if term.op == "fptrunc" else term
            block = inside._cleared(inside(wide), mask, const(0, wide.type), True)
            block = block if wide is term else elementwise.cast(frame, block, dtype(term.type))
        block = block or inside(term)
        block = frame.spread(block, dimensions, dtype(term.type))
        read = [each for each in loads(term) if not each.detail[0].in_registers]
        sizes = [(inside.known.get(each) or block, bytes_per_element(each.type)) for each in read]
        context.usage.note_factor(
            frame, block, bytes_per_element(term.type), sizes, is_plain, is_box
        )
        return block

    def _dot(self, fold: Fold, total: Block) -> Block:
        frame, blocks, product = self._frame, self._blocks, product_of(fold)
        assert product is not None
        if set(blocks.rows) & product.right.axes:
            product = Product(product.right, product.left)
        (terms,), dimensions = blocks.reduced, (blocks.rows, blocks.columns)
        left = self._factor(product.left, (blocks.rows, terms))
        right = self._factor(product.right, (terms, blocks.columns))
        type = product.left.type
        self._context.usage.note_dot(frame, dimensions, type in TENSOR_CORE_TYPES)
        name = "bf16_dot" if type == "bf16" else "tl.dot"
        options = {"f32": ', input_precision="ieee"', "i8": ", out_dtype=tl.int32"}.get(type, "")
        if total.code in ("0", "0.0") or not set(total.dimensions) <= set(dimensions):
            code = self._source.code(f"{name}({{}}, {{}}{options})", left.code, right.code)
            block = Block(code, dimensions)
            return block if isinstance(total.code, str) else frame.apply("{} + {}", total, block)
        start = frame.spread(total, dimensions, dtype(fold.element.type))
        code = self._source.code(
            f"{name}({{}}, {{}}, {{}}{options})", left.code, right.code, start.code
        )
        return Block(code, dimensions)
