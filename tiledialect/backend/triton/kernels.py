"""Divides a function's statements into kernels, and the host's loops and checks around them."""

from collections.abc import Iterator
from typing import NamedTuple

from tiledialect.backend.kernels.statements import (
    Branch,
    Check,
    Loop,
    Read,
    Statement,
    Write,
    blocks_of,
    carried_by,
    defined_by,
    walk,
)
from tiledialect.backend.kernels.terms import Buffer
from tiledialect.backend.triton.blocks import Blocks, is_small


class Kernel(NamedTuple):
    """Holds an `scf.forall`, a write or a loop alone, or else a run of small statements."""

    statements: list[Statement]
    has_registers: bool
    """Whether what its own statements make, and not only their bodies, may stay in registers."""


def is_allocation(statement: Statement) -> bool:
    """Whether it only makes room for a tensor."""
    is_undefined = isinstance(statement, Write) and statement.term.op == "undefined"
    return is_undefined and not defined_by(statement)[0].in_registers


def _is_small(buffer: Buffer, is_tile: bool) -> bool:
    return is_small((buffer.count,) if buffer.shape is None else buffer.shape, is_tile)


def _is_one_program(statement: Loop | Branch) -> bool:
    """Whether nothing in it could keep more than one program busy."""
    for inner in walk([statement]):
        if isinstance(inner, Loop) and inner.is_shared:
            return False
        if isinstance(inner, Write) and not is_small(inner.sizes, is_tile=True):
            return False
        if isinstance(inner, Loop | Branch):
            # The host would have to make room for a tensor that grows.
            counts = {each.count for each in defined_by(inner)}
            if not all(each.count in counts or _is_small(each, True) for each in carried_by(inner)):
                return False
        if isinstance(inner, Branch) and not all(_is_small(b, True) for b in defined_by(inner)):
            return False
    return True


def _is_small_step(statement: Statement) -> bool:
    """Whether it may share a kernel of one program with its neighbours."""
    if isinstance(statement, Write):
        return (
            not is_allocation(statement)
            and (statement.old is None or _is_small(statement.old, is_tile=False))
            and Blocks(statement, is_tile=False).is_one_block
        )
    return (
        isinstance(statement, Loop)
        and all(_is_small(each, is_tile=True) for each in defined_by(statement))
        and _is_one_program(statement)
    )


def divided(block: list[Statement]) -> Iterator[Kernel | Statement]:
    """A statement that is in no kernel runs on the host."""
    run: list[Statement] = []
    for statement in block:
        if _is_small_step(statement):
            run.append(statement)
            continue
        if run:
            yield Kernel(run, has_registers=True)
            run = []
        if isinstance(statement, Read | Check | Branch) or is_allocation(statement):
            yield statement
        elif isinstance(statement, Write) or statement.is_shared or _is_one_program(statement):
            yield Kernel([statement], has_registers=False)
        else:
            yield statement
    if run:
        yield Kernel(run, has_registers=True)


def all_kernels(block: list[Statement]) -> Iterator[tuple[list[Statement], Kernel]]:
    """Yields each kernel with the block that it lies in."""
    for item in list(divided(block)):
        if isinstance(item, Kernel):
            yield block, item
        else:
            for inner in blocks_of(item):
                yield from all_kernels(inner)
