"""The ops of `linalg`."""

import re
from collections.abc import Callable, Sequence, Set
from functools import partial

from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    ContainerType,
    ShapedType,
    StringAttr,
    TensorType,
    i32,
)
from xdsl.dialects.linalg.attrs import IteratorType, IteratorTypeAttr
from xdsl.dialects.linalg.ops import YieldOp
from xdsl.ir import Attribute, Block, Operation, Region
from xdsl.ir.affine import AffineDimExpr, AffineMap
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, RecursiveMemoryEffect

from tiledialect.diagnostics import counted
from tiledialect.tensors import shape_of
from tiledialect.upstream.attributes import integer, integers
from tiledialect.upstream.named_ops import (
    NAMED,
    Named,
    NamedOpBody,
    count_inputs,
    maps_of,
    takes_steps,
)
from tiledialect.upstream.packing import Packing
from tiledialect.upstream.structured import STRUCTURED, count_outputs, rank_of, structure_of
from tiledialect.upstream.syntax import parts
from tiledialect.upstream.syntax.definition import Definition, Draft, Groups, Handwritten, require
from tiledialect.upstream.syntax.format import Format
from tiledialect.upstream.syntax.parts import INDEX, SPELLINGS

_WITH_MAPS = ("matmul", "batch_matmul", "batch_reduce_matmul", "contract", "elementwise")
_GENERIC_PROPERTIES = ("doc", "indexing_maps", "iterator_types", "library_call")


class PureOnTensors(RecursiveMemoryEffect):
    """On tensors, an op has only the effects of its body."""

    @staticmethod
    def applies(op: Operation) -> bool:
        shaped = [each for each in op.operand_types if isinstance(each, ShapedType)]
        return all(isinstance(each, TensorType) for each in shaped)

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance] | None:
        return super().get_effects(op) if cls.applies(op) else None


def _element(of: Attribute) -> Attribute:
    element: Attribute = (
        of.get_element_type()
        if isinstance(of, ShapedType) and isinstance(of, ContainerType)
        else of
    )
    return element


def _read_operands(parser: Parser, draft: Draft) -> list[Attribute]:
    """Reads `ins(...) outs(...)`, and returns the types of the body's arguments."""
    for keyword in ("ins", "outs"):
        draft.types[keyword] = []
        if parser.parse_optional_keyword(keyword):
            parts.read_typed(parser, draft, keyword)
    return [_element(each) for each in draft.types["ins"] + draft.types["outs"]]


def _write_operands(printer: Printer, op: Operation) -> None:
    operands = tuple(op.operands)
    first = len(operands) - count_outputs(op)
    parts.write_typed(printer, " ins", operands[:first])
    parts.write_typed(printer, " outs", operands[first:])


def _class_finder(parser: Parser) -> Callable[[str], type[Operation]]:
    # Our parser also knows the ops that xDSL lacks.
    return getattr(parser, "op_class", parser.ctx.get_op)


def _enumerator(attribute: Attribute | None) -> str:
    """Gives `add` for `#linalg.elementwise_kind<add>`."""
    return "".join(re.findall(r"<\s*(\w+)\s*>", str(attribute))[:1])


def _default_maps(named: Named, ranks: Sequence[int]) -> Attribute:
    maps = maps_of(named, (), ()) if named.axes else [AffineMap.identity(ranks[-1])] * len(ranks)
    return ArrayAttr(map(AffineMapAttr, maps))


