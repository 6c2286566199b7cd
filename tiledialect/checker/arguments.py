"""What a function computes from its integer arguments, other than offsets, sizes and loop bounds.

A test runs integers as numbers, since they steer. But where one is data, a few values of it show
nothing. One that never steers is run as an identity too. Of one that does both, the two programs
have to compute the same expressions, or it takes a proof.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.traits import IsTerminator

from tiledialect.analysis.calls import reachable_ops
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.walks import defined_values
from tiledialect.checker.signatures import arithmetic, is_commutative
from tiledialect.ops import PlacedOp
from tiledialect.tensors import element_kind, is_tensor
from tiledialect.upstream.effects import is_side_effect_free

# An op of the tensor dialect takes indices and sizes, and these take elements ahead of those.
_ELEMENTS = {
    "tensor.insert": 1,
    "tensor.splat": 1,
    "tensor.yield": 1,
    "tensor.from_elements": None,
}
_HANDING_ON = ("func.call", "func.return", "scf.for", "scf.yield", "cf.br", "cf.cond_br")
_BRANCHES = ("scf.if", "scf.condition", "scf.index_switch")
_RECEIVING = ("func.call", "func.func", "scf.for", "scf.if")


class _Term(NamedTuple):
    number: int
    """Equal for equal expressions."""
    arguments: frozenset[int] = frozenset()
    """The arguments that it depends on."""
    carried: frozenset[int] = frozenset()
    """The arguments that it depends on through more than a condition."""
    is_constant: bool = False


def is_arithmetic(op: Operation) -> bool:
    on_scalars = not any(map(is_tensor, (*op.operands, *op.results))) and not op.regions
    return on_scalars and bool(op.results) and op.name.startswith(("arith.", "math.", "affine."))


def _not_steering(op: Operation) -> Sequence[SSAValue]:
    if loop := Loop.of(op):
        return loop.inits
    if isinstance(op, PlacedOp) or op.name.startswith("tensor."):
        return op.operands[: _ELEMENTS.get(op.name, 0)]
    return op.operands


def alive(ops: Sequence[Operation]) -> list[Operation]:
    dead: set[Operation] = set()
    for op in reversed(ops):
        is_unused = all(use.operation in dead for result in op.results for use in result.uses)
        if op.results and is_unused and not op.has_trait(IsTerminator) and is_side_effect_free(op):
            dead.update(op.walk())
    return [op for op in ops if op not in dead]


class Expressions:
    """Of the first `count` arguments. Two functions that share `numbers` can be compared."""

    def __init__(self, function: FuncOp, count: int, numbers: dict[Hashable, int]) -> None:
        self._function, self._numbers = function, numbers
        self.users: dict[int, Operation] = {}
        """For each expression that is a result, an element or a condition, an op that takes it."""
        self.used: set[int] = set()
        """The arguments in those."""
        self.data: set[int] = set()
        """Those that reach a result or an element through more than a condition."""
        self.steering: set[int] = set()
        """Those that reach an offset, a size, a loop bound or a branch."""
        self._roots = {
            each: self._term(each.index, frozenset([each.index]), frozenset([each.index]))
            for each in function.args[:count]
            if not is_tensor(each) and element_kind(each.type) == "signed"
        }
        self._handed, before = self._term("yielded"), None
        ops = alive(reachable_ops(function)) if self._roots else []
        # Again, for what a loop or a call hands back.
        while before != (before := self._handed):
            self._follow(ops)

    def _term(
        self,
        key: Hashable,
        arguments: frozenset[int] = frozenset(),
        carried: frozenset[int] = frozenset(),
    ) -> _Term:
        return _Term(self._numbers.setdefault(key, len(self._numbers)), arguments, carried)

    def _follow(self, ops: Sequence[Operation]) -> None:
        terms: dict[SSAValue, _Term] = {}
        other = self._term("other")
        self.users.clear()
        for op in ops:
            if is_arithmetic(op):
                given = [terms.get(value, other) for value in op.operands]
                terms.update({r: self._computed(op, r, given) or other for r in op.results})
                continue
            taken = Counter(_not_steering(op))
            for value in taken:
                self._take(op, terms.get(value, other))
            branches = op.successors or op.name in _BRANCHES
            for value in op.operands if branches else Counter(op.operands) - taken:
                self.steering |= terms.get(value, other).arguments
            if op.name in _RECEIVING:
                counters = [each.value for each in loop.counters] if (loop := Loop.of(op)) else []
                received = [v for v in defined_values(op) if not is_tensor(v) and v not in counters]
                terms.update(dict.fromkeys(received, self._handed))
            if op is self._function:
                terms.update({each: self._roots.get(each, other) for each in self._function.args})

    def _computed(self, op: Operation, result: OpResult, given: Sequence[_Term]) -> _Term | None:
        arguments = frozenset[int]().union(*[each.arguments for each in given])
        is_constant = all(each.is_constant for each in given)
        if not arguments and not is_constant:
            return None
        numbers = [each.number for each in given]
        operands = tuple(sorted(numbers) if is_commutative(op) else numbers)
        carrying = [] if element_kind(result.type) == "bool" else given
        carried = frozenset[int]().union(*[each.carried for each in carrying])
        key = arithmetic(op), result.index, operands
        return self._term(key, arguments, carried)._replace(is_constant=is_constant)

    def _take(self, op: Operation, term: _Term) -> None:
        if not term.arguments:
            return
        self.users.setdefault(term.number, op)
        self.used |= term.arguments
        is_result = op.name == "func.return" and op.parent_op() is self._function
        if op.name in _HANDING_ON and not is_result:
            handed = self._handed
            self._handed = handed._replace(
                arguments=handed.arguments | term.arguments, carried=handed.carried | term.carried
            )
        else:
            self.data |= term.carried


def other_expression(before: FuncOp, after: FuncOp) -> Operation | None:
    """An op that takes an expression of integer arguments which the other function lacks."""
    numbers: dict[Hashable, int] = {}
    one, other = (Expressions(each, len(before.args), numbers).users for each in (before, after))
    return next(((one | other)[number] for number in sorted(one.keys() ^ other.keys())), None)


def only_data(before: FuncOp, after: FuncOp) -> set[int]:
    """The integer arguments that are used, and steer neither function."""
    both = [Expressions(each, len(before.args), {}) for each in (before, after)]
    used = {i for each in both for i in each.used}
    return used - both[0].steering - both[1].steering


def data_arguments(before: FuncOp, after: FuncOp) -> set[int]:
    carried = {i for each in (before, after) for i in Expressions(each, len(before.args), {}).data}
    return carried | only_data(before, after)
