"""A loop without its addresses and names, so that equal layers are compiled once."""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from tiledialect.backend.kernels.normal_form import Address, Launch
from tiledialect.backend.kernels.sizes import Variable
from tiledialect.backend.kernels.statements import (
    Branch,
    Check,
    Loop,
    Read,
    Statement,
    Write,
    local_names,
    uses_of,
)
from tiledialect.backend.kernels.storage import Storages
from tiledialect.backend.kernels.terms import Buffer, bytes_per_element
from tiledialect.symbolic.expr import Dim, leaves

_VARIABLE = re.compile(r"\?v\d+")


class LoopForm(NamedTuple):
    key: Hashable
    """The code for one loop serves any other with an equal key."""
    objects: list[Hashable]
    """The storages, buffers, checks, ops and variables that the key has numbers for."""
    variables: list[Variable]
    """The variables that the loop takes from the code around it."""


class _Numbering:
    def __init__(self, storages: Storages, launches: dict[Write, Launch]) -> None:
        self._storages, self._launches = storages, launches
        self.numbers: dict[Hashable, int] = {}
        self._dims: dict[Dim, Hashable] = {}

    def _number(self, named: Hashable) -> int:
        return self.numbers.setdefault(named, len(self.numbers))

    def _dim(self, dim: Dim) -> Hashable:
        """The bounds of the variables count too, since they decide which checks are left out."""
        if dim not in self._dims:
            variables = {each.text: each for each in leaves(dim) if isinstance(each, Variable)}
            text = _VARIABLE.sub(lambda name: f"?{self._number(variables[name[0]])}", str(dim))
            self._dims[dim] = text, *[(each.lo, each.hi) for each in variables.values()]
        return self._dims[dim]

    def _all(self, dims: Iterable[Dim]) -> Hashable:
        return tuple(map(self._dim, dims))

    def _buffer(self, buffer: Buffer) -> Hashable:
        storage = self._storages.of.get(buffer)
        is_per_thread = storage is not None and storage.loop is not None
        return self._number(storage or buffer), bytes_per_element(buffer.type), is_per_thread

    def _operand(self, operand: Address | Dim) -> Hashable:
        if isinstance(operand, Address):
            return self._buffer(operand.buffer), self._dim(operand.offset)
        return self._dim(operand)

    def _block(self, block: Sequence[Statement]) -> Hashable:
        return tuple([(type(each).__name__, self.statement(each)) for each in block])

    def statement(self, statement: Statement) -> Hashable:
        if isinstance(statement, Read):
            return self._dim(statement.variable), self._buffer(statement.buffer)
        op = self._number(statement.op)
        if isinstance(statement, Write):
            kernel, operands = self._launches.get(statement, (None, []))
            room = self._dim(statement.target.count) if statement.old is None else None
            return op, kernel, self._buffer(statement.target), room, *map(self._operand, operands)
        dims = self._all(uses_of(statement)[1])
        if isinstance(statement, Check):
            return op, dims, self._number(statement), len(statement.holds), len(statement.unless)
        if isinstance(statement, Branch):
            return op, dims, *map(self._block, statement.sides)
        shared = self._storages.shared_loops.get(statement)
        sharing = None if shared is None else self._number(shared)
        return op, dims, sharing, self._all(statement.counters), self._block(statement.body)


def form_of(loop: Loop, storages: Storages, launches: dict[Write, Launch]) -> LoopForm:
    """`launches` has each write that runs a kernel."""
    numbering = _Numbering(storages, launches)
    key, own = numbering.statement(loop), local_names([loop])
    free = [v for v in numbering.numbers if isinstance(v, Variable) and v.text not in own]
    return LoopForm(key, list(numbering.numbers), free)