def _read_named(name: str, parser: Parser, draft: Draft) -> None:
    for keyword in ("kind", "indexing_maps"):
        if parser.parse_optional_keyword(keyword):
            parser.parse_punctuation("=")
            draft.properties[keyword] = parser.parse_attribute()
    draft.properties |= parser.parse_optional_properties_dict()
    parts.read_attributes(parser, draft)
    types = _read_operands(parser, draft)
    parts.read_attributes(parser, draft)
    parts.read_results(parser, draft)
    given, named = draft.properties | draft.attributes, NAMED[name]
    kind = _enumerator(given.get("kind")) if name == "elementwise" else named.body
    if (len(draft.types["ins"]), len(draft.types["outs"])) != (count_inputs(kind), 1):
        raise ValueError(f"linalg.{name} takes {counted(count_inputs(kind), 'input')} and 1 output")
    if name in _WITH_MAPS and "indexing_maps" not in given:
        output = draft.types["outs"][0]
        rank = output.get_num_dims() if isinstance(output, ShapedType) else 0
        draft.properties["indexing_maps"] = _default_maps(named, [rank] * len(types))
    body = NamedOpBody(
        types, _class_finder(parser), _enumerator(given.get("cast")) == "cast_unsigned"
    )
    body.block.add_op(YieldOp(body.result(kind)))
    draft.regions.append(Region(body.block))


def _write_named(name: str, printer: Printer, op: Operation, groups: Groups) -> None:
    if "kind" in op.properties:
        printer.print_string(" kind=")
        printer.print_attribute(op.properties["kind"])
    if (maps := op.properties.get("indexing_maps")) is not None:
        if name == "contract" or maps != _default_maps(
            NAMED[name], list(map(rank_of, op.operands))
        ):
            printer.print_string(" indexing_maps = ")
            printer.print_attribute(maps)
    parts.write_attributes(printer, op, ("kind", "indexing_maps"))
    _write_operands(printer, op)
    parts.write_results(printer, op)


def _read_generic(parser: Parser, draft: Draft) -> None:
    parts.read_attributes(parser, draft)
    if isinstance(kinds := draft.attributes.get("iterator_types"), ArrayAttr):
        draft.attributes["iterator_types"] = ArrayAttr(
            IteratorTypeAttr(IteratorType(k.data)) if isinstance(k, StringAttr) else k
            for k in kinds
        )
    _read_operands(parser, draft)
    if parser.parse_optional_keyword("attrs"):
        parser.parse_punctuation("=")
        parts.read_attributes(parser, draft)
    draft.regions.append(parser.parse_region())
    parts.read_results(parser, draft)


def _write_generic(printer: Printer, op: Operation, groups: Groups) -> None:
    head = {name: op.properties[name] for name in _GENERIC_PROPERTIES if name in op.properties}
    kinds = head["iterator_types"]
    assert isinstance(kinds, ArrayAttr)
    head["iterator_types"] = ArrayAttr([StringAttr(kind.data.value) for kind in kinds])
    printer.print_op_attributes(head)
    _write_operands(printer, op)
    if op.attributes:
        printer.print_string(" attrs =")
        printer.print_op_attributes(op.attributes)
    printer.print_string(" ")
    printer.print_region(op.regions[0])
    parts.write_results(printer, op)


def _read_short(name: str, axes: str, parser: Parser, draft: Draft) -> None:
    """`map`, `reduce`, `transpose` and `broadcast`, whose results follow from their outputs."""
    payload = None
    if name in ("map", "reduce") and parser.parse_optional_punctuation("{"):
        payload = (
            _class_finder(parser)(parser.parse_identifier()),
            parser.parse_optional_attr_dict(),
        )
        parser.parse_punctuation("}")
    types = _read_operands(parser, draft)
    inputs, outputs = draft.types.pop("ins"), draft.types.pop("outs")
    draft.operands = {"values": draft.operands.get("ins", []) + draft.operands.get("outs", [])}
    draft.types["values"] = inputs + outputs
    draft.types["result"] = [each for each in outputs if isinstance(each, TensorType)]
    if axes:
        parser.parse_keyword(axes)
        parser.parse_punctuation("=")
        draft.properties[axes] = SPELLINGS["integers"].read(parser)
    parts.read_attributes(parser, draft)
    if name in ("map", "reduce") and payload is None:
        draft.regions.append(parser.parse_region(parts.listed(parser, partial(_argument, parser))))
        return
    block = Block(arg_types=types)
    *values, output = block.args
    if payload is not None:
        kind, attributes = payload
        flags = {key: attributes.pop(key) for key in _PAYLOAD_PROPERTIES if key in attributes}
        operands = [output, *values] if name == "reduce" else values
        block.add_op(
            op := kind.create(
                operands=operands,
                result_types=[output.type],
                properties=flags,
                attributes=attributes,
            )
        )
        values = list(op.results)  # type: ignore[arg-type]
    block.add_op(YieldOp(*values))
    draft.regions.append(Region(block))


