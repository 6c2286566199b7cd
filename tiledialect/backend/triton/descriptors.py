"""Describes a load as a box of a strided view, so that the copy engine of Hopper can make it."""

from collections.abc import Sequence
from typing import NamedTuple

from tiledialect.backend.triton.integers import upper_bound
from tiledialect.backend.triton.values import Frame
from tiledialect.limits import MAX_GPU_AXIS
from tiledialect.symbolic.affine import Affine
from tiledialect.symbolic.bases import divisor_of
from tiledialect.symbolic.expr import Clip, Dim, Dims, Sum, leaves
from tiledialect.symbolic.products import factors_of, product, ratio
from tiledialect.target.gpu import ALIGNMENT

# The hardware limits a view's rank, a box's sides and the strides.
_MOST_AXES, _LONGEST_SIDE = 5, 256
_LARGEST_STRIDE = 2**40


class View(NamedTuple):
    """Describes the tensor behind a descriptor, by numbers that the host knows."""

    shape: Dims
    strides: Dims
    block: tuple[int, ...]
    offset: Dim


class Box(NamedTuple):
    view: View
    position: Dims
    axes: tuple[int, int]
    """These axes of the write run along the last two of the view."""


def _moves(frame: Frame, base: Dim, scale: Dim = 1) -> list[tuple[Dim, Dim]]:
    """Splits an offset into products of a stride and a position that the kernel knows, or 1."""
    if isinstance(base, Sum):
        terms = zip(base.operands, base.coefficients, strict=True)
        found = [m for each, n in terms for m in _moves(frame, each, product((scale, n)))]
        return [*found, (1, product((scale, base.constant)))]
    number, factors = factors_of([base])
    local = [each for each in factors if not frame.integers.is_on_host(each)]
    stride = product((scale, number, *[each for each in factors if each not in local]))
    if len(local) == 1 and isinstance(local[0], Sum):
        return _moves(frame, local[0], stride)
    return [(product(local), stride)]


def _extent(frame: Frame, axis: int, position: Dim) -> Dim | None:
    """Returns where the data ends along an axis, since the engine must give zeros past that."""
    size, is_on_host = frame.sizes[axis], frame.integers.is_on_host
    if not frame.is_ragged(axis):
        return upper_bound(position + size, is_on_host)
    is_cut = isinstance(size, Clip) and size.cap == frame.lanes[axis] and not size.floor
    end = position + (size.operand if isinstance(size, Clip) and is_cut else size)
    return end if is_on_host(end) else None


def box_of(frame: Frame, place: Affine, element_bytes: int) -> Box | None:
    """Returns None unless the load has two axes, one of them contiguous, and all is aligned."""
    dimensions = frame.along(axis for axis, _ in place.terms)
    axes = sorted((each[0] for each in dimensions), key=lambda axis: place.stride(axis) == 1)
    is_contiguous = [place.stride(axis) == 1 for axis in axes]
    if list(map(len, dimensions)) != [1, 1] or is_contiguous != [False, True]:
        return None
    offset: Dim = 0
    inner: dict[int, Dim] = dict.fromkeys(axes, 0)
    outer: dict[Dim, Dim] = {}
    for position, stride in _moves(frame, place.constant):
        if isinstance(position, int):
            offset += stride * position
            continue
        for axis in axes:
            factor = ratio(stride, place.stride(axis))
            ends_it = set(leaves(position)) & set(leaves(frame.sizes[axis]))
            is_step = factor in (1, frame.lanes[axis]) and not frame.is_ragged(axis)
            if factor is not None and (ends_it or is_step):
                inner[axis] += position * factor
                break
        else:
            outer[stride] = outer.get(stride, 0) + position
    extents = [upper_bound(each + 1, frame.integers.is_on_host) for each in outer.values()]
    extents += [_extent(frame, axis, inner[axis]) for axis in axes]
    shape = tuple([each for each in extents if each is not None])
    strides, position_ = (*outer, *map(place.stride, axes)), (*outer.values(), *inner.values())
    block = (*[1] * len(outer), *[frame.lanes[axis] for axis in axes])
    box = Box(View(shape, strides, block, offset), position_, (axes[0], axes[1]))
    return box if len(shape) == len(extents) and _suits(frame, box, element_bytes) else None


def _suits(frame: Frame, box: Box, element_bytes: int) -> bool:
    (shape, strides, block, offset), integers = box.view, frame.integers
    aligned: Sequence[Dim] = [*strides[:-1], offset, box.position[-1], block[-1]]
    return (
        len(shape) <= _MOST_AXES
        and max(block) <= _LONGEST_SIDE
        and all(divisor_of(each) * element_bytes % ALIGNMENT == 0 for each in aligned)
        and all(integers.range(each)[0] >= 0 for each in (*strides, offset, *box.position))
        and all(each * element_bytes < _LARGEST_STRIDE for each in strides if isinstance(each, int))
        and all(each <= MAX_GPU_AXIS for each in shape if isinstance(each, int))
    )
