"""The code between the kernels: loops, branches, checks and addresses."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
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
    value_of,
)
from tiledialect.backend.cpu.codegen.loop_forms import LoopForm, form_of
from tiledialect.backend.cpu.codegen.tasks import TAIL_WORDS, Compiled, compile_kernel
from tiledialect.backend.cpu.frozen import FrozenWeights
from tiledialect.backend.cpu.processor import Processor
from tiledialect.backend.kernels.normal_form import Address, Kernel
from tiledialect.backend.kernels.statements import (
    Branch,
    Check,
    Function,
    Loop,
    Read,
    Statement,
    Write,
    walk,
)
from tiledialect.backend.kernels.storage import Storage, Storages
from tiledialect.backend.kernels.terms import Buffer, bytes_per_element
from tiledialect.runtime.faults import Misfit
from tiledialect.symbolic.expr import Dim
from tiledialect.symbolic.products import product

# The operands of a loop's function. The variables that it takes from its caller follow them.
_TABLE, _SLOTS, _FAILURES, _PART, _THREADS, _VARIABLES = range(6)


class Capacity(NamedTuple):
    """How many elements a storage has room for."""

    storage: Storage


class Report(NamedTuple):
    """A number that a run ends with: of the results' shapes, or of a message."""

    position: int


class _Outlined(NamedTuple):
    """The function for a loop, and for every later loop of the same form."""

    function: Any
    form: LoopForm
    """The keys and the failures are stated in terms of this form, which is the first loop's."""
    keys: list[Hashable]
    failures: list[Check | Storage]


