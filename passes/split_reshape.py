"""`--split-reshape`: replaces a reshape between tiles by small ones. See docs/algorithm.md."""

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
from tiledialect.limits import MAX_VALID_SYMBOLS
from tiledialect.ops import MoveOp, ReshapeOp
from tiledialect.passes.infer_shapes import ShapeAdvice
from tiledialect.passes.splitting.default_rule import plan_whole_pieces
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


@dataclass(frozen=True)
class SplitReshapePass(ModulePass):
    name = "split-reshape"

    mode: str = "default"
    """`default` never cuts a piece. `exact` may, and leaves no false dependency."""
    partial: bool = True
    """Whether to split even if the big tensor stays alive beside the small ones."""
    max_pieces: int | None = None
    max_bytes: ByteLimits = None
    min_run_bytes: int | None = None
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
        valids = ValidShapes(MAX_VALID_SYMBOLS)
        reports = [Report.of(each) for each in all_ops(op) if type(each) is ReshapeOp]
        advice = ShapeAdvice(op)
        rewrites = self._plan_whole_pieces(op, valids, reports)
        if self.mode == "exact":
            self._split_exactly(op, Extents(valids), reports, rewrites)
        else:
            ApplyRewrites(rewrites).apply(op)
        for each, message in between_nests.items():
            remark(each, message)
        for report in reports if remarks_wanted() else ():
            is_spoken_for = report.reshape in between_nests and all(
                view.parent is not None and view.parent is not report.reshape.parent
                for view in report.views
            )
            if not is_spoken_for and report.reshape not in nests.new_reshapes:
                report.notes += advice(report.reshape)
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

    def _split_exactly(
        self,
        module: ModuleOp,
        extents: Extents,
        reports: Sequence[Report],
        by_default: dict[MoveOp, Rewrite],
    ) -> None:
        """Applies the default rule's rewrites, then removes the false dependencies that remain."""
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
