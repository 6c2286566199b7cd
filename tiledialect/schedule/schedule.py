"""A schedule as a plain value: a tree of loops whose leaves are stages.

Nothing here points into the IR. So equal layers pose equal problems, which are solved once.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, IntEnum
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from tiledialect.geometry.iteration import LoopKind
from tiledialect.schedule.lengths import Length, parts, typical
from tiledialect.symbolic.affine import Affine
from tiledialect.target.assignment import Assignment
from tiledialect.target.work import Work


class Operand(NamedTuple):
    axes: tuple[Affine[int] | None, ...]
    """None stands for an axis that any iteration may read all of."""
    element_bytes: int
    is_read: bool = True
    is_gathered: bool = False


class Result(NamedTuple):
    loops: tuple[int | None, ...]
    element_bytes: int
    destination: int | None = None
    """The operand that it is an update of."""
    is_view: bool = False
    """Whether it shares the memory of the first operand, though its op is never cut."""
    is_placeable: bool = True
    """Whether a tile of it can be computed directly in the output of a loop."""


_NO_WORK = Work()
# A row op lies between the maximum and the terms, and has one element for each row.
StreamPart: TypeAlias = Literal["maximum", "row", "term", "sum"]


@dataclass(frozen=True, eq=False)
class Stage:
    """What the search knows of an op, apart from its sizes. Equal ones are one object."""

    role: Literal["compute", "view", "reshape", "assemble", "fixed"]
    """A fixed op is never cut, and need not work on tensors."""
    kinds: tuple[LoopKind, ...]
    operands: tuple[Operand, ...]
    results: tuple[Result, ...]
    work: Work = _NO_WORK
    is_repeatable: bool = False
    """Whether it is cheap enough to be made again where it is used."""
    has_checks: bool = False
    """Whether it asserts something, so that all of it has to run even if a part is unused."""
    whole_shapes: tuple[tuple[int, ...], ...] = ()
    """For each operand and result, the typical shape of the whole tensor."""
    takes_any_data: bool = False
    """Whether a tile may reach past its tensors, since no operand makes it fail."""
    is_final: bool = False
    """Whether its users must wait for all of it, since it states a valid shape for the whole."""
    is_pinned: bool = False
    """Whether it updates an argument, which takes no new memory as long as it stays whole."""
    needs_static_tiles: bool = False
    starts_empty: bool = False
    """Whether it assembles a piece into an empty tensor."""
    total_bytes: int = 0
    """The size of an accumulator's element, if cutting its reduction needs a wider one."""
    carried_multiple: int = 1
    """A tile of its reduction is a multiple of this, so that it holds whole blocks of the sum."""
    stated_steps: tuple[tuple[int, int], ...] | None = None
    """For each loop that its `tile.shape` cuts, the step."""
    stream_part: StreamPart | None = None
    """Its role, if one loop may carry a maximum together with the sums that depend on it."""
    longest_tiles: tuple[tuple[int, int], ...] = ()
    """For a maximum under a mask, the longest tiles of some loops that leave blocks hidden."""
    must_stream: bool = False
    """Whether it is the maximum of long rows between two matmuls on an accelerator."""
    assignment: Assignment | None = None
    """Its unit and memories, on a target whose units have memories of their own."""
    adds_apart: bool = False
    """Whether a stream's sum begins each block at 0, since the repair is another unit's work.

    That unit then holds the running sum, and adds each block's to it.
    """
    inner_bytes: int = 0
    """The peak of the tensors in the regions of an op that is never cut."""
    cold_bytes: int = 0
    """These miss an accelerator's cache though they fit it: a first read, or a result's write."""

    @cached_property
    def row_axes(self) -> list[int | None]:
        """For each operand and result, the last axis of the whole tensor that is longer than 1."""
        return [
            max([axis for axis, size in enumerate(shape) if size != 1], default=None)
            for shape in self.whole_shapes
        ]

    @property
    def is_alias(self) -> bool:
        return self.role in ("view", "reshape")


class Outside(Enum):
    """The source of an operand that no node makes."""

    FAST = 0
    SLOW = 1
    RECOMPUTED = 2
    """An empty or a filled tensor, of which each user makes the tile that it needs."""


class Placement(IntEnum):
    """Where a result lies, and whether it outlives the problem that computes it."""

    TEMPORARY = 0
    """Only the problem's own nodes read it."""
    LIVE_OUT = 1
    """It needs memory of its own, and is read after the problem has ended."""
    FAST = 2
    """It is computed in a tensor that is there already, in fast memory."""
    SLOW = 3
    """It is computed in a tensor that is there already, in slow memory."""


# A node by its position, and which of its results.
Tensor: TypeAlias = tuple[int, int]


class Panel(NamedTuple):
    """All that a loop reads of an operand, as one copy on the core. panels.py explains it."""

    operand: int
    depth: int
    """So many loops lie around the copy."""
    memory: str
    shape: tuple[int, ...]
    bytes: int
    runs: int = 1
    """The op runs so many times for each copy."""
    beside: int = 0
    """Ops in the loops between the copy and the op need so many bytes of that memory."""
    is_there: bool = False
    """Whether an outer unit has made it in that memory, so that it takes no copy."""


