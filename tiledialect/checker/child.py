"""Runs work in a process of its own, since nothing else can stop isl in the middle of a call."""

import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from tiledialect.diagnostics import TileError
from tiledialect.interpreter.deadline import Deadline

_T = TypeVar("_T")
_LONGEST_TIMER = 2**30


def _serve(
    work: Callable[[Callable[[float], None]], Any], seconds: float, pipe: Connection
) -> None:
    # The signal ends the process, even if its parent is gone.
    for each in (signal.SIGALRM, signal.SIGINT):
        signal.signal(each, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, min(seconds, _LONGEST_TIMER))
    try:
        pipe.send(("result", work(lambda fraction: pipe.send(("progress", fraction)))))
    except TileError as error:
        pipe.send(("diagnostic", error.diagnostic))
    except Exception as error:
        pipe.send(("error", error))


def within(deadline: Deadline, work: Callable[[Callable[[float], None]], _T]) -> _T:
    """`work` is given a function to report its progress to.

    Raises what it raises, OutOfTime, or ChildProcessError if it crashes.
    """
    deadline.check(0.01)
    receiver, sender = Pipe(duplex=False)
    # Not through `multiprocessing`, which lets the workers of a pool have no children.
    if not (child := os.fork()):
        try:
            _serve(work, deadline.left, sender)
        finally:
            os._exit(0)
    sender.close()
    try:
        while (message := receiver.recv())[0] == "progress":
            deadline.report(message[1])
    except EOFError:
        deadline.check(0.01)
        raise ChildProcessError from None
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        receiver.close()
    if message[0] == "diagnostic":
        raise TileError(*message[1][1:])
    if message[0] == "error":
        raise message[1]
    result: _T = message[1]
    return result
