"""The passes, by name. Listing them imports none, which keeps the tools quick to start."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from xdsl.passes import ModulePass


class PassInfo(NamedTuple):
    module: str
    class_name: str
    summary: str
    options: str = ""

    def load(self) -> type[ModulePass]:
        loaded: type[ModulePass] = getattr(import_module(self.module, __name__), self.class_name)
        return loaded


_SPLIT_LIMITS = "partial=false max-pieces=N max-bytes=N,SPACE:N min-run-bytes=N"

PASSES = {
    "split-reshape": PassInfo(
        ".split_reshape",
        "SplitReshapePass",
        "replace each reshape between tiles by small ones",
        f"mode=exact {_SPLIT_LIMITS}",
    ),
    "infer-shapes": PassInfo(
        ".infer_shapes", "InferShapesPass", "refine `*` and `?` in types", "keep-public=true"
    ),
    "infer-valid-shapes": PassInfo(
        ".infer_valid_shapes",
        "InferValidShapesPass",
        "state the valid shape on every view, reshape and assemble",
    ),
    "expand-function": PassInfo(
        ".expand_function",
        "ExpandFunctionPass",
        "cut compute ops into tiles",
        "tile=32,128 loops=true",
    ),
    "choose-tiles": PassInfo(
        ".choose_tiles",
        "ChooseTilesPass",
        "give each op a tile shape that fits",
        "budget=BYTES loops=true",
    ),
    "normalize": PassInfo(
        ".normalize_ops",
        "NormalizePass",
        "rewrite ops into the forms that the scheduler reads",
        "rewrites=NAME,NAME budget=BYTES reassociate=true gpu=true target=NAME",
    ),
    "form-regions": PassInfo(
        ".form_regions",
        "FormRegionsPass",
        "write loops that carry tiles through many ops",
        "budget=BYTES peak=BYTES reassociate=true",
    ),
    "tile-pipeline": PassInfo(
        ".tile_pipeline",
        "TilePipelinePass",
        "infer shapes, expand, split exactly, canonicalize, cse, dce, schedule",
        f"target=NAME|FILE.toml budget=BYTES peak=BYTES tile=32,128 loops=true "
        f"reassociate=true {_SPLIT_LIMITS}",
    ),
    "check-target": PassInfo(
        ".check_target",
        "CheckTargetPass",
        "fail unless memories, copies, tiles, addresses and waits fit a target",
        "target=NAME|FILE.toml",
    ),
    "print-memory-plan": PassInfo(
        ".print_memory_plan",
        "PrintMemoryPlanPass",
        "write each buffer's address and lifetime to stderr",
        "json svg=FILE.svg",
    ),
    "print-timeline": PassInfo(
        ".print_timeline",
        "PrintTimelinePass",
        "simulate a plan, and write its time and its critical path to stderr",
        "target=NAME|FILE.toml json trace=FILE.json svg=FILE.svg length=N sym=NAME:N",
    ),
    "insert-copy-out": PassInfo(
        ".insert_copy_out", "InsertCopyOutPass", "copy each strided view before it is reshaped"
    ),
    "print-tile-stats": PassInfo(
        ".print_tile_stats",
        "PrintTileStatsPass",
        "write true and false dependencies to stderr",
        "json",
    ),
    "print-tile-cost": PassInfo(
        ".print_tile_cost",
        "PrintTileCostPass",
        "write peak memory, work, traffic and copies to stderr",
        "json length=N budget=BYTES svg=FILE.svg target=NAME|FILE.toml sweep=MEMORY",
    ),
    "print-schedule": PassInfo(
        ".print_schedule",
        "PrintSchedulePass",
        "write the tree of loops, with tiles, bytes and traffic, to stderr",
        "length=N budget=BYTES",
    ),
    "schedule-tiles": PassInfo(
        ".schedule_tiles", "ScheduleTilesPass", "use each tile soon after it is made"
    ),
    "view-tile-graph": PassInfo(
        ".view_tile_graph",
        "ViewTileGraphPass",
        "write pieces and views to stderr, for Graphviz",
        "max-edges=N",
    ),
    "convert-tensor-to-tile": PassInfo(
        ".convert_tensor_to_tile",
        "ConvertTensorToTilePass",
        "turn tensor slices, reshapes, concats and pads into tile ops",
    ),
    "convert-tile-to-tensor": PassInfo(
        ".convert_tile_to_tensor",
        "ConvertTileToTensorPass",
        "turn all tile ops into tensor, linalg, arith and math ops",
    ),
}

# These stand in for xDSL's passes of these names in our own tools. A plugin cannot replace one.
STAND_INS = {
    "canonicalize": PassInfo(
        ".canonicalize", "SafeCanonicalizePass", "drop and fuse moves that do nothing"
    ),
    "cse": PassInfo(".cse", "LinearCSEPass", "merge equal ops"),
    "dce": PassInfo(".dce", "DCEPass", "remove unused ops"),
}


def loaders() -> dict[str, Callable[[], type[ModulePass]]]:
    return {name: info.load for name, info in (PASSES | STAND_INS).items()}
