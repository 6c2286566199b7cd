"""Hands values from one iteration to the next, and out of a branch, in buffers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from tiledialect.backend.kernels.sizes import Counter
from tiledialect.backend.kernels.statements import Branch, Carried, Loop, Merged
from tiledialect.backend.kernels.terms import TRUE, Buffer, Part, Term, index, load
from tiledialect.backend.kernels.translation.builder import Builder
from tiledialect.backend.kernels.translation.values import Value, identity
from tiledialect.runtime.faults import Fault
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.expr import Dim, bounds
from tiledialect.symbolic.products import product

# Where a carried tile lies in a larger tensor. Without any part, it has a buffer of its own.
Home: TypeAlias = tuple[Part, ...]


class Parts(NamedTuple):
    """What goes into buffers beside the elements."""

    sizes: frozenset[int]
    valid: frozenset[int]
    has_mask: bool

    @staticmethod
    def of(value: Value, *others: Value) -> "Parts":
        every, axes = (value, *others), range(len(value.shape))
        if any(len(each.shape) != len(axes) for each in others):
            raise Fault("the back end cannot compile a tensor whose rank depends on the run")
        return Parts(
            frozenset(i for i in axes if any(each.shape[i] != value.shape[i] for each in others)),
            frozenset(i for i in axes if any(each.valid[i] != each.shape[i] for each in every)),
            any(each.mask is not TRUE for each in every),
        )

    def union(self, other: "Parts") -> "Parts":
        return Parts(
            self.sizes | other.sizes, self.valid | other.valid, self.has_mask or other.has_mask
        )

    def packed(self, builder: Builder, value: Value, data: Buffer | None = None) -> list[Buffer]:
        """`data` is a buffer that has the elements already."""
        numbers = [value.shape[i] for i in sorted(self.sizes)]
        numbers += [value.valid[i] for i in sorted(self.valid)]
        return [
            data or builder.buffer(value.data, value.shape),
            *([builder.buffer(value.defined, value.shape)] if self.has_mask else []),
            *[builder.buffer(index(number), ()) for number in numbers],
        ]

    def unpacked(
        self, builder: Builder, like: Value, home: Home = ()
    ) -> tuple[list[Buffer], Value]:
        """New buffers, and the value that they hold."""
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
        if home:
            tensors[0] = Buffer(types[0], home[-1].lender.count, builder.op, parts=home)
            data = load(tensors[0], home[-1].place)
        value = Value(shape, data, valid, mask[0] if mask else TRUE, is_exact=self.has_mask)
        return [*tensors, *numbers], value


def _at_home(builder: Builder, old: Term, new: Value) -> Buffer:
    """The larger tensor, with other elements in the tile `old`."""
    if new.data.op != "undefined":
        old = builder.updated(old, new.shape, identity(len(new.shape)), new.data, new.shape)
    buffer: Buffer = old.detail[0]
    return buffer


def _moved_home(builder: Builder, home: Home, init: Value) -> Buffer:
    part = home[-1]
    if init.data.op == "undefined":
        return part.lender
    return builder.written(part.lender, part.place, init.data, init.shape, home[:-1])


def repeated(
    builder: Builder,
    counters: list[Counter],
    inits: Sequence[Value],
    iteration: Callable[[Sequence[Value]], Sequence[Value]],
    finish: Callable[[Loop, Sequence[Sequence[Carried]]], None] = lambda loop, carried: None,
    homes: Sequence[Home] = (),
) -> list[Value]:
    """Appends a loop. Its body is translated again if more changes than its start suggests."""
    parts = list(map(Parts.of, inits))
    known = builder.carried_parts.get(builder.op, parts)
    if [
        p
        for p, init in zip(known, inits, strict=True)
        if max([-1, *p.sizes, *p.valid]) >= len(init.shape)
    ] == []:
        parts = list(map(Parts.union, parts, known))
    while True:
        loop = Loop(counters, [], [], builder.op)
        homes = [homes[i] if homes and not each.sizes else () for i, each in enumerate(parts)]
        with builder.nested(loop.body):
            arguments = [
                each.unpacked(builder, init, home)
                for each, init, home in zip(parts, inits, homes, strict=True)
            ]
            yielded = iteration([value for _, value in arguments])
            builder.op = loop.op
            needed = [
                each.union(Parts.of(value, new))
                for each, (_, value), new in zip(parts, arguments, yielded, strict=True)
            ]
            if needed == parts:
                yields = [
                    each.packed(builder, new, _at_home(builder, old.data, new) if home else None)
                    for each, new, (_, old), home in zip(
                        parts, yielded, arguments, homes, strict=True
                    )
                ]
                break
        parts = builder.carried_parts[loop.op] = needed
    firsts = [
        each.packed(builder, init, _moved_home(builder, home, init) if home else None)
        for each, init, home in zip(parts, inits, homes, strict=True)
    ]
    builder.block.append(loop)
    carried, results = [], []
    for i, init in enumerate(inits):
        buffers, result = parts[i].unpacked(builder, init, homes[i])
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
    changed = {i: Parts.of(*pair) for i, pair in enumerate(pairs) if pair[0] is not pair[1]}
    packed: list[list[Buffer]] = []
    for side, values in zip(branch.sides, yields, strict=True):
        with builder.nested(side):
            packed.append(
                [b for i, parts in changed.items() for b in parts.packed(builder, values[i])]
            )
    builder.block.append(branch)
    merged = {i: parts.unpacked(builder, yields[0][i]) for i, parts in changed.items()}
    buffers = [buffer for group, _ in merged.values() for buffer in group]
    branch.merged = list(map(Merged, buffers, zip(*packed, strict=True)))
    return [merged[i][1] if i in merged else value for i, value in enumerate(yields[0])]