class Host:
    """The LLVM module for a function. It exports `launch(table, thread)`.

    The table has a word for each key of `slots`: the value of a symbol by its name, the address of
    an input, a constant or a storage, the bytes between the threads' parts for a loop, a `Capacity`
    or a `Report`. The inputs come first. A run that fails sets its status to a position in
    `failures`, counted from 1.
    """

    def __init__(
        self, function: Function, storages: Storages, processor: Processor, frozen: Collection[int]
    ) -> None:
        self.module, self.storages, self._processor = ir.Module(), storages, processor
        self.module.triple = processor.triple
        self.slots: dict[Hashable, int] = {each.buffer: i for i, each in enumerate(function.inputs)}
        self.failures: list[Check | Storage] = []
        self.kernels: dict[Kernel, Compiled] = {}
        self.outlined: dict[Hashable, _Outlined] = {}
        self.frozen = FrozenWeights(function, frozen, processor)
        self.launches = {
            each: self.frozen.launch_of(each)
            for each in walk(function.body)
            if isinstance(each, Write) and each.term.op != "undefined" and 0 not in each.sizes
        }
        loops = [each for each in walk(function.body) if isinstance(each, Loop)]
        self.forms = {loop: form_of(loop, storages, self.launches) for loop in loops}
        counts = Counter(form.key for form in self.forms.values())
        self.repeated = {loop for loop, form in self.forms.items() if counts[form.key] > 1}
        team = threads.Threads(self.module)
        self.share, self.fail = team.share, team.fail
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
    """Writes the function for the whole program."""

    def __init__(self, host: Host, code: Code, table: Any, thread: Any) -> None:
        self._host, self._code, self._table, self._thread = host, code, table, thread
        self._threads = threads.thread_count(code, thread)
        """This many threads are likely to share its kernels."""
        self._part: Index = 0
        """In a shared loop, this thread's storages lie this many bytes past the first one's."""
        self._known: ChainMap[Hashable, Index] = ChainMap()
        """All paths to this point have computed these sizes and loaded these words."""
        self._words, self._most_operands = code.local(I64, 1), 1
        self._operands = code.moved(self._words, 8 * len(TAIL_WORDS))
        # It runs once for each kernel, so compiling it quickly matters more than its speed.
        code.function.attributes.add("optnone")

    def finish(self) -> Any:
        self._words.allocated_type = ir.ArrayType(I64, len(TAIL_WORDS) + self._most_operands)
        return self._code.finish()

    @contextmanager
    def _nested(self) -> Iterator[None]:
        """Later code cannot use what a block computes that may not run."""
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    def _slot(self, key: Hashable) -> Index:
        return self._host.slot(key)

    def _slot_list(self, keys: Sequence[Hashable]) -> Any:
        """Returns the address of a list with the slots of these keys."""
        return self._code.constant(np.array(list(map(self._host.slot, keys)), np.int64))

    def _status(self, failures: Sequence[Check | Storage], position: int) -> Index:
        """Takes note of the failures, and returns the status for one of them, counted from 1."""
        self._host.failures += failures
        return len(self._host.failures) - len(failures) + position

    def _word(self, key: Hashable) -> Index:
        if key not in self._known:
            self._known[key] = self._code.word(self._table, self._slot(key))
        return self._known[key]

    def _evaluator(self, checks: bool) -> Evaluator:
        return Evaluator(self._code, lambda symbol: self._word(symbol.text), checks, self._known)

    def numbers(self, dims: Iterable[Dim], op: Operation) -> list[Index]:
        evaluator, builder = self._evaluator(checks=True), self._code.builder
        found = list(map(evaluator, dims))
        for problem, faults in evaluator.faults.items():
            self._fail_if(reduce(builder.or_, faults), Check((), (), Misfit, (problem,), op), ())
        return found

    def report(self, numbers: Iterable[Index]) -> None:
        for position, number in enumerate(numbers):
            self._code.set_word(self._table, self._host.slot(Report(position)), number)

    def _fail_if(self, condition: Any, failure: Check | Storage, shown: Sequence[Dim]) -> None:
        code = self._code
        with code.builder.if_then(condition, likely=False), self._nested():
            is_first = code.call(self._host.fail, self._thread, self._status([failure], 1))
            if shown:
                with code.builder.if_then(is_first):
                    self.report(map(self._evaluator(checks=False), shown))
            code.builder.ret_void()

    def _stop_if_ended(self) -> None:
        self._code.return_if(threads.has_ended(self._code, self._thread))

    def _address(self, buffer: Buffer, offset: Index) -> Index:
        storage = self._host.storages.of.get(buffer)
        start = self._word(storage or buffer)
        if storage is not None and storage.loop is not None:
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
                self._known[statement.variable] = code.word(at, 0)
            elif isinstance(statement, Check):
                self._check(statement)
            elif isinstance(statement, Branch):
                (condition,) = self.numbers([statement.condition], statement.op)
                with code.builder.if_else(code.compare(condition, "!=", 0)) as sides:
                    for side, block in zip(sides, statement.sides, strict=True):
                        with side, self._nested():
                            self.block(block)
            elif statement in self._host.storages.shared_loops or statement in self._host.repeated:
                self._call(statement)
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

    def _pass(self, words: Sequence[Any]) -> None:
        """Sets the operands for the next call."""
        for position, word in enumerate(words):
            self._code.set_word(self._operands, position, word)
        self._most_operands = max(self._most_operands, len(words))

    def _write(self, write: Write) -> None:
        code, host, count = self._code, self._host, write.target.count
        if write.old is None and not is_granted(count):
            storage, (needed,) = host.storages.of[write.target], self.numbers([count], write.op)
            self._fail_if(
                code.compare(needed, ">", self._word(Capacity(storage))), storage, [count]
            )
        if write not in host.launches:
            return
        kernel, operands = launch = host.launches[write]
        compiled = host.compiled(kernel)
        *numbers, tasks = self.numbers((*launch.numbers, launch.bound(compiled.tasks)), write.op)
        self._pass(
            [
                self._address(operand.buffer, number) if isinstance(operand, Address) else number
                for operand, number in zip(operands, numbers, strict=True)
            ]
        )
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
            self._known[counter] = first + (number if is_outermost else number % iterations) * step
            number = number if is_outermost else number // iterations
        self.block(loop.body)

    def _iterations(self, loop: Loop) -> Index:
        return self.numbers([product(counter.iterations for counter in loop.counters)], loop.op)[0]

    def _loop(self, loop: Loop) -> None:
        code = self._code
        if loop.repeats is None:
            with code.count(0, self._iterations(loop)) as number, self._nested():
                self._stop_if_ended()
                self._iteration(loop, number)
            return
        code.set_word(repeats := code.local(I64), 0, 1)
        with code.repeat(lambda: code.compare(code.word(repeats, 0), "!=", 0)), self._nested():
            self._stop_if_ended()
            self.block(loop.body)
            code.set_word(repeats, 0, self.numbers([loop.repeats], loop.op)[0])

    def _call(self, loop: Loop) -> None:
        """Runs a loop that has a function of its own."""
        host, code, form = self._host, self._code, self._host.forms[loop]
        if form.key not in host.outlined:
            host.outlined[form.key] = _LoopWriter(host).written(loop)
        function, first, keys, failures = host.outlined[form.key]
        own = dict(zip(first.objects, form.objects, strict=True))
        slots = self._slot_list([_translated(key, own) for key in keys])
        status = self._status([_translated(failure, own) for failure in failures], 0)
        variables = self.numbers(form.variables, loop.op)
        self._pass([self._table, slots, status, self._part, self._threads, *variables])
        if loop in host.storages.shared_loops:
            task = ir.FormattedConstant(POINTER, function.get_reference())
            call, count = code.pointer(self._thread, threads.CALL), self._iterations(loop)
            code.call(host.share, call, task, self._operands, count, 0, self._thread)
        else:
            code.call(function, self._operands, 0, self._thread)
        self._stop_if_ended()


