"""A planned rewrite, the options that may veto it, and the pattern that carries it out."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern
from xdsl.rewriter import InsertPoint

from tiledialect.analysis.pieces import Piece
from tiledialect.analysis.walks import all_ops, ancestor_in
from tiledialect.diagnostics import counted
from tiledialect.geometry import Shape
from tiledialect.ops import MoveOp, ViewOp
from tiledialect.passes.mutation import erase_unused_moves, replace_values
from tiledialect.passes.splitting.steps import Refusal, Step
from tiledialect.sizes import Bytes, byte_count, check_counts, optional_bytes
from tiledialect.symbolic.expr import Dims
from tiledialect.tensors import space_name

# A limit for all memory spaces, or several of the form `ub:65536`, or both.
ByteLimits: TypeAlias = Bytes | tuple[Bytes, ...] | None
BIG_ONE_STAYS = "partial=false, and the big tensor would stay alive for its other users"


class Rewrite(NamedTuple):
    """A view then reads `source` at `offset` with `valid`. Any other op is replaced by `source`."""

    source: Step
    offset: Shape | None
    valid: Dims | None
    home: Block | None  # where the new ops go, so that none sinks into a loop
    frees: Sequence[Operation]  # the big tensors that it stands in for
    pieces: Sequence[Piece] = ()  # under the default rule, those that the view then waits for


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
                    raise Refusal(f"it needs a tensor of {step.bytes} bytes, over {option}")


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


class ApplyRewrites(RewritePattern):
    """Builds the new ops before their first user. The walk goes in program order."""

    def __init__(self, rewrites: Mapping[MoveOp, Rewrite]) -> None:
        self._rewrites = rewrites
        self._built: dict[Block | None, dict[Step, SSAValue]] = defaultdict(dict)
        self._replaced: dict[SSAValue, SSAValue] = {}
        self._released: dict[SSAValue, None] = {}

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if op not in self._rewrites:
            return
        assert isinstance(op, MoveOp)
        rewrite = self._rewrites[op]
        source = self._build(rewrite.source, ancestor_in(rewrite.home, op) or op, rewriter)
        if isinstance(op, ViewOp):
            self._released[op.operands[0]] = None
            op.restate((source,), rewrite.offset, rewrite.valid, op.stated_size)
            rewriter.notify_op_modified(op)
        else:
            self._released[op.result] = None
            self._replaced[op.result] = source

    def _build(self, last: Step, anchor: Operation, rewriter: PatternRewriter) -> SSAValue:
        built = self._built[anchor.parent]
        new_ops = []
        for step in last.planned_ops(built):
            new_ops.append(step.build([built.get(each, each.like) for each in step.operands]))
            built[step] = new_ops[-1].results[0]
        rewriter.insert(new_ops, InsertPoint.before(anchor))
        return built.get(last, last.like)

    def apply(self, module: ModuleOp) -> None:
        if self._rewrites:
            PatternRewriteWalker(self, apply_recursively=False).rewrite_module(module)
            replace_values(self._replaced)
            erase_unused_moves(self._released)
