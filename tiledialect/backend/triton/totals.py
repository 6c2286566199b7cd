"""Evaluates the reductions of a formula, as loops, folds along a block, and dots."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from math import inf

from tiledialect.backend.kernels.folds import Fold, fold_of
from tiledialect.backend.kernels.sizes import Counter
from tiledialect.backend.kernels.terms import (
    TRUE,
    Term,
    accumulator,
    bytes_per_element,
    const,
    index,
    is_narrow_float,
    loads,
    reindexed,
)
from tiledialect.backend.kernels.translation.values import conjuncts
from tiledialect.backend.triton import elementwise
from tiledialect.backend.triton.dots import dot_of
from tiledialect.backend.triton.elementwise import dtype, literal
from tiledialect.backend.triton.formulas import Evaluator, folded
from tiledialect.backend.triton.source import Code
from tiledialect.backend.triton.values import Block, Frame
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import bounds, minimum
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
    """Returns the frame of one iteration of loops along these axes, and the indices in it."""
    sizes, indices = dict(frame.sizes), {}
    for axis, counter in counters.items():
        lanes = frame.lanes[axis]
        is_even = lanes == 1 or sizes[axis] % lanes == 0
        sizes[axis] = lanes if is_even else minimum(sizes[axis] - counter, lanes)
        indices[axis] = Affine.of(counter, {axis: int(lanes > 1)})
    return frame._replace(sizes=sizes), indices


class ReducingEvaluator(Evaluator):
    def _inside(self, frame: Frame) -> ReducingEvaluator:
        return ReducingEvaluator(self._context, frame, self._blocks, self._accuracy)

    def evaluated(self, term: Term) -> Block:
        return self._reduced(term) if term.op == "reduce" else super().evaluated(term)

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
                add = inside.dot if blocks.dot else inside.fold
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

    def fold(self, fold: Fold, total: Block) -> Block:
        frame, reduced, type = self._frame, self._blocks.reduced, fold.element.type
        axes = [axis for each in reduced for axis in each]
        if fold.combiner == "pick":
            return self._picked(fold, total)
        given = frame.all_of([frame.inside(axes), *map(self, conjuncts(fold.given))])
        element = self(fold.element)
        if given is not None and not (fold.given is TRUE and self._is_cleared(fold)):
            element = self.cleared(element, given, fold.neutral, fold.given is TRUE)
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

    def cleared(self, block: Block, mask: Block, neutral: Term, is_padding: bool) -> Block:
        """Puts the neutral number outside the mask. Only a stream's last block has padding."""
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

    def computed(self, term: Term, operands: list[Block]) -> Block:
        """A stream's padding of -inf stays so below the maximum, and then has a weight of 0."""
        block, padding = super().computed(term, operands), self._context.padding
        size, number = padding.get(operands[0].code, (0, ""))
        if number == _MINUS_INFINITY:
            other = folded(term.operands[-1])
            is_constant = term.op == "fmul" and other.op == "const"
            sizes = [self._frame.sizes[a] for each in operands[-1].dimensions for a in each]
            is_shifted = term.op == "fsub" and size not in sizes
            if is_shifted or (is_constant and elementwise.number_in(other) > 0):
                padding[block.code] = size, number
            elif (term.op, term.detail) == ("math", "exp2"):
                padding[block.code] = size, "0.0"
        return block

    def _picked(self, fold: Fold, total: Block) -> Block:
        """Returns the element at the one index where the condition holds, if this block has it."""
        frame = self._frame
        position, wanted = sorted(fold.given.operands, key=lambda t: -1 not in t.axes)
        if not self._blocks.reduced:
            return frame.apply("tl.where({}, {}, {})", self(fold.given), self(fold.element), total)
        first = reindexed(position, {-1: Affine()})
        lane = wanted - first if bounds(position.affine.stride(-1))[0] > 0 else first - wanted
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
        if term.op == "select" and folded(term.operands[2]) is const(0, term.type):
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
            term = folded(term)
            wide = term.operands[0] if term.op == "fptrunc" else term
            block = inside.cleared(inside(wide), mask, const(0, wide.type), True)
            block = block if wide is term else elementwise.cast(frame, block, dtype(term.type))
        block = block or inside(term)
        block = frame.spread(block, dimensions, dtype(term.type))
        read = [each for each in loads(term) if not each.detail[0].in_registers]
        sizes = [(inside.known.get(each) or block, bytes_per_element(each.type)) for each in read]
        context.usage.note_factor(
            frame, block, bytes_per_element(term.type), sizes, is_plain, is_box
        )
        return block

    def dot(self, fold: Fold, total: Block) -> Block:
        frame, blocks, product = self._frame, self._blocks, dot_of(fold)
        assert product is not None
        if set(blocks.rows) & product.right.axes:
            product = product.transposed()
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
