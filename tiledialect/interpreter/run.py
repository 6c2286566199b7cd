"""Runs one function."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from math import prod
from typing import Any, TypeVar

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.interpreter import InterpreterFunctions
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue

from tiledialect import shapes
from tiledialect.analysis.calls import entry_function, reachable_ops
from tiledialect.analysis.symbols import check_known, check_values
from tiledialect.diagnostics import TileError, counted
from tiledialect.geometry import Shape
from tiledialect.interpreter.bindings import BindingSpace
from tiledialect.interpreter.computes import ComputeFunctions
from tiledialect.interpreter.control import ControlFunctions
from tiledialect.interpreter.index_inputs import as_indices, index_arguments
from tiledialect.interpreter.machine import Domain, Machine, module_of
from tiledialect.interpreter.moves import TileMoveFunctions
from tiledialect.interpreter.numbers import Numbers
from tiledialect.interpreter.structured import StructuredFunctions
from tiledialect.interpreter.tensor_ops import TensorFunctions
from tiledialect.runtime.elements import Array, dtype_of, widened
from tiledialect.runtime.faults import Fault, Inadmissible, TooLarge, located
from tiledialect.runtime.inputs import as_elements
from tiledialect.runtime.tensors import Tensor
from tiledialect.shapes import ShapeError
from tiledialect.symbolic.expr import Binding, Expr, ExprError, evaluate
from tiledialect.tensors import element_of, is_tensor, shape_of, static_shape

_MOST_LENGTHS_TRIED = 64
_T = TypeVar("_T")


class Runner:
    """Runs a function as often as asked."""

    def __init__(
        self,
        function: FuncOp,
        extra: Sequence[InterpreterFunctions] = (),
        machine: type[Machine] = Machine,
    ) -> None:
        self.function, self.machine = function, machine(module_of(function))
        own = (
            TileMoveFunctions,
            TensorFunctions,
            ComputeFunctions,
            StructuredFunctions,
            ControlFunctions,
        )
        for each in (*[kind() for kind in own], *extra):
            self.machine.register_implementations(each, override=True)

    def __call__(
        self, domain: Domain, binding: Binding, arguments: Callable[[], Sequence[Array]]
    ) -> list[Tensor]:
        self.machine.start(domain, binding)
        try:
            with np.errstate(all="ignore"):
                return list(self.machine.call_op(self.function, tuple(map(Tensor.of, arguments()))))
        except (Fault, ExprError, ShapeError) as fault:
            raise located(self.function, fault) from None


def random_array(shape: Shape, element: Attribute, random: np.random.Generator) -> Array:
    dtype = dtype_of(element)
    if widened(dtype).kind in "fc":
        return np.asarray(random.standard_normal(shape, np.float32)).astype(dtype, copy=False)
    lo, hi = (0, 2) if dtype == np.bool_ else (0, 8) if dtype.name.startswith("u") else (-8, 8)
    return np.asarray(random.integers(lo, hi, shape, np.int8)).astype(dtype, copy=False)


def _checked(function: FuncOp, argument: BlockArgument, given: Any) -> Array:
    try:
        array = as_elements(given, dtype_of(element_of(argument)))
        if (stated := shape_of(argument) if is_tensor(argument) else ()) != array.shape:
            shapes.same(stated, array.shape)
    except ShapeError:
        problem = f"its shape is {list(array.shape)}"
    except (Fault, BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        problem = str(error)
    else:
        return array
    raise TileError.at(function, f"input {argument.index} does not fit {argument.type}: {problem}")


def run(
    module: ModuleOp,
    inputs: Sequence[Any] = (),
    symbols: Mapping[str, int] = {},
    *,
    entry: str | None = None,
    seed: int = 0,
    functions: Sequence[InterpreterFunctions] = (),
) -> list[Tensor]:
    """Runs a verified module. Inputs are DLPack producers; missing ones and None are random.

    `functions` adds interpreter functions for ops of other dialects, which take and give `Tensor`s.
    """
    runner = Runner(entry_function(module, entry), functions)

    def attempt(arguments: list[Array]) -> list[Tensor]:
        return runner(Numbers(), symbols, lambda: [np.asarray(a, order="C") for a in arguments])

    return Arguments(runner.function).fitting(attempt, inputs, symbols, seed)[1]


def arguments_for(
    function: FuncOp, inputs: Sequence[Any], symbols: Mapping[str, int], seed: int
) -> list[Array]:
    """The inputs, checked, and random ones for those that are missing. Raises TileError."""
    return Arguments(function).fitting(lambda arguments: [], inputs, symbols, seed)[0]


class Arguments:
    """Checks the inputs of a function, and makes up those that are missing."""

    def __init__(self, function: FuncOp) -> None:
        self._function, self._ops = function, reachable_ops(function)
        self._users = check_known(self._ops, {})

    def _missing(self, inputs: Sequence[Any]) -> list[int]:
        return [i for i in range(len(self._function.args)) if i >= len(inputs) or inputs[i] is None]

    def checked(self, inputs: Sequence[Any], symbols: Mapping[str, int]) -> list[Array]:
        """Makes up nothing."""
        if missing := self._missing(inputs):
            takes = counted(len(self._function.args), "input")
            name = self._function.sym_name.data
            raise TileError.at(
                self._function, f"@{name} takes {takes}, but input {missing[0]} is missing"
            )
        return next(self._choices(inputs, symbols, 0))

    def with_advice(self, misfit: Inadmissible, inputs: Sequence[Any]) -> Inadmissible:
        """The fault may lie with the inputs that were made up, and not with the program."""
        if not (missing := self._missing(inputs)):
            return misfit
        _, location, message = misfit.diagnostic
        which = f"input {missing[0]} was" if not missing[1:] else f"{len(missing)} inputs were"
        return type(misfit)(location, f"{message}; {which} made up, so give real data with --input")

    def fitting(
        self,
        attempt: Callable[[list[Array]], _T],
        inputs: Sequence[Any],
        symbols: Mapping[str, int],
        seed: int,
    ) -> tuple[list[Array], _T]:
        """The arguments and the results of a run. Only a run shows if made-up lengths fit."""
        misfits: list[Inadmissible] = []
        try:
            for arguments in self._choices(inputs, symbols, seed):
                try:
                    return arguments, attempt(arguments)
                except Inadmissible as misfit:
                    misfits.append(misfit.with_traceback(None))
        except TooLarge:
            if not misfits:
                raise
        raise self.with_advice(misfits[0], inputs)

    def _choices(
        self, inputs: Sequence[Any], symbols: Mapping[str, int], seed: int
    ) -> Iterator[list[Array]]:
        function, ops = self._function, self._ops
        if len(inputs) > len(function.args):
            takes = counted(len(function.args), "input")
            raise TileError.at(
                function, f"@{function.sym_name.data} takes {takes}, but got {len(inputs)}"
            )
        check_values(function, self._users, symbols)
        for name, user in self._users.items():
            if name not in symbols:
                raise TileError.at(
                    user, f"symbol '{name}' is not bound; give it a value, as in --sym {name}=1"
                )
        given = {
            argument.index: _checked(function, argument, each)
            for argument, each in zip(function.args, inputs, strict=False)
            if each is not None
        }
        if len(given) == len(function.args):
            yield list(given.values())
            return
        machine, elements = Machine(module_of(function)), list(map(element_of, function.args))
        rooms = {i: n for i, n in index_arguments(function, ops).items() if i not in given}
        try:
            choices = _shapes_to_make_up(function, ops, symbols, given)
            for sizes in islice(choices, _MOST_LENGTHS_TRIED):
                machine.start(Numbers(), symbols)
                machine.reserve(function, (sum(map(prod, sizes.values())),))
                random = np.random.default_rng(seed)
                made = {i: random_array(shape, elements[i], random) for i, shape in sizes.items()}
                made |= {
                    i: as_indices(random.integers(room, size=sizes[i]).astype(made[i].dtype), room)
                    for i, room in rooms.items()
                }
                # An index may be shifted or scaled on its way, and then 0 is the likeliest to fit.
                zeros = {i: np.zeros_like(made[i]) for i in rooms}
                for each in [made, made | zeros] if zeros else [made]:
                    yield [array for _, array in sorted((given | each).items())]
        except (Fault, ExprError, ShapeError) as fault:
            raise located(function, fault) from None


def _shapes_to_make_up(
    function: FuncOp, ops: Sequence[Operation], symbols: Binding, given: Mapping[int, Array]
) -> Iterator[dict[int, Shape]]:
    """A `?` axis first gets a size that holds what the program reads and writes, then others."""
    missing = {i: argument for i, argument in enumerate(function.args) if i not in given}
    if all(static_shape(a) is not None or not is_tensor(a) for a in missing.values()):
        yield {i: static_shape(argument) or () for i, argument in missing.items()}
        return
    check_ranked(missing)
    space, fixed = BindingSpace(function, ops), dict(symbols)
    for position, array in given.items():
        sizes = zip(space.argument_shapes[position], array.shape, strict=False)
        fixed |= {str(size): n for size, n in sizes if isinstance(size, Expr)}

    def shapes_at(binding: Binding) -> dict[int, Shape]:
        return {i: tuple([evaluate(n, binding) for n in space.argument_shapes[i]]) for i in missing}

    yield shapes_at(fullest := space.fullest(fixed))
    yield from map(shapes_at, space.other_lengths(fullest, fixed))


def check_ranked(arguments: Mapping[int, SSAValue]) -> None:
    for position, argument in arguments.items():
        if is_tensor(argument) and shape_of(argument) is None:
            raise Fault(f"argument {position} is unranked, so no input can be made up for it")
