"""What we know of one op of MLIR: its operands, properties, custom form and checks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Protocol, Self

from xdsl.dialects.builtin import DenseArrayBase, i32
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import OpTrait, Pure
from xdsl.utils.exceptions import VerifyException

from tiledialect.diagnostics import counted
from tiledialect.upstream.attributes import integers

SEGMENTS = "operandSegmentSizes"
Groups = Mapping[str, Sequence[SSAValue]]


def require(condition: object, message: str) -> None:
    if not condition:
        raise VerifyException(message)


@dataclass
class Draft:
    """An op while it is read. `types` has those of each group of operands, and of `result`."""

    operands: dict[str, list[UnresolvedOperand]] = field(default_factory=dict)
    types: dict[str, list[Attribute]] = field(default_factory=dict)
    properties: dict[str, Attribute] = field(default_factory=dict)
    attributes: dict[str, Attribute] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)
    successors: list[Block] = field(default_factory=list)


class Form(Protocol):
    def read(self, parser: Parser, draft: Draft, definition: Definition) -> None: ...

    def can_write(self, op: Operation) -> bool:
        """Tells whether the custom form says all that the op holds."""

    def write(self, printer: Printer, op: Operation, definition: Definition) -> None: ...

    def check(self, op: Operation, definition: Definition) -> None:
        """Raises VerifyException unless the op has all that the form takes for granted."""


@dataclass(frozen=True)
class Handwritten:
    """A form that no `Format` describes. Without a writer, the op is printed in generic form."""

    reader: Callable[[Parser, Draft], None]
    writer: Callable[[Printer, Operation, Groups], None] | None = None

    def read(self, parser: Parser, draft: Draft, definition: Definition) -> None:
        self.reader(parser, draft)

    def can_write(self, op: Operation) -> bool:
        return self.writer is not None

    def write(self, printer: Printer, op: Operation, definition: Definition) -> None:
        assert self.writer is not None
        self.writer(printer, op, definition.groups(op))

    def check(self, op: Operation, definition: Definition) -> None:
        pass


@dataclass(frozen=True)
class Definition:
    operands: str
    """This names the groups of operands, in order. `*` marks a group of any length."""
    form: Form
    properties: str = ""
    check: Callable[[Operation, Groups], None] | None = None
    """Refuses what our analyses could not work with. It is never stricter than MLIR."""
    traits: tuple[OpTrait, ...] = (Pure(),)
    """These traits are given to an op that xDSL lacks."""
    regions: int | None = 0

    @cached_property
    def names(self) -> list[str]:
        return [name.rstrip("*") for name in self.operands.split()]

    @cached_property
    def variadic(self) -> set[str]:
        return {name[:-1] for name in self.operands.split() if name.endswith("*")}

    @cached_property
    def inherent(self) -> frozenset[str]:
        return frozenset(self.properties.split() + [SEGMENTS] * (len(self.variadic) > 1))

    def groups(self, op: Operation) -> dict[str, Sequence[SSAValue]]:
        """Gives the op's operands by name, and its results as `result`."""
        operands = tuple(op.operands)
        if len(self.variadic) > 1:
            sizes: Sequence[int] = integers(op, SEGMENTS)
        else:
            spare = len(operands) - len(self.names) + 1
            sizes = [spare if name in self.variadic else 1 for name in self.names]
        groups: dict[str, Sequence[SSAValue]] = {"result": op.results}
        end = 0
        for name, size in zip(self.names, sizes, strict=False):
            if size == 1 or (size >= 0 and name in self.variadic):
                groups[name], end = operands[end : end + size], end + size
        if end != len(operands) or not len(sizes) == len(self.names) == len(groups) - 1:
            expected = ", ".join(self.names) or "none"
            raise VerifyException(
                f"it has {counted(len(operands), 'operand')}, but takes {expected}"
            )
        return groups

    def create(
        self,
        kind: type[Operation],
        groups: Groups,
        results: Sequence[Attribute],
        properties: Mapping[str, Attribute] = {},
        regions: Sequence[Region] = (),
        successors: Sequence[Block] = (),
    ) -> Operation:
        values = [groups.get(name, ()) for name in self.names]
        if len(self.variadic) > 1:
            sizes = DenseArrayBase.from_list(i32, list(map(len, values)))
            properties = {**properties, SEGMENTS: sizes}
        return kind.create(
            operands=[value for group in values for value in group],
            result_types=results,
            properties=properties,
            regions=regions,
            successors=successors,
        )

    def parse(self, parser: Parser, kind: type[Operation]) -> Operation:
        start, draft = parser.pos, Draft()
        self.form.read(parser, draft, self)
        groups = {
            name: parser.resolve_operands(operands, draft.types.get(name, ()), start)
            for name, operands in draft.operands.items()
        }
        results = draft.types.get("result", ())
        op = self.create(kind, groups, results, draft.properties, draft.regions, draft.successors)
        op.attributes |= draft.attributes
        self.sort_attributes(op)
        return op

    def sort_attributes(self, op: Operation) -> None:
        """MLIR lets an op's own properties stand among its attributes."""
        for name in [each for each in op.attributes if each in self.inherent]:
            op.properties[name] = op.attributes.pop(name)
        # This attribute is a cache of MLIR's, which tiling could leave stale.
        for entries in (op.attributes, op.properties):
            entries.pop("linalg.memoized_indexing_maps", None)

    def can_write(self, op: Operation) -> bool:
        return self.inherent.issuperset(op.properties) and self.form.can_write(op)

    def verify(self, op: Operation) -> None:
        groups = self.groups(op)
        if self.regions is not None and len(op.regions) != self.regions:
            raise VerifyException(f"expected {counted(self.regions, 'region')}")
        self.form.check(op, self)
        if self.check is not None:
            self.check(op, groups)


class DefinedOp(Operation):
    """An op of MLIR that xDSL has no class for."""

    definition: ClassVar[Definition]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        op = cls.definition.parse(parser, cls)
        assert isinstance(op, cls)
        return op

    def verify_(self) -> None:
        self.definition.verify(self)
