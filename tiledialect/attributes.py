"""`#tile.dims`, `#tile.mem` and `#tile.waits`."""

import operator
from collections.abc import Iterable
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from xdsl.ir import Data, SSAValue
from xdsl.irdl import IRDLOperation, irdl_attr_definition
from xdsl.irdl.declarative_assembly_format import (
    AttributeVariable,
    CustomDirective,
    ParsingState,
    PrintingState,
    irdl_custom_directive,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.mlir_lexer import MLIRLexer

from tiledialect.limits import MAX_WAIT_DISTANCE
from tiledialect.symbolic.expr import Dim, Dims, Expr, format_dims
from tiledialect.symbolic.parser import parse_dim, parse_dims

# Text is a symbol's name, or a whole expression.
DimsLike: TypeAlias = Iterable[int | str | Expr | SSAValue]

# States the valid shape of a function's argument, or of an op's results.
VALID = "tile.valid"
# Asks `--expand-function` for a tile shape.
TILE_SHAPE = "tile.shape"
# On an argument: the sizes that the scheduler expects of its `?` axes.
TYPICAL_SHAPE = "tile.typical_shape"
# On a sum: compiled code adds this many terms at a time, and then adds that to the accumulator.
SUM_BLOCK = "tile.sum_block"
# On a sum of products: compiled code may add them in any order, and take denormals as 0.
SUM_IN_ANY_ORDER = "tile.sum_in_any_order"
# Where the buffer that an op makes begins in its memory, and where it does in odd iterations.
ADDRESS, SECOND_ADDRESS = "tile.address", "tile.second_address"
# On a command of a plan: its unit, its core, the number by which waits name it, and its own waits.
UNIT, CORE, ID, WAITS = "tile.unit", "tile.core", "tile.id", "tile.waits"
# On an op of a pipelined loop: by how many iterations it lags behind the first stage.
STAGE = "tile.stage"
# On a planned function: for each shared memory, the bytes for all cores and those for each.
WORKSPACE = "tile.workspace"
# All that a plan for an accelerator states. None of these changes what a program computes.
PLAN = ADDRESS, SECOND_ADDRESS, UNIT, CORE, ID, WAITS, STAGE, WORKSPACE
# On a function that is planned for a GPU: the limits that its kernels have to keep.
GPU = "tile.gpu"


def _as_dim(entry: int | str | Expr | SSAValue) -> Dim:
    assert not isinstance(entry, SSAValue), "only an op can name a value"
    if isinstance(entry, str):
        return parse_dim(entry)
    return entry if isinstance(entry, Expr) else operator.index(entry)


@irdl_attr_definition
class DimsAttr(Data[Dims]):
    """An offset or a valid shape: an integer or an expression for each axis.

    #tile.dims<[min(n - 4, 8), 128]>
    """

    name = "tile.dims"

    def __init__(self, entries: DimsLike) -> None:
        super().__init__(tuple([e if type(e) is int else _as_dim(e) for e in entries]))

    @cached_property
    def names_operands(self) -> bool:
        return any(isinstance(dim, Expr) and "operand(" in dim.text for dim in self.data)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Dims:
        with parser.in_angle_brackets():
            return parse_dims(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{format_dims(self.data)}>")


@irdl_attr_definition
class MemAttr(Data[str]):
    """A memory space, as the encoding of a tensor type. Any identifier names one.

    tensor<2x4xf32, #tile.mem<ub>>
    """

    name = "tile.mem"

    def verify(self) -> None:
        if not MLIRLexer.bare_identifier_regex.fullmatch(self.data):
            raise VerifyException(f"a memory space is an identifier, but got {self.data!r}")

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        with parser.in_angle_brackets():
            return parser.parse_identifier()

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


class Wait(NamedTuple):
    """Says for which runs of another op a command waits. docs/commands.md has the rules."""

    id: int
    scope: Literal["core", "all", "tiles"] = "core"
    """Those on the same core, those on all cores, or those that touch the same elements."""
    distance: int = 0
    """They lie at least so many iterations back, in the innermost loop around both ops."""

    def __str__(self) -> str:
        scope = "" if self.scope == "core" else f"{self.scope} of "
        return f"{scope}{self.id}" + f" back {self.distance}" * bool(self.distance)


@irdl_attr_definition
class WaitsAttr(Data[tuple[Wait, ...]]):
    """What a command waits for, besides the commands before it in its queue.

    #tile.waits<4, 6 back 2, tiles of 1, all of 3>
    """

    name = "tile.waits"

    def verify(self) -> None:
        for wait in self.data:
            if wait.distance > MAX_WAIT_DISTANCE or (wait.distance and wait.scope == "tiles"):
                most = "none" if wait.scope == "tiles" else f"at most {MAX_WAIT_DISTANCE}"
                raise VerifyException(f"the wait '{wait}' has a distance, but may have {most}")

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Wait, ...]:
        def number() -> int:
            return parser.parse_integer(allow_boolean=False, allow_negative=False)

        def wait() -> Wait:
            scope: Literal["core", "all", "tiles"] = "core"
            if parser.parse_optional_keyword("all"):
                scope = "all"
            elif parser.parse_optional_keyword("tiles"):
                scope = "tiles"
            if scope != "core":
                parser.parse_keyword("of")
            return Wait(number(), scope, number() if parser.parse_optional_keyword("back") else 0)

        return tuple(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, wait))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{', '.join(map(str, self.data))}>")


@irdl_custom_directive
class BareDims(CustomDirective):
    """Writes a `DimsAttr` as a bare `[2, 0]`."""

    dims: AttributeVariable

    def parse(self, parser: Parser, state: ParsingState) -> None:
        self.dims.set(state, DimsAttr(parse_dims(parser)))

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        dims = self.dims.get(op)
        assert isinstance(dims, DimsAttr)
        state.print_whitespace(printer)
        printer.print_string(format_dims(dims.data))

    def is_anchorable(self) -> bool:
        return True

    def is_present(self, op: IRDLOperation) -> bool:
        return self.dims.is_present(op)