_PAYLOAD_PROPERTIES = (
    "fastmath",
    "overflowFlags",
    "isExact",
    "predicate",
    "roundingmode",
    "callee",
    "value",
)


def _argument(parser: Parser) -> Parser.Argument:
    argument = parser.parse_argument()
    argument.location = parser.parse_optional_location()
    return argument


def _write_short(name: str, axes: str, printer: Printer, op: Operation, groups: Groups) -> None:
    _write_operands(printer, op)
    if axes:
        printer.print_string(f" {axes} = ")
        SPELLINGS["integers"].write(printer, op.properties[axes])
    printer.print_op_attributes(op.attributes)
    if name in ("map", "reduce"):
        with printer.delimited(" (", ") "):
            printer.print_list(op.regions[0].block.args, printer.print_block_argument)
        printer.print_region(op.regions[0], print_entry_block_args=False)


def _check_structured(op: Operation, groups: Groups) -> None:
    count = count_outputs(op)
    require(
        len(op.operands) >= count and (count or op.name == "linalg.generic"), "it has no output"
    )
    for axes in _SHORT.get(op.name.removeprefix("linalg."), "").split():
        require(SPELLINGS["integers"].accepts(op.properties.get(axes)), f"'{axes}' is malformed")
    (maps, reducing), block = structure_of(op), op.regions[0].block
    outputs = op.operand_types[len(op.operands) - count :]
    require(len(maps) == len(op.operands), "expected an indexing map for each operand")
    require(all(isinstance(each, ShapedType) for each in outputs), "expected ranked outputs")
    tensors = tuple([each for each in outputs if isinstance(each, TensorType)])
    require(op.result_types == tensors, "expected a result of the type of each output tensor")
    sizes: dict[int, int | None] = {}
    for position, (value, each) in enumerate(zip(op.operands, maps, strict=True)):
        fits = (each.num_dims, each.num_symbols) == (len(reducing), 0)
        # A vector may be one element, or be indexed.
        fits = fits and (len(each.results) == rank_of(value) or value.type.name == "vector")
        require(fits, f"the indexing map of operand {position} does not fit its rank or the loops")
        for expr, size in zip(
            each.results, shape_of(value) or [None] * len(each.results), strict=True
        ):
            if isinstance(expr, AffineDimExpr):
                known = sizes[expr.position] = (
                    size if sizes.get(expr.position) is None else sizes[expr.position]
                )
                if size is not None and size != known:
                    require(
                        False,
                        f"operand {position} has {size} elements along loop {expr.position}, "
                        f"but expected {known}",
                    )
    require(len(sizes) == len(reducing), "some loop has no axis of its own to give its length")
    require(
        len(block.args) == len(op.operands), "expected an argument of its body for each operand"
    )
    for argument, value in zip(block.args, op.operands, strict=True):
        require(
            argument.type in (_element(value.type), value.type),
            "its body takes other types than its operands' elements",
        )
    last = block.last_op
    require(
        isinstance(last, YieldOp) and last.operand_types == tuple(map(_element, outputs)),
        "expected its body to yield an element of each output",
    )


def _check_index(op: Operation, groups: Groups) -> None:
    parent = op.parent_op()
    assert parent is not None and parent.name in STRUCTURED, "expected it inside a structured op"
    loops = len(structure_of(parent).reducing)
    require(0 <= integer(op, "dim") < loops, f"the op around it has {counted(loops, 'loop')}")


