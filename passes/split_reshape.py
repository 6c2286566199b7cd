"""`--split-reshape`: replaces a barrier between tiles by small ones. See docs/algorithm.md."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from tiledialect.analysis.admissible import Extents
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.network import Network
from tiledialect.analysis.walks import all_ops
from tiledialect.diagnostics import note, remark, remarks_wanted
from tiledialect.limits import MAX_MOVE_DEPTH
from tiledialect.ops import MoveOp, ReshapeOp, ViewOp
from tiledialect.passes.infer_shapes import ShapeAdvice
from tiledialect.passes.splitting.default_rule import DefaultRule, is_splittable
from tiledialect.passes.splitting.exact_rule import (
    first_exact_split,
    plan_exactly,
    reads_all_its_pieces,
)
from tiledialect.passes.splitting.growth import explain_growth
from tiledialect.passes.splitting.nest_rule import NestRule
from tiledialect.passes.splitting.report import Report, explain_exact_mode
from tiledialect.passes.splitting.rewrites import (
    BIG_ONE_STAYS,
    ByteLimits,
    Limits,
    Rewrite,
    apply_rewrites,
    withdraw_partial,
)
from tiledialect.sizes import Bytes

_TRY_EXACT = (
    "--split-reshape has left every false dependency; "
    "--split-reshape=mode=exact would remove some, starting here"
)
_TOO_DEEP = f"assembled tensors are nested past the limit of {MAX_MOVE_DEPTH}"


def _reads_a_barrier(rewrite: Rewrite) -> bool:
    """Whether a view now reads one piece alone, which is itself assembled or reshaped."""
    step = rewrite.source
    while step.kind is ViewOp or step.kind is ReshapeOp:
        step = step.operands[0]
    return step.kind is None and is_splittable(step.like.owner)


@dataclass(frozen=True)
class SplitReshapePass(ModulePass):
    name = "split-reshape"

    mode: str = "default"
    """`default` never cuts a piece. `exact` may, and leaves no false dependency."""
    partial: bool = True
    """Whether to split even if the big tensor stays alive beside the small ones."""
    max_pieces: int | None = None
    max_bytes: ByteLimits = None
    min_run_bytes: Bytes | None = None
    """In exact mode, wider parts are gathered where a copy would move shorter runs than this."""

    def __post_init__(self) -> None:
        if self.mode not in ("default", "exact"):
            raise ValueError(f"mode must be default or exact, not {self.mode}")
        if self._limits.run_bytes and self.mode != "exact":
            raise ValueError("min-run-bytes needs mode=exact, since the default cuts no piece")

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        nests = NestRule(self._limits, self.mode == "exact", self.partial)
        between_nests = nests.apply(op)
        advice = ShapeAdvice(op)
        if self.mode == "exact":
            reports = self._split_exactly(op)
        else:
            reports, drops_pieces = self._split_whole_pieces(op)
            if (
                not drops_pieces
                and not nests.has_joined
                and (left := self._left_for_exact_mode(op))
            ):
                note(left, _TRY_EXACT)
        for each, message in between_nests.items():
            remark(each, message)
        for report in reports if remarks_wanted() else ():
            is_spoken_for = report.op in between_nests and all(
                view.parent is not None and view.parent is not report.op.parent
                for view in report.views
            )
            if not is_spoken_for and report.op not in nests.new_reshapes and report.is_news:
                report.notes += advice(report.op) if isinstance(report.op, ReshapeOp) else []
                report.emit()

    @property
    def _limits(self) -> Limits:
        return Limits.of(self.max_pieces, self.max_bytes, self.min_run_bytes)

    def _left_for_exact_mode(self, module: ModuleOp) -> Operation | None:
        if nest := NestRule(self._limits, True, self.partial).first_to_join(module):
            return nest
        if self.partial:
            return first_exact_split(Network(module), self._limits)
        rewrites, _ = plan_exactly(Network(module), self._limits, set(), set())
        withdraw_partial(module, rewrites)
        return next(iter(rewrites), None)

    def _plan_whole_pieces(
        self, module: ModuleOp, extents: Extents, reports: Sequence[Report]
    ) -> dict[MoveOp, Rewrite]:
        rule, rewrites = DefaultRule(module, extents, self._limits), dict[MoveOp, Rewrite]()
        for report in reports:
            is_exact = self.mode == "exact"
            rewrites |= rule.plan_before_exact_mode(report) if is_exact else rule.plan(report)
        if not self.partial:
            withdrawn = set(withdraw_partial(module, rewrites))
            for report in reports:
                report.causes |= {view: BIG_ONE_STAYS for view in report.views if view in withdrawn}
        return rewrites

    def _split_whole_pieces(self, module: ModuleOp) -> tuple[list[Report], bool]:
        """Also tells whether some view waits for fewer pieces now.

        It goes in rounds, since a view may come to read a piece that is assembled or reshaped too.
        """
        given, drops_pieces = dict[MoveOp, Report](), False
        for depth in range(MAX_MOVE_DEPTH + 1):
            reports = [Report.of(each) for each in all_ops(module) if is_splittable(each)]
            extents = Extents.of(module)
            rewrites = self._plan_whole_pieces(module, extents, reports)
            given = given or {report.op: report for report in reports}
            for report in (each for each in reports if depth and each.op in given):
                if depth == MAX_MOVE_DEPTH:
                    report.causes |= {view: _TOO_DEEP for view in report.views if view in rewrites}
                given[report.op].update(report)
            if depth == MAX_MOVE_DEPTH:
                break
            apply_rewrites(module, rewrites, extents.valids)
            drops_pieces |= any(rewrite.drops_pieces for rewrite in rewrites.values())
            if not any(map(_reads_a_barrier, rewrites.values())):
                break
        return list(given.values()), drops_pieces

    def _split_exactly(self, module: ModuleOp) -> list[Report]:
        """Applies the default rule to reshapes, then removes the false dependencies that remain."""
        extents = Extents.of(module)
        reports = [Report.of(each) for each in all_ops(module) if type(each) is ReshapeOp]
        by_default = self._plan_whole_pieces(module, extents, reports)
        begun = {rewrite.frees[0] for rewrite in by_default.values()}
        settled = {
            v
            for v, rewrite in by_default.items()
            if reads_all_its_pieces(v, rewrite.pieces, extents)
        }
        apply_rewrites(module, by_default, extents.valids)
        network = Network(module, extents)
        rewrites, refused = plan_exactly(network, self._limits, begun, settled)
        if not self.partial:
            refused |= dict.fromkeys(withdraw_partial(module, rewrites), BIG_ONE_STAYS)
        if remarks_wanted():
            explain_exact_mode(reports, network, rewrites, refused)
            explain_growth(reports, rewrites)
        apply_rewrites(module, rewrites, extents.valids)
        return reports
