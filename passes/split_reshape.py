"""`--split-reshape`: replaces a barrier between tiles by small ones. See docs/algorithm.md."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tiledialect.analysis.admissible import Extents
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.network import Network
from tiledialect.analysis.pieces import Chains
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.diagnostics import remark, remarks_wanted
from tiledialect.limits import MAX_MOVE_DEPTH, MAX_VALID_SYMBOLS
from tiledialect.ops import MoveOp, ReshapeOp
from tiledialect.passes.infer_shapes import ShapeAdvice
from tiledialect.passes.splitting.default_rule import is_splittable, plan_whole_pieces
from tiledialect.passes.splitting.exact_rule import plan_exactly, reads_all_its_pieces
from tiledialect.passes.splitting.growth import explain_growth
from tiledialect.passes.splitting.nest_rule import NestRule
from tiledialect.passes.splitting.report import Report, explain_exact_mode
from tiledialect.passes.splitting.rewrites import (
    BIG_ONE_STAYS,
    ApplyRewrites,
    ByteLimits,
    Limits,
    Rewrite,
    withdraw_partial,
)
from tiledialect.sizes import Bytes

_TOO_DEEP = f"assembled tensors are nested past the limit of {MAX_MOVE_DEPTH}"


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
        reports = self._split_exactly(op) if self.mode == "exact" else self._split_whole_pieces(op)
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

    def _plan_whole_pieces(
        self, module: ModuleOp, valids: ValidShapes, reports: Sequence[Report]
    ) -> dict[MoveOp, Rewrite]:
        rewrites: dict[MoveOp, Rewrite] = {}
        chains = Chains(valids)
        for report in reports:
            rewrites |= plan_whole_pieces(
                report, valids, self._limits, self.mode == "exact", chains
            )
        if not self.partial:
            withdrawn = set(withdraw_partial(module, rewrites))
            for report in reports:
                report.causes |= {view: BIG_ONE_STAYS for view in report.views if view in withdrawn}
        return rewrites

    def _split_whole_pieces(self, module: ModuleOp) -> list[Report]:
        """In rounds, since a view may come to read a piece that is itself assembled or reshaped."""
        given: dict[MoveOp, Report] = {}
        for depth in range(MAX_MOVE_DEPTH + 1):
            reports = [Report.of(each) for each in all_ops(module) if is_splittable(each)]
            rewrites = self._plan_whole_pieces(module, ValidShapes(MAX_VALID_SYMBOLS), reports)
            given = given or {report.op: report for report in reports}
            for report in (each for each in reports if depth and each.op in given):
                if depth == MAX_MOVE_DEPTH:
                    report.causes |= {view: _TOO_DEEP for view in report.views if view in rewrites}
                given[report.op].update(report)
            if depth == MAX_MOVE_DEPTH:
                break
            ApplyRewrites(rewrites).apply(module)
            sources = [each.source for each in rewrites.values() if each.source.kind is None]
            if not any(is_splittable(source.like.owner) for source in sources):
                break
        return list(given.values())

    def _split_exactly(self, module: ModuleOp) -> list[Report]:
        """Applies the default rule to reshapes, then removes the false dependencies that remain."""
        extents = Extents(ValidShapes(MAX_VALID_SYMBOLS))
        reports = [Report.of(each) for each in all_ops(module) if type(each) is ReshapeOp]
        by_default = self._plan_whole_pieces(module, extents.valids, reports)
        begun = {rewrite.frees[0] for rewrite in by_default.values()}
        settled = {
            v
            for v, rewrite in by_default.items()
            if reads_all_its_pieces(v, rewrite.pieces, extents)
        }
        ApplyRewrites(by_default).apply(module)
        network = Network(module, extents)
        rewrites, refused = plan_exactly(network, self._limits, begun, settled)
        if not self.partial:
            refused |= dict.fromkeys(withdraw_partial(module, rewrites), BIG_ONE_STAYS)
        if remarks_wanted():
            explain_exact_mode(reports, network, rewrites, refused)
            explain_growth(reports, rewrites)
        ApplyRewrites(rewrites).apply(module)
        return reports
