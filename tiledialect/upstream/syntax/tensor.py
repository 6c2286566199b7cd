"""The ops of `tensor`."""

from collections.abc import Callable, Sequence
from math import prod

from xdsl.dialects.builtin import DYNAMIC_INDEX, ArrayAttr, ContainerType
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.traits import IsTerminator, NoMemoryEffect, Pure, RecursiveMemoryEffect

from tiledialect import shapes
from tiledialect.interfaces import InTerminator
from tiledialect.shapes import describe
from tiledialect.tensors import element_of, is_tensor, shape_of, static_shape
from tiledialect.upstream.attributes import integer, integers
from tiledialect.upstream.syntax.definition import Definition, Groups, require
from tiledialect.upstream.syntax.format import Format, Types
from tiledialect.upstream.syntax.parts import INDEX

SLICE_PROPERTIES = ("static_offsets", "static_sizes", "static_strides")


def _element(group: str) -> Callable[[Types], Attribute]:
    def rule(types: Types) -> Attribute:
        (container,) = types[group]
        if not isinstance(container, ContainerType):
            raise ValueError(f"expected a tensor, but found {container}")
        element: Attribute = container.get_element_type()
        return element

    return rule


def ranked(value: SSAValue) -> tuple[int | None, ...]:
    shape = shape_of(value)
    if shape is None:
        require(False, f"expected a ranked tensor, but found {value.type}")
    return shape or ()


def reassociation(op: Operation) -> list[list[int]]:
    """For each axis of the collapsed side, its axes on the expanded one."""
    groups = op.properties["reassociation"]
    assert isinstance(groups, ArrayAttr)
    return [[axis.value.data for axis in group] for group in groups]


def _same_elements(values: Sequence[SSAValue]) -> None:
    require(all(map(is_tensor, values)), "expected tensors")
    require(len(set(map(element_of, values))) == 1, "the element types differ")


def _check_cast(op: Operation, groups: Groups) -> None:
    _same_elements([*op.operands, *op.results])
    shapes.same(shape_of(op.operands[0]), shape_of(op.results[0]))


def _check_sizes(op: Operation, groups: Groups) -> None:
    count = ranked(op.results[0]).count(None)
    require(len(groups["sizes"]) == count, f"expected a size for each of {count} `?` axes")


def _check_indices(op: Operation, groups: Groups) -> None:
    rank = len(ranked(groups["tensor"][0]))
    require(len(groups["indices"]) == rank, f"expected an index for each of {rank} axes")


def _check_slice(op: Operation, groups: Groups) -> None:
    (big,), (small,) = groups["tensor"], groups.get("tile") or op.results
    _same_elements([big, small])
    for name in SLICE_PROPERTIES:
        count, rank = len(integers(op, name)), len(ranked(big))
        require(count == rank, f"expected {rank} entries in '{name}', but found {count}")
    sizes = [None if size == DYNAMIC_INDEX else size for size in integers(op, "static_sizes")]
    require(
        [size for size in sizes if size != 1] == [size for size in ranked(small) if size != 1],
        f"the sizes {describe(sizes)} are not those of {small.type}",
    )


def _check_regrouping(op: Operation, groups: Groups) -> None:
    _same_elements([op.operands[0], *op.results])
    source, result = ranked(op.operands[0]), ranked(op.results[0])
    coarse, fine = (source, result) if "sizes" in groups else (result, source)
    axes = reassociation(op)
    flat = [axis for group in axes for axis in group]
    require(
        len(axes) == len(coarse) and (flat == list(range(len(fine))) or not coarse),
        f"{axes} does not group the axes of {describe(fine)} into those of {describe(coarse)}",
    )
    for size, parts in zip(
        coarse or (1,), [[fine[i] for i in g] for g in axes] or [list(fine)], strict=True
    ):
        if None not in parts:
            shapes.reshape([size], parts)
    if "sizes" in groups:
        count = len(integers(op, "static_output_shape"))
        require(count == len(fine), f"expected {len(fine)} entries in 'output_shape'")


def _check_reshape(op: Operation, groups: Groups) -> None:
    _same_elements([op.operands[0], *op.results])
    require(len(ranked(op.operands[1])) == 1, "expected a shape of rank 1")
    source, result = static_shape(op.operands[0]), static_shape(op.results[0])
    require(
        source is None or result is None or prod(source) == prod(result),
        "the element counts differ",
    )


def _check_concat(op: Operation, groups: Groups) -> None:
    _same_elements([*op.operands, *op.results])
    require(integer(op, "dim") >= 0, "the axis is negative")
    shapes.same(
        shapes.concat(list(map(ranked, op.operands)), integer(op, "dim")), ranked(op.results[0])
    )


def _check_generator(op: Operation, groups: Groups) -> None:
    """The region gives an element for each index."""
    block, result = op.regions[0].block, op.results[0]
    require(block.arg_types == (INDEX,) * len(ranked(result)), "expected an index argument an axis")
    yielded = block.last_op.operand_types if block.last_op else ()
    require(yielded == (element_of(result),), f"expected its region to yield {element_of(result)}")


def _check_generate(op: Operation, groups: Groups) -> None:
    _check_sizes(op, groups)
    _check_generator(op, groups)