class Node(NamedTuple):
    """A stage inside some loops, on the tiles of one iteration."""

    stage: Stage
    sizes: tuple[Length, ...]
    """The length of each of its loops."""
    shapes: tuple[tuple[Length, ...], ...]
    """The shapes of its operands, and then those of its results."""
    sources: tuple[Tensor | Outside, ...]
    placements: tuple[Placement, ...]
    settled: frozenset[int] = frozenset()
    """The loops along which its tile is not the one that its users read, as with a halo."""
    is_summing: bool = False
    """Whether a loop around it carries its results."""
    tail_bytes: int = 0
    """The size of the rows that a sliding loop keeps before its result to make a window."""
    stepped: frozenset[int] = frozenset()
    """The loops that the nest right around it cuts, where a smaller step replaces a new loop."""
    follows: int | None = None
    """A node that it must not pass, since that has a side effect."""
    is_streamed: bool = False
    """Whether the loop right around it streams it, with a repair between maximum and sums."""
    padded: frozenset[int] = frozenset()
    """The operands that it copies, since a sliding loop's tile may reach past their tensors."""
    panels: tuple[Panel, ...] = ()
    """The panels that the loops around it could keep on the core."""


class Problem(NamedTuple):
    """The ops of a block, or the body of a loop. Each node comes after those that it reads."""

    nodes: tuple[Node, ...]
    depth: int = 0
    accumulators: tuple[tuple[str, int], ...] = ()
    """The bytes of each memory that are held by sums in the loops around it."""
    cores: float = 1
    """How many the loops around it leave for each of their iterations."""


class Span(NamedTuple):
    """What the iterations of a loop take of an axis.

    Those from `a` to `b` out of `units` take `before + period * a / units` up to
    `after + period * b / units`. A negative period runs backwards. So a 3 x 3 convolution of
    stride 2 with 56 rows reads `Span(112, 0, 1)` of its padded image.
    """

    period: Length
    before: int = 0
    after: int = 0
    is_clipped: bool = False
    """Whether it may leave the axis, and is cut off there."""
    may_be_empty: bool = False

    @property
    def is_regular(self) -> bool:
        """Whether the tiles lie edge to edge, and are all a multiple of the loop's own."""
        return self[1:] == (0, 0, False, False) and typical(self.period) > 0


class Member(NamedTuple):
    """A node that is computed at a loop."""

    node: int
    spans: tuple[tuple[int, Span], ...]
    """A span for each of its loops that is cut. Without any, each iteration makes all of it."""
    outputs: tuple[int, ...] = ()
    """The results that are stored outside the loop."""
    is_copy: bool = False
    """Whether it is also computed elsewhere, for other users."""
    is_carried: bool = False
    """Whether the loop cuts its reduction, and so carries its accumulators."""
    kept: int = 0
    """The rows that its users need of the iteration before. With any, the loop slides."""
    is_running: bool = False
    """Whether it is a maximum that later members read before it is complete."""


def is_parallel(members: Iterable[Member]) -> bool:
    """Whether the iterations of a loop of these are independent."""
    return not any(member.is_carried or member.kept for member in members)


def warm_up(members: Iterable[Member], units: Length, step: int) -> int:
    """The iterations that a sliding loop begins early, for the members that run ahead."""
    spans = [span for member in members for _, span in member.spans]
    return max([-(-s.after * typical(units) // (typical(s.period) * step)) for s in spans] + [0])


class Cost(NamedTuple):
    peak: int = 0
    """The most bytes of intermediate tensors that are alive at once."""
    cycles: float = 0
    repeated: float = 0
    """The work that is done more than once."""
    overflow: int = 0
    """Over all ops, the doublings of the budget that their tiles would need."""

    def then(self, other: Cost) -> Cost:
        return Cost(
            max(self.peak, other.peak),
            self.cycles + other.cycles,
            self.repeated + other.repeated,
            self.overflow + other.overflow,
        )


class Loop(NamedTuple):
    """Each iteration takes `step` of the units. The members are the nodes of its body, in order."""

    members: tuple[Member, ...]
    units: Length
    step: int
    body: Schedule
    rows: Length | None = None
    """A run-time length in its body. Where that is short, an iteration takes several steps."""
    shares: int = 1
    """In a GPU's kernel, how many programs share the innermost reduction of the nest."""
    panels: tuple[tuple[int, Panel], ...] = ()
    """Lists the panels that its members read, each with the position of its member."""

    @property
    def own_panels(self) -> list[tuple[int, Panel]]:
        """Picks those that are copied right before this loop."""
        depth = self.body.problem.depth - 1
        return [(i, p) for i, p in self.panels if p.depth == depth and not p.is_there]

    @property
    def least_tile_of_rows(self) -> int:
        """So many rows fit all tiles in its body, whichever steps they come from."""
        assert self.rows is not None
        least, pending = typical(self.rows), list(self.body.items)
        for item in pending:
            if isinstance(item, Loop):
                least = min(least, item.step if item.units == self.rows else least)
                pending += item.body.items
        return least

    @property
    def is_parallel(self) -> bool:
        return is_parallel(self.members)

    @property
    def slides(self) -> bool:
        return any(member.kept for member in self.members)

    @property
    def perfect_nest(self) -> list[Loop]:
        """This loop, and those inside it that make one `scf.forall` with it."""
        nest = [self]
        while len(items := nest[-1].body.items) == 1 and isinstance(inner := items[0], Loop):
            cut = {
                (i, own) for each in nest for i, m in enumerate(each.members) for own, _ in m.spans
            }
            again = any((i, own) in cut for i, m in enumerate(inner.members) for own, _ in m.spans)
            has_halo = any(
                m.outputs and not span.is_regular for m in nest[-1].members for _, span in m.spans
            )
            # The factor of a `?` axis is named by its expression, and that of a tile is not.
            factors = parts(inner.units)[1] + parts(inner.rows or 1)[1]
            varies = any(not isinstance(factor.name, str) for factor in factors)
            is_apart = again or has_halo or varies or inner.own_panels
            if is_apart or not (self.is_parallel and inner.is_parallel):
                break
            nest.append(inner)
        return nest


class Schedule(NamedTuple):
    problem: Problem
    items: tuple[int | Loop, ...]
    """The items stand in the order in which they run. A number is a node without a loop."""
    cost: Cost = Cost()
