"""`--tile-pipeline`: from a layer on whole tensors to tiles with no barrier between them."""

from dataclasses import dataclass
from typing import TypeAlias

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from tiledialect.analysis.loops import Loop
from tiledialect.analysis.walks import all_ops
from tiledialect.diagnostics import collect
from tiledialect.ops import AssembleOp, ReshapeOp, ViewOp
from tiledialect.passes.canonicalize import SafeCanonicalizePass
from tiledialect.passes.choose_tiles import ChooseTilesPass
from tiledialect.passes.cse import LinearCSEPass, MergeFreeOpsPass
from tiledialect.passes.dce import DCEPass
from tiledialect.passes.expand_function import ExpandFunctionPass
from tiledialect.passes.form_regions import FormRegionsFor, FormRegionsPass
from tiledialect.passes.infer_shapes import InferShapesPass
from tiledialect.passes.kinds import Pipeline
from tiledialect.passes.plan_for_gpu import PlanForGpu
from tiledialect.passes.plan_for_target import PlanForTarget
from tiledialect.passes.schedule_tiles import ScheduleTilesPass
from tiledialect.passes.split_reshape import SplitReshapePass
from tiledialect.passes.splitting.nest_rule import NestRule
from tiledialect.passes.splitting.rewrites import ByteLimits
from tiledialect.schedule.machine import CACHES_IN_A_BUDGET, Machine
from tiledialect.sizes import Bytes, optional_bytes
from tiledialect.target.description import Target
from tiledialect.target.reading import load_target

# Marks the input's own loops until they are joined, also through a copy of their function.
_GIVEN = "pipeline.given"
# The options of `--split-reshape`, after its mode.
_Limits: TypeAlias = tuple[bool, int | None, ByteLimits, Bytes | None]


class _SplitGivenTiles(SplitReshapePass):
    """A model on whole tensors has no barrier yet, and needs no remark on each reshape."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(Loop.of(each) or _reads_tiles(each) for each in all_ops(op)):
            super().apply(ctx, op)


class _SplitAndMarkLoops(_SplitGivenTiles):
    def apply(self, ctx: Context, op: ModuleOp) -> None:
        super().apply(ctx, op)
        for loop in filter(Loop.of, all_ops(op)):
            loop.attributes[_GIVEN] = UnitAttr()


class _JoinGivenLoops(SplitReshapePass):
    """With the new loops beside them. The others stay as they were scheduled."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if given := [each for each in all_ops(op) if each.attributes.pop(_GIVEN, None)]:
            with collect():
                NestRule(self._limits, True, self.partial).apply_around(op, given)


def _reads_tiles(op: Operation) -> bool:
    return isinstance(op, ViewOp | ReshapeOp) and isinstance(op.source.owner, AssembleOp)


def _around(regions: ModulePass, limits: _Limits) -> list[ModulePass]:
    return [
        InferShapesPass(keep_public=True),
        _SplitAndMarkLoops("exact", *limits),
        regions,
        _JoinGivenLoops("exact", *limits),
        SafeCanonicalizePass(),
        MergeFreeOpsPass(),
    ]


def _with_budget(target: Target, budget: int) -> Target:
    if not (target.is_cached and target.own_memories):
        raise ValueError(f"{target.name} has no cache that a budget could stand for")
    return target.resized(target.largest_memory.name, -(-budget // CACHES_IN_A_BUDGET))


def stages_for(
    target: Target,
    peak: int | None = None,
    reassociate: bool = False,
    limits: _Limits = (True, None, None, None),
) -> list[ModulePass]:
    if target.triton is not None:
        if peak is not None:
            raise ValueError(
                f"{target.name} takes no peak: a GPU's kernels keep their tiles on chip"
            )
        splits = _SplitGivenTiles("exact", *limits)
        kernels = PlanForGpu(target, reassociate)
        return [
            InferShapesPass(keep_public=True),
            splits,
            kernels,
            SafeCanonicalizePass(),
            MergeFreeOpsPass(),
        ]
    if target.is_cached:
        return _around(FormRegionsFor(Machine.of(target), peak, reassociate), limits)
    # Nothing may follow the addresses, since any change could lengthen a lifetime.
    splits = _SplitGivenTiles("exact", *limits)
    return [InferShapesPass(keep_public=True), splits, PlanForTarget(target, peak, reassociate)]


@dataclass(frozen=True)
class TilePipelinePass(Pipeline):
    name = "tile-pipeline"

    tile: tuple[int, ...] = ()
    partial: bool = True
    max_pieces: int | None = None
    max_bytes: ByteLimits = None
    budget: Bytes | None = None
    loops: bool = False
    min_run_bytes: Bytes | None = None
    peak: Bytes | None = None
    reassociate: bool = False
    target: str | None = None
    """The name of a built-in one, or a TOML file."""

    def __post_init__(self) -> None:
        if self.tile and self.budget is not None:
            raise ValueError("give either tile or budget, since a budget chooses every tile")
        if self.target is not None and self.tile:
            raise ValueError("a target chooses every tile, so give no tile with it")
        is_scheduled = self.target is not None or (self.loops and self.budget is not None)
        if self.peak is not None and not is_scheduled:
            raise ValueError("peak needs a budget and loops=true, or a target")
        if self.reassociate and not is_scheduled:
            raise ValueError("reassociate needs a budget and loops=true, or a target")
        self.stages()  # Each checks its own options.

    def stages(self) -> list[ModulePass]:
        limits = self.partial, self.max_pieces, self.max_bytes, self.min_run_bytes
        if self.target is not None:
            target, peak = load_target(self.target), optional_bytes(0, peak=self.peak)
            if (budget := optional_bytes(1, budget=self.budget)) is not None:
                target = _with_budget(target, budget)
            return stages_for(target, peak, self.reassociate, limits)
        if self.loops and self.budget is not None:
            return _around(FormRegionsPass(self.budget, self.peak, self.reassociate), limits)
        return [
            InferShapesPass(keep_public=True),
            *([] if self.budget is None else [ChooseTilesPass(self.budget)]),
            ExpandFunctionPass(self.tile, self.loops),
            SplitReshapePass("exact", *limits),
            SafeCanonicalizePass(),
            LinearCSEPass(),
            DCEPass(),
            ScheduleTilesPass(),
        ]
