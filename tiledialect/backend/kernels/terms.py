"""An element of a tensor as a formula of its indices.

Views, transposes and broadcasts substitute indices, and elementwise ops build on the formulas of
their operands. So a chain of ops is one formula, until something needs it in memory.

The axes of a tensor count from 0. Those of a reduction count from -1, outermost first.

Every formula has a value everywhere: nothing in it traps, and it loads only inside its buffers.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from xdsl.ir import Operation

from tiledialect.runtime.elements import Array, dtype_named
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, Dims
from tiledialect.symbolic.order import at_most


@dataclass(eq=False)
class Part:
    """A tile that is updated where it lies. Around it are the elements of `enclosing`."""

    place: Affine
    shape: Dims
    enclosing: Buffer


@dataclass(eq=False)
class Buffer:
    """Elements in memory. It is written once: an update makes another, perhaps in its place."""

    type: str
    count: Dim
    op: Operation | None = None
    """It is made for this op. An input or a constant has none."""
    constant: Array | None = None
    parts: tuple[Part, ...] = ()
    """These tiles in it are being updated in place. Each lies inside the one before."""
    shape: Dims | None = None
    """If it holds just one tensor, in row-major order, this is that tensor's shape."""
    name: str | None = None
    """The program has this name for that tensor."""
    in_registers: bool = False
    """Whether it is a block of a GPU kernel, which has no address."""


class Blocking(NamedTuple):
    """How the terms of a sum are grouped."""

    length: int | None
    """So many are summed in their own type. Without a length, each is widened and added."""
    is_unordered: bool
    """Whether any other grouping will do too, and denormals may count as 0."""


@cache
def bits_of(type: str) -> int:
    """A float takes whole bytes."""
    return int(type[1:]) if type[0] == "i" else 8 * dtype_named(type).itemsize


def is_narrow_float(type: str) -> bool:
    return type[0] != "i" and type not in ("f32", "f64")


_TERMS: WeakValueDictionary[tuple[Any, ...], Term] = WeakValueDictionary()


