"""Builds upstream ops in place of one tile op, and evaluates expressions as `index` values."""

from collections.abc import Iterable
from functools import reduce

from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import IndexType, IntegerAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.diagnostics import TileError
from tiledialect.passes.mutation import insert_before
from tiledialect.symbolic.expr import Binary, Clip, Dim, Dims, Expr, Extreme, Sum, Symbol, Unnamed
from tiledialect.tensors import shape_of, tensor_type

INDEX = IndexType()


class Symbols(dict[str, SSAValue]):
    """A stand-in for each symbol that a function needs, until it has its new arguments."""

    def need(self, names: Iterable[str]) -> None:
        self.update({name: Block(arg_types=[INDEX]).args[0] for name in names if name not in self})


class Emitter:
    def __init__(self, op: Operation, valids: ValidShapes, symbols: Symbols | None) -> None:
        self.op, self.valids, self._symbols = op, valids, symbols
        self._indices: dict[Dim, SSAValue] = {}

    def __call__(self, new: Operation) -> SSAValue:
        new.location = self.op.location
        return insert_before(self.op, new)

    def shape(self, value: SSAValue) -> Dims:
        if shape_of(value) is None:
            raise TileError.at(
                self.op, "an unranked tensor cannot be converted; try --infer-shapes"
            )
        return self.valids.shape(value)

    def empty(self, shape: Dims, element: Attribute) -> SSAValue:
        dynamic = [self.index(size) for size in shape if isinstance(size, Expr)]
        return self(tensor.EmptyOp(dynamic, type_of(shape, element)))

    def cast(self, value: SSAValue, to: Attribute) -> SSAValue:
        if value.type == to:
            return value
        return self(tensor.CastOp.create(operands=[value], result_types=[to]))

    def mixed(self, dims: Iterable[Dim]) -> list[SSAValue | int]:
        return [dim if isinstance(dim, int) else self.index(dim) for dim in dims]

    def index(self, dim: Dim) -> SSAValue:
        if dim not in self._indices:
            self._indices[dim] = self._index(dim)
        return self._indices[dim]

    def _index(self, dim: Dim) -> SSAValue:
        if isinstance(dim, int):
            return self(arith.ConstantOp(IntegerAttr(dim, INDEX)))
        if isinstance(dim, Symbol):
            return self._symbol(dim)
        operands = list(map(self.index, dim.operands))
        if isinstance(dim, Sum):
            terms = [
                term if factor == 1 else self(arith.MuliOp(term, self.index(factor)))
                for term, factor in zip(operands, dim.coefficients, strict=True)
            ]
            terms += [self.index(dim.constant)] if dim.constant else []
            return reduce(lambda a, b: self(arith.AddiOp(a, b)), terms)
        if isinstance(dim, Clip):
            value = operands[0]
            value = (
                value if dim.floor is None else self(arith.MaxSIOp(value, self.index(dim.floor)))
            )
            return value if dim.cap is None else self(arith.MinSIOp(value, self.index(dim.cap)))
        if isinstance(dim, Extreme):
            pick = arith.MaxSIOp if dim.greatest else arith.MinSIOp
            return reduce(lambda a, b: self(pick(a, b)), operands)
        assert isinstance(dim, Binary)
        return self._binary(dim.operator, *operands)

    def _binary(self, operator: str, lhs: SSAValue, rhs: SSAValue) -> SSAValue:
        # Spelled out, since `convert-to-llvm` lowers neither floordivsi nor ceildivsi.
        if operator == "*":
            return self(arith.MuliOp(lhs, rhs))
        if operator == "ceildiv":
            lhs = self(arith.AddiOp(lhs, self(arith.SubiOp(rhs, self.index(1)))))
        shifted = self(arith.AddiOp(self(arith.RemSIOp(lhs, rhs)), rhs))
        remainder = self(arith.RemSIOp(shifted, rhs))
        if operator == "mod":
            return remainder
        return self(arith.DivSIOp(self(arith.SubiOp(lhs, remainder)), rhs))

    def _symbol(self, symbol: Symbol) -> SSAValue:
        if symbol.text in self.valids.axes:
            value, axis = self.valids.axes[symbol.text]
            return self(tensor.DimOp(value, self.index(axis)))
        if isinstance(symbol, Unnamed):
            raise TileError.at(
                self.op,
                "its valid shape cannot be derived (it passes a reshape with a `?` axis, or the "
                "expression limits); state `valid` on the ops before it",
            )
        if self._symbols is None:
            raise TileError.at(self.op, f"symbol '{symbol}' needs a function to be an argument of")
        self._symbols.need([symbol.text])
        return self._symbols[symbol.text]


def type_of(shape: Dims, element: Attribute) -> Attribute:
    return tensor_type([size if isinstance(size, int) else None for size in shape], element)
