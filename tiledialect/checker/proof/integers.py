"""Expressions as isl's piecewise affine functions, and the bindings at which an op runs.

Symbols, `?` axes, integer arguments and the counters of loops around an op are isl's parameters.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import pairwise
from math import inf
from typing import NamedTuple, TypeVar

import islpy as isl
from xdsl.ir import Operation

from tiledialect.limits import MAX_CHECKED_INDEX, MAX_PROOF_CASES
from tiledialect.symbolic.expr import (
    Binary,
    Clip,
    Dim,
    Dims,
    Expr,
    Extreme,
    Signed,
    Sum,
    Symbol,
    linear,
)

_Relation = TypeVar("_Relation", isl.Set, isl.UnionMap)


class Unproved(Exception):
    """The prover does not cover an op. The message says why, in words for the user."""


class Failure(NamedTuple):
    """At these bindings the op cannot run."""

    op: Operation
    bindings: isl.Set
    is_assertion: bool


def is_linear_in_symbols(dim: Dim) -> bool:
    terms = dim.operands if isinstance(dim, Sum) else (dim,)
    return all(isinstance(term, Symbol) for term in terms)


class Integers:
    op: Operation
    """The op at hand, which is blamed for what `require` rules out."""

    def __init__(self) -> None:
        self.context = isl.Context()
        # Else isl may crash where it merges pieces that have different divisions.
        self.context.set_coalesce_preserve_locals(1)
        self.always = isl.Set("{ : }", self.context)
        self.never = self.always.complement()
        self.where = self.always
        """The bindings and iterations at which the op at hand runs."""
        self.possible = self.modest = self.always
        """The bindings that 64 bits hold, and those within the bound that a proof may assume."""
        self.bounded = False
        """Whether it has assumed that bound."""
        self.iterations: Dims = ()
        self.failures: list[Failure] = []
        self.parameters: dict[str, str] = {}
        """isl's name for each symbol."""
        self.products: dict[Dim, Dim] = {}
        self.elements: dict[str, Dim] = {}
        """The elements of arguments that are parameters, since offsets are computed from them."""
        self._symbols: dict[str, Dim] = {}
        self._functions: dict[Dim, isl.PwAff] = {}
        self._conditions: dict[tuple[Dim, Dim], isl.Set] = {}
        self._settled: dict[Dim, tuple[isl.Set, Dim]] = {}
        self._names: dict[str, Dim] = {}
        self._splits = 0

    def value(self, number: int) -> isl.Val:
        return isl.Val(str(number), self.context)

    def _parameter(self, symbol: Dim) -> str:
        name = self.parameters.setdefault(str(symbol), f"p{len(self.parameters)}")
        self._symbols.setdefault(name, symbol)
        return name

    def function(self, dim: Dim) -> isl.PwAff:
        """It is right at least in `where`."""
        if (known := self._functions.get(dim)) is not None:
            return known
        splits, function = self._splits, self._translated(dim)
        # A split into cases holds only where it was made.
        if splits == self._splits:
            self._functions[dim] = function
        return function

    def _translated(self, dim: Dim) -> isl.PwAff:
        if isinstance(dim, int):
            return isl.PwAff.val_on_domain(self.always, self.value(dim))
        if isinstance(dim, Symbol):
            name = self._parameter(dim)
            return isl.PwAff(f"[{name}] -> {{ [({name})] }}", self.context)
        if isinstance(dim, Binary):
            return self._binary(dim)
        operands = list(map(self.function, dim.operands))
        if isinstance(dim, Sum):
            terms = map(isl.PwAff.scale_val, operands, map(self.value, dim.coefficients))
            return reduce(isl.PwAff.add, terms, self.function(dim.constant)).coalesce()
        if isinstance(dim, Extreme):
            pick = isl.PwAff.max if dim.greatest else isl.PwAff.min
            return reduce(lambda one, other: pick(one, other).coalesce(), operands)
        assert isinstance(dim, Clip)
        floored = operands[0] if dim.floor is None else operands[0].max(self.function(dim.floor))
        return (floored if dim.cap is None else floored.min(self.function(dim.cap))).coalesce()

    def _binary(self, dim: Binary) -> isl.PwAff:
        lhs, rhs = dim.operands
        if isinstance(rhs, int):
            function, divisor = self.function(lhs), self.value(rhs)
            if dim.operator == "mod":
                return function.mod_val(divisor)
            quotient = function.scale_down_val(divisor)
            return quotient.floor() if dim.operator == "floordiv" else quotient.ceil()
        # Such as `(v + offset) * min(v, 1)`: one case for each value of the small factor.
        self._splits += 1
        options = [(lhs, rhs), (rhs, lhs)] if dim.operator == "*" else [(lhs, rhs)]
        few = [(cases, *pair) for pair in options if (cases := self._cases(pair[1])) is not None]
        if not few:
            what = "multiplies two numbers that" if options[1:] else "divides by a number that can"
            raise Unproved(f"it {what} vary over more than {MAX_PROOF_CASES} values")
        cases, other, small = min(few, key=lambda option: len(option[0]))
        parts = [
            self.function(dim.rebuild([other, n])).intersect_params(self.equal(small, n))
            for n in cases
        ]
        return reduce(isl.PwAff.union_add, parts).coalesce()

    def _cases(self, dim: Dim) -> range | None:
        if self.where.is_empty():
            return range(1, 2)
        values = isl.Set.from_pw_aff(self.function(dim)).intersect_params(self.where)
        least, most = values.dim_min_val(0), values.dim_max_val(0)
        if not (least.is_int() and most.is_int()):
            return None
        lo, hi = int(str(least)), int(str(most))
        return range(lo, hi + 1) if hi - lo < MAX_PROOF_CASES else None

    def named(self, function: isl.PwAff) -> Dim:
        """A linear expression, or a symbol that stands for the function."""
        function = function.intersect_params(self.where).coalesce().gist_params(self.where)
        pieces = [piece for _, piece in function.get_pieces()]
        if all(piece.is_cst() for piece in pieces):
            values = {int(str(piece.get_constant_val())) for piece in pieces}
            if len(values) <= 1:
                return next(iter(values), 0)
        if not pieces[1:] and (plain := self._linear(pieces[0])) is not None:
            return plain
        if (text := str(function)) not in self._names:
            self._names[text] = Signed(f"#f{len(self._names)}")
            self._functions[self._names[text]] = function
        return self._names[text]

    def _linear(self, piece: isl.Aff) -> Dim | None:
        """So that a size is known again, by whatever arithmetic the program came by it."""
        kind = isl.dim_type.param
        if piece.dim(isl.dim_type.div) or not piece.get_denominator_val().is_one():
            return None
        terms = [
            (
                self._symbols[piece.get_dim_name(kind, i) or ""],
                int(str(piece.get_coefficient_val(kind, i))),
            )
            for i in range(piece.dim(kind))
        ]
        return linear(terms, int(str(piece.get_constant_val())))

    def settled(self, dim: Dim) -> Dim:
        """`dim`, in a form that does not grow from op to op."""
        if isinstance(dim, int) or is_linear_in_symbols(dim):
            return dim
        if self._settled.get(dim, (None,))[0] is not self.where:
            self._settled[dim] = self.where, self.named(self.function(dim))
        return self._settled[dim][1]

    def stated(self, dim: Dim) -> Dim:
        """An entry of an op. A product of symbols that has too many cases becomes a symbol itself.

        What holds for any value of that symbol holds for the true one.
        """
        if isinstance(dim, int | Symbol):
            return dim
        operands = tuple(map(self.stated, dim.operands))
        dim = dim if operands == dim.operands else dim.rebuild(operands)
        if not isinstance(dim, Binary) or isinstance(dim.operands[1], int):
            return dim
        if dim.operator != "*":
            self.require(self.ordered(1, dim.operands[1]))
        if dim not in self.products:
            factors = dim.operands if dim.operator == "*" else dim.operands[1:]
            if any(name.startswith(("#t", "#f")) for name in dim.symbols) or any(
                map(self._cases, factors)
            ):
                return dim
            self.products[dim] = Signed(f"#p{len(self.products)}", 0 if dim.lo >= 0 else -inf)
        if dim.lo >= 0 and not self.holds(natural := self.ordered(0, self.products[dim])):
            self.where &= natural
        return self.products[dim]

    def element(self, key: str, lo: int, hi: int) -> Dim:
        """The parameter for an element of an argument, which is the same in both programs."""
        symbol = self.elements.setdefault(key, Signed(f"#e{len(self.elements)}"))
        self.possible &= self.ordered(lo, symbol, hi)
        self.modest &= self.ordered(-MAX_CHECKED_INDEX, symbol, MAX_CHECKED_INDEX)
        return symbol

    def ordered(self, *dims: Dim) -> isl.Set:
        """Where each is at most the next."""
        condition = self.always
        for lhs, rhs in pairwise(dims):
            if isinstance(lhs, Expr) or isinstance(rhs, Expr):
                found = self._at_most(lhs, rhs)
                condition = found if condition is self.always else condition & found
            elif lhs > rhs:
                return self.never
        return condition

    def _at_most(self, lhs: Dim, rhs: Dim) -> isl.Set:
        if (known := self._conditions.get((lhs, rhs))) is not None:
            return known
        splits, condition = self._splits, self.function(lhs).le_set(self.function(rhs)).coalesce()
        if splits == self._splits:
            self._conditions[lhs, rhs] = condition
        return condition

    def equal(self, lhs: Dim, rhs: Dim) -> isl.Set:
        return self.always if lhs == rhs else self.ordered(lhs, rhs, lhs)

    def all(self, conditions: Sequence[isl.Set]) -> isl.Set:
        conditions = [each for each in conditions if each is not self.always]
        return reduce(isl.Set.intersect, conditions).coalesce() if conditions else self.always

    def same(self, one: Dims, other: Dims) -> isl.Set:
        return self.all(list(map(self.equal, one, other)))

    def within(self, index: Dims, shape: Dims) -> isl.Set:
        return self.all([self.ordered(0, i, n - 1) for i, n in zip(index, shape, strict=True)])

    def holds(self, condition: isl.Set) -> bool:
        return condition is self.always or self.where.is_subset(condition)

    def fits(self, lo: int, dim: Dim, hi: int, may_assume: bool) -> bool:
        """Whether arithmetic does not overflow, if need be because the bindings are modest."""
        inside = self.ordered(lo, dim, hi)
        if self.holds(inside) or (self.where & self.possible).is_subset(inside):
            return True
        modest = self.where & self.modest
        assumes = may_assume and not modest.is_empty() and modest.is_subset(inside)
        self.bounded |= assumes
        return assumes

    def choose(self, condition: isl.Set, then: Dim, otherwise: Dim) -> Dim:
        if then == otherwise or condition is self.always:
            return then
        if condition is self.never:
            return otherwise
        rest = self.function(otherwise).intersect_params(condition.complement())
        return self.named(self.function(then).intersect_params(condition).union_add(rest))

    def require(self, condition: isl.Set, is_assertion: bool = False) -> None:
        if not self.holds(condition):
            self.failures.append(Failure(self.op, self.where - condition, is_assertion))
            self.where = (self.where & condition).coalesce()

    def variables(self, count: int, after: int = 0) -> Dims:
        """Symbols that are free here."""
        first = len(self.iterations) + after
        return tuple([Signed(f"#t{position}") for position in range(first, first + count)])

    def without(self, relation: _Relation, variables: Dims) -> _Relation:
        """Whatever it holds for some value of the variables."""
        for each in variables:
            # An `isl.Id` that is made from the name is not the one that isl's parser makes.
            name = self.function(each).get_dim_id(isl.dim_type.param, 0)
            relation = relation.project_out_param_id(name)
        return relation

    @contextmanager
    def inside(self, condition: isl.Set, iterations: Dims = ()) -> Iterator[None]:
        """For ops that run only under the condition, once for each value of the iterations."""
        where, outer, first = self.where, self.iterations, len(self.failures)
        self.where, self.iterations = (where & condition).coalesce(), (*outer, *iterations)
        try:
            yield
        finally:
            self.where, self.iterations = where, outer
        for position, failure in enumerate(self.failures[first:], first):
            bindings = self.without(failure.bindings, iterations)
            self.failures[position] = failure._replace(bindings=bindings)
            self.where = (self.where - bindings).coalesce()

    def graph(self, inputs: Dims, outputs: Dims, condition: isl.Set | None = None) -> isl.Map:
        """The relation from the variables to the expressions of them."""
        point = isl.Set.from_params(self.always if condition is None else condition)
        for dim in outputs:
            point = point.flat_product(isl.Set.from_pw_aff(self.function(dim)))
        names = ", ".join(map(self._parameter, inputs))
        relation = point.unbind_params_insert_domain(isl.MultiId(f"{{ [{names}] }}", self.context))
        return relation.coalesce()

    def box(self, shape: Dims, offset: Dims | None = None) -> isl.Set:
        index = self.variables(len(shape))
        local = index if offset is None else tuple(map(lambda i, o: i - o, index, offset))
        return self.graph(index, (), self.within(local, shape)).domain()
