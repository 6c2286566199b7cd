"""Spares a long compilation two costs of CPython, which together take a fifth of its time."""

import gc
from collections.abc import Callable
from functools import partial, wraps
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_SPARE_STACK_WORDS = 2**16


def _in_a_large_frame(call: Callable[[], _Result]) -> _Result:
    """Gives the calls below it one chunk of the stack.

    CPython maps a chunk of 16 KiB when a call does not fit the last one, and unmaps it on return.
    Under Dynamo the stack is deep, so hot calls often lie on such an edge and take a page fault
    each. The chunk for a large frame is rounded up to a power of two, and so has as much to spare.
    """
    return call()


_in_a_large_frame.__code__ = _in_a_large_frame.__code__.replace(co_stacksize=_SPARE_STACK_WORDS)


def long_running(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Also pauses the collector, since nearly all new objects live until the graph is compiled."""

    @wraps(function)
    def run(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return _in_a_large_frame(partial(function, *arguments, **named))
        finally:
            if was_collecting:
                gc.enable()

    return run
