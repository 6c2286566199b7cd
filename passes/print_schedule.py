"""`--print-schedule`: writes each function's tree of loops to stderr."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import inf

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Block, Operation

from tiledialect.analysis.calls import functions
from tiledialect.analysis.cost import Model
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.walks import all_ops
from tiledialect.diagnostics import counted, table
from tiledialect.interfaces import name_of
from tiledialect.passes.kinds import Report
from tiledialect.schedule.tileable import has_tiling
from tiledialect.sizes import Bytes, check_counts, optional_bytes
from tiledialect.tensors import is_tensor, shape_of

_NAMED_OPS = 2


def _size(amount: float) -> str:
    if amount == inf:
        return "unknown"
    unit, scale = next(
        (u, 2**n)
        for u, n in (("GiB", 30), ("MiB", 20), ("KiB", 10), ("B", 0))
        if amount >= 2**n or not n
    )
    return f"{amount / scale:.{1 if scale > 1 else 0}f} {unit}"


class _Tree:
    def __init__(self, function: FuncOp, length: int | None, budget: int | None) -> None:
        self._model = Model(function, length, budget)
        self._has_blocks = len(function.body.blocks) != 1
        self._counts, memory = self._model.counts, self._model.memory
        live: Sequence[float] = memory.live_bytes() or ()
        self._live = dict(zip(memory.ops, live or [inf] * len(memory.ops), strict=True))

    def row(self, depth: int, what: str, tile: str, ops: Sequence[Operation]) -> list[str]:
        inside = [each for op in ops for each in all_ops(op)]
        if self._has_blocks or any(isinstance(op, CallOp) for op in inside):
            return ["  " * depth + what, tile, _size(inf), _size(inf)]
        live = max([self._live.get(op, 0) for op in inside])
        traffic = sum([self._model.traffic.of_ops.get(op, 0) for op in inside])
        return ["  " * depth + what, tile, _size(live), _size(traffic)]

    def _loop(self, loop: Loop) -> str:
        ranges = []
        for counter in loop.counters:
            first, end, step = (
                n if isinstance(n, int) else "?" for n in self._counts.sizes.range_of(counter)
            )
            ranges.append(f"{f'{first} to ' * (first != 0)}{end} by {step}")
        return f"{name_of(loop.op).removeprefix('scf.')} {', '.join(ranges)}"

    def _run(self, depth: int, ops: Sequence[Operation]) -> Iterator[list[str]]:
        """One row for the ops between two loops, with the tile of the one that has most to do."""
        if not (computing := [op for op in ops if has_tiling(op)]):
            return
        main = max(computing, key=lambda op: self._model.work(op, {}))
        names = Counter(name_of(op).rpartition(".")[2] for op in computing)
        named = [f"{n} {name}" for name, n in names.items() if "matmul" in name or "conv" in name]
        ranked = [v for v in main.results if is_tensor(v) and shape_of(v) is not None]
        shape = self._counts.sizes.shape(ranked[0]) if ranked else ()
        tile = "x".join("?" if n == inf else str(int(n)) for n in self._counts.lengths.most(shape))
        what = counted(len(computing), "op") + f" ({', '.join(named[:_NAMED_OPS])})" * bool(named)
        yield self.row(depth, what, tile, ops)

    def rows(self, block: Block, depth: int) -> Iterator[list[str]]:
        for is_nested, ops in groupby(
            block.ops, lambda op: op.name in ("scf.for", "scf.forall", "scf.if", "scf.while")
        ):
            for op in ops if is_nested else ():
                loop = Loop.of(op)
                yield self.row(
                    depth, self._loop(loop) if loop else op.name.removeprefix("scf."), "", [op]
                )
                for inner in (inner for region in op.regions for inner in region.blocks):
                    yield from self.rows(inner, depth + 1)
            yield from self._run(depth, list(ops))


@dataclass(frozen=True)
class PrintSchedulePass(Report):
    name = "print-schedule"

    length: int | None = None
    """The size of each `?` axis that nothing bounds."""
    budget: Bytes | None = None
    """A larger tile counts as traffic too."""

    def __post_init__(self) -> None:
        check_counts(0, length=self.length)
        optional_bytes(1, budget=self.budget)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        for function in functions(op):
            tree = _Tree(function, self.length, optional_bytes(1, budget=self.budget))
            rows = [row for block in function.body.blocks for row in tree.rows(block, 1)]
            whole = tree.row(0, f"@{function.sym_name.data}", "", [function])
            print(table([["", "tile", "alive", "traffic"], whole, *rows]), file=sys.stderr)
