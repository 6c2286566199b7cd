"""A kernel's parameters, and its loads and stores of global memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from xdsl.ir import Operation

from tiledialect.backend.kernels.statements import Message, Statement, Write, walk
from tiledialect.backend.kernels.storage import Storage
from tiledialect.backend.kernels.terms import Buffer, bytes_per_element
from tiledialect.backend.triton.blocks import Dimension
from tiledialect.backend.triton.descriptors import View, box_of
from tiledialect.backend.triton.elementwise import dtype
from tiledialect.backend.triton.source import Code, Operand, Source
from tiledialect.backend.triton.values import Block, Frame
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Symbol
from tiledialect.symbolic.order import at_most

# Inputs and constants have no storage, and stand for themselves.
Tensor: TypeAlias = Storage | Buffer


class Descriptor(NamedTuple):
    tensor: Tensor
    view: View


class Status(Enum):
    """A kernel notes a failed check through these two parameters."""

    TENSOR = auto()
    FIRST_NUMBER = auto()


Parameter: TypeAlias = Tensor | Descriptor | Symbol | Status


class Memory:
    """`tensor_of` gives the memory of a buffer. `scratch` has the part of each program in some."""

    def __init__(
        self, source: Source, statements: list[Statement], tensor_of: Callable[[Buffer], Tensor]
    ) -> None:
        self._source, self._tensor_of = source, tensor_of
        writes = [each.target for each in walk(statements) if isinstance(each, Write)]
        self.written = dict.fromkeys(tensor_of(each) for each in writes if not each.in_registers)
        self.parameters: dict[Parameter, Code] = {}
        self.scratch: dict[Tensor, Operand] = {}
        self.failures: list[tuple[Operation, Message]] = []
        self.has_barrier = False
        self._loaded: set[Tensor] = set()
        self._stored: set[Tensor] = set()

    def parameter(self, meaning: Parameter, hint: str) -> Code:
        if meaning not in self.parameters:
            self.parameters[meaning] = self._source.parameter(hint)
        return self.parameters[meaning]

    def _barrier(self) -> None:
        """A thread may read what another has stored, or overwrite what that has yet to read."""
        self._source.line("tl.debug_barrier()")
        self._loaded, self._stored, self.has_barrier = set(), set(), True

    @contextmanager
    def maybe(self, repeats: bool) -> Iterator[None]:
        """Encloses the body of a loop or a branch, which may not run at all."""
        loaded, stored, had_barrier = self._loaded, self._stored, self.has_barrier
        self._loaded, self._stored, self.has_barrier = set(loaded), set(stored), False
        yield
        if repeats and (self.has_barrier or self._stored & self._loaded):
            self._barrier()
        self._loaded |= loaded
        self._stored |= stored
        self.has_barrier |= had_barrier

    def _pointers(self, frame: Frame, buffer: Buffer, place: Affine) -> Block:
        tensor = self._tensor_of(buffer)
        first: Operand = self.parameter(tensor, f"{buffer.name or 'tensor'}_ptr")
        for offset in (self.scratch.get(tensor, 0), frame.integers.code(place.constant)):
            if offset != 0:
                first = self._source.code("{} + {}", first, offset, hint="first")
        steps = frame.steps(place)
        if steps is None:
            return Block(first)
        return frame.apply("{} + {}", Block(first), steps, hint="pointers")

    def _operands(
        self, frame: Frame, blocks: list[Block], dimensions: tuple[Dimension, ...]
    ) -> list[Operand]:
        """Returns the operands of a load or a store. The pointers come first, in full shape."""
        operands = [frame.aligned(block, dimensions) for block in blocks]
        if blocks[0].dimensions != dimensions:
            template = f"tl.broadcast_to({{}}, {frame.shape(dimensions)})"
            operands[0] = self._source.code(template, operands[0], hint="pointers")
        return operands

    def load(
        self,
        frame: Frame,
        buffer: Buffer,
        place: Affine,
        offset: Block | None = None,
        mask: Block | None = None,
        other: Block | None = None,
    ) -> Block:
        """Lanes that are padding, or are outside the mask, get `other`, or else 0."""
        if (tensor := self._tensor_of(buffer)) in self._stored:
            self._barrier()
        self._loaded.add(tensor)
        pointers = self._pointers(frame, buffer, place)
        if offset is not None:
            pointers = frame.apply("{} + {}", pointers, offset, hint="pointers")
        axes = [axis for each in pointers.dimensions for axis in each]
        conditions = [frame.inside(axes), mask]
        if not at_most(1, buffer.count) and frame.integers.is_on_host(buffer.count):
            # With no element to compute, nothing has checked that there is one to read.
            sizes = [n for axis, n in frame.sizes.items() if axis not in axes and not at_most(1, n)]
            for size in filter(frame.integers.is_on_host, sizes):
                conditions.append(frame.apply("{} > 0", Block(frame.integers.code(size))))
        mask, blocks = frame.all_of(conditions), [pointers]
        if mask is not None:
            blocks += [
                frame.as_mask(mask) if pointers.dimensions else mask,
                other or Block("0" if buffer.type[0] == "i" else "0.0"),
            ]
        dimensions = frame.along(a for block in blocks for each in block.dimensions for a in each)
        operands = self._operands(frame, blocks, dimensions)
        template = "tl.load({})" if mask is None else "tl.load({}, mask={}, other={})"
        code = self._source.code(
            template, *operands, hint=buffer.name or "x", is_pinned=tensor in self.written
        )
        code.is_named = True
        return Block(code, dimensions)

    def load_box(self, frame: Frame, buffer: Buffer, place: Affine) -> Block | None:
        """Loads through a tensor descriptor, if one can describe the load."""
        tensor = self._tensor_of(buffer)
        box = (
            None if tensor in self.written else box_of(frame, place, bytes_per_element(buffer.type))
        )
        if box is None:
            return None
        name = buffer.name or "x"
        descriptor = self.parameter(Descriptor(tensor, box.view), f"{name}_desc")
        template = f"{{}}.load([{', '.join(['{}'] * len(box.position))}])"
        template += f".reshape({list(box.view.block[-2:])})" * (len(box.position) > 2)
        position = map(frame.integers.int32, box.position)
        code = self._source.code(template, descriptor, *position, hint=name)
        code.is_named = True
        block = Block(code, tuple(zip(box.axes)))
        return frame.rearranged(block, frame.dimensions, dtype(buffer.type))

    def store(self, frame: Frame, buffer: Buffer, place: Affine, value: Block) -> None:
        if (tensor := self._tensor_of(buffer)) in self._loaded | self._stored:
            self._barrier()
        self._stored.add(tensor)
        pointers, dimensions = self._pointers(frame, buffer, place), frame.dimensions
        operands = self._operands(frame, [pointers, value], dimensions)
        if (mask := frame.inside(axis for each in dimensions for axis in each)) is None:
            self._source.line("tl.store({}, {})", *operands)
        else:
            self._source.line(
                "tl.store({}, {}, mask={})", *operands, frame.aligned(mask, dimensions)
            )

    def note_failure(self, op: Operation, message: Message) -> None:
        """The host passes the number of this kernel's first check."""
        status = self.parameter(Status.TENSOR, "status_ptr")
        first = self.parameter(Status.FIRST_NUMBER, "first_check")
        if (op, message) not in self.failures:
            self.failures.append((op, message))
        number = self.failures.index((op, message))
        self._source.line(
            "tl.atomic_min({}, {}" + f" + {number}" * bool(number) + ")", status, first
        )
