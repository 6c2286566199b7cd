"""The buffers of a function in the memories of a target, from its IR alone."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass

from xdsl.dialects import scf, tensor
from xdsl.dialects.builtin import ArrayAttr, IntegerAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.traits import ConstantLike

from tiledialect.analysis.aliasing import ALIASING, INSERTIONS
from tiledialect.analysis.buffers import Buffer, Buffers
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.memory import Lengths
from tiledialect.analysis.valid_shapes import ValidShapes, yielded_by
from tiledialect.attributes import ADDRESS, SECOND_ADDRESS
from tiledialect.diagnostics import TileError
from tiledialect.ops import AssembleOp, ParallelAssembleOp
from tiledialect.symbolic.expr import Dims
from tiledialect.tensors import is_tensor, space_name


@dataclass(eq=False, kw_only=True)
class CoreBuffer(Buffer):
    made: SSAValue
    """This is the result of the op that makes the buffer and states its address."""
    op: Operation
    address: int | None
    second_address: int | None

    @property
    def addresses(self) -> list[int]:
        return [each for each in (self.address, self.second_address) if each is not None]

    @property
    def name(self) -> str:
        named = (each.name_hint for each in (*self.values[-1:], self.made) if each.name_hint)
        return next((f"%{name}" for name in named), self.op.name)


def stated_address(value: SSAValue, name: str = ADDRESS) -> int | None:
    """An op with several results states a list. Raises TileError."""
    if not isinstance(value, OpResult) or (stated := value.op.attributes.get(name)) is None:
        return None
    if isinstance(stated, ArrayAttr) and len(stated) == len(value.op.results):
        stated = stated.data[value.index]
    if not isinstance(stated, IntegerAttr) or stated.value.data < 0:
        raise TileError.at(value.op, f"'{name}' must be an integer of 0 or more, not {stated}")
    return int(stated.value.data)


class CoreBuffers(Buffers[CoreBuffer]):
    """`memory_of` gives None for a tensor in the home memory, which has no buffer here.

    An op that states an address makes a new buffer, and so does each use of an empty tensor.
    """

    def __init__(
        self,
        function: FuncOp,
        memory_of: Callable[[SSAValue], str | None],
        valids: ValidShapes | None = None,
    ) -> None:
        self.valids, self.memory_of = ValidShapes() if valids is None else valids, memory_of
        self.makers: dict[CoreBuffer, tuple[Operation, ...]] = {}
        """Gives each buffer the loops around the op that makes it."""
        self.lengths = Lengths(self.valids, None)
        self.all: list[CoreBuffer] = []
        super().__init__([op for block in function.body.blocks for op in block.ops], self.valids)

    @staticmethod
    def in_spaces(function: FuncOp, spaces: Container[str]) -> CoreBuffers:
        """Finds the buffers of the tensors whose types state one of these memories."""
        return CoreBuffers(function, lambda v: name if (name := space_name(v)) in spaces else None)

    def alive_at(self, position: int, memory: str) -> list[CoreBuffer]:
        return [b for b in self.all if b.space == memory and b.first <= position <= b.last]

    def add(self, made: SSAValue, user: Operation, memory: str) -> CoreBuffer:
        span, loops = self.timeline.spans[user], self.timeline.loops_around[user]
        address, second_address = stated_address(made), stated_address(made, SECOND_ADDRESS)
        if second_address is not None and loops:
            # The next iteration's copy runs beside all of this one.
            span = self.timeline.spans[loops[-1]]
        buffer = CoreBuffer(
            span.first,
            span.last,
            self.lengths.bytes(made),
            memory,
            made=made,
            op=made.op if isinstance(made, OpResult) else user,
            address=address,
            second_address=second_address,
        )
        self.all.append(buffer)
        self.makers[buffer] = loops
        return buffer

    def given_buffer(self, value: SSAValue, op: Operation) -> CoreBuffer | None:
        memory = self.memory_of(value)
        return None if memory is None else self.add(value, op, memory)

    def new_buffer(self, value: SSAValue, op: Operation) -> CoreBuffer | None:
        return None if isinstance(op, tensor.EmptyOp) else self.given_buffer(value, op)

    def shared_source(self, value: SSAValue) -> SSAValue | None:
        source = value.owner.operands[0] if isinstance(value.owner, ALIASING) else None
        return source if source and self.memory_of(source) == self.memory_of(value) else None

    def may_overwrite(self, buffer: CoreBuffer, value: OpResult) -> bool:
        return buffer.space == self.memory_of(value) and ADDRESS not in value.op.attributes

    def written(self, insertion: Operation) -> Dims:
        """An assemble leaves the old data wherever its tile is not valid."""
        if isinstance(insertion, AssembleOp | ParallelAssembleOp):
            return self.valids.written(insertion)
        return super().written(insertion)

    def merged(self, branch: scf.IfOp, value: SSAValue) -> CoreBuffer | None:
        """If all sides make their tiles at one address, the result is there without a copy."""
        if self.memory_of(value) is None:
            return None
        yielded = [self.buffer_of.get(each) for each in yielded_by(branch, value)]
        is_stated = ADDRESS in branch.attributes
        result = self.new_buffer(value, branch) if is_stated else super().merged(branch, value)
        if result is None or result in yielded:
            return result
        span = self.timeline.spans[branch]
        places = {each.address if each and each.first > span.first else None for each in yielded}
        if len(places) == 1 and None not in places and result.address in (None, *places):
            (result.address,) = places
            result.first = result.last = span.last + 1
        return result


class PlanBuffers(CoreBuffers):
    """Also has the buffers in the home memory, where any tensor without a stated memory lies."""

    def __init__(self, function: FuncOp, home: str, valids: ValidShapes | None = None) -> None:
        self._home, self._function = home, function
        self.arguments: dict[CoreBuffer, int] = {}
        self.constants: list[CoreBuffer] = []
        super().__init__(function, self._memory_of, valids)
        end = function.body.block.last_op
        assert end is not None
        used = [(self.used_by(end, position), position) for position in range(len(end.operands))]
        self.results = {buffer: position for buffer, position in used if buffer is not None}

    def _memory_of(self, value: SSAValue) -> str:
        return self._home if (name := space_name(value)) == "undecided" else name

    def is_given(self, buffer: CoreBuffer) -> bool:
        """Whether it holds data when the function begins."""
        return buffer in self.arguments or not buffer.is_writable

    def given_buffer(self, value: SSAValue, op: Operation) -> CoreBuffer:
        buffer = self.add(value, op, self._memory_of(value))
        if value.owner is self._function.body.block:
            buffer.first, self.makers[buffer] = -1, ()
            self.arguments[buffer] = self._function.args.index(value)
            self._hold(value, buffer, -1)
        elif isinstance(value, OpResult) and value.op.has_trait(ConstantLike):
            buffer.is_writable, self.makers[buffer] = False, ()
            self.constants.append(buffer)
        return buffer

    def may_overwrite(self, buffer: CoreBuffer, value: OpResult) -> bool:
        return buffer.is_writable and super().may_overwrite(buffer, value)

    def merged(self, branch: scf.IfOp, value: SSAValue) -> CoreBuffer | None:
        if self._memory_of(value) == self._home:
            return Buffers.merged(self, branch, value)
        return super().merged(branch, value)

    def yields_copy(self, end: Operation, position: int) -> bool:
        """Whether a loop's or a branch's terminator copies this operand into the result."""
        around = end.parent_op()
        assert around is not None
        result = self.buffer_of[around.results[position]]
        # A branch's result that begins after it has taken over the tile.
        is_apart = result.first <= self.timeline.spans[around].last
        return is_apart and self.used_by(end, position) is not result

    def copied_operands(self, op: Operation) -> list[int]:
        """Lists the tensors that a loop or an insertion cannot update in place, but has to keep."""
        if Loop.of(op) is not None:
            first = len(op.operands) - len(op.results)
        elif op.name in INSERTIONS or isinstance(op, tensor.InsertOp):
            first = 1
        else:
            return []
        return [
            first + value.index
            for value in op.results
            if is_tensor(value)
            and self.used_by(op, first + value.index) is not self.buffer_of[value]
        ]
