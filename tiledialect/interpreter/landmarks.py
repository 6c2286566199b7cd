"""The constants that a varying integer may meet: where a program may change its behaviour."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import gcd, prod

from xdsl.dialects import arith, scf, tensor
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import AffineConstantExpr
from xdsl.transforms.canonicalization_patterns.utils import const_evaluate_operand

from tiledialect.analysis.loops import Loop, carrier_of
from tiledialect.analysis.walks import defined_values
from tiledialect.indices import values_in
from tiledialect.interpreter.bodies import AFFINE
from tiledialect.interpreter.constants import Constants
from tiledialect.ops import PlacedOp, ReshapeOp, ViewOp
from tiledialect.runtime.constants import stored
from tiledialect.symbolic.expr import Binary, Clip, Dim, Expr, Sum
from tiledialect.tensors import element_kind, element_of, is_tensor, shape_of, static_shape
from tiledialect.upstream.slices import RESHAPES
from tiledialect.upstream.structured import STRUCTURED
from tiledialect.upstream.syntax.affine import map_of
from tiledialect.upstream.syntax.parts import mixed

_MOST_ELEMENTS = 64
_SCALING = ("div", "rem", "mul")


def _is_integer(value: SSAValue) -> bool:
    return element_kind(element_of(value)) in ("signed", "bool")


def _is_dynamic(value: SSAValue) -> bool:
    return is_tensor(value) and static_shape(value) is None


def follows_binding(op: Operation, value: SSAValue) -> bool:
    """Whether the value that the op defines is an integer argument, or tells of a `?` axis."""
    if isinstance(op, FuncOp):
        return not is_tensor(value) and element_kind(value.type) == "signed"
    around = op.parent_op() if op.name == "linalg.index" else op
    is_asked = op.name in ("linalg.index", "tensor.dim")
    return is_asked and around is not None and any(map(_is_dynamic, around.operands))


def follows_data(op: Operation, value: SSAValue) -> bool:
    """Whether it is an integer that only the data decides, outside of a linalg op."""
    around = op.parent_op()
    is_derived = Loop.of(op) or op.name.startswith(("arith.", "affine.", "func.func", "tensor.dim"))
    return (
        not is_tensor(value)
        and element_kind(value.type) == "signed"
        and (not is_derived or op.name.startswith("arith.fpto"))
        and not {op.name, around and around.name} & STRUCTURED
    )


def constants_in(dim: Dim) -> Iterator[int]:
    if isinstance(dim, int):
        yield abs(dim)
        return
    if isinstance(dim, Sum):
        yield from map(abs, (dim.constant, *dim.coefficients))
    if isinstance(dim, Clip):
        yield from [abs(end) for end in (dim.floor, dim.cap) if end is not None]
    for operand in dim.operands:
        yield from constants_in(operand)


def divides(dim: Dim) -> bool:
    is_division = isinstance(dim, Binary) and dim.operator != "*"
    return is_division or (isinstance(dim, Expr) and any(map(divides, dim.operands)))


class Landmarks:
    """Collects the constants that meet an integer which follows from one that `is_root` picks."""

    def __init__(
        self, ops: Sequence[Operation], is_root: Callable[[Operation, SSAValue], bool]
    ) -> None:
        self.numbers: set[int] = set()
        self.scales: set[int] = set()
        """The constants that multiply or divide."""
        self.multiples: set[int] = set()
        """What a reshape needs a `?` axis to be a multiple of."""
        self.steered: set[Operation] = set()
        """The branches, selects and loops that such an integer steers."""
        self._varying: set[SSAValue] = set()
        self._searched: set[SSAValue] = set()
        self._constants, count = Constants(), -1
        # Again, for what a loop hands from its end to its start.
        while count < (count := len(self._varying)):
            for op in ops:
                self._varying.update(v for v in defined_values(op) if is_root(op, v))
                self._spread(op)
        for op in ops:
            self._boxes(op)

    def _spread(self, op: Operation) -> None:
        loop, scalars = Loop.of(op), [v for v in op.operands if _is_integer(v)]
        if self._varying.isdisjoint(scalars):
            return
        owner = op.parent_op() if op.name == "scf.yield" else op
        assert owner is not None
        counters = loop.counters if loop else ()
        fixed = {each.value for each in counters if self._varying.isdisjoint(each[1:])}
        self._varying.update(set(filter(_is_integer, defined_values(owner))) - fixed)
        bounds = [n for each in counters if each.value not in fixed for n in each[1:]]
        self._varying.update(v for block in op.successors for v in block.args if _is_integer(v))
        # Not a select among integers: PyTorch guards each size by one that never chooses otherwise.
        selects = isinstance(op, arith.SelectOp) and not is_tensor(op.cond)
        selects = selects and (is_tensor(op.results[0]) or not _is_integer(op.results[0]))
        if isinstance(op, scf.IfOp) or selects or bounds or op.successors:
            self.steered.add(op)
        # An op on boxes meets constants axis by axis.
        if not isinstance(op, PlacedOp | tensor.DimOp) and "static_offsets" not in op.properties:
            self._own(op)
            self._behind(bounds if loop else scalars, any(word in op.name for word in _SCALING))

    def _own(self, op: Operation) -> None:
        if op.name in AFFINE:
            parts = [part for expr in map_of(op).results for part in expr.dfs()]
            found = {abs(part.value) for part in parts if isinstance(part, AffineConstantExpr)}
            self.numbers |= found
            self.scales |= found

    def _behind(self, values: Iterable[int | SSAValue], scale: bool = False) -> None:
        """Adds the constants from which the values are made."""
        pending = list(values)
        while pending:
            value = pending.pop()
            op = None if isinstance(value, int) else value.owner
            if isinstance(op, arith.ConstantOp):
                array = stored(op)
                pending += [] if array is None else map(int, array.flat[:_MOST_ELEMENTS])
            elif isinstance(value, int):
                self.numbers.add(value)
                self.scales |= {abs(value)} if scale else set()
            elif value not in self._searched and value not in self._varying:
                self._searched.add(value)
                if (folded := self._constants[value]) is not None:
                    pending.append(int(folded))
                if isinstance(op, tensor.DimOp):
                    pending += [size for size in shape_of(op.operands[0]) or () if size]
                elif isinstance(op, Operation):
                    self._own(op)
                    pending += [each for each in op.operands if _is_integer(each)]
                elif op is not None and op.first_use is not None:
                    # An argument of a block that is branched to.
                    users = [each.operation for each in op.uses]
                    pending += [v for each in users for v in each.operands if _is_integer(v)]
                elif (loop := Loop.of(op and op.parent_op())) and not carrier_of(value):
                    pending += [
                        n for each in loop.counters if each.value is value for n in each[1:]
                    ]

    def _boxes(self, op: Operation) -> None:
        entries: list[Sequence[Dim | SSAValue | None]]
        if isinstance(op, (ReshapeOp, *RESHAPES)):
            shapes = [shape_of(value) or () for value in (op.operands[0], op.results[0])]
            if None in shapes[0]:
                old, new = (prod(filter(None, shape)) for shape in shapes)
                new *= prod(n for n in map(const_evaluate_operand, op.operands[1:]) if n and n > 0)
                self.multiples.add(new // gcd(old, new))
            return
        if isinstance(op, PlacedOp) and op.offsets:
            tile, whole = (op.result, op.source) if isinstance(op, ViewOp) else op.operands[:2]
            entries = [op.offsets, op.stated_size or shape_of(tile) or (), op.stated_valid or ()]
        elif "static_offsets" in op.properties:
            tensors = list(filter(is_tensor, op.operands))
            whole, given = tensors[-1], iter(op.operands[len(tensors) :])
            entries = [mixed(op, f"static_{part}", given) for part in ("offsets", "sizes")]
        else:
            return
        for axis, length in enumerate(shape_of(whole) or ()):
            own = [each[axis] for each in entries if each[axis:]]
            dims = [entry for entry in own if isinstance(entry, int | Expr)]
            values = values_in(dims) + [entry for entry in own if isinstance(entry, SSAValue)]
            if length is None or not self._varying.isdisjoint(values):
                end = sum([entry for entry in own[:2] if isinstance(entry, int)])
                last = [] if length is None else [length, length - end]
                self._behind([*values, end, *last, *[n for d in dims for n in constants_in(d)]])
