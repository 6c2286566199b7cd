"""Index geometry: where the elements of a box go under a reshape. Nothing here knows IR.

A function returns None for an ordinary "no", and raises ValueError for a caller's mistake.
"""

from tiledialect.geometry.aligned import (
    AxisGroup,
    aligned_shape,
    axis_groups,
    from_aligned,
    to_aligned,
)
from tiledialect.geometry.box import Box, Shape, tiling
from tiledialect.geometry.index import BoxIndex
from tiledialect.geometry.layout import is_contiguous
from tiledialect.geometry.valid import (
    clamp_valid,
    join_valid,
    reshape_valid,
    symbol_on_changed_axis,
)

__all__ = [
    "AxisGroup",
    "Box",
    "BoxIndex",
    "Shape",
    "aligned_shape",
    "axis_groups",
    "clamp_valid",
    "from_aligned",
    "is_contiguous",
    "join_valid",
    "reshape_valid",
    "symbol_on_changed_axis",
    "tiling",
    "to_aligned",
]
