"""Keeps a kernel's tiles in registers.

Each tile that one block holds gets a second buffer, which is in registers, and every load that
reads just that block reads it there. Pruning then drops the tile in memory unless it is still read.
"""

from dataclasses import replace
from math import prod

from tiledialect.backend.kernels.pruning import prune
from tiledialect.backend.kernels.statements import (
    Branch,
    Carried,
    Function,
    Loop,
    Merged,
    Read,
    Report,
    Statement,
    Write,
    walk,
)
from tiledialect.backend.kernels.terms import Buffer, Term, load, make, nodes
from tiledialect.backend.triton.blocks import Blocks, block_of, is_small
from tiledialect.backend.triton.kernels import all_kernels, is_allocation
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, Dims
from tiledialect.symbolic.products import matching_axes, product


def axes_read(place: Affine, shape: Dims, blocks: Blocks) -> dict[int, list[int]] | None:
    """Returns, for each long axis of a stored block, the axes of a load that run along it.

    None unless the load reads the block as it is, but for transposes and reshapes.
    """
    strides = {axis: stride for axis, stride in place.terms if blocks.sizes[axis] != 1}
    if place.constant != 0 or any(map(blocks.is_looped, strides)):
        return None
    own = {stride: axis for axis, stride in Affine.dense(shape).terms}
    found = {own[stride]: [axis] for axis, stride in strides.items() if stride in own}
    if len(found) == len(own) == len(strides):
        if all(blocks.lanes[axis] == block_of(shape[i]) for i, (axis,) in found.items()):
            return found
    order: list[int] = []
    inner: Dim = 1
    while following := [a for a, stride in strides.items() if stride == inner and a not in order]:
        order.insert(0, following[0])
        inner = product((inner, blocks.sizes[following[0]]))
    if len(order) < len(strides) or inner != product(shape):
        return None
    found = {}
    for old, new in matching_axes(shape, tuple([blocks.sizes[axis] for axis in order])):
        axes = [order[position] for position in new]
        # Padding may only lie at the end of a group, where it stays in a reshape.
        sizes = [*[shape[i] for i in old[1:]], *[blocks.sizes[axis] for axis in axes[1:]]]
        lanes = prod(block_of(shape[i]) for i in old), prod(blocks.lanes[axis] for axis in axes)
        if not old or any(size != block_of(size) for size in sizes) or lanes[0] != lanes[1]:
            return None
        found |= {old[0]: axes} | {axis: [] for axis in old[1:]}
    return found


class _Promotion:
    """Moves the buffers of one kernel into registers."""

    def __init__(self, statements: list[Statement]) -> None:
        self._twins: dict[Buffer, Buffer] = {}
        self._updated = {each.old for each in walk(statements) if isinstance(each, Write)}

    def _twin(self, buffer: Buffer) -> Buffer:
        self._twins[buffer] = replace(buffer, in_registers=True)
        return self._twins[buffer]

    def _may_carry(self, buffer: Buffer) -> bool:
        is_block = buffer.shape is not None and is_small(buffer.shape, is_tile=True)
        return is_block and not buffer.parts and buffer not in self._updated

    def _redirected(self, root: Term, blocks: Blocks) -> Term:
        new: dict[Term, Term] = {}
        for term in nodes(root):
            operands, detail = tuple([new[each] for each in term.operands]), term.detail
            twin = self._twins.get(detail[0]) if term.op == "load" else None
            if twin is not None and all(each.type == "i1" for each in operands):
                if axes_read(term.affine, twin.shape or (), blocks) is not None:
                    operands, detail = (), (twin, term.affine)
            new[term] = make(term.op, term.type, operands, detail)
        return new[root]

    def _copy(self, target: Buffer, source: Buffer, statement: Statement) -> Write:
        shape = target.shape or ()
        assert not isinstance(statement, Read)
        place = Affine.dense(shape)
        return Write(target, None, shape, place, load(source, place), statement.op)

    def _loaded(
        self, source: Buffer, like: Buffer, block: list[Statement], by: Statement
    ) -> Buffer:
        """Returns a buffer's elements in registers, in the shape of another buffer."""
        block.append(write := self._copy(replace(like, in_registers=True), source, by))
        write.term = self._redirected(write.term, Blocks(write, is_tile=True))
        return write.target

    def _write(self, write: Write, is_tile: bool, may_keep: bool) -> list[Statement]:
        blocks, target = Blocks(write, is_tile), write.target
        write.term = self._redirected(write.term, blocks)
        is_whole = write.old is None and target.shape == write.sizes and not is_allocation(write)
        if not (may_keep and is_whole and blocks.is_one_block) or isinstance(write, Report):
            return [write]
        write.target = self._twin(target)
        return [write, self._copy(target, write.target, write)]

    def _loop(self, loop: Loop, may_keep: bool) -> list[Statement]:
        before, after, first = list[Statement](), list[Statement](), list[Statement]()
        may_keep = may_keep and not loop.is_shared
        kept = [each for each in loop.carried if may_keep and self._may_carry(each.argument)]
        inits = [self._loaded(each.init, each.argument, before, loop) for each in kept]
        for each in kept:
            first.append(self._copy(each.argument, self._twin(each.argument), loop))
        loop.body[:] = [*first, *self.promoted(loop.body, is_tile=True)]
        for each, init in zip(kept, inits, strict=True):
            yielded = self._loaded(each.yielded, each.argument, loop.body, loop)
            after.append(self._copy(each.result, result := self._twin(each.result), loop))
            carried = Carried(init, self._twins[each.argument], yielded, result)
            loop.carried[loop.carried.index(each)] = carried
        return [*before, loop, *after]

    def _branch(self, branch: Branch) -> list[Statement]:
        after: list[Statement] = []
        for side in branch.sides:
            side[:] = self.promoted(side, is_tile=True)
        for position, (result, yields) in enumerate(branch.merged):
            if self._may_carry(result):
                sides = zip(yields, branch.sides, strict=True)
                yields = tuple([self._loaded(each, result, side, branch) for each, side in sides])
                branch.merged[position] = Merged(twin := self._twin(result), yields)
                after.append(self._copy(result, twin, branch))
        return [branch, *after]

    def promoted(
        self, block: list[Statement], is_tile: bool, may_keep: bool = True
    ) -> list[Statement]:
        new: list[Statement] = []
        for statement in block:
            if isinstance(statement, Write):
                new += self._write(statement, is_tile, may_keep)
            elif isinstance(statement, Loop):
                new += self._loop(statement, may_keep)
            elif isinstance(statement, Branch):
                new += self._branch(statement)
            else:
                if isinstance(statement, Read) and statement.buffer.shape == ():
                    statement.buffer = self._twins.get(statement.buffer, statement.buffer)
                new.append(statement)
        return new


def keep_in_registers(function: Function) -> None:
    prune(function)
    for block, (statements, has_registers) in all_kernels(function.body):
        first = block.index(statements[0])
        new = _Promotion(statements).promoted(statements, is_tile=False, may_keep=has_registers)
        block[first : first + len(statements)] = new
    prune(function)
