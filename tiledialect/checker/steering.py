"""Finds arithmetic on sizes, positions and integer arguments that no choice of bindings covers.

Bindings lie at and beside the constants of a program. That is where sums, minima, comparisons and
quotients by a constant change their course. It says nothing of where `i * i` meets 529, or of what
a narrowing cast, a shift, a bit op or a float makes of `i`. Such a step is *opaque*, and so is each
comparison, minimum or quotient of its result. No test counts for a program that has one: even
if the other program has it too, the two may use its result in different places.
"""

import operator
from collections.abc import Callable, Container, Hashable, Sequence
from contextlib import suppress
from enum import Flag, auto
from functools import reduce
from itertools import combinations
from math import inf

from xdsl.dialects import arith, tensor
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue
from xdsl.traits import IsTerminator

from tiledialect.analysis.calls import reachable_ops
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.sizes import Sizes, affine_value
from tiledialect.analysis.symbols import stated_dims
from tiledialect.analysis.walks import defined_values
from tiledialect.checker.arguments import alive, is_arithmetic
from tiledialect.checker.signatures import arithmetic, is_commutative
from tiledialect.indices import IndexValue, argument_name
from tiledialect.interpreter.bindings import scalar_name
from tiledialect.interpreter.bodies import AFFINE
from tiledialect.interpreter.constants import Constants
from tiledialect.interpreter.landmarks import constants_in
from tiledialect.symbolic.expr import (
    Binary,
    Clip,
    Dim,
    ExprError,
    Extreme,
    Signed,
    Symbol,
    bounds,
    ceildiv,
    check_limits,
    maximum,
    minimum,
    substitute,
)
from tiledialect.tensors import element_bits, element_kind, is_tensor, shape_of
from tiledialect.upstream.attributes import integer
from tiledialect.upstream.structured import STRUCTURED, structure_of
from tiledialect.upstream.syntax.affine import map_of


class _From(Flag):
    """What a number is made from."""

    NOTHING = 0
    BINDING = auto()
    ARGUMENT = auto()
    SYMBOL = auto()
    COUNTER = auto()
    INDEX = auto()
    """The position of an element in the op whose body runs."""
    COUNT = auto()
    """A product of lengths, as any reshape makes."""
    OPAQUE = auto()


_PLAIN: dict[str, Callable[..., Dim]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    **dict.fromkeys(("arith.minsi", "arith.minui"), minimum),
    **dict.fromkeys(("arith.maxsi", "arith.maxui"), maximum),
    **dict.fromkeys(("arith.divsi", "arith.divui", "arith.floordivsi"), operator.floordiv),
    **dict.fromkeys(("arith.ceildivsi", "arith.ceildivui"), ceildiv),
    **dict.fromkeys(("arith.remsi", "arith.remui"), operator.mod),
}
_CASTS = ("arith.index_cast", "arith.index_castui", "arith.extsi", "arith.extui")
_HANDING_ON = ("func.", "scf.", "cf.")


