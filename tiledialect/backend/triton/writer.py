"""Writes the statements of one kernel as a function of Triton."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import PurePath
from typing import NamedTuple

from xdsl.ir import Operation

from tiledialect.backend.kernels.sizes import Counter, symbols_in
from tiledialect.backend.kernels.statements import (
    Branch,
    Check,
    Loop,
    Message,
    Read,
    Report,
    Statement,
    Write,
    blocks_of,
    uses_of,
    variables_of,
    walk,
)
from tiledialect.backend.kernels.storage import Storage
from tiledialect.backend.kernels.terms import Buffer, is_narrow_float, nodes, reindexed
from tiledialect.backend.triton.blocks import Blocks, Dimension, block_of
from tiledialect.backend.triton.builder import streaming_loop_around
from tiledialect.backend.triton.elementwise import cast, dtype
from tiledialect.backend.triton.formulas import Accuracy, Context
from tiledialect.backend.triton.grid import entered, programs_of
from tiledialect.backend.triton.integers import Integers, upper_bound
from tiledialect.backend.triton.kernels import Kernel, is_allocation
from tiledialect.backend.triton.launch import Launch, Usage
from tiledialect.backend.triton.memory import Memory, Parameter, Tensor
from tiledialect.backend.triton.source import Code, Operand, Source
from tiledialect.backend.triton.totals import ReducingEvaluator, counting, cut
from tiledialect.backend.triton.values import Block, Frame
from tiledialect.diagnostics import location_of
from tiledialect.limits import MAX_REGION_DEPTH
from tiledialect.runtime.faults import Fault, located
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, ExprError, Symbol, bounds, maximum
from tiledialect.target.gpu import Gpu

# These turn a small error into a whole unit.
_STEPS = ("floor", "ceil", "trunc", "round", "roundeven")


class Surroundings(NamedTuple):
    """Holds what a kernel needs to know of the host's function."""

    gpu: Gpu
    tensor_of: Callable[[Buffer], Tensor]
    name_of: Callable[[Symbol], str]
    sizes: frozenset[str]
    """The host has checked that these symbols are at most `MAX_GPU_AXIS`."""


class Written(NamedTuple):
    hint: str
    """The kernel's name is made from this."""
    source: Source
    parameters: dict[Parameter, Code]
    launch: Launch
    needs_denormals: bool
    programs: Dim
    scratch: dict[Storage, Dim]
    """Each program needs so many elements of these storages."""
    checks: list[Check]
    """The host makes these checks before the launch."""
    failures: list[tuple[Operation, Message]]
    """The kernel may note these failures, by their positions."""


def origin_of(op: Operation) -> str:
    file, line, _ = location_of(op)
    return f"{PurePath(file).name}:{line}" if line else ""


def _accuracy(write: Write) -> Accuracy:
    is_streaming = streaming_loop_around(write.op) is not None
    has_steps = any(
        each.op in ("fptosi", "fptoui") or (each.op == "intrinsic" and each.detail in _STEPS)
        for each in nodes(write.term)
    )
    is_quick = (is_streaming or is_narrow_float(write.term.type)) and not has_steps
    return Accuracy(is_quick, is_streaming and not has_steps)


def _hint(statements: list[Statement]) -> str:
    """Returns a word for what kind of kernel it is."""
    writes = [each for each in walk(statements) if isinstance(each, Write)]
    layouts = [Blocks(each, is_tile=True) for each in writes if each.term.reduces]
    dots = [each for each in layouts if each.dot]
    if any(streaming_loop_around(each.op) for each in writes):
        return "attention" if dots[1:] else "streaming"
    return "dot" if dots else "reduction" if layouts else "elementwise"


def _counters_along(axes: Iterable[int], blocks: Blocks) -> dict[int, Counter]:
    return {a: Counter(0, blocks.sizes[a], blocks.lanes[a]) for a in axes if blocks.is_looped(a)}