def _check_pad(op: Operation, groups: Groups) -> None:
    _same_elements([op.operands[0], *op.results])
    source, low, high = (
        ranked(op.operands[0]),
        integers(op, "static_low"),
        integers(op, "static_high"),
    )
    require(len(source) == len(low) == len(high), "expected a low and a high entry for each axis")
    sizes = zip(source, low, high, strict=True)
    padded = [None if n is None or DYNAMIC_INDEX in (a, b) else a + n + b for n, a, b in sizes]
    shapes.same(padded, ranked(op.results[0]))
    _check_generator(op, groups)


def _check_from_elements(op: Operation, groups: Groups) -> None:
    shape = static_shape(op.results[0])
    require(shape is not None and prod(shape) == len(op.operands), "expected each element once")


_BOX = "~%offsets[static_offsets] %sizes[static_sizes] %strides[static_strides] attrs"
_BOX_OPERANDS, _BOX_PROPERTIES = "offsets* sizes* strides*", " ".join(SLICE_PROPERTIES)
_INSERT = f"%tile into %tensor {_BOX} : type(tile) into type(tensor)"
_CAST = Format("%source attrs : type(source) to type(result)")
_UNIQUE = "<< unique $unique:unit >> attrs : signature"

_OPS = {
    "bitcast": Definition("source", _CAST),
    "cast": Definition("source", _CAST, "", _check_cast),
    "collapse_shape": Definition(
        "source",
        Format("%source $reassociation:groups attrs : type(source) into type(result)"),
        "reassociation",
        _check_regrouping,
    ),
    "concat": Definition(
        "inputs*", Format("dim ~( $dim:integer ) %inputs attrs : signature"), "dim", _check_concat
    ),
    "dim": Definition(
        "source axis", Format("attrs %source , %axis : type(source)", axis=INDEX, result=INDEX)
    ),
    "empty": Definition(
        "sizes*", Format("~( %sizes ) attrs : type(result)", sizes=INDEX), "", _check_sizes
    ),
    "expand_shape": Definition(
        "source sizes*",
        Format(
            "%source $reassociation:groups output_shape %sizes[static_output_shape] attrs"
            " : type(source) into type(result)"
        ),
        "reassociation static_output_shape",
        _check_regrouping,
    ),
    "extract": Definition(
        "tensor indices*",
        Format(
            "%tensor ~[ %indices ] attrs : type(tensor)", indices=INDEX, result=_element("tensor")
        ),
        "",
        _check_indices,
    ),
    "extract_slice": Definition(
        f"tensor {_BOX_OPERANDS}",
        Format(f"%tensor {_BOX} : type(tensor) to type(result)"),
        _BOX_PROPERTIES,
        _check_slice,
    ),
    "from_elements": Definition(
        "elements*",
        Format("%elements attrs : type(result)", elements=_element("result")),
        "",
        _check_from_elements,
    ),
    "gather": Definition(
        "source indices",
        Format(f"%source ~[ %indices ] gather_dims ~( $gather_dims:integers ) {_UNIQUE}"),
        "gather_dims unique",
    ),
    "generate": Definition(
        "sizes*",
        Format("%sizes region attrs : type(result)", sizes=INDEX),
        "",
        _check_generate,
        (RecursiveMemoryEffect(),),
        regions=1,
    ),
    "insert": Definition(
        "element tensor indices*",
        Format(
            "%element into %tensor ~[ %indices ] attrs : type(tensor)",
            element=_element("tensor"),
            indices=INDEX,
            result="tensor",
        ),
        "",
        _check_indices,
    ),
    "insert_slice": Definition(
        f"tile tensor {_BOX_OPERANDS}",
        Format(_INSERT, result="tensor"),
        _BOX_PROPERTIES,
        _check_slice,
    ),
    "pad": Definition(
        "source low* high*",
        Format(
            "%source << nofold $nofold:unit >> low ~%low[static_low] high ~%high[static_high]"
            " region attrs : type(source) to type(result)"
        ),
        "nofold static_low static_high",
        _check_pad,
        regions=1,
    ),
    "parallel_insert_slice": Definition(
        f"tile tensor {_BOX_OPERANDS}",
        Format(_INSERT, 0),
        _BOX_PROPERTIES,
        _check_slice,
        (NoMemoryEffect(), InTerminator()),
    ),
    "rank": Definition("source", Format("%source attrs : type(source)", result=INDEX)),
    "reshape": Definition(
        "source shape", Format("%source ~( %shape ) attrs : signature"), "", _check_reshape
    ),
    "scatter": Definition(
        "source tensor indices",
        Format(
            f"%source into %tensor ~[ %indices ] scatter_dims ~( $scatter_dims:integers ) {_UNIQUE}"
        ),
        "scatter_dims unique",
    ),
    "splat": Definition(
        "element sizes*",
        Format(
            "%element << ~[ %sizes ] >> attrs : type(result)",
            element=_element("result"),
            sizes=INDEX,
        ),
        "",
        _check_sizes,
    ),
    "yield": Definition(
        "element", Format("%element attrs : type(element)", 0), traits=(Pure(), IsTerminator())
    ),
}
DEFINITIONS = {f"tensor.{name}": definition for name, definition in _OPS.items()}
