"""Lets the assembles into one tensor change their order, where their tiles do not overlap."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

from xdsl.ir import Operation

from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import ancestor_in
from tiledialect.geometry import Box
from tiledialect.geometry.index import BoxIndex
from tiledialect.ops import AssembleOp
from tiledialect.symbolic.bases import bases_and_constants
from tiledialect.tensors import static_shape


def _lie_apart(chain: Sequence[AssembleOp], valids: ValidShapes) -> bool:
    places = [bases_and_constants(valids.offset(op)) for op in chain]
    shapes = [static_shape(op.operands[0]) for op in chain]
    if len({base for base, _ in places}) > 1 or None in shapes:
        return False
    boxes = [Box(offset, shape or ()) for (_, offset), shape in zip(places, shapes, strict=True)]
    index = BoxIndex(boxes)
    return all(len(index.overlapping(box)) <= 1 for box in boxes)


def _unordered_chains(ops: Sequence[Operation], valids: ValidShapes) -> Iterator[list[AssembleOp]]:
    """Yields the chains of assembles whose result none of these ops reads."""
    inside = set(ops)
    for last in (op for op in ops if isinstance(op, AssembleOp)):
        if inside.isdisjoint(ancestor_in(last.parent, use.operation) for use in last.result.uses):
            chain = [last]
            while isinstance(op := chain[-1].destination.owner, AssembleOp) and op in inside:
                if not op.result.has_one_use():
                    break
                chain.append(op)
            if chain[1:] and _lie_apart(chain, valids):
                yield chain[::-1]


@contextmanager
def assembles_in_any_order(ops: Sequence[Operation], valids: ValidShapes) -> Iterator[None]:
    """Meanwhile, all assembles of such a chain name its first destination.

    Afterwards they form a chain again, in the order in which they then stand.
    """
    chains = list(_unordered_chains(ops, valids))
    for first, *others in chains:
        for op in others:
            op.operands[1] = first.destination
    yield
    block = ops[0].parent
    assert block is not None
    positions = {op: position for position, op in enumerate(block.ops)} if chains else {}
    for chain in chains:
        ordered, uses = sorted(chain, key=positions.__getitem__), list(chain[-1].result.uses)
        for use in uses:
            use.operation.operands[use.index] = ordered[-1].result
        for earlier, op in pairwise(ordered):
            op.operands[1] = earlier.result
