"""Translates a function op by op, with its calls, loops and branches."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from xdsl.dialects import cf, func, scf
from xdsl.ir import Block, Operation, Region, SSAValue, Use
from xdsl.traits import SymbolTable

from tiledialect.analysis import loops
from tiledialect.analysis.structure import contraction_of
from tiledialect.analysis.valid_shapes import stated_valid
from tiledialect.backend.kernels.sizes import Counter, symbols_in
from tiledialect.backend.kernels.statements import Carried, Loop, Statement, local_names, walk
from tiledialect.backend.kernels.terms import index, make
from tiledialect.backend.kernels.translation import moves
from tiledialect.backend.kernels.translation.bodies import BodyTranslator
from tiledialect.backend.kernels.translation.builder import Builder, is_large
from tiledialect.backend.kernels.translation.calls import TranslatedCall, form_of_arguments
from tiledialect.backend.kernels.translation.carrying import Placement, either, repeated
from tiledialect.backend.kernels.translation.elements import type_of
from tiledialect.backend.kernels.translation.in_place import (
    is_passed_on,
    is_yielded,
    reads_own_tiles,
    write_of,
)
from tiledialect.backend.kernels.translation.scalars import resized
from tiledialect.backend.kernels.translation.structured import compute
from tiledialect.backend.kernels.translation.tensor_ops import TENSOR_OPS, inserted, slice_of
from tiledialect.backend.kernels.translation.values import Value, identity
from tiledialect.compute_ops import COMPUTE_OPS
from tiledialect.geometry.dim_box import DimBox
from tiledialect.interpreter.bodies import AFFINE
from tiledialect.limits import MAX_CALL_DEPTH, MAX_INLINED_OPS
from tiledialect.ops import ParallelAssembleOp
from tiledialect.runtime.faults import Excess, Fault, located
from tiledialect.shapes import ShapeError
from tiledialect.symbolic.expr import Dim, ExprError, bounds, clip, substitute
from tiledialect.symbolic.order import at_most
from tiledialect.symbolic.products import product
from tiledialect.tensors import element_of, is_tensor, shape_of
from tiledialect.upstream.structured import STRUCTURED
from tiledialect.upstream.syntax.scalar import ELEMENTWISE

_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        (*ELEMENTWISE, *AFFINE, *STRUCTURED, *[op.name for op in COMPUTE_OPS]), compute
    ),
    **TENSOR_OPS,
    "tile.view": moves.view,
    "tile.assemble": moves.assemble,
    "tile.reshape": moves.reshape,
    "tile.copy_out": moves.copy_out,
}


def _reads_elements(use: Use) -> bool:
    op = use.operation
    if op.results and all(result.first_use is None for result in op.results):
        return False
    if op.name in STRUCTURED:
        return op.regions[0].block.args[use.index].first_use is not None
    return op.name not in ("tensor.dim", "tensor.rank")


def _is_read_again(value: SSAValue) -> bool:
    """Whether several ops read the elements, or one op in a loop or in another block."""
    users = {use.operation for use in value.uses if _reads_elements(use)}
    if len(users) != 1:
        return bool(users)
    owner = value.owner
    home, block = owner if isinstance(owner, Block) else owner.parent, users.pop().parent
    while block is not None and block is not home:
        around = block.parent_op()
        if around is None or around.name not in ("scf.if", "scf.forall.in_parallel"):
            return True
        block = around.parent
    return False


def _is_a_left_factor(value: SSAValue) -> bool:
    """Whether this tensor, or a view of it, is the factor that has a contraction's rows."""
    values = [value]
    for each in values:
        for use in each.uses:
            if use.operation.name in ("tile.view", "tile.reshape"):
                values += use.operation.results
            elif (found := contraction_of(use.operation)) and found.m and found.n:
                if use.index == int(found.m[-1] > found.n[-1]):
                    return True
    return False


def _placeholder(like: SSAValue) -> Value:
    """Stands for a value that nothing reads before it is replaced."""
    if is_tensor(like) and shape_of(like) is None:
        raise Fault("the back end cannot compile a tensor whose rank depends on the run")
    shape = tuple([size or 0 for size in shape_of(like) or ()])
    return Value.of(make("undefined", type_of(element_of(like))), shape)


