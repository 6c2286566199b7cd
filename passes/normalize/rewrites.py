"""The named rewrites that prepare a function for the scheduler, in the order in which they run."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

from xdsl.dialects.func import FuncOp

from tiledialect.analysis.equal_sizes import with_equal_sizes
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.passes.mutation import erase_unused
from tiledialect.passes.normalize.indices import divide_indices_as_integers, fold_broadcast_indices
from tiledialect.passes.normalize.narrow_factors import read_narrow_factors
from tiledialect.passes.normalize.narrow_sums import unorder_narrow_sums
from tiledialect.passes.normalize.pieces import write_pieces_early
from tiledialect.passes.normalize.reads import (
    extracts_to_inputs,
    fold_transposes,
    inline_broadcast_producers,
    simplify_indexing_maps,
)
from tiledialect.passes.normalize.reassociation import reassociate
from tiledialect.passes.normalize.row_updates import assemble_updated_rows
from tiledialect.passes.normalize.rows_of_matmuls import merge_rows_of_matmuls
from tiledialect.passes.normalize.sizes import compute_sizes
from tiledialect.passes.normalize.slices import compute_slices_only
from tiledialect.passes.normalize.softmax import decompose_softmaxes
from tiledialect.passes.normalize.starts import add_starts_afterwards
from tiledialect.passes.normalize.zero_points import hoist_zero_points
from tiledialect.target.description import Target

STREAM_SUMS, MERGE_MATMUL_ROWS = "stream-sums", "merge-matmul-rows"
UNORDER_NARROW_SUMS = "unorder-narrow-sums"
_FOR_ACCELERATORS = (
    "assemble-updated-rows",
    "read-narrow-factors",
    "hoist-zero-points",
    "decompose-softmax",
    "add-starts-afterwards",
)


@dataclass
class _Job:
    """One function, with what its rewrites share."""

    function: FuncOp
    budget: int
    is_gpu: bool
    reassociates: bool
    accelerator: Target | None

    @cached_property
    def valids(self) -> ValidShapes:
        return with_equal_sizes(self.function.body.blocks[0])


def _resolve_sizes(job: _Job) -> None:
    compute_sizes(job.function)
    erase_unused(job.function)


def _compute_slices(job: _Job) -> None:
    """A GPU's kernel holds one large matmul, so nothing is gained there by cutting a fused QKV."""
    # An unused op would count as a reader of the whole tensor.
    erase_unused(job.function)
    compute_slices_only(job.function, job.budget, splits_all=not job.is_gpu)


def _stream_sums(job: _Job) -> None:
    reassociate(job.function)
    # It may have put a copy in place of the function's body.
    vars(job).pop("valids", None)


def _add_starts_afterwards(job: _Job) -> None:
    add_starts_afterwards(job.function, job.valids, job.accelerator, job.reassociates)


REWRITES: dict[str, Callable[[_Job], None]] = {
    "resolve-sizes": _resolve_sizes,
    "assemble-updated-rows": lambda job: assemble_updated_rows(job.function, job.valids),
    "read-narrow-factors": lambda job: read_narrow_factors(
        job.function, job.valids, job.accelerator
    ),
    "hoist-zero-points": lambda job: hoist_zero_points(job.function, job.valids),
    "fold-broadcast-indices": lambda job: fold_broadcast_indices(job.function, job.valids),
    "integer-quotients": lambda job: divide_indices_as_integers(job.function, job.valids),
    "inline-broadcast-producers": lambda job: inline_broadcast_producers(job.function, job.valids),
    "extracts-to-inputs": lambda job: extracts_to_inputs(job.function, job.valids),
    "simplify-maps": lambda job: simplify_indexing_maps(job.function, job.valids, job.budget),
    "fold-transposes": lambda job: fold_transposes(job.function, job.valids),
    "write-pieces-early": lambda job: write_pieces_early(job.function.body.blocks[0]),
    "compute-slices": _compute_slices,
    MERGE_MATMUL_ROWS: lambda job: merge_rows_of_matmuls(job.function),
    STREAM_SUMS: _stream_sums,
    UNORDER_NARROW_SUMS: lambda job: unorder_narrow_sums(job.function),
    "decompose-softmax": lambda job: decompose_softmaxes(job.function, job.valids, job.accelerator),
    "add-starts-afterwards": _add_starts_afterwards,
}


def normalize(
    function: FuncOp,
    budget: int,
    reassociates: bool = False,
    is_gpu: bool = False,
    only: Collection[str] | None = None,
    accelerator: Target | None = None,
) -> None:
    """Runs the rewrites named in `only`, or else all that suit the other parameters."""
    job = _Job(function, budget, is_gpu, reassociates, accelerator)
    optional = {STREAM_SUMS: reassociates, MERGE_MATMUL_ROWS: is_gpu}
    optional[UNORDER_NARROW_SUMS] = reassociates and not is_gpu and accelerator is None
    optional |= dict.fromkeys(_FOR_ACCELERATORS, accelerator is not None)
    for name, rewrite in REWRITES.items():
        if optional.get(name, True) if only is None else name in only:
            rewrite(job)
