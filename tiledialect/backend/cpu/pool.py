"""The threads of a process, which outlive a call and sleep when no call needs them.

`start(pool, routine, argument)` has an idle worker run the routine, and `finish(worker)` waits for
that. They stand in for `pthread_create` and `pthread_join`, which take tens of microseconds.
"""

import ctypes
import os
from functools import cache
from typing import Any, NamedTuple

from llvmlite import ir

from tiledialect.backend.cpu.codegen.code import I32, I64, POINTER, VOID, Code, value_of
from tiledialect.backend.cpu.codegen.threads import SPINS, change, exchanges, relax, shared_word
from tiledialect.backend.cpu.processor import LIBM, ObjectCode, Processor
from tiledialect.limits import MAX_THREADS

# The words of a worker. The last three have room for the C library's types on Linux and macOS.
_STATE, _ROUTINE, _ARGUMENT, _HANDLE, _ENVIRONMENT, _MUTEX, _CONDITION = 0, 1, 2, 3, 8, 16, 24
_WORKER_BYTES = 256
_UNBORN, _RESERVED, _IDLE, _ORDERED, _RUNNING, _DONE = range(6)
# A worker stays awake for some hundreds of microseconds, since the next call mostly comes by then.
_WAKEFUL_TURNS = SPINS + 1_000


class Pool(NamedTuple):
    """These are addresses."""

    workers: int
    start: int
    finish: int


def _on(code: Code, function: str, worker: Any, *positions: int | None) -> None:
    """Calls the C library with the addresses of some words of a worker."""
    given = [POINTER(None) if i is None else code.moved(worker, 8 * i) for i in positions]
    code.external(function, I32, *given)


def _working(module: Any) -> Any:
    code = Code(module, "work", (POINTER,), POINTER)
    (worker,), builder = code.arguments, code.builder
    code.set_word(idle := code.local(I64), 0, 0)
    with code.repeat():
        with builder.if_then(code.compare(shared_word(code, worker, _STATE), "==", _ORDERED)):
            with builder.if_then(exchanges(code, worker, _STATE, _ORDERED, _RUNNING)):
                # The caller may flush denormals, and no bit may depend on who runs a task.
                _on(code, LIBM + "fesetenv", worker, _ENVIRONMENT)
                routine = code.pointer(worker, _ROUTINE)
                code.call_address(routine, VOID, code.pointer(worker, _ARGUMENT))
                change(code, "xchg", worker, _STATE, _DONE)
            code.set_word(idle, 0, 0)
        relax(code, code.word(idle, 0))
        code.set_word(idle, 0, code.word(idle, 0) + 1)
        with builder.if_then(code.compare(code.word(idle, 0), ">", _WAKEFUL_TURNS)):
            _on(code, "pthread_mutex_lock", worker, _MUTEX)
            with builder.if_then(code.compare(shared_word(code, worker, _STATE), "!=", _ORDERED)):
                _on(code, "pthread_cond_wait", worker, _CONDITION, _MUTEX)
            _on(code, "pthread_mutex_unlock", worker, _MUTEX)
            code.set_word(idle, 0, 0)
    return code.finish(POINTER(None))


def _write_start(module: Any) -> None:
    """It returns the worker, or null if the system has no more threads."""
    work = ir.FormattedConstant(POINTER, _working(module).get_reference())
    code = Code(module, "start", (POINTER, POINTER, POINTER), POINTER)
    (workers, routine, argument), builder, null = code.arguments, code.builder, POINTER(None)
    with code.count(0, MAX_THREADS) as number:
        worker = code.moved(workers, number * _WORKER_BYTES)
        with builder.if_then(is_new := exchanges(code, worker, _STATE, _UNBORN, _RESERVED)):
            _on(code, "pthread_mutex_init", worker, _MUTEX, None)
            _on(code, "pthread_cond_init", worker, _CONDITION, None)
            handle = code.moved(worker, 8 * _HANDLE)
            failure = code.external("pthread_create", I32, handle, null, work, worker)
            with builder.if_then(builder.icmp_signed("!=", failure, I32(0))):
                change(code, "xchg", worker, _STATE, _UNBORN)
                builder.ret(null)
        with builder.if_then(
            builder.or_(is_new, exchanges(code, worker, _STATE, _IDLE, _RESERVED))
        ):
            code.set_word(worker, _ROUTINE, routine)
            code.set_word(worker, _ARGUMENT, argument)
            _on(code, LIBM + "fegetenv", worker, _ENVIRONMENT)
            _on(code, "pthread_mutex_lock", worker, _MUTEX)
            change(code, "xchg", worker, _STATE, _ORDERED)
            _on(code, "pthread_mutex_unlock", worker, _MUTEX)
            _on(code, "pthread_cond_signal", worker, _CONDITION)
            builder.ret(worker)
    code.finish(null)


def _write_finish(module: Any) -> None:
    """An order that the worker has not taken yet is withdrawn, so a short call waits for none."""
    code = Code(module, "finish", (POINTER,))
    (worker,) = code.arguments
    code.return_if(exchanges(code, worker, _STATE, _ORDERED, _IDLE))
    code.set_word(idle := code.local(I64), 0, 0)
    with code.repeat(lambda: code.compare(shared_word(code, worker, _STATE), "!=", _DONE)):
        relax(code, code.word(idle, 0))
        code.set_word(idle, 0, value_of(code.word(idle, 0) + 1))
    change(code, "xchg", worker, _STATE, _IDLE)
    code.finish()


@cache
def pool() -> Pool:
    """Its code and its memory are never freed, since workers run on while Python shuts down."""
    (module := ir.Module()).triple = Processor.host().triple
    _write_start(module)
    _write_finish(module)
    library = ObjectCode.of(module).load(["start", "finish"])
    workers = ctypes.create_string_buffer(size := MAX_THREADS * _WORKER_BYTES)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, workers)))
    # The child of a fork has none of the threads, and starts its own.
    os.register_at_fork(after_in_child=lambda: ctypes.memset(workers, 0, size))
    return Pool(ctypes.addressof(workers), library["start"], library["finish"])
