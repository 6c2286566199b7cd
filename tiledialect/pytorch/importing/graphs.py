"""Writes nodes of a graph as the ops of a function."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.experimental import symbolic_shapes
from torch.fx.node import map_arg
from xdsl.dialects import arith, func, math, tensor
from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr, i64
from xdsl.ir import Block, Region, SSAValue

from tiledialect.analysis.typical_sizes import state_typical_sizes
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.passes.emitter import INDEX, Emitter
from tiledialect.passes.mutation import erase_unused
from tiledialect.pytorch import private
from tiledialect.pytorch.decompositions import decompositions
from tiledialect.pytorch.importing import (  # noqa: F401
    bags,
    contractions,
    convolution_gradients,
    convolutions,
    float_bits,
    int4,
    moves,
    pointwise,
    pool_gradients,
    pools,
    ranking,
    reductions,
    scans,
    scatters,
    special,
)
from tiledialect.pytorch.importing.arrays import Array
from tiledialect.pytorch.importing.builder import Builder, Passing, Purpose
from tiledialect.pytorch.importing.elements import Element, Unsupported, element_type
from tiledialect.pytorch.importing.rules import RULES, Call
from tiledialect.pytorch.layouts import Layout
from tiledialect.pytorch.nodes import NUMBERS, is_empty, is_frozen, is_number, line_of, name_of
from tiledialect.symbolic.expr import Dim, Dims, bounds, ceildiv, maximum, minimum
from tiledialect.symbolic.products import product
from tiledialect.tensors import tensor_type

_FUNCTIONS: dict[str, Any] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: product(factors),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), lambda a, b: a // maximum(b, 1)),
    **dict.fromkeys(("Mod", "PythonMod"), lambda a, b: a % maximum(b, 1)),
    "CeilDiv": lambda a, b: ceildiv(a, maximum(b, 1)),
    "Max": maximum,
    "Min": minimum,
}
_REAL_FUNCTIONS: dict[str, Any] = {
    "ToFloat": lambda x: x,
    "Add": lambda *terms: reduce(Element.__add__, terms),
    "Mul": lambda *factors: reduce(Element.__mul__, factors),
    **dict.fromkeys(("FloatTrueDiv", "IntTrueDiv"), Element.__truediv__),
    **dict.fromkeys(("FloatPow", "Pow"), lambda x, y: x.binary("pow", y)),
    "OpaqueUnaryFn_sqrt": lambda x: x.call(math.SqrtOp),
}
_CPU = torch.device("cpu")
# The product of such a number and a size is not rounded in f64.
_EXACT_IN_FLOATS = 2**12


def location_of(node: Node) -> FileLineColLoc:
    file, line = line_of(node)
    return FileLineColLoc(StringAttr(file), IntAttr(line), IntAttr(1))


def _least_value(size: torch.SymInt) -> int:
    """As a rule it is 2, since PyTorch compiles again for a size of 0 or 1."""
    return int(max(size.node.shape_env.bound_sympy(size.node.expr).lower, 0))


def _rule_for(node: Node) -> Callable[..., Any] | None:
    return RULES.get(name := name_of(node)) or RULES.get(name.partition(".")[0])


class Importer:
    def __init__(self, first: Node, purpose: Purpose, reassociates: bool) -> None:
        self.block = Block([end := func.ReturnOp()])
        end.location = location_of(first)
        self.emit = Emitter(end, ValidShapes(), None)
        self.builder = Builder(self.emit, purpose, reassociates)
        self.values: dict[Node, Any] = {}
        self.inputs: dict[Node, Layout] = {}
        self._symbols: dict[sympy.Expr, Dim] = {}
        self._examples: dict[Dim, tuple[tuple[int, int], int | None]] = {}

    def dim(self, size: Any) -> Dim:
        if isinstance(size, torch.SymInt):
            size = size.node.expr
        if isinstance(size, int | sympy.Integer):
            return int(size)
        if size in self._symbols:
            return self._symbols[size]
        name, operands = type(size).__name__, size.args
        if name == "Pow" and operands[1].is_Integer and operands[1] > 0:
            return product([self.dim(operands[0])] * int(operands[1]))
        if "Div" in name and (quotient := sympy.cancel(operands[0] / operands[1])).is_integer:
            return self.dim(quotient)
        if name in ("TruncToInt", "FloorToInt"):
            factor, rest = operands[0].as_coeff_Mul()
            above, below = float(factor).as_integer_ratio()
            if type(rest).__name__ == "ToFloat" and 0 < above < _EXACT_IN_FLOATS:
                number = self.dim(rest.args[0])
                # Towards zero is downwards only for a number that is not negative.
                if name == "FloorToInt" or not self.is_negative(number):
                    return number * above // below
        divides = "Div" in name or "Mod" in name
        if name not in _FUNCTIONS:
            raise Unsupported(f"one of its sizes is computed with {name}; try dynamic=False")
        if divides and not operands[-1].is_nonnegative and self.is_negative(self.dim(operands[-1])):
            raise Unsupported("it divides a size by a negative number")
        if divides and not symbolic_shapes.has_free_unbacked_symbols(operands[-1]):
            self.builder.require_nonzero(self.dim(operands[-1]), "an integer is divided by zero")
        found: Dim = _FUNCTIONS[name](*map(self.dim, operands))
        return found

    def shape(self, example: torch.Tensor) -> Dims:
        return tuple(map(self.dim, example.shape))

    def is_negative(self, dim: Dim) -> bool:
        least, most = bounds(dim, self.builder.ranges)
        if least < 0 <= most:
            raise Unsupported("the sign of one of its indices is known only at run time")
        return most < 0

    def add_arguments(self, inputs: Sequence[Node], layouts: Sequence[Layout]) -> None:
        """A symbol is the first axis that has it as its size, or else a number that is passed."""
        examples = [node.meta["val"] for node in inputs]
        self.inputs = dict(zip(inputs, layouts, strict=True))
        for example, layout in zip(examples, layouts, strict=True):
            sizes = [example.shape[axis] for axis in layout.order]
            stated = [private.known_size(size) for size in sizes]
            type = tensor_type(stated, element_type(layout.dtype))
            argument = self.block.insert_arg(type, len(self.block.args))
            for axis, (size, dim) in enumerate(zip(sizes, self.emit.shape(argument), strict=True)):
                if not isinstance(dim, int) and size.node.expr.is_Symbol:
                    self._symbols.setdefault(size.node.expr, dim)
                    self._examples[dim] = (argument.index, axis), size.node.hint
                    self.builder.ranges[dim.text] = _least_value(size), dim.hi
        for example, argument in zip(examples, self.block.args, strict=True):
            if isinstance(example, torch.SymInt):
                number = self.emit(tensor.ExtractOp(argument, [], i64))
                dim = self.emit.valids.index(self.emit(arith.IndexCastOp(number, INDEX)))
                is_size = example.node.expr.is_nonnegative
                self._symbols.setdefault(example.node.expr, maximum(dim, 0) if is_size else dim)
        for node, layout, argument in zip(inputs, layouts, self.block.args, strict=True):
            own = self.emit.shape(argument)
            for axis, dim in zip(layout.order, own, strict=True):
                if not self._is_known(size := node.meta["val"].shape[axis]):
                    self._symbols[size.node.expr] = dim
            shape = tuple([self.dim(node.meta["val"].shape[axis]) for axis in layout.order])
            array = self.builder.named(argument, shape, layout.dtype)
            if array.rank > 3 and layout.order[-1] == 1 and self.builder.purpose is Purpose.CPU:
                array = replace(array, channels=array.rank - 1)
            array = array.permuted(layout.inverse)
            self.values[node] = replace(array, is_frozen=is_frozen(node))

    def receive(self, node: Node, value: SSAValue, passing: Passing) -> None:
        example = node.meta["val"]
        if is_number(node):
            self.values[node] = self.builder.received(value, passing, (), NUMBERS[type(example)])
        else:
            shape = self.shape(example)
            self.values[node] = self.builder.received(value, passing, shape, example.dtype)

    @property
    def naming_arguments(self) -> list[int]:
        """The arguments that a function needs to have the symbols of this one."""
        places, seen = [], set[sympy.Expr]()
        for place, node in enumerate(self.inputs):
            example = node.meta["val"]
            sizes = [example] if is_number(node) else example.shape
            own = {n.node.expr for n in sizes if isinstance(n, torch.SymInt)} & self._symbols.keys()
            places += [place] if own - seen else []
            seen |= own
        return places

    def function(self, name: str, results: Sequence[SSAValue]) -> func.FuncOp:
        end = self.emit.op
        end.operands = results
        types = self.block.arg_types, end.operand_types
        visibility = None if name == "main" else "private"
        function = func.FuncOp(name, types, Region(self.block), visibility)
        function.location = end.location
        erase_unused(function)
        state_typical_sizes(function, self._image_sizes())
        return function

    def _image_sizes(self) -> dict[tuple[int, int], int]:
        """The heights and widths of images in this call, by argument and axis.

        If both counted as large as other `?` axes do, an image would get tiles of a few channels.
        """
        found = [each for dim, each in self._examples.items() if dim in self.builder.image_sizes]
        return {place: size for place, size in found if size is not None}

    def _is_known(self, size: Any) -> bool:
        try:
            self.dim(size)
        except Unsupported:
            return False
        return True

    def _real(self, number: sympy.Expr) -> Array:
        """One that is computed from sizes, where PyTorch is not there to pass it."""
        name = type(number).__name__
        if number.is_Number or number.is_integer:
            return Array.number(
                float(number) if number.is_Number else self.dim(number), torch.float64
            )
        if name not in _REAL_FUNCTIONS:
            raise Unsupported(f"it has the number {number}")
        operands = map(self._real, number.args)
        return self.builder.pointwise(_REAL_FUNCTIONS[name], torch.float64, *operands)

    def _operand(self, node: Node) -> Any:
        example = node.meta["val"]
        if isinstance(example, torch.SymInt):
            return self.dim(example)
        if isinstance(example, torch.SymFloat | torch.SymBool) and node not in self.values:
            return self._real(example.node.expr)
        if is_empty(node) or isinstance(example, int | float):
            return None if is_empty(node) else example
        if self.values[node] is None:
            raise Unsupported("")
        return self.values[node]

    def add(self, node: Node) -> None:
        if node.target is getitem:
            self.values[node] = self._operand(node.args[0])[node.args[1]]  # type: ignore[arg-type]
        else:
            self.emit.location = location_of(node)
            self.values[node] = self._computed(node)
        if isinstance(array := self.values[node], Array):
            array = array.to(node.meta["val"].dtype)
            if array.shape != (shape := self.shape(node.meta["val"])):
                # PyTorch may know two sizes to be equal by a guard.
                array = array.sliced_to(shape)
            array = self.builder.shallow(array)
            uses = [user for user in node.users if not is_number(user)]
            self.values[node] = self.builder.shared(array) if uses[1:] else array

    def _computed(self, node: Node) -> Any:
        examples, rule = node.meta["val"], _rule_for(node)
        assert rule is not None
        first = examples[0] if isinstance(examples, tuple | list) else examples
        arguments, named = map_arg(private.all_arguments(node), self._operand)
        call = Call(self.builder, node, self.shape(first), first.dtype, self.is_negative)
        return rule(call, *arguments, **named)

    def stand_in(self, example: Any) -> Any:
        """For the result of a refused op, so that the ops after it can be tried too."""
        if isinstance(example, tuple | list):
            return list(map(self.stand_in, example))
        if not isinstance(example, torch.Tensor):
            return None
        try:
            return self.builder.empty(self.shape(example), example.dtype)
        except Unsupported:
            return None


def refusal(node: Node, device: torch.device = _CPU) -> str | None:
    """Why the op has to run in PyTorch, as far as its name and its types tell."""
    if _rule_for(node) is None and node.target not in decompositions():
        return "it has no rule"
    tensors = [each for each in (node, *node.all_input_nodes) if not is_number(each)]
    if any(map(is_empty, tensors)) and name_of(node) != "cat.default":
        return "it has a tensor without elements"
    results = private.leaves(node.meta.get("val"))
    operands = private.leaves([each.meta.get("val") for each in tensors if each is not node])
    if name_of(node).partition(".")[0] in contractions.GPU_ATTENTION:
        if any(user.users and user.args[1] != 0 for user in node.users):
            return "its backward pass needs what PyTorch's own kernel saves"
        results = results[:1]
    for position, example in enumerate([*operands, *results * (not is_number(node))]):
        # An op on a GPU takes a number as a tensor of rank 0 on the CPU.
        is_passed = position < len(operands) and getattr(example, "ndim", None) == 0
        if getattr(example, "device", None) not in (device, *[_CPU] * is_passed):
            return f"it has a tensor that is not on {'the CPU' if device == _CPU else device}"
        if example.layout != torch.strided or example.is_neg():
            return "it has a tensor that is not a plain array"
        try:
            element_type(example.dtype)
        except Unsupported as cause:
            return str(cause)
    return None if _rule_for(node) else "its rule does not hold for these arguments"
