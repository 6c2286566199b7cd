"""Reads the indexing maps and iterator types that a structured op of `linalg` states or implies."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    DenseIntOrFPElementsAttr,
    IntegerAttr,
    ShapedType,
)
from xdsl.dialects.linalg.attrs import IteratorType, IteratorTypeAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap

from tiledialect.attributes import SUM_BLOCK
from tiledialect.diagnostics import TileError
from tiledialect.limits import MAX_SUM_BLOCK
from tiledialect.tensors import shape_of
from tiledialect.upstream.attributes import integers, kept_on_attribute
from tiledialect.upstream.named_ops import NAMED, count_windows, maps_of

STRUCTURED = frozenset(
    f"linalg.{name}" for name in (*NAMED, "generic", "map", "reduce", "transpose", "broadcast")
)


class _Maps(tuple[AffineMap, ...]):
    """Keeps its hash, which takes a walk over each expression."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


@lru_cache(maxsize=4096)
def _shared(maps: _Maps) -> _Maps:
    """Equal layers get one object, so that a cache compares their maps by identity."""
    return maps


class Structure(NamedTuple):
    maps: tuple[AffineMap, ...]
    """There is one map for each operand."""
    reducing: tuple[bool, ...]
    """This tells for each loop whether it is a reduction."""


def count_outputs(op: Operation) -> int:
    if op.name == "linalg.generic":
        return integers(op, "operandSegmentSizes")[1]
    return len(op.operands) // 2 if op.name == "linalg.reduce" else 1


def is_on_tensors(op: Operation) -> bool:
    """Tells whether each output is a tensor that gives a result, and no input is a buffer."""
    has_others = any(value.type.name in ("memref", "vector") for value in op.operands)
    return not has_others and len(op.results) == count_outputs(op)


def rank_of(value: SSAValue) -> int:
    if (shape := shape_of(value)) is not None:
        return len(shape)
    return value.type.get_num_dims() if isinstance(value.type, ShapedType) else 0


def structure_of(op: Operation) -> Structure:
    """Raises AssertionError or ValueError if the op is malformed."""
    stated = op.properties.get("indexing_maps")
    if op.name == "linalg.generic":
        kinds = op.properties.get("iterator_types")
        assert kinds is not None, "expected a list as 'iterator_types'"
        assert stated is not None, "expected a list as 'indexing_maps'"
        return Structure(reducing=_reducing(kinds), maps=_maps(stated))
    ranks = tuple(map(rank_of, op.operands))
    if op.name in ("linalg.transpose", "linalg.broadcast", "linalg.reduce"):
        axes = integers(op, "permutation" if op.name == "linalg.transpose" else "dimensions")
        return _rearranging(op.name, axes, ranks)
    if stated is not None:
        return _by_output(_maps(stated))
    return _named(op.name, ranks, op.properties.get("strides"), op.properties.get("dilations"))


@kept_on_attribute
def _reducing(kinds: Attribute) -> tuple[bool, ...]:
    assert isinstance(kinds, ArrayAttr), "expected a list as 'iterator_types'"
    assert all(isinstance(kind, IteratorTypeAttr) for kind in kinds), "expected iterator types"
    return tuple([kind.data is not IteratorType.PARALLEL for kind in kinds])


@kept_on_attribute
def _maps(stated: Attribute) -> _Maps:
    assert isinstance(stated, ArrayAttr), "expected a list as 'indexing_maps'"
    assert all(isinstance(each, AffineMapAttr) for each in stated), "expected affine maps"
    return _shared(_Maps([each.data for each in stated]))


def _by_output(maps: Sequence[AffineMap]) -> Structure:
    """A loop reduces unless it indexes the output."""
    loops = map(AffineExpr.dimension, range(maps[-1].num_dims))
    return Structure(_Maps(maps), tuple([loop not in maps[-1].results for loop in loops]))


def _picking(loops: int, picked: Sequence[int]) -> AffineMap:
    return AffineMap(loops, 0, tuple(map(AffineExpr.dimension, picked)))


@lru_cache(maxsize=1024)
def _rearranging(name: str, axes: tuple[int, ...], ranks: tuple[int, ...]) -> Structure:
    loops = ranks[0] if name == "linalg.reduce" else ranks[-1]
    if len(set(axes)) < len(axes) or not set(axes) <= set(range(loops)):
        raise ValueError(f"{list(axes)} names an axis twice, or one out of range for rank {loops}")
    every, rest = _picking(loops, range(loops)), [i for i in range(loops) if i not in axes]
    if name == "linalg.reduce":
        return _by_output([every] * (len(ranks) // 2) + [_picking(loops, rest)] * (len(ranks) // 2))
    picked = rest if name == "linalg.broadcast" else list(map(axes.index, sorted(axes)))
    return _by_output([_picking(loops, picked), every])


@lru_cache(maxsize=1024)
def _named(
    name: str, ranks: tuple[int, ...], strides: Attribute | None, dilations: Attribute | None
) -> Structure:
    named = NAMED.get(name.removeprefix("linalg."))
    if named is None or not named.axes:
        loops = ranks[-1]
        return _by_output([_picking(loops, range(loops if rank else 0)) for rank in ranks])
    count = count_windows(named)

    def steps(stated: Attribute | None) -> list[int]:
        if stated is None:
            return [1] * count
        assert isinstance(stated, DenseIntOrFPElementsAttr), "expected dense strides and dilations"
        assert len(stated) == count, f"expected {count} strides and dilations"
        return list(map(int, stated.get_values()))

    return _by_output(maps_of(named, steps(strides), steps(dilations)))


def sum_block_of(op: Operation) -> int | None:
    """Returns how many terms of the op's sum are added at a time, if the op states that."""
    if (stated := op.attributes.get(SUM_BLOCK)) is None:
        return None
    if isinstance(stated, IntegerAttr) and 1 <= stated.value.data <= MAX_SUM_BLOCK:
        return int(stated.value.data)
    problem = f"'{SUM_BLOCK}' must be an integer from 1 to {MAX_SUM_BLOCK}, not {stated}"
    raise TileError.at(op, problem)
