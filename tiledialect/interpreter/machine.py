"""xDSL's interpreter, with a binding of the symbols, located errors and bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, Protocol

from xdsl.dialects import cf
from xdsl.dialects.builtin import ModuleOp
from xdsl.interpreter import Interpreter, InterpreterFunctions, PythonValues, impl, register_impls
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.traits import IsTerminator

from tiledialect import shapes
from tiledialect.analysis.valid_shapes import stated_valid
from tiledialect.analysis.walks import all_ops, values_from_outside
from tiledialect.diagnostics import TileError
from tiledialect.geometry import Shape
from tiledialect.indices import IndexValue
from tiledialect.interfaces import InferShapes
from tiledialect.interpreter.deadline import ELEMENTS_PER_SECOND, Deadline
from tiledialect.limits import (
    MAX_CALL_DEPTH,
    MAX_LOOP_ITERATIONS,
    MAX_REGION_DEPTH,
    MAX_RUN_ELEMENTS,
)
from tiledialect.runtime.elements import Array, DType
from tiledialect.runtime.faults import (
    Excess,
    Fault,
    TooLarge,
    located,
)
from tiledialect.runtime.tensors import Tensor
from tiledialect.shapes import PartialShape, ShapeError
from tiledialect.symbolic.expr import Binding, Dim, Dims, ExprError, evaluate, leaves
from tiledialect.tensors import shape_of
from tiledialect.upstream.private import function_for
from tiledialect.upstream.traits import trait_of

if TYPE_CHECKING:
    from tiledialect.compute_ops import ComputeOp


class Domain(Protocol):
    """What elements are: numbers, or the identities that equivalence is checked on."""

    def dtype(self, element: Attribute) -> DType: ...

    def constant(self, numbers: Array, is_tensor: bool) -> Array:
        """Numbers as a scalar, or as the elements of a tensor. Elements stay as they are."""

    def known(self, elements: Array) -> Array | None:
        """The elements as numbers, unless they depend on the program's data."""

    def integer(self, scalar: Tensor, choices: int) -> int:
        """A scalar that steers control flow. `choices` is 2 for a condition."""

    def combine(self, op: ComputeOp, operands: Sequence[Array], rank: int) -> Array:
        """Operands have one axis for each loop of the op. The result has the first `rank`."""

    def upstream(self, op: Operation, operands: Sequence[Array]) -> list[Array]:
        """An op of `arith` or `math`."""

    def select(self, condition: Array, then: Array, otherwise: Array) -> Array: ...

    def fold(
        self,
        ops: Sequence[Operation],
        total: Array,
        terms: Sequence[Array],
        lengths: dict[int, int],
    ) -> Array:
        """Folds a term into `total` by the first op, along the axes that have these lengths.

        With a second op, the term is its product of two.
        """

    def gather(self, op: Operation, source: Tensor, indices: Sequence[Array]) -> Array:
        """The elements at indices that are not `known`."""

    def require(self, op: Operation, condition: Array) -> None:
        """A `cf.assert`."""

    def unknown(
        self, machine: Machine, op: Operation, operands: Sequence[Tensor]
    ) -> list[Tensor]: ...


@dataclass
class _Schedule:
    """For each op of a block, the block's values that nothing uses after it."""

    ops: list[Operation]
    dying: dict[Operation, list[SSAValue]]

    @staticmethod
    def of(block: Block) -> _Schedule:
        ops = list(block.ops)
        last_user: dict[SSAValue, Operation | None] = dict.fromkeys(block.args, block.first_op)
        for op in ops:
            for inner in all_ops(op):
                last_user.update({value: op for value in inner.operands if value in last_user})
            last_user.update(dict.fromkeys(op.results, op))
        dying: dict[Operation, list[SSAValue]] = {op: [] for op in ops}
        for value, user in last_user.items():
            if user is not None:
                dying[user].append(value)
        return _Schedule(ops, dying)


