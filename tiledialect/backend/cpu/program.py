"""What `compile` gives: a callable that takes inputs of any sizes and strides."""

from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from tiledialect.analysis.calls import entry_function
from tiledialect.backend.cpu.binary import Binary
from tiledialect.backend.cpu.executable import Executable
from tiledialect.backend.kernels.translation.function import Layout, translate
from tiledialect.interpreter.run import Arguments
from tiledialect.limits import MAX_THREADS
from tiledialect.runtime.elements import Array
from tiledialect.runtime.tensors import Tensor
from tiledialect.target.host import usable_cores
from tiledialect.tensors import is_tensor, shape_of


def _layout(array: Array) -> Layout:
    if array.flags.c_contiguous:
        return ("dense",) * array.ndim
    return tuple(["unit" if stride == array.itemsize else "any" for stride in array.strides])


def _has_partial_stride(array: Array) -> bool:
    """Only a stride that is no multiple of an element, as in a record, needs a copy."""
    return not array.flags.c_contiguous and any(each % array.itemsize for each in array.strides)


class Program:
    peak_bytes = 0
    """The arena of the last call: all its memory but the inputs, the constants and the results."""
    seconds = 0.0
    """What the last call took, without compiling."""

    def __init__(self, module: ModuleOp, threads: int, entry: str | None) -> None:
        self.threads = threads
        # Other layouts are compiled when they come, and the caller may change its module by then.
        self._function = entry_function(module.clone(), entry)
        self._arguments = Arguments(self._function)
        self._constants: dict[Operation, Array | None] = {}
        self._executables: dict[tuple[Layout, ...], Executable] = {}
        shapes = [shape_of(each) if is_tensor(each) else () for each in self._function.args]
        if None not in shapes:
            self._executable(tuple([("dense",) * len(shape or ()) for shape in shapes]))

    def _executable(self, layouts: tuple[Layout, ...]) -> Executable:
        if layouts not in self._executables:
            function = translate(self._function, layouts, self._constants)
            self._executables[layouts] = Executable(Binary.of(function))
        return self._executables[layouts]

    def __call__(self, inputs: Sequence[Any], symbols: Mapping[str, int] = {}) -> list[Array]:
        """Takes all inputs. Undefined elements of a result are 0."""
        return [each.data for each in self.run(inputs, symbols)]

    def run(self, inputs: Sequence[Any], symbols: Mapping[str, int] = {}) -> list[Tensor]:
        """The results with their valid shapes and masks."""
        arguments = self._arguments.checked(inputs, symbols)
        arrays = [a.copy() if _has_partial_stride(a) else a for a in arguments]
        executable, start = self._executable(tuple(map(_layout, arrays))), perf_counter()
        results, self.peak_bytes = executable(arrays, symbols, self.threads)
        self.seconds = perf_counter() - start
        return [each if each.mask is not None else each.limited_to(each.valid) for each in results]


def compile(module: ModuleOp, threads: int | None = None, *, entry: str | None = None) -> Program:
    """Compiles a verified module. By default it uses all the cores that the process may."""
    threads = min(usable_cores(), MAX_THREADS) if threads is None else threads
    if not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS:
        raise ValueError(f"threads must be an integer from 1 to {MAX_THREADS}, not {threads!r}")
    return Program(module, threads, entry)
