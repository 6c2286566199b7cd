"""How threads share tasks. A task is `void(operands, number, thread)`.

The threads of a call share an array of records: the first for the call, then one for each thread.
Each record offers a job, whose tasks any idle thread may claim. That of the call is a parallel
loop, and that of a thread is the kernel that it is running.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from llvmlite import ir

from tiledialect.backend.cpu.codegen.code import (
    I1,
    I32,
    I64,
    POINTER,
    VOID,
    Code,
    Index,
    Number,
    value_of,
)

RECORD_WORDS = 16
TASK = (POINTER, I64, POINTER)
# The words of a job.
_UNCLAIMED, _FINISHED, _TASK, _OPERANDS, _COUNT, _TWO_ENDED, _FRONT, _BACK = range(8)
# On the next cache line, those of the call. A status other than 0 ends the run.
STATUS, THREADS, IS_OVER = range(8, 11)
# These three are the addresses in a `Pool`.
POOL, _START, _FINISH = range(11, 14)
# And those of a thread.
CALL, NUMBER, PANELS, PART, _WORKER = range(8, 13)
CANCELLED = -1
SPINS, _YIELDS, _SLEEP_MICROSECONDS = 2_000, 4_000, 50


def shared_word(code: Code, record: Any, position: int) -> Number:
    return Number(
        code, code.builder.load_atomic(code.moved(record, 8 * position), "acquire", 8, typ=I64)
    )


def change(code: Code, operation: str, record: Any, position: Index, value: Index) -> Number:
    """Returns the word as it was."""
    word = code.moved(record, 8 * position)
    return Number(code, code.builder.atomic_rmw(operation, word, value_of(value), "acq_rel"))


def exchanges(code: Code, record: Any, position: int, old: Index, new: Index) -> Any:
    word = code.moved(record, 8 * position)
    outcome = code.builder.cmpxchg(word, value_of(old), value_of(new), "acq_rel", "acquire")
    return code.builder.extract_value(outcome, 1)


def relax(code: Code, turns: Index) -> None:
    """Waits a moment. After some turns in vain, it lets other threads have the core."""
    with code.builder.if_then(code.compare(turns, ">", SPINS)):
        code.external("sched_yield", I32)
    if code.module.triple.startswith("x86"):
        code.external("llvm.x86.sse2.pause", VOID)


def has_ended(code: Code, thread: Any) -> Any:
    return code.compare(shared_word(code, code.pointer(thread, CALL), STATUS), "!=", 0)


def thread_count(code: Code, thread: Any) -> Index:
    return code.word(code.pointer(thread, CALL), THREADS)


class Tail(NamedTuple):
    """The last tasks of a job, which are fewer than its threads."""

    first: Index
    threads: Index
    """This many threads share each of them."""

    @staticmethod
    def of(code: Code, tasks: Index, threads: Index) -> Tail:
        rest = code.greatest(tasks, 0) % threads
        return Tail(tasks - rest, threads // code.greatest(rest, 1))

    def threads_for(self, code: Code, task: Index) -> Index:
        return code.select(code.compare(task, "<", self.first), 1, self.threads)


def _run(code: Code, task: Any, operands: Any, number: Index, thread: Any) -> None:
    with code.builder.if_then(code.builder.not_(has_ended(code, thread))):
        code.call_address(task, VOID, operands, number, thread)


def _task_for(code: Code, job: Any, turn: Index, thread: Any) -> Index:
    """Even and odd threads start at opposite ends.

    So a kernel that runs again finds its accumulators in the caches where it left them.
    """
    is_even = code.compare(code.word(thread, NUMBER) % 2, "==", 0)
    is_early = code.compare(turn, "<", count := code.word(job, _TWO_ENDED))
    end = code.select(is_even, _FRONT, _BACK)
    taken = change(code, "add", job, end, code.select(is_early, 1, 0))
    return code.select(is_early, code.select(is_even, taken, count - 1 - taken), turn)


def _take_part(code: Code, job: Any, number: Index, thread: Any) -> None:
    """A loop of few iterations has a part for each of them, and any other one for each thread."""
    call, builder = code.pointer(thread, CALL), code.builder
    with builder.if_then(builder.icmp_unsigned("==", job, call)):
        is_short = code.compare(code.word(job, _COUNT), "<", code.word(call, THREADS))
        code.set_word(thread, PART, code.select(is_short, number, code.word(thread, NUMBER)))


class Threads:
    """Writes `share`, which runs all tasks of a job, and the function that a call enters."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._claim = self._claiming()
        self._help = self._helping()
        self.share = self._sharing()
        self.fail = self._failing()

    def _failing(self) -> Any:
        """`fail(thread, status)` ends the run, and tells whether no other thread had done so."""
        code = Code(self._module, "fail", (POINTER, I64), I1)
        thread, status = code.arguments
        return code.finish(exchanges(code, code.pointer(thread, CALL), STATUS, 0, status))

    def _claiming(self) -> Any:
        """Runs one task, if there is one."""
        code = Code(self._module, "claim", (POINTER, POINTER), I1)
        job, thread = code.arguments
        with code.repeat():
            left = shared_word(code, job, _UNCLAIMED)
            with code.builder.if_then(code.compare(left, "<=", 0)):
                code.builder.ret(I1(0))
            with code.builder.if_then(exchanges(code, job, _UNCLAIMED, left, left - 1)):
                # The job stays as it is until this task has finished.
                number = _task_for(code, job, code.word(job, _COUNT) - left, thread)
                _take_part(code, job, number, thread)
                _run(code, code.pointer(job, _TASK), code.pointer(job, _OPERANDS), number, thread)
                change(code, "add", job, _FINISHED, 1)
                code.builder.ret(I1(1))
        return code.finish(I1(0))

    def _helping(self) -> Any:
        """Runs a task of some thread's kernel, or waits a little. Returns how long it has idled."""
        code = Code(self._module, "help", (POINTER, I64, I64), I64)
        (thread, idle, count), builder = code.arguments, code.builder
        with code.count(1, count + 1) as other:
            job = code.moved(code.pointer(thread, CALL), other * 8 * RECORD_WORDS)
            with builder.if_then(code.call(self._claim, job, thread)):
                builder.ret(I64(0))
        with builder.if_then(code.compare(idle, ">", SPINS + _YIELDS)):
            code.external("usleep", I32, I32(_SLEEP_MICROSECONDS))
        relax(code, idle)
        return code.finish(value_of(idle + 1))

    def _idle(self, code: Code, thread: Any, idle: Any, others: Index) -> None:
        code.builder.store(code.call(self._help, thread, code.word(idle, 0), others), idle)

    def _sharing(self) -> Any:
        """The first `two_ended` tasks are claimed from both ends, and the others in order."""
        code = Code(self._module, "share", (POINTER, POINTER, POINTER, I64, I64, POINTER))
        (job, task, operands, count, two_ended, thread), builder = code.arguments, code.builder
        call = code.pointer(thread, CALL)
        threads = code.word(call, THREADS)
        code.set_word(job, _COUNT, count)
        with builder.if_then(code.compare(code.least(count, threads), "<=", 1)):
            with code.count(0, count) as number:
                code.return_if(has_ended(code, thread))
                _take_part(code, job, number, thread)
                _run(code, task, operands, number, thread)
            builder.ret_void()
        words = {_TASK: task, _OPERANDS: operands, _TWO_ENDED: two_ended, _FRONT: 0, _BACK: 0}
        for position, word in words.items():
            code.set_word(job, position, word)
        change(code, "xchg", job, _FINISHED, 0)
        change(code, "xchg", job, _UNCLAIMED, count)
        with code.repeat(lambda: code.call(self._claim, job, thread)):
            pass
        # The last tasks of a kernel are short. Those of a loop are worth helping with.
        others = code.select(builder.icmp_unsigned("==", job, call), threads, 0)
        code.set_word(idle := code.local(I64), 0, 0)
        with code.repeat(lambda: code.compare(shared_word(code, job, _FINISHED), "<", count)):
            self._idle(code, thread, idle, others)
        return code.finish()

    def _serving(self) -> Any:
        code = Code(self._module, "serve", (POINTER,))
        (thread,) = code.arguments
        call = code.pointer(thread, CALL)
        code.set_word(idle := code.local(I64), 0, 0)
        with code.repeat(lambda: code.compare(shared_word(code, call, IS_OVER), "==", 0)):
            with code.repeat(lambda: code.call(self._claim, call, thread)):
                code.set_word(idle, 0, 0)
            self._idle(code, thread, idle, code.word(call, THREADS))
        return code.finish()

    def launch(self, main: Any) -> None:
        """Writes `launch(table, first thread)`, which calls `main` while the others serve.

        It returns the status. If that is 0, the records can serve another call.
        """
        routine = ir.FormattedConstant(POINTER, self._serving().get_reference())
        code = Code(self._module, "launch", (POINTER, POINTER), I64)
        call = code.pointer(first := code.arguments[1], CALL)
        with code.count(1, code.word(call, THREADS)) as number:
            thread = code.moved(first, number * 8 * RECORD_WORDS)
            start, pool = code.pointer(call, _START), code.pointer(call, POOL)
            # If the system has no more threads, those that there are claim all tasks.
            code.set_word(thread, _WORKER, code.call_address(start, POINTER, pool, routine, thread))
        code.call(main, *code.arguments)
        change(code, "xchg", call, IS_OVER, 1)
        with code.count(1, code.word(call, THREADS)) as number:
            worker = code.word(code.moved(first, number * 8 * RECORD_WORDS), _WORKER)
            with code.builder.if_then(code.compare(worker, "!=", 0)):
                code.call_address(code.pointer(call, _FINISH), VOID, worker)
        code.set_word(call, IS_OVER, 0)
        code.finish(shared_word(code, call, STATUS).value)
