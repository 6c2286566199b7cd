"""The ops of `affine`. Those on memory, and its loops, are printed in generic form."""

from collections.abc import Callable, Sequence

from xdsl.dialects import affine
from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    BoolAttr,
    DenseIntOrFPElementsAttr,
    IntegerAttr,
    MemRefType,
    TensorType,
    i32,
    i64,
)
from xdsl.ir import Attribute, Operation
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer

from tiledialect.upstream.affine_maps import parse_expr
from tiledialect.upstream.syntax import parts
from tiledialect.upstream.syntax.control import YIELD, read_branches
from tiledialect.upstream.syntax.definition import Definition, Draft, Groups, Handwritten, require
from tiledialect.upstream.syntax.format import Format
from tiledialect.upstream.syntax.parts import INDEX

_REDUCTIONS = parts.keywords(
    "addf addi andi assign maximumf maxnumf maxs maxu "
    "minimumf minnumf mins minu mulf muli ori xori",
    i64,
)


def map_of(op: Operation) -> AffineMap:
    attribute = op.properties.get("map")
    assert isinstance(attribute, AffineMapAttr), "expected an affine map as 'map'"
    return attribute.data


def _read_applied(parser: Parser, draft: Draft, name: str, group: str) -> None:
    """`#map(%d0)[%s0]`"""
    draft.properties[name] = parser.parse_attribute()
    parts.add_indices(draft, group, parser.parse_op_args_list())
    if parts.next_is(parser, "["):
        parts.add_indices(draft, group, parts.listed(parser, parser.parse_unresolved_operand, "["))


def _read_apply(parser: Parser, draft: Draft) -> None:
    _read_applied(parser, draft, "map", "values")
    parts.read_attributes(parser, draft)
    draft.types["result"] = [INDEX]


def _write_apply(printer: Printer, op: Operation, groups: Groups) -> None:
    dims, values = map_of(op).num_dims, groups["values"]
    printer.print_string(" ")
    printer.print_attribute(op.properties["map"])
    printer.print_operands(values[:dims])
    if values[dims:]:
        parts.write_mixed(printer, values[dims:], "[")
    printer.print_op_attributes(op.attributes)


def _check_apply(op: Operation, groups: Groups) -> None:
    count, results = map_of(op).num_dims + map_of(op).num_symbols, len(map_of(op).results)
    require(op.operand_types == (INDEX,) * count, f"expected {count} index operands")
    require(op.result_types == (INDEX,), "expected one index result")
    require(
        results == 1 or (results and op.name != "affine.apply"),
        "its map has the wrong number of results",
    )


class _Subscripts:
    """Reads expressions over values, such as `%i + symbol(%n)`, into one map."""

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._dims: dict[object, UnresolvedOperand] = {}
        self._symbols: dict[object, UnresolvedOperand] = {}

    def expr(self) -> AffineExpr:
        return parse_expr(self._parser, self._variable)

    def _variable(self) -> AffineExpr:
        parser = self._parser
        if is_symbol := parser.parse_optional_keyword("symbol"):
            with parser.in_parens():
                value = parser.parse_unresolved_operand()
        else:
            value = parser.parse_unresolved_operand()
        known, key = self._symbols if is_symbol else self._dims, (value.operand_name, value.index)
        known.setdefault(key, value)
        return (AffineExpr.symbol if is_symbol else AffineExpr.dimension)(list(known).index(key))

    def finish(self, draft: Draft, group: str, results: Sequence[AffineExpr]) -> Attribute:
        parts.add_indices(draft, group, [*self._dims.values(), *self._symbols.values()])
        return AffineMapAttr(AffineMap(len(self._dims), len(self._symbols), tuple(results)))


def _read_element(
    parser: Parser, draft: Draft, group: str = "memref", indices: str = "indices"
) -> Attribute:
    """`%m[%i + 1]`. Returns the map."""
    draft.operands.setdefault(group, []).append(parser.parse_unresolved_operand())
    subscripts = _Subscripts(parser)
    return subscripts.finish(draft, indices, parts.listed(parser, subscripts.expr, "["))


def _access(stores: bool) -> Callable[[Parser, Draft], None]:
    def read(parser: Parser, draft: Draft) -> None:
        if stores:
            draft.operands["value"] = [parser.parse_unresolved_operand()]
            parser.parse_punctuation(",")
        draft.properties["map"] = _read_element(parser, draft)
        parts.read_attributes(parser, draft)
        parser.parse_punctuation(":")
        memref, *vector = parts.read_types(parser)
        assert isinstance(memref, MemRefType), "expected a memref"
        draft.types["memref"] = [memref]
        draft.types["value" if stores else "result"] = vector or [memref.element_type]

    return read


def _read_prefetch(parser: Parser, draft: Draft) -> None:
    draft.properties["map"] = _read_element(parser, draft)
    parser.parse_punctuation(",")
    draft.properties["isWrite"] = BoolAttr.from_bool(
        parser.parse_keyword_in(("read", "write")) == "write"
    )
    for word in (",", "locality", "<"):
        parser.parse_characters(word)
    draft.properties["localityHint"] = IntegerAttr(parser.parse_integer(), i32)
    for word in ">,":
        parser.parse_characters(word)
    draft.properties["isDataCache"] = BoolAttr.from_bool(
        parser.parse_keyword_in(("data", "instr")) == "data"
    )
    parts.read_attributes(parser, draft)
    parser.parse_punctuation(":")
    draft.types["memref"] = [parser.parse_type()]


