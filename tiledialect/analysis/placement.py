"""Gives addresses to buffers, so that those that are alive together lie apart."""

from collections.abc import Sequence

import numpy as np

from tiledialect.analysis.liveness import Lifetime


def place(sizes: Sequence[int], lifetimes: Sequence[Lifetime]) -> list[int]:
    """The largest comes first, and each takes the lowest gap that holds it.

    Offsets are sums of sizes, so they are as aligned as the sizes are.
    """
    order = sorted(range(len(sizes)), key=lambda each: -sizes[each])
    firsts = np.array([lifetimes[each].first for each in order])
    lasts = np.array([lifetimes[each].last for each in order])
    offsets = [0] * len(sizes)
    for rank, each in enumerate(order):
        meets = (firsts[:rank] <= lasts[rank]) & (lasts[:rank] >= firsts[rank])
        taken = sorted((offsets[order[i]], sizes[order[i]]) for i in np.flatnonzero(meets))
        for start, size in taken:
            if start >= offsets[each] + sizes[each]:
                break
            offsets[each] = max(offsets[each], start + size)
    return offsets
