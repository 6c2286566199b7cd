"""The code between the kernels: loops, branches, checks and addresses."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from llvmlite import ir
from xdsl.ir import Operation

from tiledialect.backend.cpu.arena import is_granted
from tiledialect.backend.cpu.codegen import threads
from tiledialect.backend.cpu.codegen.code import (
    I64,
    POINTER,
    Code,
    Evaluator,
    Index,
    Number,
    value_of,
)
from tiledialect.backend.cpu.codegen.tasks import TAIL_WORDS, Compiled, compile_kernel
from tiledialect.backend.cpu.processor import Processor
from tiledialect.backend.kernels.normal_form import Address, Kernel, kernel_of
from tiledialect.backend.kernels.statements import (
    Branch,
    Check,
    Function,
    Loop,
    Read,
    Statement,
    Write,
)
from tiledialect.backend.kernels.storage import Storage, Storages
from tiledialect.backend.kernels.terms import Buffer, bytes_per_element
from tiledialect.runtime.faults import Misfit
from tiledialect.symbolic.expr import Dim, Operand, Symbol, substitute
from tiledialect.symbolic.products import product


class Capacity(NamedTuple):
    """How many elements a storage has room for."""

    storage: Storage


class Report(NamedTuple):
    """A number that a run ends with: of the results' shapes, or of a message."""

    position: int


class Host:
    """The LLVM module for a function. It exports `launch(table, thread)`.

    The table has a word for each key of `slots`: the value of a symbol by its name, the address of
    an input, a constant or a storage, the bytes between the threads' parts for a loop, a `Capacity`
    or a `Report`. A run that fails sets its status to a position in `failures`, counted from 1.
    """

    def __init__(self, function: Function, storages: Storages, processor: Processor) -> None:
        self.module, self.storages, self._processor = ir.Module(), storages, processor
        self.module.triple = processor.triple
        self.slots: dict[Hashable, int] = {}
        self.failures: list[Check | Storage] = []
        self.kernels: dict[Kernel, Compiled] = {}
        team = threads.Threads(self.module)
        self.share = team.share
        code = Code(self.module, "run", (POINTER, POINTER))
        writer = _Writer(self, code, *code.arguments)
        writer.block(function.body)
        writer.report(writer.numbers(function.reported, function.op))
        writer.finish()
        team.launch(code.function)

    @property
    def panel_bytes(self) -> int:
        return max((each.panel_bytes for each in self.kernels.values()), default=0)

    def slot(self, key: Hashable) -> int:
        return self.slots.setdefault(key, len(self.slots))

    def compiled(self, kernel: Kernel) -> Compiled:
        if kernel not in self.kernels:
            name = f"kernel.{len(self.kernels)}"
            self.kernels[kernel] = compile_kernel(self.module, name, kernel, self._processor)
        return self.kernels[kernel]


