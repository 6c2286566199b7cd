"""Hands values from one iteration to the next, and out of a branch, in buffers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from tiledialect.backend.kernels.sizes import Counter
from tiledialect.backend.kernels.statements import Branch, Carried, Loop, Merged
from tiledialect.backend.kernels.terms import TRUE, Buffer, Part, index, load
from tiledialect.backend.kernels.translation.builder import Builder
from tiledialect.backend.kernels.translation.values import Value, identity
from tiledialect.runtime.faults import Fault
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, bounds
from tiledialect.symbolic.products import product

# Where a carried tile lies in a larger tensor. Without any part, it has a buffer of its own.
Placement: TypeAlias = tuple[Part, ...]


class Varying(NamedTuple):
    """The sizes, valid entries and mask of a value that may change, and so need buffers too."""

    sizes: frozenset[int]
    valid: frozenset[int]
    has_mask: bool

    @staticmethod
    def of(value: Value, *others: Value) -> "Varying":
        every, axes = (value, *others), range(len(value.shape))
        if any(len(each.shape) != len(axes) for each in others):
            raise Fault("the back end cannot compile a tensor whose rank depends on the run")
        return Varying(
            frozenset(i for i in axes if any(each.shape[i] != value.shape[i] for each in others)),
            frozenset(i for i in axes if any(each.valid[i] != each.shape[i] for each in every)),
            any(each.mask is not TRUE for each in every),
        )

    def union(self, other: "Varying") -> "Varying":
        return Varying(
            self.sizes | other.sizes, self.valid | other.valid, self.has_mask or other.has_mask
        )

    def packed(self, builder: Builder, value: Value, data: Buffer | None = None) -> list[Buffer]:
        """Stores the value. `data` is a buffer that has its elements already."""
        numbers = [value.shape[i] for i in sorted(self.sizes)]
        numbers += [value.valid[i] for i in sorted(self.valid)]
        return [
            data or builder.buffer(value.data, value.shape),
            *([builder.buffer(value.defined, value.shape)] if self.has_mask else []),
            *[builder.buffer(index(number), ()) for number in numbers],
        ]

    def unpacked(
        self, builder: Builder, like: Value, placement: Placement = ()
    ) -> tuple[list[Buffer], Value]:
        """Returns new buffers, and the value that they hold."""
        numbers = [Buffer("i64", 1, builder.op, shape=()) for _ in (*self.sizes, *self.valid)]
        given = iter(numbers)
        shape = tuple(
            builder.read(next(given), 0) if i in self.sizes else n for i, n in enumerate(like.shape)
        )
        valid = tuple(
            builder.read(next(given), 0, bounds(n)[1]) if i in self.valid else n
            for i, n in enumerate(shape)
        )
        types = [like.data.type, "i1"] if self.has_mask else [like.data.type]
        tensors = [Buffer(type, product(shape), builder.op, shape=shape) for type in types]
        data, *mask = (load(buffer, Affine.dense(shape)) for buffer in tensors)
        if placement:
            tensors[0] = Buffer(
                types[0], placement[-1].enclosing.count, builder.op, parts=placement
            )
            data = load(tensors[0], placement[-1].place)
        value = Value(shape, data, valid, mask[0] if mask else TRUE, is_exact=self.has_mask)
        return [*tensors, *numbers], value


def _at_start(
    builder: Builder, varying: Varying, placement: Placement, init: Value
) -> list[Buffer]:
    """Returns the buffers that a loop starts from. A placed tile is first moved into its place."""
    data = placement[-1].enclosing if placement else None
    if data is not None and init.data.op != "undefined":
        data = builder.written(data, placement[-1].place, init.data, init.shape, placement[:-1])
    return varying.packed(builder, init, data)


def _at_end(
    builder: Builder, varying: Varying, placement: Placement, old: Value, new: Value
) -> list[Buffer]:
    """Returns the buffers that an iteration yields. A placed tile is updated where it lies."""
    tile = old.data
    if placement and new.data.op != "undefined":
        tile = builder.updated(tile, new.shape, identity(len(new.shape)), new.data, new.shape)
    return varying.packed(builder, new, tile.detail[0] if placement else None)


def repeated(
    builder: Builder,
    counters: list[Counter],
    inits: Sequence[Value],
    iteration: Callable[[Sequence[Value]], Sequence[Value]],
    finish: Callable[[Loop, Sequence[Sequence[Carried]]], None] = lambda loop, carried: None,
    placements: Sequence[Placement] = (),
) -> list[Value]:
    """Appends a loop. Its body is translated again if more changes than its start suggests."""
    varying = list(map(Varying.of, inits))
    known = builder.varying.get(builder.op, varying)
    # A function that is called with other ranks has other axes.
    ranks = [len(init.shape) for init in inits]
    if all(
        axis < n for each, n in zip(known, ranks, strict=True) for axis in each.sizes | each.valid
    ):
        varying = list(map(Varying.union, varying, known))
    while True:
        loop = Loop(counters, [], [], builder.op)
        placements = [
            placements[i] if placements and not each.sizes else () for i, each in enumerate(varying)
        ]
        with builder.nested(loop.body):
            arguments = [
                each.unpacked(builder, init, placement)
                for each, init, placement in zip(varying, inits, placements, strict=True)
            ]
            seen = [value for _, value in arguments]
            yielded = iteration(seen)
            builder.op = loop.op
            needed = list(map(Varying.union, varying, map(Varying.of, seen, yielded)))
            if needed == varying:
                yields = list(map(partial(_at_end, builder), varying, placements, seen, yielded))
                break
        varying = builder.varying[loop.op] = needed
    firsts = list(map(partial(_at_start, builder), varying, placements, inits))
    builder.block.append(loop)
    carried, results = [], []
    for i, init in enumerate(inits):
        buffers, result = varying[i].unpacked(builder, init, placements[i])
        carried.append(list(map(Carried, firsts[i], arguments[i][0], yields[i], buffers)))
        results.append(result)
    loop.carried = [each for group in carried for each in group]
    finish(loop, carried)
    return results


def either(
    builder: Builder, condition: Dim, *translations: Callable[[], Sequence[Value]]
) -> list[Value]:
    """Appends a branch, whose first side runs unless the condition is 0."""
    if isinstance(condition, int):
        return list(translations[not condition]())
    branch, yields = Branch(condition, [[], []], [], builder.op), []
    for side, translate in zip(branch.sides, translations, strict=True):
        with builder.nested(side):
            yields.append(translate())
    pairs = list(zip(*yields, strict=True))
    changed = {i: Varying.of(*pair) for i, pair in enumerate(pairs) if pair[0] is not pair[1]}
    packed: list[list[Buffer]] = []
    for side, values in zip(branch.sides, yields, strict=True):
        with builder.nested(side):
            packed.append(
                [b for i, each in changed.items() for b in each.packed(builder, values[i])]
            )
    builder.block.append(branch)
    merged = {i: each.unpacked(builder, yields[0][i]) for i, each in changed.items()}
    buffers = [buffer for group, _ in merged.values() for buffer in group]
    branch.merged = list(map(Merged, buffers, zip(*packed, strict=True)))
    return [merged[i][1] if i in merged else value for i, value in enumerate(yields[0])]
