"""The loops of an op that computes, and which box of each tensor a box of the loops touches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, Dims, clip, linear, maximum, minimum

# A `whole` loop cannot be cut. A `reducing` one only if the op can continue from an accumulator.
LoopKind: TypeAlias = Literal["parallel", "reducing", "whole"]


class Index(Affine[int]):
    """The index along one axis of an op's tensor. Its factors are positive, and it has no divisor.

    A convolution of stride 2 reads its image at `Index(((row, 2), (tap, 1)))`.
    """

    __slots__ = ()

    @staticmethod
    def along(loop: int) -> Index:
        return Index(((loop, 1),))

    def start(self, offsets: Sequence[Dim]) -> Dim:
        """Returns where the part begins that a tile of the op is given. Its index starts there."""
        return linear(
            [(offsets[loop], factor) for loop, factor in self.terms], min(self.constant, 0)
        )

    def length(self, sizes: Sequence[Dim]) -> Dim:
        """Returns the length of that part."""
        if (loop := self.loop) is not None:
            return sizes[loop]
        reach = [(sizes[loop] - 1, factor) for loop, factor in self.terms]
        return linear(reach, max(self.constant, 0) + 1)


# The index along each axis of a tensor. None stands for an axis that any iteration may read all of.
Access: TypeAlias = tuple[Index | None, ...]


def along(*loops: int | None) -> Access:
    return tuple([None if loop is None else Index.along(loop) for loop in loops])


class IterationSpace(NamedTuple):
    """A matmul is `IterationSpace(kinds, (along(0, 2), along(2, 1)), (along(0, 1),))`."""

    kinds: tuple[LoopKind, ...]
    operands: tuple[Access, ...]
    """A scalar has no axes."""
    results: tuple[Access, ...]
    unread: frozenset[int] = frozenset()
    """These operands matter only by their shape."""
    destinations: tuple[int, ...] = ()
    """Each result starts from the operand at this position, if the op has such operands."""
    only_moves: bool = False
    """Whether it does no arithmetic, so that a tile may be made again where it is used."""
    resumes_at: int | None = None
    """If it has one result and no destination: the position of an optional last operand, by which
    a tile continues from the one before. That total has f32 in place of a narrower float."""

    def sizes(self, shapes: Sequence[Dims]) -> Dims:
        """Returns each loop's length, from the shapes of the operands and then the results."""
        found: dict[int, Dim] = {}
        for access, shape in zip(self.operands + self.results, shapes, strict=True):
            for index, size in zip(access, shape, strict=True):
                if index is not None and (loop := index.loop) is not None:
                    if loop not in found or (
                        isinstance(size, int) and not isinstance(found[loop], int)
                    ):
                        found[loop] = size
        return tuple([found[loop] for loop in range(len(self.kinds))])

    def valid(
        self, valids: Sequence[Dims], shapes: Sequence[Dims], results: Sequence[Dims]
    ) -> list[Dims]:
        """The results are valid as far as each parallel loop reads only valid elements.

        A reducing loop reads all of its axis, and what it makes of padding is undefined.
        """
        sizes, ends = self.sizes([*shapes, *results]), dict[int, list[Dim]]()
        for position, access in enumerate(self.operands):
            for index, entry, size in zip(access, valids[position], shapes[position], strict=True):
                if index is None or entry == size or position in self.unread:
                    continue
                moving = [term for term in index.terms if self.kinds[term[0]] == "parallel"]
                if len(moving) == 1:
                    loop, factor = moving[0]
                    halo = index.length([1 if i == loop else n for i, n in enumerate(sizes)])
                    iterations = (
                        entry if index.loop == loop else clip((entry - halo) // factor + 1, 0, None)
                    )
                    ends.setdefault(loop, []).extend(
                        [iterations] if index.loop == loop else [iterations, sizes[loop]]
                    )
        return [
            tuple(
                minimum(*ends[index.loop]) if index is not None and index.loop in ends else size
                for index, size in zip(access, shape, strict=True)
            )
            for access, shape in zip(self.results, results, strict=True)
        ]


def part_of(
    access: Access, shape: Dims, cut: dict[int, tuple[Dim, Dim]], sizes: Dims
) -> tuple[Dims, Dims]:
    """Returns the offset and size of what a tile touches. `cut` has those of each cut loop."""
    offsets = [cut[loop][0] if loop in cut else 0 for loop in range(len(sizes))]
    lengths = [cut[loop][1] if loop in cut else size for loop, size in enumerate(sizes)]
    spans: list[tuple[Dim, Dim]] = []
    for index, size in zip(access, shape, strict=True):
        if index is None or not any(loop in cut for loop, _ in index.terms):
            spans.append((0, size))
        elif index.clipped:
            start = index.start(offsets)
            first, end = maximum(start, 0), minimum(start + index.length(lengths), size)
            spans.append((first, maximum(end - first, 0)))
        else:
            spans.append((index.start(offsets), index.length(lengths)))
    return tuple([start for start, _ in spans]), tuple([length for _, length in spans])
