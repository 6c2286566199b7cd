"""Shape rules, as pure functions. Verifiers, `--infer-shapes` and the interpreter share them.

A shape is a sequence of sizes. None stands for an unknown size, and in place of the whole sequence
for an unknown rank. A rule raises ShapeError where no choice of the unknowns would fit.
"""

from collections.abc import Sequence
from math import prod
from typing import TypeAlias

from tiledialect.symbolic.expr import format_dims

Size: TypeAlias = int | None
PartialShape: TypeAlias = tuple[Size, ...] | None
ShapeLike: TypeAlias = Sequence[Size] | None


class ShapeError(ValueError):
    """Shapes that do not fit an op."""


def describe(shape: ShapeLike) -> str:
    return "*" if shape is None else format_dims(shape)


def _all_of(shapes: Sequence[ShapeLike]) -> str:
    return " and ".join(map(describe, shapes))


def _agreed(sizes: Sequence[Size], problem: str, shapes: Sequence[ShapeLike]) -> Size:
    known = {size for size in sizes if size is not None}
    if len(known) > 1:
        raise ShapeError(problem.format(_all_of(shapes)))
    return known.pop() if known else None


def normalize_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """Negative axes count from the end."""
    for axis in axes:
        if not -rank <= axis < rank:
            raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    normalized = tuple(axis % rank for axis in axes)
    if len(set(normalized)) < len(normalized):
        raise ShapeError(f"{list(axes)} names an axis twice")
    return normalized


def same(*shapes: ShapeLike) -> PartialShape:
    """All that is known of a tensor that has each of the shapes."""
    ranked = [tuple(shape) for shape in shapes if shape is not None]
    if len(set(ranked)) <= 1:
        return ranked[0] if ranked else None
    _agreed([len(shape) for shape in ranked], "shapes {} differ in rank", shapes)
    return tuple(_agreed(axis, "shapes {} differ", shapes) for axis in zip(*ranked, strict=True))


def elementwise(*shapes: ShapeLike) -> PartialShape:
    """Broadcasts as numpy does."""
    ranked = [shape for shape in shapes if shape is not None]
    result: list[Size] = []
    for axis in range(-max(map(len, ranked), default=0), 0):
        sizes = [shape[axis] for shape in ranked if len(shape) >= -axis and shape[axis] != 1]
        result.append(_agreed(sizes, "shapes {} do not broadcast", shapes) if sizes else 1)
    return tuple(result) if len(ranked) == len(shapes) else None


def broadcast(shape: ShapeLike, target: Sequence[Size]) -> PartialShape:
    """Stretches `shape` to `target`, as `numpy.broadcast_to` does."""
    if any(size is not None and size < 0 for size in target):
        raise ShapeError(f"the target shape {describe(target)} has a negative size")
    own = [None if size == 1 else size for size in shape or ()]
    try:
        return same([None] * (len(target) - len(own)) + own, target)
    except ShapeError:
        raise ShapeError(f"{describe(shape)} does not broadcast to {describe(target)}") from None


def addr(x: ShapeLike, u: ShapeLike, v: ShapeLike) -> PartialShape:
    """Of `x + outer(u, v)`. It is unranked while `u` or `v` is."""
    for name, vector in (("u", u), ("v", v)):
        if vector is not None and len(vector) != 1:
            raise ShapeError(f"{name} must have rank 1, but its shape is {describe(vector)}")
    if x is not None and len(x) not in (1, 2):
        raise ShapeError(f"x must have rank 1 or 2, but its shape is {describe(x)}")
    result = broadcast(x, [u[0] if u else None, v[0] if v else None])
    return None if u is None or v is None else result


def reduce(shape: ShapeLike, axes: Sequence[int], keepdims: bool = False) -> PartialShape:
    if shape is None:
        return None
    reduced = normalize_axes(axes, len(shape))
    if keepdims:
        return tuple(1 if axis in reduced else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in reduced)


def transpose(shape: ShapeLike, perm: Sequence[int]) -> PartialShape:
    sizes = [None] * len(perm) if shape is None else shape
    if len(perm) != len(sizes):
        raise ShapeError(f"perm {list(perm)} does not list each axis of {describe(shape)}")
    return tuple(sizes[axis] for axis in normalize_axes(perm, len(sizes)))


def concat(shapes: Sequence[ShapeLike], axis: int) -> PartialShape:
    if not shapes:
        raise ShapeError("there is nothing to concatenate")
    ranked = [shape for shape in shapes if shape is not None]
    rank = _agreed([len(shape) for shape in ranked], "shapes {} differ in rank", shapes)
    if rank is None:
        return None
    (axis,) = normalize_axes([axis], rank)
    lengths = [size for shape in ranked if (size := shape[axis]) is not None]
    total = sum(lengths) if len(lengths) == len(shapes) else None
    problem = f"shapes {{}} differ on an axis other than {axis}"
    return tuple(
        total if position == axis else _agreed(sizes, problem, shapes)
        for position, sizes in enumerate(zip(*ranked, strict=True))
    )


def matmul(lhs: ShapeLike, rhs: ShapeLike) -> PartialShape:
    """As `numpy.matmul`: batch axes broadcast, and a vector loses its axis."""
    if any(shape is not None and not shape for shape in (lhs, rhs)):
        raise ShapeError(f"shapes {_all_of([lhs, rhs])} must have rank 1 or more")
    if lhs is None or rhs is None:
        return None
    _agreed([lhs[-1], rhs[-2:][0]], "shapes {} differ on the contracted axis", [lhs, rhs])
    try:
        batch = elementwise(lhs[:-2], rhs[:-2]) or ()
    except ShapeError:
        raise ShapeError(f"the batch axes of {_all_of([lhs, rhs])} do not broadcast") from None
    return (*batch, *lhs[-2:-1], *rhs[1:][-1:])


def reshape(source: ShapeLike, result: ShapeLike) -> PartialShape:
    """Fills in the one unknown axis of `result`, once the source is static."""
    if source is None or result is None:
        return same(result)
    have, want = (prod(size for size in shape if size is not None) for shape in (source, result))
    unknown = list(result).count(None)
    if None in source and have:
        fits = unknown or want % have == 0
    else:
        fits = have % want == 0 if unknown and want else have == want
    if not fits:
        raise ShapeError(f"shapes {_all_of([source, result])} differ in their number of elements")
    if None in source or not unknown:
        return tuple(result)
    if unknown > 1 or not want:
        raise ShapeError(
            f"{describe(result)} does not determine a reshape of {describe(source)}: "
            "only one axis may be `?`, and none beside it 0"
        )
    return tuple(have // want if size is None else size for size in result)


def view(source: ShapeLike, offset: Sequence[Size], result: ShapeLike) -> PartialShape:
    """An unknown axis of a view runs to the end of the source."""
    sizes = [None] * len(offset) if result is None else result
    lengths = [None] * len(offset) if source is None else source
    if not len(lengths) == len(sizes) == len(offset):
        raise ShapeError(
            f"source {describe(source)}, result {describe(result)} and an offset "
            f"of {len(offset)} entries differ in rank"
        )
    return tuple(
        size if size is not None or length is None or start is None else max(length - start, 0)
        for length, start, size in zip(lengths, offset, sizes, strict=True)
    )