class Machine(Interpreter):
    """Ops without a registered function go to `domain.unknown`."""

    domain: Domain
    binding: Binding
    loop_iterations = 0
    backwards = False
    """Whether parallel loops run from their last iteration to their first."""
    deadline = Deadline()

    def start(self, domain: Domain, binding: Binding) -> None:
        self.domain, self.binding = domain, binding
        self.loop_iterations = self._depth = self._elements = 0
        self.environment: dict[SSAValue, Tensor] = {}
        self.visited: set[Block | tuple[Operation, bool]] = set()
        """The blocks that have run, and the choices that selects on a scalar have made."""
        self.filled: set[SSAValue] = set()
        """The values that have held an element."""

    @cached_property
    def _schedules(self) -> dict[Block, _Schedule]:
        return {}

    def numbers(self, dims: Dims) -> Shape:
        return tuple([dim if isinstance(dim, int) else self._number(dim) for dim in dims])

    def _number(self, dim: Dim) -> int:
        values = {
            leaf.text: self.domain.integer(self.environment[leaf.value], 4)
            for leaf in leaves(dim)
            if isinstance(leaf, IndexValue)
        }
        return evaluate(dim, {**self.binding, **values} if values else self.binding)

    def count_iterations(self, iterations: int) -> None:
        self.loop_iterations += iterations
        if self.loop_iterations > MAX_LOOP_ITERATIONS:
            raise Excess(f"loops are past the limit of {MAX_LOOP_ITERATIONS} iterations")

    def captured(self, op: Operation) -> list[SSAValue]:
        if op not in self._captured:
            self._captured[op] = values_from_outside(op)
        return self._captured[op]

    @cached_property
    def _captured(self) -> dict[Operation, list[SSAValue]]:
        return {}

    def is_last_use(self, op: Operation, value: SSAValue) -> bool:
        return op.parent in self._schedules and value in self._schedules[op.parent].dying[op]

    def reserve(self, op: Operation, shape: Shape) -> Shape:
        """Refuses a tensor that would take the live elements past the limit."""
        if self._elements + prod(shape) > MAX_RUN_ELEMENTS:
            raise TooLarge.at(
                op,
                f"a tensor of {list(shape)} takes the interpreter past its limit of "
                f"{MAX_RUN_ELEMENTS} live elements",
            )
        self.deadline.check(prod(shape) / ELEMENTS_PER_SECOND)
        return shape

    def result_shapes(self, op: Operation, operands: Sequence[Tensor]) -> list[PartialShape]:
        if trait := trait_of(op, InferShapes):
            return trait.infer(op, [operand.shape for operand in operands])
        return [shape_of(result) for result in op.results]

    def result_shape(self, op: Operation, operands: Sequence[Tensor]) -> Shape:
        (shape,) = self.result_shapes(op, operands)
        if shape is None or None in shape:
            raise Fault(f"the result's shape {shapes.describe(shape)} is not determined")
        return self.reserve(op, tuple([size or 0 for size in shape]))

    def received(self, value: SSAValue, tensor: Tensor) -> Tensor:
        """A tensor that arrives as an argument, or as the result of an op without a rule."""
        shapes.same(shape_of(value), tensor.shape)
        return self.restated(value, tensor.limited_to(tensor.shape))

    def restated(self, value: SSAValue, tensor: Tensor) -> Tensor:
        """Applies a `tile.valid` attribute, if there is one."""
        stated = stated_valid(value)
        return tensor if stated is None else tensor.limited_to(self.numbers(stated))

    def yielded(self, value: SSAValue, tensor: Tensor) -> Tensor:
        """A tensor that a loop or a branch passes, which keeps its valid shape."""
        shapes.same(shape_of(value), tensor.shape)
        return self.restated(value, tensor)

    def run_ssacfg_region(self, region: Region, args: PythonValues, name: str = "") -> PythonValues:
        """Returns the operands of the terminator."""
        return self.run_region(region, args, self.received)

    def run_region(
        self, region: Region, args: PythonValues, receive: Callable[[SSAValue, Tensor], Tensor]
    ) -> PythonValues:
        if not region.blocks:
            return ()
        if self._depth >= MAX_CALL_DEPTH + MAX_REGION_DEPTH:
            raise Fault(f"calls and regions are nested past the limit of {self._depth} levels")
        if len(region.blocks) > 1:
            return self._run_blocks(region, list(map(receive, region.blocks[0].args, args)))
        block, elements = region.block, self._elements
        self.visited.add(block)
        self.deadline.check()
        if block not in self._schedules:
            self._schedules[block] = _Schedule.of(block)
        schedule, environment = self._schedules[block], self.environment
        self._define(block.args, list(map(receive, block.args, args)))
        self._depth += 1
        returned: PythonValues = ()
        for op in schedule.ops:
            operands = self._operands(op)
            if op is block.last_op and op.has_trait(IsTerminator):
                returned = operands
                break
            self._define(op.results, self.run_op(op, operands))
            for value in schedule.dying[op]:
                self._elements -= environment.pop(value).data.size
        self._depth -= 1
        self._elements = elements
        return returned

    def _run_blocks(self, region: Region, args: Sequence[Tensor]) -> PythonValues:
        """Follows the branches of `cf`. Any block may use a value, so none is freed early."""
        block, elements, sizes = region.blocks[0], self._elements, dict[Block, int]()
        self._depth += 1
        while True:
            self.visited.add(block)
            self.count_iterations(1)
            start = self._elements = self._elements - sizes.get(block, 0)
            self._define(block.args, args)
            *ops, last = block.ops
            for op in ops:
                self._define(op.results, self.run_op(op, self._operands(op)))
            sizes[block], given = self._elements - start, self._operands(last)
            if not last.successors:
                self._depth, self._elements = self._depth - 1, elements
                return given
            if isinstance(last, cf.ConditionalBranchOp):
                taken, middle = self.domain.integer(given[0], 2), 1 + len(last.then_arguments)
                given = given[1:middle] if taken else given[middle:]
                block = last.then_block if taken else last.else_block
            elif isinstance(last, cf.BranchOp):
                block = last.successor
            else:
                raise located(last, Fault("the interpreter cannot follow it"))
            args = list(map(self.received, block.args, given))

    def _operands(self, op: Operation) -> PythonValues:
        try:
            return tuple([self.environment[value] for value in op.operands])
        except KeyError:
            raise TileError.at(op, "a value is used before its definition") from None

    def _define(self, values: Sequence[SSAValue], tensors: Sequence[Tensor]) -> None:
        for value, tensor in zip(values, tensors, strict=True):
            self.environment[value] = tensor
            self._elements += tensor.data.size
            if tensor.data.size:
                self.filled.add(value)

    def run_op(self, op: Operation, inputs: PythonValues = ()) -> PythonValues:  # type: ignore[override]
        self.deadline.check()
        # Not through xDSL's dispatch, which prints the whole module into every exception.
        try:
            if entry := function_for(self, op):
                results: PythonValues = entry[1](entry[0], self, op, inputs).values
                return results
            return self.run_unknown(op, inputs)
        except (Fault, ExprError, ShapeError) as fault:
            raise located(op, fault) from None

    def run_unknown(self, op: Operation, inputs: PythonValues) -> PythonValues:
        return tuple(map(self.received, op.results, self.domain.unknown(self, op, inputs)))


def functions_for(
    table: Mapping[type[Operation], Callable[[Interpreter, Any, PythonValues], PythonValues]],
) -> type[InterpreterFunctions]:
    """xDSL looks functions up by the op's own class, and wants each as a method."""

    def method(function: Callable[..., PythonValues]) -> Callable[..., PythonValues]:
        return lambda self, interpreter, op, args: function(interpreter, op, args)

    methods = {kind.name: impl(kind)(method(function)) for kind, function in table.items()}
    return register_impls(type("Functions", (InterpreterFunctions,), methods))


def machine_of(interpreter: Interpreter) -> Machine:
    assert isinstance(interpreter, Machine)
    return interpreter


def module_of(op: Operation) -> ModuleOp:
    root = op.get_toplevel_object()
    assert isinstance(root, ModuleOp)
    return root
