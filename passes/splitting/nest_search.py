"""Finds the nests that can share one loop, with far fewer plans than nests."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from heapq import heappop, heappush
from itertools import islice

from xdsl.ir import Operation

from tiledialect.limits import MAX_REFUSED_NESTS


def in_order(start: Operation, ops: Iterable[Operation]) -> list[Operation]:
    """Ops of the block of `start`, in program order. Looks no further than the farthest."""
    missing, before, after = set(ops), [], []
    back: Operation | None = start.prev_op
    ahead: Operation | None = start
    while missing and (back or ahead):
        if back in missing:
            missing.remove(back)
            before.append(back)
        if ahead in missing:
            missing.remove(ahead)
            after.append(ahead)
        back, ahead = back and back.prev_op, ahead and ahead.next_op
    return before[::-1] + after


def connected(
    members: Iterable[Operation],
    neighbours: Callable[[Operation], Iterable[Operation]],
    positions: Mapping[Operation, int],
    refused: Iterable[Operation],
) -> Iterator[Operation]:
    """The ops with a position, each the earliest that touches the members or those before it."""
    new = list(members)
    seen, frontier = {*new, *refused}, list[tuple[int, Operation]]()
    while True:
        for other in (other for op in new for other in neighbours(op)):
            if other in positions and other not in seen:
                seen.add(other)
                heappush(frontier, (positions[other], other))
        if not frontier:
            return
        new = [heappop(frontier)[1]]
        yield new[0]


def take_in_batches(
    candidates: Callable[[set[Operation]], Iterable[Operation]],
    take: Callable[[list[Operation]], bool],
) -> None:
    """Offers `take` a batch twice as long after each success, and half as long after a refusal.

    A plan costs as much as all its nests, so one plan for each would be quadratic. `candidates`
    gives those that are left, less the ones that were refused on their own.
    """
    refused, size = set[Operation](), 1
    while len(refused) < MAX_REFUSED_NESTS and (batch := list(islice(candidates(refused), size))):
        if take(batch):
            size = 2 * len(batch)
        elif len(batch) > 1:
            size = len(batch) // 2
        else:
            refused.update(batch)
            size = 1
