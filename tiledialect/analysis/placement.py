"""Gives addresses to buffers, so that those that are alive together lie apart."""

from collections.abc import Sequence
from random import Random

from tiledialect.analysis.liveness import Lifetime, stretches

# The search for a better order ends after placing so many buffers in all.
_EFFORT = 20_000


def lowest_gaps(
    order: Sequence[int], sizes: Sequence[int], meets: dict[int, list[int]]
) -> dict[int, int]:
    """Puts each buffer, in this order, into the lowest gap among the buffers that it meets."""
    offsets: dict[int, int] = {}
    for each in order:
        offset = 0
        for start, size in sorted([(offsets[i], sizes[i]) for i in meets[each] if i in offsets]):
            if start >= offset + sizes[each]:
                break
            offset = max(offset, start + size)
        offsets[each] = offset
    return offsets


def place(sizes: Sequence[int], lifetimes: Sequence[Lifetime], effort: int = _EFFORT) -> list[int]:
    """Searches for an order in which to give each buffer its lowest gap. Some order is optimal.

    It tries the orders by size, by lifetime and by beginning. While buffers end above the most
    bytes that are alive at once, one of them moves forward in the order.

    Offsets are sums of sizes, so they are as aligned as the sizes are.
    """
    meets: dict[int, list[int]] = {each: [] for each in range(len(sizes))}
    groups, least, placed = stretches(lifetimes), 0, dict[int, int]()
    for stretch in groups:
        alive: list[int] = []
        for each in stretch:
            alive = [i for i in alive if lifetimes[i].last >= lifetimes[each].first]
            meets[each] += alive
            for other in alive:
                meets[other].append(each)
            alive.append(each)
            least = max(least, sum([sizes[i] for i in alive]))

    def length(each: int) -> int:
        return lifetimes[each].last - lifetimes[each].first

    def tried(order: list[int]) -> tuple[tuple[int, int], list[int], dict[int, int]]:
        offsets = lowest_gaps(order, sizes, meets)
        excess = [max(offsets[each] + sizes[each] - least, 0) for each in order]
        return (max(excess), sum(excess)), order, offsets

    for stretch in groups:
        best, random = tried(sorted(stretch, key=lambda i: (-sizes[i], -length(i)))), Random(0)
        for order in (sorted(stretch, key=lambda i: (-length(i), -sizes[i])), stretch):
            best = min(best, tried(order), key=lambda each: each[0]) if best[0][0] else best
        last = best
        for _ in range(effort // len(stretch)):
            if not best[0][0]:
                break
            order = list(last[1])
            moved = random.choice([i for i in order if last[2][i] + sizes[i] > least])
            moved = random.choice([moved, random.choice(meets[moved])])
            order.remove(moved)
            order.insert(random.randrange(last[1].index(moved) + 1), moved)
            if (found := tried(order))[0][1] <= last[0][1] or random.random() < 0.05:
                last, best = found, min(best, found, key=lambda each: each[0])
        placed |= best[2]
        least += best[0][0]
    return [placed[each] for each in range(len(sizes))]
