"""Builtin tensor types, seen as shape, element type and memory space."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal, TypeAlias

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AnyFloat,
    ComplexType,
    FixedBitwidthType,
    IndexType,
    IntegerType,
    NoneAttr,
    Signedness,
    TensorType,
    UnrankedTensorType,
    f32,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import base

from tiledialect.attributes import MemAttr
from tiledialect.geometry import Shape
from tiledialect.shapes import PartialShape

AnyTensor = base(TensorType) | base(UnrankedTensorType)
UNDECIDED = NoneAttr()
ElementKind: TypeAlias = Literal["bool", "signed", "unsigned", "float", "other"]


def is_tensor(value: SSAValue) -> bool:
    return type(value.type) in (TensorType, UnrankedTensorType)


def shape_of(value: SSAValue) -> PartialShape:
    """None for an unranked tensor or a value that is no tensor. A `?` axis is None."""
    if type(tensor := value.type) is not TensorType:
        return None
    # Kept on the type, as `cached_property` would: hashing a type costs more than this work.
    shape: PartialShape = tensor.__dict__.get("tile_shape")
    if shape is None:
        shape = tuple([None if size == DYNAMIC_INDEX else size for size in tensor.get_shape()])
        tensor.__dict__["tile_shape"] = shape
    return shape


def static_shape(value: SSAValue) -> Shape | None:
    shape = shape_of(value)
    return None if shape is None or None in shape else shape  # type: ignore[return-value]


def element_of(value: SSAValue) -> Attribute:
    """The element type of a tensor, or the type of any other value."""
    tensor: Any = value.type
    element: Attribute = tensor.element_type if is_tensor(value) else tensor
    return element


def space_of(value: SSAValue) -> Attribute:
    return value.type.encoding if type(value.type) is TensorType else UNDECIDED


@lru_cache(maxsize=4096)
def _tensor_type(shape: PartialShape, element: Attribute, space: Attribute | str) -> Attribute:
    if shape is None:
        return UnrankedTensorType(element)
    encoding = MemAttr(space) if isinstance(space, str) else space
    return TensorType(element, [DYNAMIC_INDEX if n is None else n for n in shape], encoding)


def tensor_type(
    shape: Iterable[int | None] | None, element: Attribute, space: Attribute | str = UNDECIDED
) -> Attribute:
    """As in `tensor_type([2, None], f32, "ub")`. A shape of None is unranked."""
    return _tensor_type(None if shape is None else tuple(shape), element, space)


def resized(value: SSAValue, shape: Iterable[int | None] | None) -> Attribute:
    """The type of `value` with another shape."""
    return tensor_type(shape, element_of(value), space_of(value))


def element_kind(element: Attribute) -> ElementKind:
    if isinstance(element, IntegerType):
        if element.bitwidth == 1:
            return "bool"
        return "unsigned" if element.signedness.data is Signedness.UNSIGNED else "signed"
    if isinstance(element, IndexType):
        return "signed"
    return "float" if isinstance(element, AnyFloat) else "other"


def element_bits(element: Attribute) -> int:
    """Types that have no fixed width, `index` among them, count as 64 bits."""
    if isinstance(element, ComplexType):
        return 2 * element_bits(element.element_type)
    return element.bitwidth if isinstance(element, FixedBitwidthType) else 64


def running_element(element: Attribute) -> Attribute:
    """What a reduction that gives this type keeps its total in, so that it rounds only once."""
    return f32 if isinstance(element, AnyFloat) and element.bitwidth < 32 else element


def bytes_of(count: int, element: Attribute) -> int:
    """The size of some elements in memory, where each takes whole bytes."""
    return count * -(-element_bits(element) // 8)


def element_bytes(value: SSAValue) -> int:
    return bytes_of(1, element_of(value))


def type_text(of: Attribute) -> str:
    """Kept on the type: spelling and hashing types would be most of printing and verifying."""
    text: str | None = of.__dict__.get("tile_text")
    if text is None:
        text = of.__dict__["tile_text"] = str(of)
    return text


def space_name(value: SSAValue) -> str:
    space = space_of(value)
    return space.data if isinstance(space, MemAttr) else "undecided"