def _translated(key: Any, own: Mapping[Hashable, Any]) -> Any:
    """Returns what stands in one loop for a key or a failure of another loop of its form."""
    if isinstance(key, Capacity):
        return Capacity(own[key.storage])
    if isinstance(key, Check) and key not in own:
        return replace(key, op=own[key.op])
    return own.get(key, key)


class _LoopWriter(_Writer):
    """Writes the function for a loop. That of a shared loop is a task, and runs one iteration.

    It serves all loops of one form, so its caller tells it their slots and their statuses.
    """

    def __init__(self, host: Host) -> None:
        code = Code(host.module, f"loop.{len(host.module.globals)}", threads.TASK)
        self._given, self._number, thread = code.arguments
        super().__init__(host, code, code.pointer(self._given, _TABLE), thread)
        self._part, self._threads = code.word(self._given, _PART), code.word(self._given, _THREADS)
        self._slots = code.pointer(self._given, _SLOTS)
        self._earlier_failures = code.word(self._given, _FAILURES)
        self._keys: list[Hashable] = []
        self._failures: list[Check | Storage] = []

    def _slot(self, key: Hashable) -> Index:
        return self._code.word(self._slot_list([key]), 0)

    def _slot_list(self, keys: Sequence[Hashable]) -> Any:
        self._keys += keys
        return self._code.moved(self._slots, 8 * (len(self._keys) - len(keys)))

    def _status(self, failures: Sequence[Check | Storage], position: int) -> Index:
        self._failures += failures
        return self._earlier_failures + (len(self._failures) - len(failures) + position)

    def written(self, loop: Loop) -> _Outlined:
        code, form = self._code, self._host.forms[loop]
        for position, variable in enumerate(form.variables, _VARIABLES):
            self._known[variable] = code.word(self._given, position)
        if (shared := self._host.storages.shared_loops.get(loop)) is None:
            self._loop(loop)
        else:
            self._part = code.word(self._thread, threads.PART) * self._word(shared)
            tail = threads.Tail.of(code, self._iterations(loop), self._threads)
            self._threads = tail.threads_for(code, self._number)
            self._iteration(loop, self._number)
        return _Outlined(self.finish(), form, self._keys, self._failures)