class _Writer:
    def __init__(self, kernel: Kernel, around: Surroundings) -> None:
        self._statements, self._around = kernel.statements, around
        self._source = source = Source()
        self._memory = memory = Memory(source, kernel.statements, around.tensor_of)
        self._integers = Integers(
            source, around.sizes, lambda symbol: memory.parameter(symbol, around.name_of(symbol))
        )
        self._context = Context(memory, Usage(), bool(around.gpu.tensor_descriptors))
        self._scalars = Frame(source, self._integers, (), {}, {})
        self._checks: list[Check] = []
        self._makers: dict[Buffer, Write | Buffer] = {}
        """Maps each block to its write, or to the block that a loop or a branch takes it from."""
        for each in walk(kernel.statements):
            if isinstance(each, Write):
                self._makers[each.target] = each
            elif isinstance(each, Loop):
                self._makers |= {carried.result: carried.yielded for carried in each.carried}
            elif isinstance(each, Branch):
                self._makers |= {merged.result: merged.yields[0] for merged in each.merged}

    def written(self, is_persistent: bool) -> Written:
        (first, *others), gpu, memory = self._statements, self._around.gpu, self._memory
        assert not isinstance(first, Read)
        counters, body, own = list[Counter](), self._statements, dict[int, Counter]()
        if isinstance(first, Loop) and first.is_shared:
            counters, body = self._grid_of(first)
        elif isinstance(first, Write) and not others:
            own = _counters_along(range(len(first.sizes)), Blocks(first, is_tile=False))
            counters = list(own.values())
        is_grid, scratch = body is not self._statements, dict[Storage, Dim]()
        programs = gpu.multiprocessors if is_persistent else None
        with self._at(first), entered(self._scalars, counters, body, programs) as program:
            depth = self._source.depth
            for storage in memory.written if is_grid else ():
                if isinstance(storage, Storage) and storage.loop is not None:
                    scratch[storage] = self._capacity(storage)
                    size = self._integers.code(scratch[storage])
                    template = "tl.cast({}, tl.int64) * {}"
                    memory.scratch[storage] = self._source.code(template, program, size, hint="own")
            if own and isinstance(first, Write):
                self._write_block(first, Blocks(first, is_tile=False), own)
            else:
                self._block(body, is_grid, may_hoist=True)
        may_persist = is_grid and self._has_one_plain_loop(body) and not scratch
        count = programs_of(counters)
        with self._at(first):
            launch = self._context.usage.launch(gpu, depth, bounds(count)[1], may_persist)
        return Written(
            _hint(self._statements),
            self._source,
            memory.parameters,
            launch,
            self._context.usage.needs_denormals,
            count,
            scratch,
            self._checks,
            memory.failures,
        )

    def _grid_of(self, loop: Loop) -> tuple[list[Counter], list[Statement]]:
        """An `scf.forall` that only has another in it shares one grid with that."""
        counters, body = list(loop.counters), loop.body
        while body and isinstance(inner := body[-1], Loop) and inner.is_shared:
            is_alone = all(isinstance(each, Check) for each in body[:-1])
            if not is_alone or symbols_in(uses_of(inner)[1]) & symbols_in(counters):
                break
            counters, body = counters + inner.counters, body[:-1] + inner.body
        return counters, body

    def _has_one_plain_loop(self, body: list[Statement]) -> bool:
        """Triton can then join it with a loop around it, and keep its pipeline full."""
        loops = [each for each in walk(body) if blocks_of(each)]
        return (
            len(loops) == 1
            and isinstance(loop := loops[0], Loop)
            and all(self._integers.is_on_host(each.iterations) for each in loop.counters)
            and not (self._memory.has_barrier or self._memory.failures)
        )

    def _capacity(self, storage: Storage) -> Dim:
        inside = symbols_in(v for each in walk(self._statements) for v in variables_of(each))
        ends = [upper_bound(n, lambda dim: not inside & symbols_in([dim])) for n in storage.counts]
        known = [each for each in ends if each is not None]
        if len(known) < len(ends):
            raise storage.origin.error(Fault("nothing bounds the size of its tile in a kernel"))
        return maximum(*known, 0)

    @contextmanager
    def _at(self, statement: Write | Check | Loop | Branch) -> Iterator[None]:
        try:
            if self._source.depth > MAX_REGION_DEPTH:
                raise Fault(f"a kernel's loops and checks nest past {MAX_REGION_DEPTH} levels")
            self._source.origin = origin_of(statement.op)
            yield
        except (Fault, ExprError) as fault:
            raise located(statement.op, fault) from None

    def _block(
        self,
        block: Sequence[Statement],
        is_tile: bool,
        finish: Callable[[], None] = lambda: None,
        may_hoist: bool = False,
    ) -> None:
        """What follows a check runs only if that holds, and so does `finish`."""
        with ExitStack() as guards:
            made: set[object] = set()
            for statement in block:
                if isinstance(statement, Read):
                    self._read(statement)
                    continue
                with self._at(statement):
                    if isinstance(statement, Write):
                        self._write(statement, is_tile)
                    elif isinstance(statement, Loop):
                        self._loop(statement)
                    elif isinstance(statement, Branch):
                        self._branch(statement)
                    elif may_hoist and all(map(self._integers.is_on_host, uses_of(statement)[1])):
                        self._checks.append(statement)
                    elif (key := (statement.holds, statement.unless)) not in made:
                        made.add(key)
                        guards.enter_context(self._guarded(statement))
            finish()

    @contextmanager
    def _guarded(self, check: Check) -> Iterator[None]:
        frame = self._scalars
        holds, unless = (
            [frame.apply("{} >= 0", Block(self._integers.code(dim)), hint="holds") for dim in dims]
            for dims in (check.holds, check.unless)
        )
        choices = [each for each in (frame.all_of(holds), *unless) if each is not None]
        condition = frame.apply(" | ".join(["{}"] * len(choices)), *choices, hint="holds")
        with self._source.branch("if", condition.code), self._memory.maybe(repeats=False):
            yield
        with self._source.branch("else"):
            self._memory.note_failure(check.op, check.message)

    def _read(self, read: Read) -> None:
        if (block := self._context.registers.get(read.buffer)) is None:
            block = self._memory.load(self._scalars, read.buffer, Affine())
        is_wide = not self._integers.fits_32_bits(read.variable)
        block = block if is_wide else cast(self._scalars, block, "tl.int32")
        self._integers.define(read.variable, block.code, is_wide)

    def _write(self, write: Write, is_tile: bool) -> None:
        if is_allocation(write):
            return
        blocks = Blocks(write, is_tile)
        counters = _counters_along(range(len(write.sizes)), blocks)
        with ExitStack() as loops:
            for counter in counters.values():
                loops.enter_context(counting(self._scalars, counter, "i", ()))
                loops.enter_context(self._memory.maybe(repeats=True))
            self._write_block(write, blocks, counters)

    def _write_block(self, write: Write, blocks: Blocks, counters: dict[int, Counter]) -> None:
        source, context, target = self._source, self._context, write.target
        whole = Frame(source, self._integers, blocks.dimensions, blocks.sizes, blocks.lanes)
        frame, indices = cut(whole, counters)
        indices |= {axis: Affine() for axis, size in enumerate(write.sizes) if size == 1}
        term, source.hint = reindexed(write.term, indices), target.name or "x"
        evaluate = ReducingEvaluator(context, frame, blocks, _accuracy(write))
        context.usage.note_block(frame, frame.dimensions)
        if isinstance(write, Report):
            self._report(write, frame, evaluate(term))
        elif target.in_registers and _only_renames(write) and _is_same_block(write):
            context.registers[target] = context.registers[write.term.detail[0]]
        elif target.in_registers:
            context.registers[target] = (
                evaluate.number(term) if term.type == "f32" else evaluate(term)
            )
        else:
            self._memory.store(frame, target, write.place.at(indices), evaluate(term))

    def _report(self, report: Report, frame: Frame, failing: Block) -> None:
        block = frame.all_of([failing, frame.inside(range(len(report.sizes)))])
        assert block is not None
        if block.dimensions:
            block = Block(self._source.code("tl.max({}.to(tl.int32)) != 0", block.code))
        with self._source.branch("if", block.code):
            self._memory.note_failure(report.op, report.message)

    def _frame_of(self, buffer: Buffer, made_like: Buffer) -> Frame:
        """A loop carries a block in the dimensions in which a dot has made it."""
        shape = buffer.shape or ()
        dimensions: tuple[Dimension, ...] = tuple([(a,) for a, n in enumerate(shape) if n != 1])
        maker: Write | Buffer | None = made_like
        while maker is not None:
            if isinstance(maker, Buffer):
                is_alike = maker.in_registers and maker.shape == shape
                maker = self._makers.get(maker) if is_alike else None
            elif maker.term.op == "load" and maker.term.affine == maker.place:
                maker = maker.term.detail[0]
            else:
                dimensions, maker = Blocks(maker, is_tile=True).dimensions, None
        lanes = {axis: int(block_of(size)) for axis, size in enumerate(shape)}
        return Frame(self._source, self._integers, dimensions, dict(enumerate(shape)), lanes)

    def _laid_out(self, buffer: Buffer, frame: Frame) -> Operand:
        type = dtype(buffer.type)
        block = frame.rearranged(self._context.registers[buffer], frame.dimensions, type)
        return frame.spread(block, frame.dimensions, type).code

    def _variable(self, buffer: Buffer, frame: Frame, first: Operand) -> Code:
        variable = self._source.variable(buffer.name or "total", first)
        self._context.registers[buffer] = Block(variable, frame.dimensions)
        return variable

    def _loop(self, loop: Loop) -> None:
        source, registers = self._source, self._context.registers
        carried = [each for each in loop.carried if each.argument.in_registers]
        frames = [self._frame_of(each.argument, each.yielded) for each in carried]
        variables = [
            self._variable(each.argument, frame, self._laid_out(each.init, frame))
            for each, frame in zip(carried, frames, strict=True)
        ]

        def finish() -> None:
            source.assign(
                variables, list(map(self._laid_out, [c.yielded for c in carried], frames))
            )
            if loop.repeats is not None:
                repeats = Block(self._integers.code(loop.repeats))
                source.assign([again], [cast(self._scalars, repeats, "tl.int64").code])

        with ExitStack() as loops:
            if loop.repeats is not None:
                again = source.variable("again", "tl.full([], 1, tl.int64)")
                loops.enter_context(source.branch("while", source.code("{} != 0", again)))
                source.assign([again], ["tl.full([], 0, tl.int64)"])
            sums_dots = streaming_loop_around(loop.op) is loop.op and any(
                len(frame.dimensions) > 1 for frame in frames
            )
            for counter in loop.counters:
                if sums_dots and bounds(counter.iterations)[0] < 1:
                    # If a loop may not run at all, ptxas runs its matrix instructions one by one.
                    first, end = (
                        self._integers.code(each, hint="end")
                        for each in (counter.first, counter.end)
                    )
                    runs = self._scalars.apply("{} < {}", Block(first), Block(end))
                    loops.enter_context(source.branch("if", runs.code))
                hint = "k" if carried else "i"
                loops.enter_context(counting(self._scalars, counter, hint, variables))
            with self._memory.maybe(repeats=True):
                self._block(loop.body, True, finish)
        registers |= {each.result: registers[each.argument] for each in carried}

    def _branch(self, branch: Branch) -> None:
        source, (then, otherwise) = self._source, branch.sides
        merged = [each for each in branch.merged if each.result.in_registers]
        frames = [self._frame_of(each.result, each.yields[0]) for each in merged]

        def values(side: int) -> list[Operand]:
            return list(map(self._laid_out, [each.yields[side] for each in merged], frames))

        is_plain = all(map(_only_renames, otherwise))
        if is_plain:
            self._block(otherwise, is_tile=True)
            firsts = values(1)
        else:
            pairs = zip(merged, frames, strict=True)
            firsts = [
                f.spread(Block("0"), f.dimensions, dtype(m.result.type)).code for m, f in pairs
            ]
        variables = list(map(self._variable, [each.result for each in merged], frames, firsts))
        condition = self._scalars.apply("{} != 0", Block(self._integers.code(branch.condition)))
        with source.branch("if", condition.code), self._memory.maybe(repeats=False):
            self._block(then, True, lambda: source.assign(variables, values(0)))
        if not is_plain:
            with source.branch("else"), self._memory.maybe(repeats=False):
                self._block(otherwise, True, lambda: source.assign(variables, values(1)))


def _only_renames(statement: Statement) -> bool:
    return (
        isinstance(statement, Write)
        and not isinstance(statement, Report)
        and statement.target.in_registers
        and statement.term.op == "load"
        and statement.term.detail[0].in_registers
    )


def _is_same_block(copy: Write) -> bool:
    return (copy.term.detail[0].shape, copy.term.affine) == (copy.sizes, copy.place)


def written(kernel: Kernel, around: Surroundings) -> Written:
    """Raises TileError."""
    found = _Writer(kernel, around).written(is_persistent=False)
    # Whether its programs should persist is known only once its blocks are.
    return _Writer(kernel, around).written(True) if found.launch.is_persistent else found