class _Writer:
    """One function: the whole program, or an iteration of a loop that the threads share."""

    def __init__(self, host: Host, code: Code, table: Any, thread: Any) -> None:
        self._host, self._code, self._table, self._thread = host, code, table, thread
        self._part: Index | None = None
        self._threads = threads.thread_count(code, thread)
        """How many are likely to share its kernels."""
        self._variables: dict[Dim, Index] = {}
        self._words, self._most_operands = code.local(I64, 1), 1
        self._operands = code.moved(self._words, 8 * len(TAIL_WORDS))
        # It runs once for each kernel, so compiling it quickly matters more than its speed.
        code.function.attributes.add("optnone")

    def finish(self) -> Any:
        self._words.allocated_type = ir.ArrayType(I64, len(TAIL_WORDS) + self._most_operands)
        return self._code.finish()

    def _word(self, key: Hashable) -> Number:
        return self._code.word(self._table, self._host.slot(key))

    def _symbol(self, symbol: Symbol) -> Index:
        return self._variables[symbol] if symbol in self._variables else self._word(symbol.text)

    def _define(self, variable: Symbol, value: Index) -> None:
        self._variables[variable] = value
        if self._part is None:
            self._code.set_word(self._table, self._host.slot(variable.text), value)

    def numbers(self, dims: Iterable[Dim], op: Operation) -> list[Index]:
        evaluator, builder = Evaluator(self._code, self._symbol, checks=True), self._code.builder
        found = list(map(evaluator, dims))
        for problem, faults in evaluator.faults.items():
            self._fail_if(reduce(builder.or_, faults), Check((), (), Misfit, (problem,), op), ())
        return found

    def report(self, numbers: Iterable[Index]) -> None:
        for position, number in enumerate(numbers):
            self._code.set_word(self._table, self._host.slot(Report(position)), number)

    def _fail_if(self, condition: Any, failure: Check | Storage, shown: Iterable[Dim]) -> None:
        code = self._code
        self._host.failures.append(failure)
        with code.builder.if_then(condition, likely=False):
            with code.builder.if_then(
                threads.ends_first(code, self._thread, len(self._host.failures))
            ):
                self.report(map(Evaluator(code, self._symbol), shown))
            code.builder.ret_void()

    def _stop_if_ended(self) -> None:
        self._code.return_if(threads.has_ended(self._code, self._thread))

    def _address(self, buffer: Buffer, offset: Index) -> Index:
        storage = self._host.storages.of.get(buffer)
        start: Index = self._word(storage or buffer)
        if storage is not None and storage.loop is not None:
            assert self._part is not None
            start += self._part
        return start + offset * bytes_per_element(buffer.type)

    def block(self, statements: Sequence[Statement]) -> None:
        code = self._code
        for statement in statements:
            if isinstance(statement, Write):
                self._write(statement)
            elif isinstance(statement, Read):
                # After a failure elsewhere, the kernel that writes it may not have run.
                self._stop_if_ended()
                at = code.builder.inttoptr(value_of(self._address(statement.buffer, 0)), POINTER)
                self._define(statement.variable, code.word(at, 0))
            elif isinstance(statement, Check):
                self._check(statement)
            elif isinstance(statement, Branch):
                (condition,) = self.numbers([statement.condition], statement.op)
                with code.builder.if_else(code.compare(condition, "!=", 0)) as sides:
                    for side, block in zip(sides, statement.sides, strict=True):
                        with side:
                            self.block(block)
            elif statement in self._host.storages.shared_loops:
                self._shared_loop(statement)
            else:
                self._loop(statement)

    def _check(self, check: Check) -> None:
        code, builder = self._code, self._code.builder
        numbers = self.numbers((*check.holds, *check.unless), check.op)
        negative, count = [code.compare(number, "<", 0) for number in numbers], len(check.holds)
        fails = reduce(builder.and_, negative[count:], reduce(builder.or_, negative[:count]))
        self._fail_if(
            fails, check, [n for part in check.message if isinstance(part, tuple) for n in part]
        )

    def _write(self, write: Write) -> None:
        code, host, count = self._code, self._host, write.target.count
        if write.old is None and not is_granted(count):
            storage, (needed,) = host.storages.of[write.target], self.numbers([count], write.op)
            self._fail_if(
                code.compare(needed, ">", self._word(Capacity(storage))), storage, [count]
            )
        if write.term.op == "undefined" or 0 in write.sizes:
            return
        kernel, operands = kernel_of(write)
        compiled = host.compiled(kernel)
        dims = [each.offset if isinstance(each, Address) else each for each in operands]
        needed_tasks = substitute(
            compiled.tasks, lambda s: dims[s.position] if isinstance(s, Operand) else s
        )
        *numbers, tasks = self.numbers((*dims, needed_tasks), write.op)
        for position, (operand, number) in enumerate(zip(operands, numbers, strict=True)):
            word = self._address(operand.buffer, number) if isinstance(operand, Address) else number
            code.set_word(self._operands, position, word)
        self._most_operands = max(self._most_operands, len(operands))
        first = tasks
        if compiled.most_parts > 1:
            first, each = threads.Tail.of(code, tasks, self._threads)
            parts = code.least(each, compiled.most_parts)
            for position, word in zip(TAIL_WORDS, (first, parts), strict=True):
                code.set_word(self._operands, position, word)
            tasks = first + (tasks - first) * parts
        if tasks == 1:
            code.call(compiled.function, self._operands, 0, self._thread)
        else:
            task = ir.FormattedConstant(POINTER, compiled.function.get_reference())
            code.call(host.share, self._thread, task, self._operands, tasks, first, self._thread)

    def _iteration(self, loop: Loop, number: Index) -> None:
        for counter in reversed(loop.counters):
            first, step, iterations = self.numbers(
                (counter.first, counter.step, counter.iterations), loop.op
            )
            is_outermost = counter is loop.counters[0]
            self._define(counter, first + (number if is_outermost else number % iterations) * step)
            number = number if is_outermost else number // iterations
        self.block(loop.body)

    def shared_iteration(self, loop: Loop, number: Index, slot: int) -> None:
        """The table's word at `slot` has the bytes between the threads' parts."""
        code = self._code
        self._part = code.word(self._thread, threads.PART) * code.word(self._table, slot)
        tail = threads.Tail.of(code, self._iterations(loop), self._threads)
        self._threads = tail.threads_for(code, number)
        self._iteration(loop, number)

    def _iterations(self, loop: Loop) -> Index:
        return self.numbers([product(counter.iterations for counter in loop.counters)], loop.op)[0]

    def _loop(self, loop: Loop) -> None:
        code = self._code
        if loop.repeats is None:
            with code.count(0, self._iterations(loop)) as number:
                self._stop_if_ended()
                self._iteration(loop, number)
            return
        code.set_word(repeats := code.local(I64), 0, 1)
        with code.repeat(lambda: code.compare(code.word(repeats, 0), "!=", 0)):
            self._stop_if_ended()
            self.block(loop.body)
            code.set_word(repeats, 0, self.numbers([loop.repeats], loop.op)[0])

    def _shared_loop(self, loop: Loop) -> None:
        host = self._host
        slot = host.slot(host.storages.shared_loops[loop])
        code = Code(host.module, f"iteration.{slot}", threads.TASK)
        table, number, thread = code.arguments
        (body := _Writer(host, code, table, thread)).shared_iteration(loop, number, slot)
        task = ir.FormattedConstant(POINTER, body.finish().get_reference())
        call = self._code.pointer(self._thread, threads.CALL)
        self._code.call(
            host.share, call, task, self._table, self._iterations(loop), 0, self._thread
        )
        self._stop_if_ended()
