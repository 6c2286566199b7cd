"""Translation for a GPU, where loads have masks and a kernel's tiles stay in registers."""

from collections.abc import Sequence

from xdsl.dialects import arith, scf
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Operation

from tiledialect.backend.kernels.statements import Message, Report
from tiledialect.backend.kernels.terms import (
    TRUE,
    Buffer,
    Term,
    all_of,
    dim_of,
    index,
    is_narrow_float,
    load,
    make,
    nodes,
    reindexed,
)
from tiledialect.backend.kernels.translation.builder import Builder, without_unit_axes
from tiledialect.backend.kernels.translation.elements import type_of
from tiledialect.backend.kernels.translation.values import Value, below, shifted
from tiledialect.runtime.faults import Fault
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, Dims, clip, maximum, minimum
from tiledialect.symbolic.order import at_most
from tiledialect.target.cost import Level, is_cheap_to_recompute
from tiledialect.tensors import element_of

# Conversions and selects are free, and so is all that follows from the indices alone.
_FREE = ("load", "fpext", "fptrunc", "bitcast", "sext", "zext", "trunc", "select")


def streaming_loop_around(op: Operation | None) -> Operation | None:
    """Returns the enclosing loop that `reassociate=true` has written, if its sums are f32.

    Its results are promised only up to rounding, so a kernel may keep its terms in f32 too.
    """
    while op is not None and not (isinstance(op, scf.ForOp) and _repairs_sums(op)):
        op = op.parent_op()
    return op


def _repairs_sums(loop: scf.ForOp) -> bool:
    ops = list(loop.walk())
    # A maximum that is rounded could lie far below a term that is not.
    is_rounded = any(
        op.name.startswith(("arith.max", "arith.min"))
        and is_narrow_float(type_of(element_of(op.results[0])))
        for op in ops
    )
    return not is_rounded and any(
        isinstance(op, arith.MulfOp) and FastMathFlag.REASSOC in op.fastmath.data for op in ops
    )


def may_skip(rounding: Term) -> bool:
    """Whether a stream may do without this, if it is a rounding of f32.

    That of a sum stays: a large added mask wipes the scores out only when it is rounded.
    """
    if rounding.op != "fptrunc":
        return False
    return rounding.operands[0].type == "f32" and rounding.operands[0].op not in ("fadd", "fsub")


def data_terms(root: Term) -> list[Term]:
    """Returns the nodes that depend on memory."""
    found: dict[Term, None] = {}
    for term in nodes(root):
        if term.op in ("load", "accumulator") or any(each in found for each in term.operands):
            found[term] = None
    return list(found)


def mask_of(term: Term) -> Term:
    """Returns the mask of a load."""
    return next((each for each in term.operands if each.type == "i1"), TRUE)


def _masked(root: Term, mask: Term) -> Term:
    """Returns a formula that is equal where the mask holds, and reads nothing elsewhere."""
    new: dict[Term, Term] = {}
    for term in nodes(root):
        operands = tuple([new[each] for each in term.operands])
        if term.op == "load" and term.axes:
            offsets = [each for each in operands if each.type != "i1"]
            own = [each for each in operands if each.type == "i1"]
            new[term] = load(*term.detail, *offsets, all_of([*own, mask]))
        else:
            new[term] = make(term.op, term.type, operands, term.detail)
    return new[root]


def _from_sizes(root: Term) -> Dim | None:
    """Turns a condition on sizes into an expression that is 1 or 0, which the host can test."""
    found: dict[Term, Dim] = {}
    for term in nodes(root):
        own = [found[each] for each in term.operands]
        if (
            dim := term.detail if (term.op, term.type) == ("const", "i1") else dim_of(term)
        ) is not None:
            found[term] = dim
        elif term.op == "icmp" and term.detail[0] != "u" and term.operands[0].type == "i64":
            above, below = clip(own[0] - own[1], 0, 1), clip(own[1] - own[0], 0, 1)
            truths = {"gt": above, "lt": below, "ne": above + below}
            truths |= {"le": 1 - above, "ge": 1 - below, "eq": 1 - above - below}
            found[term] = truths[term.detail[-2:]]
        elif term.type == "i1" and term.op in ("and", "or"):
            found[term] = (minimum if term.op == "and" else maximum)(*own)
        elif term.op == "xor" and term.operands[1] is TRUE:
            found[term] = 1 - own[0]
        elif (term.op, term.type) == ("zext", "i64") and term.operands[0].type == "i1":
            found[term] = own[0]
        else:
            return None
    return found[root]


class BlockBuilder(Builder):
    sums_in_blocks = sums_in_place = fills_borders = copies_calls = False

    def as_factor(self, value: Value) -> Value:
        return value

    def before_transposing(self, value: Value) -> Value:
        return value

    def reusable(self, term: Term, shape: Dims) -> Term:
        every = nodes(term)
        if term.reduces or any(each.op == "math" or each.detail == "sqrt" for each in every):
            return self._kept(term, shape)
        data = data_terms(term)
        read = [each for each in data if each.op == "load"]
        is_gather = any(offset.type != "i1" for each in read for offset in each.operands)
        work = sum(each.op not in _FREE for each in data)
        large = sum(each.axes == term.axes for each in read)
        is_cheap = large <= 1 and is_cheap_to_recompute(work, Level.TILE)
        return term if is_cheap and not is_gather else self._kept(term, shape)

    def _kept(self, term: Term, shape: Dims) -> Term:
        if may_skip(term) and streaming_loop_around(self.op) is not None:
            return self.stored(term.operands[0], shape).cast("fptrunc", term.type)
        return self.stored(term, shape)

    def updated(self, old: Term, shape: Dims, at: Sequence[Affine], new: Term, sizes: Dims) -> Term:
        """A pad or a concatenation stays a formula, which selects among masked loads."""
        offset = [each.constant for each in at]
        is_shift = list(at) == shifted(offset) and len(at) == len(sizes)
        is_in_memory = old.op == "load" and not old.operands
        if is_in_memory or not is_shift or old.reduces or new.reduces or new.op == "undefined":
            return super().updated(old, shape, at, new, sizes)
        inside = TRUE
        for axis, (start, size, length) in enumerate(zip(offset, sizes, shape, strict=True)):
            if not at_most(start, 0):
                inside &= index(Affine.along(axis)).compare("sge", index(start))
            if not at_most(length, start + size):
                inside &= below(Affine.along(axis), start + size)
        moved = reindexed(without_unit_axes(new, sizes), shifted([-start for start in offset]))
        moved = moved if inside is TRUE else _masked(moved, inside)
        return moved if old.op == "undefined" else inside.select(moved, old)

    def number(self, term: Term, is_signed: bool = True) -> Dim:
        found = _from_sizes(term) if term.type == "i1" else None
        return super().number(term, is_signed) if found is None else found

    def forbid(self, failing: Term, sizes: Dims, fault: type[Fault], message: Message) -> None:
        """A formula reads only inside its buffers, so the kernel goes on, and only notes this."""
        if (number := _from_sizes(failing)) is not None:
            self.require([-number], *message, unless=[-size for size in sizes], fault=fault)
        else:
            nowhere = Buffer("i1", 0, self.op, in_registers=True)
            term = without_unit_axes(failing, sizes)
            self.block.append(Report(nowhere, None, sizes, Affine(), term, self.op, message))