class _Terms:
    """Each scalar of a function as an expression. A symbol stands for what is no expression."""

    def __init__(
        self, function: FuncOp, count: int, data: Container[int], shared: dict[Hashable, int]
    ) -> None:
        """Arguments past `count` stand for symbols. Equal steps get equal numbers in `shared`."""
        self._function, self._count, self._data, self._shared = function, count, data, shared
        self._sizes, self._constants = Sizes(), Constants()
        self._origins: dict[str, _From] = {}
        self._aliases: dict[str, Dim] = {}
        self._handed: dict[Hashable, _From] = {}
        self._terms: dict[SSAValue, Dim | None] = {}
        self.opaque: dict[int, Operation] = {}
        self.symbol_products: dict[int, Operation] = {}
        ops, handed = alive(reachable_ops(function)), None
        # Again, for what a loop or a call hands back.
        while handed != (handed := dict(self._handed)):
            self.opaque.clear()
            for self._op in ops:
                self._visit(self._op)

    def _number(self, key: Hashable) -> int:
        return self._shared.setdefault(key, len(self._shared))

    def _symbol(self, key: Hashable, origin: _From, lo: float = -inf, hi: float = inf) -> Symbol:
        symbol = Signed(f"#{self._number((key, origin))}", lo, hi)
        self._origins[symbol.text] = origin
        return symbol

    def _origin(self, *dims: Dim) -> _From:
        names = [name for dim in dims if not isinstance(dim, int) for name in dim.symbols]
        return reduce(operator.or_, [self._origins[name] for name in names], _From.NOTHING)

    def _key(self, dim: Dim) -> Hashable:
        """The same in a tile as in the whole, although a tile adds its offset to a position."""
        origin = self._origin(dim)
        if not isinstance(dim, int) and origin and _From.BINDING not in origin:
            return frozenset([n for n in dim.symbols if _From.OPAQUE in self._origins[n]])

        def canonical(symbol: Dim) -> Dim:
            is_offset = self._origin(symbol) & (_From.COUNTER | _From.INDEX) == _From.COUNTER
            return (
                0 if is_offset and _From.INDEX in origin else self._aliases.get(str(symbol), symbol)
            )

        with suppress(ExprError):
            return substitute(dim, canonical)
        return dim

    def _opaque(self, key: Hashable, origin: _From) -> Symbol:
        if _From.BINDING in origin:
            self.opaque.setdefault(self._number(key), self._op)
        return self._symbol(key, origin & _From.BINDING | _From.OPAQUE)

    def _turns_unseen(self, dim: Dim) -> bool:
        """Whether the bindings may miss where it changes its sign. A loop sweeps over that."""
        origin = self._origin(dim)
        is_far = _From.COUNT in origin and max(constants_in(dim), default=0) > 1
        return _From.COUNTER not in origin and (is_far or _From.OPAQUE in origin)

    def _product(self, dim: Binary) -> Dim:
        """Or a quotient or a remainder."""
        origin, keys = self._origin(dim), list(map(self._key, dim.operands))
        key = dim.operator, frozenset(keys) if dim.operator == "*" else tuple(keys)
        if dim.operator == "*":
            # A factor of 0 or 1 is a select.
            is_linear = any(
                _From.BINDING not in self._origin(each)
                or 0 <= bounds(each)[0] <= bounds(each)[1] <= 1
                for each in dim.operands
            )
        else:
            is_linear = _From.BINDING not in self._origin(dim.operands[1])
        if is_linear:
            if dim.operator != "*" and _From.OPAQUE in origin and _From.COUNTER not in origin:
                self._opaque(key, origin)
            return dim
        if origin & ~(_From.BINDING | _From.SYMBOL | _From.COUNT):
            return self._opaque(key, origin)
        if _From.SYMBOL not in origin:
            return self._symbol(key, origin | _From.COUNT, 0)
        # The choice of bindings searches for the turning points of a stated entry.
        self.symbol_products.setdefault(self._number(key), self._op)
        return self._symbol(key, origin, 0)

    def _noted(self, dim: Dim) -> Dim:
        """Records its opaque steps, and puts a symbol for each product."""
        if isinstance(dim, int | Symbol):
            return dim
        operands = tuple(map(self._noted, dim.operands))
        dim = dim if operands == dim.operands else dim.rebuild(operands)
        if isinstance(dim, Binary):
            return self._product(dim)
        turns: list[Dim] = []
        if isinstance(dim, Clip):
            turns = [dim.operand - end for end in (dim.floor, dim.cap) if end is not None]
        elif isinstance(dim, Extreme):
            turns = [a - b for a, b in combinations(dim.operands, 2)]
        for turn in filter(self._turns_unseen, turns):
            self._opaque(frozenset([self._key(turn), self._key(-turn)]), self._origin(turn))
        return dim

    def _resolved(self, dim: Dim) -> Dim | None:
        """An entry or a size, in the symbols of this analysis. None if it depends on data."""
        missing = []

        def term(leaf: Dim) -> Dim:
            if isinstance(leaf, IndexValue):
                if (found := self._terms.get(leaf.value)) is None:
                    missing.append(leaf)
                return 1 if found is None else found
            if str(leaf) in self._sizes.axes:
                return self._length(*self._sizes.axes[str(leaf)])
            return self._symbol(argument_name(str(leaf)), _From.BINDING | _From.SYMBOL, 0)

        try:
            found = check_limits(substitute(dim, term))
            return None if missing else self._noted(found)
        except ExprError:
            return None

    def _length(self, value: SSAValue, axis: int | None) -> Dim:
        if isinstance(value, BlockArgument) and value.block.parent_op() is self._function:
            return self._symbol((value.index, axis), _From.BINDING, 0)
        symbol = self._symbol((value, axis), _From.BINDING, 0)
        self._aliases[symbol.text] = self._symbol("length", _From.BINDING, 0)
        return symbol

    def _index(self, axis: int, varies: bool) -> Dim:
        symbol = self._symbol(axis, _From.INDEX | (_From.BINDING if varies else _From.NOTHING), 0)
        self._aliases[symbol.text] = self._symbol(axis, _From.INDEX, 0)
        return symbol

    def _computed(self, result: OpResult) -> Dim | None:
        op, is_integer = result.op, element_kind(result.type) in ("signed", "bool")
        if (number := self._constants[result]) is not None:
            key = str(result.type), number.tobytes()
            return int(number) if is_integer else self._symbol(key, _From.NOTHING)
        given = [term for each in op.operands if (term := self._terms.get(each)) is not None]
        if not given or len(given) < len(op.operands):
            return None
        widths = [element_bits(each.type) for each in (op.operands[0], result)]
        if op.name in _CASTS and widths[0] <= widths[1]:
            return given[0]
        with suppress(ExprError):
            if op.name in AFFINE:
                dims, symbols = given[: map_of(op).num_dims], given[map_of(op).num_dims :]
                parts = [affine_value(each, dims, symbols) for each in map_of(op).results]
                pick = maximum if op.name == "affine.max" else minimum
                return self._noted(check_limits(pick(*parts)))
            if op.name in _PLAIN and widths[0] > 1:
                return self._noted(check_limits(_PLAIN[op.name](*given)))
        return self._step(result, given)

    def _step(self, result: OpResult, given: Sequence[Dim]) -> Dim:
        """Handles an op that no expression stands for."""
        op, origin, keys = result.op, self._origin(*given), list(map(self._key, given))
        key = arithmetic(op), result.index, frozenset(keys) if is_commutative(op) else tuple(keys)
        is_bool = element_kind(result.type) == "bool"
        is_logic = is_bool and element_kind(op.operands[0].type) == "bool"
        is_seen = False
        if isinstance(op, arith.CmpiOp):
            with suppress(ExprError):
                is_seen = not self._turns_unseen(given[0] - given[1])
        elif is_logic or isinstance(op, arith.SelectOp):
            is_seen = _From.OPAQUE not in origin or _From.COUNTER in origin
        elif op.name in _PLAIN:
            # Past the limits of an expression, as with PyTorch's 2^63 - 1 for the end of an axis.
            varying = [each for each in given if not isinstance(each, int)]
            is_seen = _From.OPAQUE not in origin and (
                not varying[1:]
                or op.name.startswith(("arith.add", "arith.sub", "arith.mi", "arith.ma"))
            )
        if not is_seen:
            return self._opaque(key, origin)
        return self._symbol(key, origin, 0, 1) if is_bool else self._symbol(key, origin)

    def _argument(self, argument: BlockArgument) -> Dim | None:
        if argument.index >= self._count:
            return self._symbol(argument.name_hint, _From.BINDING | _From.SYMBOL, 0)
        if argument.index in self._data or not (name := scalar_name(argument, argument.index)):
            return None
        ends = (0, 1) if element_kind(argument.type) == "bool" else (-inf, inf)
        return self._symbol(name, _From.BINDING | _From.ARGUMENT, *ends)

    def _hand_on(self, op: Operation) -> None:
        """What a loop, a branch or a call receives may be any value of its type that is handed."""
        loop = Loop.of(op)
        is_result = op.has_trait(IsTerminator) and op.parent_op() is self._function
        for value in loop.inits if loop else () if is_result and not op.successors else op.operands:
            if (term := self._terms.get(value)) is not None:
                origin = self._origin(term) & ~(_From.COUNTER | _From.INDEX)
                self._handed[value.type] = self._handed.get(value.type, origin) | origin
        for value in defined_values(op):
            if not is_tensor(value) and value.type in self._handed:
                self._terms[value] = symbol = self._symbol(value, self._handed[value.type], 0)
                self._aliases[symbol.text] = self._symbol("handed", _From.NOTHING, 0)
        for position, counter in enumerate(loop.counters if loop else ()):
            ends = [self._terms.get(n) for n in counter[1:] if not isinstance(n, int)]
            origin = self._origin(*[n for n in ends if n is not None]) & _From.BINDING
            origin |= _From.BINDING if None in ends else _From.NOTHING
            symbol = self._symbol(counter.value, origin | _From.COUNTER)
            self._terms[counter.value] = symbol
            self._aliases[symbol.text] = self._symbol(position, _From.COUNTER)

    def _visit(self, op: Operation) -> None:
        terms = self._terms
        if op.name.startswith(_HANDING_ON):
            self._hand_on(op)
        if op is self._function:
            terms.update({each: self._argument(each) for each in self._function.args})
        elif is_arithmetic(op):
            terms.update({result: self._computed(result) for result in op.results})
        elif isinstance(op, tensor.DimOp):
            size = self._resolved(self._sizes.index(op.result))
            terms[op.result] = self._length(op.result, None) if size is None else size
        elif op.name == "linalg.index":
            axis = integer(op, "dim")
            terms[op.results[0]] = self._index(axis, _is_dynamic_loop(op.parent_op(), axis))
        elif op.name in ("tensor.generate", "tensor.pad"):
            sizes = zip(op.regions[0].block.args, shape_of(op.results[0]) or (), strict=False)
            terms.update({each: self._index(each.index, size is None) for each, size in sizes})
        for dim in stated_dims(op):
            self._resolved(dim)


def _is_dynamic_loop(op: Operation | None, loop: int) -> bool:
    return (
        op is None
        or op.name not in STRUCTURED
        or any(
            size is None and loop in expr.used_dims()
            for each, value in zip(structure_of(op).maps, op.operands, strict=True)
            for expr, size in zip(each.results, shape_of(value) or (), strict=False)
        )
    )


def unseen_steps(
    before: FuncOp, after: FuncOp, data: Container[int], lowered: bool
) -> list[Operation]:
    """The ops with an opaque step, or with a product of symbols that the other function lacks.

    Those that only one function has come first. The arguments in `data` steer nothing, and are
    compared as identities.
    """
    shared: dict[Hashable, int] = {}
    both = [_Terms(each, len(before.args), data, shared) for each in (before, after)]
    # A lowered function computes only the valid shapes that it needs, derived ones too.
    one, other = (each.opaque | ({} if lowered else each.symbol_products) for each in both)
    unshared = [op for number, op in (one | other).items() if (number in one) != (number in other)]
    return unshared + list(both[0].opaque.values())
