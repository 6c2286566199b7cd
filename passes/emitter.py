"""Builds ops before a given one, and evaluates expressions as `index` values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from xdsl.dialects import arith, scf, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX, AffineMapAttr, IndexType, IntegerAttr
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue, SSAValues
from xdsl.ir.affine import AffineExpr, AffineMap

from tiledialect.analysis.loops import carrier_of
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.diagnostics import TileError
from tiledialect.indices import IndexValue, names_values
from tiledialect.ops import AssembleOp, ParallelAssembleOp, ReshapeOp, ViewOp
from tiledialect.passes.mutation import insert_before
from tiledialect.symbolic.expr import (
    Binary,
    Clip,
    Dim,
    Dims,
    Expr,
    Extreme,
    Sum,
    Symbol,
    Unnamed,
    bounds,
    constants,
    maximum,
    substitute,
)
from tiledialect.tensors import element_of, shape_of, space_of, tensor_type
from tiledialect.upstream.attributes import integer_array
from tiledialect.upstream.ops import make
from tiledialect.upstream.syntax.control import FORALL_BOUNDS, IN_PARALLEL

INDEX = IndexType()
_AFFINE_OPERATORS: dict[str, Callable[[AffineExpr, int], AffineExpr]] = {
    "floordiv": AffineExpr.__floordiv__,
    "ceildiv": AffineExpr.ceil_div,
    "mod": AffineExpr.__mod__,
}


class Symbols(dict[str, SSAValue]):
    """A stand-in for each symbol that a function needs, until it has its new arguments."""

    def need(self, names: Iterable[str]) -> None:
        self.update({name: Block(arg_types=[INDEX]).args[0] for name in names if name not in self})


class Indices:
    """The `index` values that a pass has made, which it may use again further down."""

    def __init__(self) -> None:
        self.made: dict[tuple[Block | None, Dim], SSAValue] = {}
        self.carried: dict[tuple[Operation, int, int], int] = {}
        """For a valid entry of a result of a loop or a branch, the result that now holds it."""
        self.unset: list[tuple[Operation, int, Dim]] = []
        """The operands that are yet to be given such an entry."""


class Emitter:
    """Emitters that share `indices` must come in program order."""

    def __init__(
        self,
        op: Operation,
        valids: ValidShapes,
        symbols: Symbols | None,
        indices: Indices | None = None,
    ) -> None:
        self.op, self.valids, self._symbols = op, valids, symbols
        self._indices = indices or Indices()
        self.location = op.location

    def __call__(self, new: Operation) -> SSAValue:
        new.location = self.location
        return insert_before(self.op, new)

    def add(self, new: Operation) -> Operation:
        """For an op that has its location, and any number of results."""
        assert self.op.parent is not None
        self.op.parent.insert_op_before(new, self.op)
        return new

    def at(self, op: Operation) -> Emitter:
        inner = Emitter(op, self.valids, self._symbols, self._indices)
        inner.location = self.location
        return inner

    def shape(self, value: SSAValue) -> Dims:
        if shape_of(value) is None:
            raise TileError.at(
                self.op,
                "an unranked tensor cannot be converted; it needs a rank, stated or inferred",
            )
        return self.valids.shape(value)

    def empty(self, shape: Dims, element: Attribute) -> SSAValue:
        return self._empty(shape, type_of(shape, element))

    def empty_like(self, like: SSAValue, shape: Dims) -> SSAValue:
        """Makes an empty tensor in the memory space of `like`."""
        return self._empty(shape, type_like(like, shape))

    def empty_as(self, result: Attribute, shape: Dims) -> SSAValue:
        """Of a given type, which may have a `?` where `shape` knows better."""
        stated = shape_of(Block(arg_types=[result]).args[0]) or ()
        dynamic = [self.index(size) for size, n in zip(shape, stated, strict=True) if n is None]
        return self(tensor.EmptyOp(dynamic, result))

    def _empty(self, shape: Dims, result: Attribute) -> SSAValue:
        dynamic = [self.index(size) for size in shape if isinstance(size, Expr)]
        return self(tensor.EmptyOp.create(operands=dynamic, result_types=[result]))

    def cast(self, value: SSAValue, to: Attribute) -> SSAValue:
        if value.type == to:
            return value
        return self(tensor.CastOp.create(operands=[value], result_types=[to]))

    def named(self, dims: Dims) -> Dims:
        """With an `index` value for each size that has no name, so that an op can state them."""

        def name(symbol: Dim) -> Dim:
            return IndexValue(self.index(symbol), 0) if isinstance(symbol, Unnamed) else symbol

        return tuple([substitute(dim, name) for dim in dims])

    def stated(self, dims: Dims | None) -> Dims | None:
        return dims if dims is None or constants(dims) is not None else self.named(dims)

    def view(
        self, source: SSAValue, offset: Dims, size: Dims, valid: Dims | None = None
    ) -> SSAValue:
        shape = self.valids.shape(source)
        to_the_end = all(
            isinstance(n, int) or (o, n) == (0, m)
            for o, n, m in zip(offset, size, shape, strict=True)
        )
        entries = map(self.stated, (offset, valid, None if to_the_end else size))
        start, held, stated = entries
        return self(ViewOp(source, start or (), type_like(source, size), held, stated))

    def reshape(self, source: SSAValue, shape: Dims, valid: Dims | None = None) -> SSAValue:
        size = self.named(shape) if sum(isinstance(n, Expr) for n in shape) > 1 else None
        return self(ReshapeOp(source, type_like(source, shape), self.stated(valid), size))

    def assemble(
        self, tile: SSAValue, into: SSAValue, offset: Dims, valid: Dims | None = None
    ) -> SSAValue:
        return self(AssembleOp(tile, into, self.named(offset), self.stated(valid)))

    def parallel_assemble(
        self, tile: SSAValue, into: SSAValue, offset: Dims, valid: Dims | None = None
    ) -> Operation:
        """The emitter must stand at the terminator of an `scf.forall`."""
        write = ParallelAssembleOp.derived_move(
            self.op, [tile, into], None, self.named(offset), self.stated(valid)
        )
        write.location = self.location
        self.op.regions[0].block.add_op(write)
        return write

    def loop(
        self, lower: Dim, upper: Dim, step: int, inits: Sequence[SSAValue]
    ) -> tuple[Operation, Emitter]:
        """An `scf.for` that yields its arguments, and an emitter at that yield."""
        body = Block(arg_types=[INDEX, *[init.type for init in inits]])
        body.add_op(end := scf.YieldOp(*body.args[1:]))
        loop = scf.ForOp(self.index(lower), self.index(upper), self.index(step), inits, body)
        loop.location = end.location = self.location
        return self.add(loop), self.at(end)

    def branch(
        self, condition: SSAValue, otherwise: Sequence[SSAValue]
    ) -> tuple[Operation, Emitter]:
        """An `scf.if` that yields these values, and an emitter at the yield of its first side."""
        ends = [scf.YieldOp(*otherwise) for _ in range(2)]
        first, second = (Region(Block([end])) for end in ends)
        branch = scf.IfOp(condition, [value.type for value in otherwise], first, second)
        for op in branch.walk():
            op.location = self.location
        return self.add(branch), self.at(ends[0])

    def parallel_loop(
        self, ends: Dims, steps: Sequence[Dim], inits: Sequence[SSAValue]
    ) -> tuple[Operation, Emitter]:
        """An `scf.forall` from 0 that writes nothing, and an emitter at its terminator."""
        types = [init.type for init in inits]
        body = Block(arg_types=[INDEX] * len(ends) + types)
        body.add_op(end := make(IN_PARALLEL, {}, [], regions=[Region(Block())]))
        ranges = (0,) * len(ends), ends, steps
        static = [[n if isinstance(n, int) else DYNAMIC_INDEX for n in each] for each in ranges]
        properties = dict(zip(FORALL_BOUNDS.values(), map(integer_array, static), strict=True))
        dynamic = [[self.index(n) for n in each if isinstance(n, Expr)] for each in ranges]
        operands = {**dict(zip(FORALL_BOUNDS, dynamic, strict=True)), "carried": inits}
        loop = make("scf.forall", operands, types, properties, [Region(body)])
        loop.location = end.location = self.location
        return self.add(loop), self.at(end)

    def mixed(self, dims: Iterable[Dim]) -> list[SSAValue | int]:
        return [dim if isinstance(dim, int) else self.index(dim) for dim in dims]

    def index(self, dim: Dim) -> SSAValue:
        if isinstance(dim, IndexValue):
            return dim.value
        made, block = self._indices.made, self.op.parent
        while block is not None:
            if (block, dim) in made:
                return made[block, dim]
            around = block.parent_op()
            block = around.parent if around is not None and around.name.startswith("scf.") else None
        value = made[self.op.parent, dim] = self._index(dim)
        return value

    def _index(self, dim: Dim) -> SSAValue:
        if isinstance(dim, int):
            constant = self(arith.ConstantOp(IntegerAttr(dim, INDEX)))
            constant.name_hint = f"c{dim}" if dim >= 0 else None
            return constant
        if isinstance(dim, Symbol):
            return self._symbol(dim)
        # As MLIR's own tiler writes the places of tiles.
        if names_values([dim]) and not (isinstance(dim, Binary) and not _is_affine(dim)):
            return self._affine(dim)
        # No analysis sees through the division that is spelled out for negative numbers.
        if (
            isinstance(dim, Binary)
            and _is_affine(dim)
            and dim.operands[0] != maximum(dim.operands[0], 0)
        ):
            return self._affine(dim)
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
        dividend, divisor = dim.operands
        if dim.operator == "floordiv" and bounds(dividend)[0] >= 0 < bounds(divisor)[0]:
            return self(arith.DivSIOp(operands[0], operands[1]))
        return self._binary(dim.operator, *operands)

    def _affine(self, dim: Expr) -> SSAValue:
        operands: dict[SSAValue, int] = {}

        def expr(part: Dim) -> AffineExpr:
            if isinstance(part, int):
                return AffineExpr.constant(part)
            if isinstance(part, Sum):
                terms = [expr(t) * c for t, c in zip(part.operands, part.coefficients, strict=True)]
                return reduce(AffineExpr.__add__, terms) + part.constant
            if isinstance(part, Binary) and _is_affine(part):
                lhs, divisor = part.operands
                assert isinstance(divisor, int)
                return _AFFINE_OPERATORS[part.operator](expr(lhs), divisor)
            return AffineExpr.dimension(operands.setdefault(self.index(part), len(operands)))

        name, parts = "apply", tuple[Dim, ...]((dim,))
        if isinstance(dim, Extreme):
            name, parts = "max" if dim.greatest else "min", dim.operands
        elif isinstance(dim, Clip) and dim.cap is not None:
            name, parts = (
                "min",
                (dim.operand if dim.floor is None else Clip(dim.operand, dim.floor, None), dim.cap),
            )
        elif isinstance(dim, Clip) and dim.floor is not None:
            name, parts = "max", (dim.operand, dim.floor)
        results = tuple(map(expr, parts))
        attribute = AffineMapAttr(AffineMap(len(operands), 0, results))
        return self(make(f"affine.{name}", {"values": list(operands)}, [INDEX], {"map": attribute}))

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
            size = self(tensor.DimOp(value, self.index(axis)))
            size.name_hint = "dim"
            return size
        if symbol.text in self.valids.carried:
            return self._carried(*self.valids.carried[symbol.text])
        if isinstance(symbol, Unnamed):
            raise TileError.at(
                self.op,
                "its valid shape cannot be derived (it passes a reshape with a `?` axis, or "
                "the expression limits); state `valid` on the ops before it",
            )
        if self._symbols is None:
            raise TileError.at(self.op, f"symbol '{symbol}' needs a function to be an argument of")
        self._symbols.need([symbol.text])
        return self._symbols[symbol.text]

    def _carried(self, value: SSAValue, axis: int) -> SSAValue:
        """Makes the loop or the branch yield a valid entry, beside the tensor that has it."""
        if (carrier := carrier_of(value)) is not None:
            holder, position = carrier[0].op, carrier[1]
        else:
            assert isinstance(value, OpResult)
            holder, position = value.op, value.index
        if (key := (holder, position, axis)) not in self._indices.carried:
            self._indices.carried[key] = len(holder.results)
            holder.results = SSAValues(
                (*holder.results, OpResult(INDEX, holder, len(holder.results)))
            )
            sources = [(last, position) for r in holder.regions if (last := r.block.last_op)]
            if isinstance(holder, scf.ForOp):
                holder.body.block.insert_arg(INDEX, len(holder.body.block.args))
                sources.append((holder, position + 3))
            # Its place is taken first, since working out the entry may add others.
            is_outermost = not self._indices.unset
            for user, operand in sources:
                entry = self.valids[user.operands[operand]][axis]
                self._indices.unset.append((user, len(user.operands), entry))
                user.operands = [*user.operands, holder.results[-1]]
            if is_outermost:
                self._set_carried()
        found = self._indices.carried[key]
        return (
            holder.results[found]
            if isinstance(value, OpResult)
            else holder.regions[0].block.args[found + 1]
        )

    def _set_carried(self) -> None:
        """By a list that grows, since each loop of a long chain may need the one before it."""
        for user, place, entry in (unset := self._indices.unset):
            there = Emitter(user, self.valids, self._symbols)
            there._indices.carried, there._indices.unset = self._indices.carried, unset
            user.operands[place] = there.index(entry)
        unset.clear()


def _is_affine(dim: Binary) -> bool:
    return dim.operator in _AFFINE_OPERATORS and isinstance(dim.operands[1], int)


def type_of(shape: Dims, element: Attribute) -> Attribute:
    return tensor_type([size if isinstance(size, int) else None for size in shape], element)


def type_like(like: SSAValue, shape: Dims) -> Attribute:
    sizes = [size if isinstance(size, int) else None for size in shape]
    return tensor_type(sizes, element_of(like), space_of(like))