class Term:
    """A node of a formula. Equal formulas are one object.

    `type` is `i1` to `i128`, or a float as MLIR names it. Floats of less than 32 bits are only
    moved, selected and converted. `op` is an instruction of LLVM, or one of these, with what
    `detail` then holds:

        const        its bits
        undefined    nothing: any value will do
        index        an Affine
        load         a Buffer and an Affine. An operand of type i64 is a further offset. For a GPU,
                     one of type i1 is a mask: where it is false, nothing is read
        intrinsic    its name in LLVM
        math         its name in libm
        reduce       the sizes of its axes. Its operands are each accumulator's step, then each
                     one's start. Its value is the first accumulator's. None lies inside another
        accumulator  its position, inside a step
        block_sum    a Blocking. It is the only step of its reduction, and its operands
                     are the accumulator and then a term, or the two factors of one. The terms of
                     each block are added in their own type, and that sum to the accumulator
    """

    __slots__ = ("__weakref__", "axes", "detail", "op", "operands", "reduces", "type")

    def __init__(self, op: str, type: str, operands: tuple[Term, ...], detail: Any) -> None:
        self.op, self.type, self.operands, self.detail = op, type, operands, detail
        own = [axis for axis, _ in self.affine.terms] if op in ("load", "index") else []
        axes = frozenset(own).union(*[each.axes for each in operands])
        self.axes: frozenset[int] = frozenset(a for a in axes if a >= 0) if op == "reduce" else axes
        self.reduces: bool = op == "reduce" or any(each.reduces for each in operands)

    @property
    def affine(self) -> Affine:
        affine: Affine = self.detail[1] if self.op == "load" else self.detail
        return affine

    @property
    def is_float(self) -> bool:
        return self.type[0] != "i"

    @property
    def bits(self) -> int:
        return bits_of(self.type)

    def like(self, other: Term | float) -> Term:
        return other if isinstance(other, Term) else const(other, self.type)

    def apply(self, op: str, *others: Term | float) -> Term:
        return make(op, self.type, (self, *map(self.like, others)))

    def call(self, name: str, *others: Term | float) -> Term:
        return make("intrinsic", self.type, (self, *map(self.like, others)), name)

    def compare(self, predicate: str, other: Term | float) -> Term:
        return make("fcmp" if self.is_float else "icmp", "i1", (self, self.like(other)), predicate)

    def cast(self, op: str, type: str) -> Term:
        return self if type == self.type else make(op, type, (self,))

    def select(self, then: Term | float, otherwise: Term) -> Term:
        return make("select", otherwise.type, (self, otherwise.like(then), otherwise))

    def __add__(self, other: Term | float) -> Term:
        return self.apply("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.apply("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Term | float) -> Term:
        return self.apply("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.apply("fdiv", other)

    def __neg__(self) -> Term:
        return self.apply("fneg") if self.is_float else self.like(0) - self

    def __and__(self, other: Term | int) -> Term:
        return self.apply("and", other)

    def __or__(self, other: Term | int) -> Term:
        return self.apply("or", other)

    def __xor__(self, other: Term | int) -> Term:
        return self.apply("xor", other)

    def __invert__(self) -> Term:
        return self ^ -1


def make(op: str, type: str, operands: tuple[Term, ...] = (), detail: Any = None) -> Term:
    if operands and (folded := _folded(op, type, operands, detail)) is not None:
        return folded
    key = (op, type, operands, detail)
    if (term := _TERMS.get(key)) is None:
        term = _TERMS[key] = Term(op, type, operands, detail)
    return term


def const(number: float, type: str) -> Term:
    if type[0] == "i":
        return make("const", type, (), int(number) % 2 ** int(type[1:]))
    if number == 0 and is_narrow_float(type):
        # One such type has no 0, and undefined elements are stored as bytes of 0.
        return make("const", type, (), 0)
    raw = np.array(number, dtype_named(type)).view(f"uint{bits_of(type)}")
    return make("const", type, (), int(raw))


def signed_value(term: Term) -> int:
    return int(term.detail - (term.detail >> term.bits - 1 << term.bits))


TRUE, FALSE = const(1, "i1"), const(0, "i1")


def index(affine: Affine | Dim) -> Term:
    affine = affine if isinstance(affine, Affine) else Affine.of(affine)
    if not affine.terms and isinstance(affine.constant, int):
        return const(affine.constant, "i64")
    return make("index", "i64", (), affine)


def affine_of(term: Term) -> Affine | None:
    if term.op == "const" and term.type == "i64":
        return Affine.of(signed_value(term))
    return term.affine if term.op == "index" else None


def dim_of(term: Term) -> Dim | None:
    affine = affine_of(term)
    return None if affine is None or affine.terms else affine.constant


def load(buffer: Buffer, place: Affine, *offset: Term) -> Term:
    return make("load", buffer.type, offset, (buffer, place))


def accumulator(position: int, type: str) -> Term:
    return make("accumulator", type, (), position)


def all_of(conditions: Iterable[Term]) -> Term:
    total = TRUE
    for condition in conditions:
        total &= condition
    return total


def is_small_integer(term: Term) -> bool:
    """Whether it is a float that an integer of 8 bits became. A 16-bit float holds it exactly."""
    return term.op in ("sitofp", "uitofp") and term.operands[0].bits <= 8


def _folded(op: str, type: str, operands: tuple[Term, ...], detail: Any) -> Term | None:
    """Folds what decides which checks and masks are needed, and what LLVM would not fold."""
    first, last = operands[0], operands[-1]
    if op == "select":
        if first.op == "const" or operands[1] is last:
            return operands[1] if first.detail == 1 else last
    elif op in ("and", "or") and type == "i1":
        for one, other in ((first, last), (last, first)):
            if one.op == "const" or one is other:
                return other if one.detail == (op == "and") else one
    elif op == "xor" and first.op == last.op == "const":
        return const(first.detail ^ last.detail, type)
    elif op in ("sext", "trunc") and first.op == "const":
        return const(signed_value(first), type)
    elif op == "icmp":
        return _compared(detail, first, last)
    elif op == "fpext" and first.op == "fptrunc" and first.type in ("f16", "bf16"):
        # Weights of 8 bits take this way to a product, and LLVM cannot see that it is exact.
        wide = first.operands[0]
        return wide if wide.type == type and is_small_integer(wide) else None
    elif op == "fptrunc" and first.op == "fpext":
        narrow = first.operands[0]
        return narrow if (narrow.op, narrow.type) == (op, type) else None
    elif op == "fptrunc" and first.op == "intrinsic" and first.detail in ("maximum", "minimum"):
        # Rounding keeps the order of numbers, so an extreme of rounded ones is rounded only once.
        given = tuple([_before_rounding(each, type) for each in first.operands])
        if given != first.operands and type in ("f16", "bf16"):
            return make("intrinsic", first.type, given, first.detail).cast(op, type)
    return None


def _before_rounding(term: Term, type: str) -> Term:
    narrow = term.operands[0] if term.op == "fpext" else term
    is_rounded = (narrow.op, narrow.type) == ("fptrunc", type) and narrow is not term
    return narrow.operands[0] if is_rounded and narrow.operands[0].type == term.type else term


def _compared(predicate: str, a: Term, b: Term) -> Term | None:
    if a.op == b.op == "const":
        numbers = (a.detail, b.detail) if predicate[0] == "u" else map(signed_value, (a, b))
        return const(getattr(operator, predicate[-2:])(*numbers), "i1")
    left, right = dim_of(a), dim_of(b)
    if left is None or right is None or predicate[0] == "u":
        return None
    # The signs that the difference may have.
    signs = {-1, 0, 1}
    if at_most(left, right):
        signs -= {1, 0} if at_most(left + 1, right) else {1}
    if at_most(right, left):
        signs -= {-1, 0} if at_most(right + 1, left) else {-1}
    outcomes = {getattr(operator, predicate[-2:])(sign, 0) for sign in signs}
    return const(outcomes.pop(), "i1") if len(outcomes) == 1 else None


def nodes(*roots: Term, enters: Callable[[Term], bool] = lambda term: True) -> list[Term]:
    """Lists each node once, after its operands. It skips those unless `enters` holds for it."""
    done: dict[Term, None] = {}
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        term, is_ready = pending.pop()
        if term in done:
            continue
        if is_ready or not term.operands or not enters(term):
            done[term] = None
        else:
            pending.append((term, True))
            pending += [(each, False) for each in reversed(term.operands)]
    return list(done)


def loads(*roots: Term) -> list[Term]:
    return [term for term in nodes(*roots) if term.op == "load"]


def affines(*roots: Term) -> list[Affine]:
    return [term.affine for term in nodes(*roots) if term.op in ("load", "index")]


def rewritten(root: Term, detail_of: Callable[[Term], Any]) -> Term:
    """Returns the formula with another detail for each node."""
    new: dict[Term, Term] = {}
    for term in nodes(root):
        operands, detail = tuple([new[each] for each in term.operands]), detail_of(term)
        if term.op == "index":
            new[term] = index(detail)
        elif detail is term.detail and operands == term.operands:
            new[term] = term
        else:
            new[term] = make(term.op, term.type, operands, detail)
    return new[root]


def substituted(root: Term, replacements: Mapping[Term, Term]) -> Term:
    new = dict(replacements)
    for term in nodes(root, enters=lambda term: term not in replacements):
        if term not in replacements:
            operands = tuple([new[each] for each in term.operands])
            new[term] = make(term.op, term.type, operands, term.detail)
    return new[root]


def with_affines(root: Term, change: Callable[[Affine], Affine]) -> Term:
    def detail_of(term: Term) -> Any:
        if term.op == "load":
            return term.detail[0], change(term.affine)
        return change(term.affine) if term.op == "index" else term.detail

    return rewritten(root, detail_of)


def reindexed(root: Term, indices: Mapping[int, Affine] | Sequence[Affine]) -> Term:
    given = indices if isinstance(indices, Mapping) else dict(enumerate(indices))
    moved = {a: given[a] for a in root.axes if a in given and given[a] != Affine.along(a)}
    return with_affines(root, lambda affine: affine.at(moved)) if moved else root


def reads_accumulators(term: Term) -> bool:
    return any(each.op == "accumulator" for each in nodes(term))


def needed_accumulators(steps: Sequence[Term], wanted: int) -> list[int]:
    """Lists the wanted accumulator, and then those that its steps depend on."""
    needed = [wanted]
    for position in needed:
        used = [term.detail for term in nodes(steps[position]) if term.op == "accumulator"]
        needed += [each for each in used if each not in needed]
    return needed


def reduction(sizes: Dims, steps: Sequence[Term], starts: Sequence[Term], wanted: int = 0) -> Term:
    """Returns the last value of one accumulator, and drops those that it does not need."""
    own = accumulator(wanted, starts[wanted].type)
    if steps[wanted] is own or 0 in sizes:
        return starts[wanted]
    needed = needed_accumulators(steps, wanted)
    renumbered = {
        accumulator(old, starts[old].type): accumulator(new, starts[old].type)
        for new, old in enumerate(needed)
    }
    operands = [*[substituted(steps[i], renumbered) for i in needed], *[starts[i] for i in needed]]
    return make("reduce", own.type, tuple(operands), tuple(sizes))


def reduced_axes(count: int) -> list[int]:
    return list(range(-1, -1 - count, -1))


def bytes_per_element(type: str) -> int:
    return -(-bits_of(type) // 8)