def _check_packing(op: Operation, groups: Groups) -> None:
    tensors = op.operands[:2]
    require(all(isinstance(v.type, ShapedType) for v in tensors), "expected ranked operands")
    plain, packed = map(rank_of, tensors if op.name == "linalg.pack" else tensors[::-1])
    outer, tiled = Packing.of(op)
    require(sorted(outer) == list(range(plain)), f"{list(outer)} is no permutation of {plain} axes")
    require(
        len(set(tiled) & set(outer)) == len(tiled),
        f"{list(tiled)} names an axis twice, or one out of range for rank {plain}",
    )
    sizes = integers(op, "static_inner_tiles")
    require(len(sizes) == len(tiled), f"expected {counted(len(tiled), 'inner tile')}")
    require(0 not in sizes, "a tile has no elements")
    require(
        packed == plain + len(tiled),
        f"expected a packed tensor of rank {plain + len(tiled)}, but found {packed}",
    )


def _check_softmax(op: Operation, groups: Groups) -> None:
    axis, rank = integer(op, "dimension"), rank_of(op.operands[0])
    require(0 <= axis < rank, f"dimension {axis} is out of range for rank {rank}")


def _structured(operands: str, form: Handwritten, properties: str) -> Definition:
    return Definition(operands, form, properties, _check_structured, (PureOnTensors(),), regions=1)


def _named(name: str) -> Definition:
    properties = "strides dilations" if takes_steps(NAMED[name]) else "cast"
    properties += " indexing_maps" * (name in _WITH_MAPS) + " kind" * (name == "elementwise")
    form = Handwritten(partial(_read_named, name), partial(_write_named, name))
    return _structured("ins* outs*", form, properties)


_SHORT = {"map": "", "reduce": "dimensions", "transpose": "permutation", "broadcast": "dimensions"}
_IN_OUT = "ins ~( %source : type(source) ) outs ~( %output : type(output) )"
_PACKING = (
    "<< outer_dims_perm = $outer_dims_perm:integers >> inner_dims_pos = $inner_dims_pos:integers"
    " inner_tiles = %tiles[static_inner_tiles] into %output attrs : type(source) -> type(output)"
)
_PACKING_PROPERTIES = "outer_dims_perm inner_dims_pos static_inner_tiles"
_WINOGRAD = Definition(
    "source output",
    Format(
        f"attrs fmr ~( $fmr:fmr ) {_IN_OUT} -> type(result)",
        spellings={"fmr": parts.keywords("F_2_3 F_4_3 F_2_5", i32)},
    ),
    "fmr",
)

_OPS = {
    **{name: _named(name) for name in NAMED},
    **{
        name: _structured(
            "values*",
            Handwritten(partial(_read_short, name, axes), partial(_write_short, name, axes)),
            axes,
        )
        for name, axes in _SHORT.items()
    },
    "generic": _structured(
        "ins* outs*", Handwritten(_read_generic, _write_generic), " ".join(_GENERIC_PROPERTIES)
    ),
    "yield": Definition("values*", Format("%values attrs << : type(values) >>", 0)),
    "index": Definition(
        "", Format("$dim:integer attrs : type(result)", result=INDEX), "dim", _check_index
    ),
    "softmax": Definition(
        "source output",
        Format(f"attrs dimension ~( $dimension:integer ) {_IN_OUT} << -> type(result) >>", None),
        "dimension",
        _check_softmax,
        traits=(PureOnTensors(),),
    ),
    "pack": Definition(
        "source output padding* tiles*",
        Format(
            f"%source << padding_value ~( %padding : type(padding) ) >> {_PACKING}", result="output"
        ),
        _PACKING_PROPERTIES,
        _check_packing,
    ),
    "unpack": Definition(
        "source output tiles*",
        Format(f"%source {_PACKING}", result="output"),
        _PACKING_PROPERTIES,
        _check_packing,
    ),
    **{f"winograd_{part}_transform": _WINOGRAD for part in ("filter", "input", "output")},
}
DEFINITIONS = {f"linalg.{name}": definition for name, definition in _OPS.items()}
