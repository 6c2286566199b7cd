"""The remark that `--split-reshape` leaves on a reshape, or on an assembled tensor."""

from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from xdsl.dialects import tensor
from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.network import Network, moved_from
from tiledialect.analysis.pieces import Piece
from tiledialect.analysis.walks import solve
from tiledialect.diagnostics import counted, location_of, remark
from tiledialect.geometry.flow import Assembled, behind_views
from tiledialect.geometry.strided import TooIntricate
from tiledialect.interfaces import Tiling, name_of
from tiledialect.ops import AssembleOp, MoveOp, ReshapeOp, ViewOp
from tiledialect.symbolic.bases import bases_and_constants
from tiledialect.symbolic.expr import Dims
from tiledialect.upstream.traits import trait_of

NOTHING_FALSE = "no false dependency"
_MAY_READ_ALL = (
    "at some run-time offset or size it may read each piece that it waits for; "
    "where it cannot, let its offset and theirs differ by constants"
)
_IN_ANY_ORDER = "offsets differ at run time, so a view waits for each piece that it may read"
_CONVERTED = (
    tensor.ExtractSliceOp,
    tensor.InsertSliceOp,
    tensor.ReshapeOp,
    tensor.ExpandShapeOp,
    tensor.CollapseShapeOp,
)
_READING_PART = (*_CONVERTED, tensor.ExtractOp, tensor.DimOp, tensor.CastOp, MoveOp)


@dataclass
class Report:
    op: MoveOp
    """A reshape, or the assemble whose result the views read."""
    views: list[ViewOp]
    is_used: bool
    causes: dict[Operation, str] = field(default_factory=dict)
    """Says for each view that is not split why it is not."""
    notes: list[str] = field(default_factory=list)

    @staticmethod
    def of(op: MoveOp) -> "Report":
        users = [use.operation for use in op.result.uses]
        return Report(op, [user for user in reversed(users) if type(user) is ViewOp], bool(users))

    @property
    def is_news(self) -> bool:
        """Each reshape gets a remark, an assembled tensor only if it may have been in the way."""
        causes = [self.causes.get(view) for view in self.views]
        return isinstance(self.op, ReshapeOp) or any(cause != NOTHING_FALSE for cause in causes)

    def update(self, later: "Report") -> None:
        """Takes in a later round, which plans the views that were left and those that arrived."""
        self.views = list(dict.fromkeys(self.views + later.views))
        self.causes, self.notes = later.causes, later.notes

    def emit(self) -> None:
        by_cause: dict[str, list[Operation]] = {}
        for view, cause in self.causes.items():
            by_cause.setdefault(cause, []).append(view)
        split, parts = len(self.views) - len(self.causes), list[str]()
        if self.views:
            parts.append(f"split {split} of {counted(len(self.views), 'view')}")
        for cause, views in by_cause.items():
            line = min(location_of(view).line for view in views)
            where = f" (first at line {line})" if line else ""
            parts.append(f"{counted(len(views), 'view')} left{where}: {cause}")
        users = [use.operation for use in self.op.result.uses]
        if others := [user for user in users if not isinstance(user, ViewOp)]:
            reads_part = any(
                isinstance(user, _READING_PART) or user.regions
                for user in others
                if not trait_of(user, Tiling)
            )
            names = ", ".join(sorted(set(map(name_of, others))))
            why = "is no tile.view" if reads_part else "reads all of it"
            parts.append(f"it stays for {names}, which {why}")
            if any(isinstance(user, _CONVERTED) for user in others):
                parts.append("try --convert-tensor-to-tile")
            elif not reads_part and isinstance(self.op.operands[0].owner, AssembleOp):
                parts.append("to split it, read it through tile.view, as --expand-function does")
        elif not self.views:
            parts = ["split through the ops that read it" if self.is_used else "nothing reads it"]
        remark(self.op, "; ".join(parts + self.notes))


def why_all_pieces_stay(view: SSAValue, network: Network) -> str:
    """Only a static trace shows that each piece which a view may read is really read."""
    node = network[view]
    return NOTHING_FALSE if node.all_static or len(node.inputs) <= 1 else _MAY_READ_ALL


def _reads_several(view: ViewOp, network: Network) -> bool:
    with suppress(TooIntricate):
        return len(network.inputs_read(view.result)) > 1
    return True


def _bases(pieces: Iterable[Piece]) -> set[Dims]:
    return {bases_and_constants(piece.offset)[0] for piece in pieces if piece.op is not None}


def explain_exact_mode(
    reports: Iterable[Report],
    network: Network,
    rewritten: Container[Operation],
    refused: Mapping[MoveOp, str],
) -> None:
    """Replaces the default rule's causes by those that hold after exact splitting."""
    causes: dict[SSAValue, str | None] = {}
    caveats: dict[SSAValue, frozenset[str]] = {}
    outputs = set(network.outputs())

    def readers(value: SSAValue) -> list[SSAValue]:
        users = [use.operation for use in value.uses]
        return [user.result for user in users if isinstance(user, MoveOp)]

    def cause_of(value: SSAValue) -> str | None:
        """Why the value is still read as it is, if it is."""
        op = value.owner
        if isinstance(op, MoveOp) and (op in refused or op in rewritten):
            return refused.get(op)
        if isinstance(op, ViewOp):
            if blind := network.blind_spots.get(behind_views(network[value])):
                return blind
        onward = [cause for reader in readers(value) if (cause := causes[reader])]
        serious = [cause for cause in onward if cause != NOTHING_FALSE]
        if not serious and op in outputs:
            return why_all_pieces_stay(value, network)
        return serious[0] if serious else NOTHING_FALSE if onward else None

    def sources(value: SSAValue) -> Sequence[SSAValue]:
        return moved_from(value, caveats)

    def caveat(value: SSAValue) -> frozenset[str]:
        node, found = network[value], set[str]()
        if len(node.inputs) > 1 or isinstance(value.owner, ReshapeOp):
            if node in network.blind_spots:
                found.add(f"dependencies may be kept where {network.blind_spots[node]}")
            elif isinstance(node, Assembled) and len(_bases(network.pieces[node])) > 1:
                found.add(_IN_ANY_ORDER)
            elif isinstance(node, Assembled) and node.is_static and node.map.uncertain:
                found.add("symbolic writes overlap, so views wait for each possible last writer")
        return frozenset(found.union(*[caveats[source] for source in sources(value)]))

    for report in reports:
        result = report.op.result
        report.causes = {}
        for view in report.views:
            cause = solve(view.result, causes, readers, cause_of)
            if cause and (view.source is result or cause != NOTHING_FALSE):
                report.causes[view] = cause
        # What the default rule has split away now reads small reshapes.
        for value in {view.source for view in report.views} or {result}:
            report.notes += solve(value, caveats, sources, caveat)
        for reader in [result, *readers(result)]:
            if not isinstance(reader.owner, ViewOp) and report.op.parent is not None:
                cause = solve(reader, causes, readers, cause_of)
                if cause and cause != NOTHING_FALSE and cause not in report.causes.values():
                    report.notes.append(cause)
        report.notes = sorted(set(report.notes))
        if _IN_ANY_ORDER in report.notes:
            split = [view for view in report.views if view not in report.causes]
            if not any(_reads_several(view, network) for view in split):
                report.notes.remove(_IN_ANY_ORDER)
