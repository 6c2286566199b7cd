"""A planned rewrite, the options that may veto it, and the function that carries it out."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.analysis.pieces import Piece
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops, ancestor_in
from tiledialect.diagnostics import counted
from tiledialect.geometry.dim_box import ENDLESS
from tiledialect.ops import MoveOp, ViewOp
from tiledialect.passes.emitter import Emitter, Indices
from tiledialect.passes.mutation import erase_unused_indices, erase_unused_moves, replace_values
from tiledialect.passes.splitting.steps import Refusal, Step, size_to_state
from tiledialect.sizes import Bytes, byte_count, check_counts, optional_bytes
from tiledialect.symbolic.expr import Dims
from tiledialect.tensors import space_name

# A limit for all memory spaces, or several of the form `ub:65536`, or both.
ByteLimits: TypeAlias = Bytes | tuple[Bytes, ...] | None
BIG_ONE_STAYS = "partial=false, and the big tensor would stay alive for its other users"


class Rewrite(NamedTuple):
    """A view then reads `source` at `offset` with `valid`. Any other op is replaced by `source`."""

    source: Step
    offset: Dims | None
    valid: Dims | None
    home: Block | None  # where the new ops go, so that none sinks into a loop
    frees: Sequence[Operation]  # the big tensors that it stands in for
    pieces: Sequence[Piece] = ()  # under the default rule, those that the view then waits for
    drops_pieces: bool = False  # whether those are fewer than before


def big_tensors(viewed: Operation, pieces: Sequence[Piece]) -> list[Operation]:
    """The op that is viewed, then the first assemble, which goes only after all the later ones."""
    first = next((piece.op for piece in pieces if piece.op is not None), None)
    return [viewed] if first is None else [viewed, first]


class Limits(NamedTuple):
    pieces: int | None
    bytes: int | None
    bytes_by_space: Mapping[str, int] = {}
    """These limits replace `bytes` for their memory spaces."""
    run_bytes: int = 0

    @staticmethod
    def of(pieces: int | None, max_bytes: ByteLimits, run_bytes: Bytes | None) -> "Limits":
        """Raises ValueError."""
        general, by_space = None, {}
        for entry in (
            () if max_bytes is None else max_bytes if isinstance(max_bytes, tuple) else (max_bytes,)
        ):
            space, _, size = entry.rpartition(":") if isinstance(entry, str) else ("", "", entry)
            if not re.fullmatch(r"[\w.$]*", space) or not re.match(r"-?[0-9]", str(size)):
                raise ValueError(f"max-bytes takes N or SPACE:N, as in ub:64KiB, not {entry}")
            if space:
                by_space[space] = byte_count(0, max_bytes=size)
            else:
                general = byte_count(0, max_bytes=size)
        check_counts(0, max_pieces=pieces)
        return Limits(pieces, general, by_space, optional_bytes(0, min_run_bytes=run_bytes) or 0)

    def exceeded(self, amount: float, like: SSAValue) -> str | None:
        """The option that a tensor of this size, in the memory space of `like`, is over."""
        space = space_name(like)
        if (most := self.bytes_by_space.get(space, self.bytes)) is None or amount <= most:
            return None
        return f"max-bytes={space}:{most}" if space in self.bytes_by_space else f"max-bytes={most}"

    def check_pieces(self, count: int) -> None:
        if self.pieces is not None and count > self.pieces:
            raise Refusal(f"it needs {counted(count, 'piece')}, over max-pieces={self.pieces}")

    def check_bytes(self, source: Step) -> None:
        if self.bytes is not None or self.bytes_by_space:
            for step in sorted(source.planned_ops(), key=lambda step: -step.bytes):
                if option := self.exceeded(step.bytes, step.like):
                    size = step.bytes if step.elements < ENDLESS else "any number of"
                    raise Refusal(f"it needs a tensor of {size} bytes, over {option}")


def withdraw_partial(module: ModuleOp, rewrites: dict[MoveOp, Rewrite]) -> list[MoveOp]:
    """Drops the rewrites whose big tensors would outlive them, and returns their ops."""
    moves = [op for op in reversed(all_ops(module)) if isinstance(op, MoveOp)]
    withdrawn: list[MoveOp] = []
    while True:
        dying = _dying(moves, rewrites)
        partial = [op for op, rewrite in rewrites.items() if not dying.issuperset(rewrite.frees)]
        if not partial:
            return withdrawn
        for op in partial:
            del rewrites[op]
        withdrawn += partial


def _dying(users_first: Iterable[MoveOp], rewrites: Mapping[MoveOp, Rewrite]) -> set[Operation]:
    steps: set[Step] = set()
    for rewrite in rewrites.values():
        steps.update([rewrite.source, *rewrite.source.planned_ops(steps)])
    reused = {s.like for step in steps for s in (step, *step.operands) if s.kind is None}
    dying: set[Operation] = set()
    for op in users_first:
        users = [use.operation for use in op.result.uses]
        if op in rewrites and not isinstance(op, ViewOp):
            dying.add(op)
        elif users and op.result not in reused:
            if all(user in dying or user in rewrites for user in users):
                dying.add(op)
    return dying


def apply_rewrites(
    module: ModuleOp, rewrites: Mapping[MoveOp, Rewrite], valids: ValidShapes
) -> None:
    """Builds the new ops before their first user, so it goes in program order."""
    built: dict[Block | None, dict[Step, SSAValue]] = defaultdict(dict)
    replaced: dict[SSAValue, SSAValue] = {}
    released: dict[SSAValue, None] = {}
    indices = Indices()
    for op in [op for op in all_ops(module) if op in rewrites] if rewrites else ():
        assert isinstance(op, MoveOp)
        last, offset, valid, home, *_ = rewrites[op]
        emit = Emitter(ancestor_in(home, op) or op, valids, None, indices)
        values = built[emit.op.parent]
        for step in last.planned_ops(values):
            values[step] = step.build([values.get(each, each.like) for each in step.operands], emit)
        source = values.get(last, last.like)
        if isinstance(op, ViewOp):
            released.update(dict.fromkeys(op.operands))
            size = size_to_state(op.result.type, valids.shape(op.result), last.shape, offset)
            op.restate((source,), *map(emit.at(op).stated, (offset, valid, size)))
        else:
            released[op.result] = None
            replaced[op.result] = source
    replace_values(replaced)
    erase_unused_indices([*erase_unused_moves(released), *indices.made.values()])