def _are_disjoint(boxes: Sequence[DimBox | None], loop: Loop) -> bool:
    """Whether each counter moves all the boxes along one axis, by at least their extent."""
    inner = local_names(loop.body) | {counter.text for counter in loop.counters}

    def separates(counter: Counter, spans: Sequence[tuple[Dim, Dim]]) -> bool:
        moved = {
            substitute(start, lambda s: s + counter.step if s == counter else s) - start
            for start, _ in spans
        }
        return (
            len(moved) == 1
            and inner & symbols_in(start for start, _ in spans) == {counter.text}
            and not inner & symbols_in(moved)
            and all(at_most(a + n, b + step) for step in moved for a, n in spans for b, _ in spans)
        )

    known = [list(zip(*box, strict=True)) for box in boxes if box is not None]
    return len(known) == len(boxes) and all(
        counter.iterations == 1
        or any(separates(counter, spans) for spans in zip(*known, strict=True))
        for counter in loop.counters
    )


class Translator:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._depth = self._inlined = 0
        self._valids = builder.valids
        self._calls: dict[Hashable, TranslatedCall] = {}
        self._outputs: dict[SSAValue, Value] = {}
        """This has what the iterations so far have made of each output of an `scf.forall`."""
        self._own: dict[str, Callable[..., Sequence[Value]]] = {
            "func.call": self._call,
            "scf.if": self._if,
            "scf.for": self._for,
            "scf.forall": self._forall,
            "cf.assert": self._assert,
        }

    def _define(self, declared: Iterable[SSAValue], values: Iterable[Value]) -> None:
        builder = self._builder
        for name, value in zip(declared, values, strict=True):
            value = builder.typed(value, name)
            if (stated := stated_valid(name)) is not None:
                value = builder.limited(value, builder.dims(stated))
            value = builder.unmasked(value, name)
            value = builder.as_factor(value) if _is_a_left_factor(name) else value
            if _is_read_again(name):
                value = builder.shared(value)
            elif value.mask.reduces or is_large(value.mask):
                value = replace(value, mask=builder.stored(value.mask, value.shape))
            if is_large(value.data):
                value = replace(value, data=builder.stored(value.data, value.shape))
            if value.data.op == "load" and value.data.detail[0].name is None:
                value.data.detail[0].name = name.name_hint
            builder.values[name] = value

    def _received(self, values: Iterable[Value]) -> list[Value]:
        """Valid shapes do not pass the boundary of a function or of a block."""
        return [self._builder.limited(value, value.shape) for value in values]

    def _op(self, op: Operation) -> None:
        builder = self._builder
        builder.op, self._inlined = op, self._inlined + bool(self._depth)
        try:
            if self._inlined > MAX_INLINED_OPS:
                raise Excess(f"inlined calls are past the limit of {MAX_INLINED_OPS} ops")
            operands = [builder[value] for value in op.operands]
            if op.name in self._own:
                results = self._own[op.name](op, operands)
            elif op.name in _RULES:
                results = _RULES[op.name](builder, op, *operands)
            else:
                raise Fault("the back end cannot compile it")
            builder.op, results = op, [results] if isinstance(results, Value) else results
            if is_yielded(op):
                # As a formula, it would keep its source alive until the iteration ends.
                (new,), every = results, identity(len(results[0].shape))
                data = builder.updated(operands[1].data, new.shape, every, new.data, new.shape)
                results = [replace(new, data=data)]
            self._define(op.results, results)
        except (Fault, ExprError, ShapeError) as fault:
            raise located(op, fault) from None

    def _block(self, block: Block, arguments: Iterable[Value]) -> list[Value]:
        """Returns the operands of the terminator."""
        self._define(block.args, arguments)
        *ops, last = block.ops
        for op in ops:
            self._op(op)
        self._builder.op = last
        return [self._builder[value] for value in last.operands]

    def function(self, op: func.FuncOp, arguments: Iterable[Value]) -> list[Value]:
        builder = self._builder
        callers, builder.values = builder.values, {}
        if len(op.body.blocks) == 1:
            results = self._block(op.body.block, self._received(arguments))
        else:
            results = self._blocks(op.body, self._received(arguments))
        builder.values = callers
        return results

    def _blocks(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        """Translates the branches of `cf` as a loop that carries the number of the next block."""
        builder, (entry, *blocks) = self._builder, region.blocks
        ends = [b.last_op for b in region.blocks if b.last_op and not b.last_op.successors]
        if not ends:
            raise Fault("it never returns")
        shared = [
            value
            for block in blocks
            for value in (*block.args, *[result for op in block.ops for result in op.results])
            if value.owner is block
            or any(block.find_ancestor_op_in_block(u.operation) is None for u in value.uses)
        ]
        count = len(ends[0].operands)

        def jump(state: Sequence[Value], target: Block, given: Sequence[Value]) -> list[Value]:
            passed = dict[SSAValue, Value](zip(target.args, self._received(given), strict=True))
            kept = [passed.get(name, old) for name, old in zip(shared, state[1:], strict=False)]
            return [Value.of(index(blocks.index(target))), *kept, *state[1 + len(shared) :]]

        def run(block: Block, state: Sequence[Value], given: Sequence[Value]) -> list[Value]:
            builder.values.update(zip(shared, state[1:], strict=False))
            operands, last = self._block(block, given), block.last_op
            state = [state[0], *[builder[name] for name in shared], *state[1 + len(shared) :]]
            if isinstance(last, cf.BranchOp):
                return jump(state, last.successor, operands)
            if isinstance(last, cf.ConditionalBranchOp):
                middle = 1 + len(last.then_arguments)
                return either(
                    builder,
                    builder.integer(operands[0]),
                    partial(jump, state, last.then_block, operands[1:middle]),
                    partial(jump, state, last.else_block, operands[middle:]),
                )
            if last not in ends:
                raise located(builder.op, Fault("the back end cannot follow it"))
            return [Value.of(index(-1)), *state[1 : 1 + len(shared)], *operands]

        following: list[Dim] = []

        def iteration(state: Sequence[Value]) -> Sequence[Value]:
            for number, block in enumerate(blocks):
                is_next = builder.number(state[0].data.compare("eq", number))
                given = [state[1 + shared.index(argument)] for argument in block.args]
                state = either(
                    builder, is_next, partial(run, block, state, given), partial(list, state)
                )
            following[:] = [builder.integer(state[0]) + 1]
            builder.op = ends[0]
            return state

        def finish(loop: Loop, carried: object) -> None:
            loop.repeats = following[0]

        state = run(
            entry, [Value.of(index(0)), *map(_placeholder, (*shared, *ends[0].operands))], arguments
        )
        builder.op = ends[0]
        final = repeated(builder, [], state, iteration, finish)
        return final[len(final) - count :]

    def _call(self, op: func.CallOp, operands: Sequence[Value]) -> list[Value]:
        callee = SymbolTable.lookup_symbol(op, op.callee)
        if not isinstance(callee, func.FuncOp) or callee.is_declaration:
            raise Fault(f"{op.callee} has no body that the back end could compile")
        if self._depth == MAX_CALL_DEPTH:
            problem = f"calls are nested past the limit of {MAX_CALL_DEPTH} levels"
            self._builder.require([-1], problem, fault=Fault)
            return list(map(_placeholder, op.results))
        builder = self._builder
        arguments = [
            builder.passed(builder.shared(value) if _is_read_again(name) else value)
            for name, value in zip(callee.args, self._received(operands), strict=True)
        ]
        form, buffers = form_of_arguments(arguments)
        if (call := self._calls.get(key := (callee, self._depth, form))) is not None:
            call = call.copied(buffers)
            self._inlined += sum(1 for _ in walk(call.body))
        else:
            self._depth += 1
            with builder.callee(body := list[Statement]()):
                call = TranslatedCall(buffers, body, self.function(callee, arguments))
            self._depth -= 1
            if builder.copies_calls:
                self._calls[key] = call
        builder.block += call.body
        return self._received(call.results)

    def _assert(self, op: Operation, operands: Sequence[Value]) -> list[Value]:
        body = BodyTranslator(self._builder)
        body.check(body.results(op), ())
        return []

    def _if(self, op: scf.IfOp, operands: Sequence[Value]) -> list[Value]:
        def side(region: Region) -> list[Value]:
            return self._block(region.block, ()) if region.blocks else []

        sides = [partial(side, region) for region in op.regions]
        return either(self._builder, self._builder.integer(operands[0]), *sides)

    def _counters(self, loop: loops.Loop) -> list[Counter]:
        builder, counters = self._builder, []
        is_signed = "unsignedCmp" not in loop.op.properties
        for _, *ends in loop.counters:
            first, end, step = (
                n if isinstance(n, int) else builder.integer(builder[n], is_signed) for n in ends
            )
            builder.require([step - 1], "the step ", (step,), " is not positive")
            counters.append(Counter(first, end, clip(step, 1, None)))
        return counters

    def _counted(self, loop: loops.Loop, counters: Sequence[Counter]) -> list[Value]:
        types = [type_of(each.value.type) for each in loop.counters]
        return [Value.of(resized(index(c), type)) for c, type in zip(counters, types, strict=True)]

    def _after(self, counters: Sequence[Counter], value: Value) -> Value:
        """After no iteration, a tensor without elements is as valid as its tiles would make it."""
        iterations = product(clip(counter.iterations, 0, 1) for counter in counters)
        is_left = iterations + product(clip(size, 0, 1) for size in value.shape)
        if value.valid == value.shape or bounds(is_left)[0] > 0:
            return value
        lacking = 1 - clip(is_left, 0, 1)
        valid = [v + (n - v) * lacking for v, n in zip(value.valid, value.shape, strict=True)]
        return replace(value, valid=tuple(map(self._builder.short, valid)))

    def _placements(self, loop: loops.Loop, inits: Sequence[Value]) -> list[Placement]:
        """A tile that is assembled after its loop is computed in its place."""
        builder, placements = self._builder, list[Placement]()
        for result, init in zip(loop.op.results, inits, strict=True):
            if (write := write_of(result, self._valids)) is None:
                stays = init.data.op == "load" and is_passed_on(result, self._valids)
                box = DimBox.whole(init.shape)
                is_placed = stays and init.data.detail[0].parts
                placements.append(
                    builder.parts_for(init.data, init.shape, box) if is_placed else ()
                )
                continue
            target = self._outputs.get(write.operands[1]) or builder[write.operands[1]]
            builder.op, box = write, DimBox(builder.dims(write.offsets), init.shape)
            moves.check_placed(builder, *box, target.shape)
            builder.op = loop.op
            placements.append(builder.parts_for(target.data, target.shape, box))
        return placements

    def _for(self, op: scf.ForOp, operands: Sequence[Value]) -> list[Value]:
        loop = loops.Loop.of(op)
        assert loop is not None
        counters = self._counters(loop)

        def iteration(carried: Sequence[Value]) -> list[Value]:
            yielded = self._block(loop.body, [*self._counted(loop, counters), *carried])
            return list(map(self._builder.typed, yielded, loop.arguments))

        results = operands[3:]
        if counters[0].iterations != 0:
            placements = self._placements(loop, results) if self._builder.sums_in_place else []
            results = repeated(self._builder, counters, results, iteration, placements=placements)
        return [self._after(counters, each) for each in results]

    def _forall(self, op: Operation, operands: Sequence[Value]) -> list[Value]:
        builder, loop = self._builder, loops.Loop.of(op)
        assert loop is not None
        counters, boxes = self._counters(loop), list[list[DimBox | None]]()
        inits = [builder.shared(builder[init]) for init in loop.inits]
        is_read = any(init.data.op == "load" for init in inits)
        is_in_place = is_read and reads_own_tiles(loop, self._valids)

        def iteration(carried: Sequence[Value]) -> list[Value]:
            # The body sees the outputs as they were before the loop.
            seen = [replace(inits[0], data=carried[0].data)] if is_in_place else inits
            self._outputs.update(zip(loop.arguments, carried, strict=True))
            self._block(loop.body, [*self._counted(loop, counters), *seen])
            outputs, boxes[:] = list(carried), [[] for _ in carried]
            for builder.op in loop.terminator.regions[0].block.ops:
                position = loop.arguments.index(builder.op.operands[1])
                outputs[position], box = self._parallel_write(builder.op, outputs[position])
                boxes[position].append(box)
            return outputs

        def finish(made: Loop, carried: Sequence[Sequence[Carried]]) -> None:
            made.is_forall = True
            for written, group in zip(boxes, carried, strict=True):
                # The elements and their mask. A valid shape is common to all iterations.
                for each in (
                    each for i, each in enumerate(group) if not i or each.init.type == "i1"
                ):
                    each.is_disjoint = bool(written) and _are_disjoint(written, made)

        results = inits
        if all(counter.iterations != 0 for counter in counters):
            results = repeated(
                builder, counters, inits, iteration, finish, self._placements(loop, inits)
            )
        return [
            builder.limited(each, each.shape)
            if loop.has_upstream_writes(i)
            else self._after(counters, each)
            for i, each in enumerate(results)
        ]

    def _parallel_write(self, op: Operation, target: Value) -> tuple[Value, DimBox | None]:
        builder = self._builder
        tile, _, *indices = (builder[value] for value in op.operands)
        if isinstance(op, ParallelAssembleOp):
            tile, offset = moves.placed_tile(builder, op, tile), builder.dims(op.offsets)
            return moves.assembled(builder, tile, target, offset), DimBox(offset, tile.valid)
        if op.name != "tensor.parallel_insert_slice":
            raise Fault(f"the back end cannot compile {op.name}")
        offsets, sizes, strides = where = slice_of(builder, op, indices, target.shape)
        box = DimBox(offsets, sizes) if set(strides) <= {1} else None
        return inserted(builder, tile, target, where), box
