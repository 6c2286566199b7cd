"""The sizes that a function expects of its arguments' `?` axes. Only the scheduler reads them."""

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ArrayAttr, DenseArrayBase, DictionaryAttr, i64
from xdsl.dialects.func import FuncOp

from tiledialect.attributes import TYPICAL_SHAPE
from tiledialect.diagnostics import TileError
from tiledialect.tensors import is_tensor, shape_of
from tiledialect.upstream.attributes import integer_array


def _fits(sizes: Sequence[int], shape: Sequence[int | None]) -> bool:
    if len(sizes) != len(shape):
        return False
    pairs = zip(sizes, shape, strict=True)
    return all(size >= 0 and (size == 0 or axis in (None, size)) for size, axis in pairs)


def typical_sizes(function: FuncOp) -> dict[tuple[int, int], int]:
    """Returns them by argument and axis. Raises TileError."""
    found: dict[tuple[int, int], int] = {}
    for argument, attributes in zip(function.args, function.arg_attrs or (), strict=False):
        if (stated := attributes.data.get(TYPICAL_SHAPE)) is None:
            continue
        shape = shape_of(argument) if is_tensor(argument) else None
        is_array = isinstance(stated, DenseArrayBase) and stated.elt_type == i64
        sizes = list(map(int, stated.get_values())) if is_array else [-1]  # type: ignore[attr-defined]
        if shape is None or not _fits(sizes, shape):
            raise TileError.at(
                function,
                f"'{TYPICAL_SHAPE}' of argument {argument.index} must be an array<i64: ...> with a "
                f"possible size or 0 for each axis of {argument.type}, not {stated}",
            )
        found |= {(argument.index, i): n for i, n in enumerate(sizes) if n and shape[i] is None}
    return found


def state_typical_sizes(function: FuncOp, sizes: Mapping[tuple[int, int], int]) -> None:
    """Replaces the attributes of the function's arguments, if there is a size to state."""
    shapes = [
        [sizes.get((argument.index, axis), 0) for axis in range(len(shape_of(argument) or ()))]
        for argument in function.args
    ]
    stated = [{TYPICAL_SHAPE: integer_array(shape)} if any(shape) else {} for shape in shapes]
    if sizes:
        function.arg_attrs = ArrayAttr(map(DictionaryAttr, stated))