def _dma(*maps: str) -> Callable[[Parser, Draft], None]:
    def read(parser: Parser, draft: Draft) -> None:
        memrefs = []
        for name in maps:
            memrefs.append(len(types := draft.types.setdefault("values", [])))
            types.append(INDEX)
            draft.attributes[name] = _read_element(parser, draft, "values", "values")
            parser.parse_punctuation(",")
        parts.add_indices(draft, "values", parts.read_operands(parser))
        parser.parse_punctuation(":")
        for position, memref in zip(memrefs, parts.read_types(parser), strict=True):
            draft.types["values"][position] = memref

    return read


def _read_bound(parser: Parser, draft: Draft, group: str, keyword: str) -> None:
    name = f"{group}BoundMap"
    parser.parse_optional_keyword(keyword)
    if value := parser.parse_optional_unresolved_operand():
        parts.add_indices(draft, group, [value])
        draft.properties[name] = AffineMapAttr(AffineMap(0, 1, (AffineExpr.symbol(0),)))
    elif (number := parser.parse_optional_integer(allow_boolean=False)) is not None:
        draft.properties[name] = AffineMapAttr(AffineMap.constant_map(number))
    else:
        _read_applied(parser, draft, name, group)


def _read_for(parser: Parser, draft: Draft) -> None:
    arguments = [parts.read_argument(parser)]
    parser.parse_punctuation("=")
    _read_bound(parser, draft, "lower", "max")
    parser.parse_keyword("to")
    _read_bound(parser, draft, "upper", "min")
    step = parser.parse_integer() if parser.parse_optional_keyword("step") else 1
    draft.properties["step"] = IntegerAttr(step, INDEX)
    if parser.parse_optional_keyword("iter_args"):
        arguments += parts.read_carried(parser, draft, "carried")
    draft.types["carried"] = parts.read_results(parser, draft)
    types = [INDEX, *draft.types["carried"]]
    parts.read_body(parser, draft, affine.YieldOp.create, arguments, types)
    parts.read_attributes(parser, draft)


def _read_if(parser: Parser, draft: Draft) -> None:
    _read_applied(parser, draft, "condition", "values")
    read_branches(parser, draft, affine.YieldOp)


def _read_parallel_bounds(parser: Parser, draft: Draft, side: str, keyword: str) -> None:
    subscripts = _Subscripts(parser)

    def group() -> list[AffineExpr]:
        several = parser.parse_optional_keyword(keyword)
        return parts.listed(parser, subscripts.expr) if several else [subscripts.expr()]

    groups = parts.listed(parser, group)
    exprs = [expr for each in groups for expr in each]
    draft.properties[f"{side}BoundsMap"] = subscripts.finish(draft, "values", exprs)
    draft.properties[f"{side}BoundsGroups"] = DenseIntOrFPElementsAttr.from_list(
        TensorType(i32, [len(groups)]), list(map(len, groups))
    )


def _read_parallel(parser: Parser, draft: Draft) -> None:
    arguments = parts.listed(parser, lambda: parts.read_argument(parser))
    parser.parse_punctuation("=")
    _read_parallel_bounds(parser, draft, "lower", "max")
    parser.parse_keyword("to")
    _read_parallel_bounds(parser, draft, "upper", "min")
    steps, reductions = [1] * len(arguments), []
    if parser.parse_optional_keyword("step"):
        steps = parts.listed(parser, parser.parse_integer)
    if parser.parse_optional_keyword("reduce"):
        reductions = parts.listed(parser, lambda: _REDUCTIONS.read(parser))
    draft.properties["steps"] = ArrayAttr([IntegerAttr(step, i64) for step in steps])
    draft.properties["reductions"] = ArrayAttr(reductions)
    parts.read_results(parser, draft)
    parts.read_body(parser, draft, affine.YieldOp.create, arguments, [INDEX] * len(arguments))
    parts.read_attributes(parser, draft)


_APPLY = Definition("values*", Handwritten(_read_apply, _write_apply), "map", _check_apply)
_LOAD = Definition("memref indices*", Handwritten(_access(stores=False)), "map")
_STORE = Definition("value memref indices*", Handwritten(_access(stores=True)), "map")

_OPS = {
    "apply": _APPLY,
    "min": _APPLY,
    "max": _APPLY,
    "delinearize_index": Definition(
        "index basis*",
        Format("%index into %basis(static_basis) attrs : type(result)", None, index=INDEX),
        "static_basis",
    ),
    "linearize_index": Definition(
        "indices* basis*",
        Format(
            "<< disjoint $disjoint:unit >> [ %indices ] by %basis(static_basis) "
            "attrs : type(result)",
            indices=INDEX,
        ),
        "static_basis disjoint",
    ),
    "load": _LOAD,
    "vector_load": _LOAD,
    "store": _STORE,
    "vector_store": _STORE,
    "prefetch": Definition(
        "memref indices*",
        Handwritten(_read_prefetch),
        "map isWrite localityHint isDataCache",
        traits=(),
    ),
    "dma_start": Definition(
        "values*", Handwritten(_dma("src_map", "dst_map", "tag_map")), traits=()
    ),
    "dma_wait": Definition("values*", Handwritten(_dma("tag_map")), traits=()),
    "for": Definition(
        "lower* upper* carried*",
        Handwritten(_read_for),
        "lowerBoundMap upperBoundMap step",
        regions=1,
    ),
    "if": Definition("values*", Handwritten(_read_if), "condition", regions=2),
    "parallel": Definition(
        "values*",
        Handwritten(_read_parallel),
        "reductions steps lowerBoundsMap lowerBoundsGroups upperBoundsMap upperBoundsGroups",
        regions=1,
    ),
    "yield": YIELD,
}
DEFINITIONS = {f"affine.{name}": definition for name, definition in _OPS.items()}
