"""The ops of `scf`, `cf` and `func`."""

from collections.abc import Sequence

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    ArrayAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    DictionaryAttr,
    FunctionType,
    IndexType,
    IntegerType,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
    VectorType,
    i1,
    i32,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, NoTerminator, RecursiveMemoryEffect

from tiledialect.upstream.attributes import integer_array, integers
from tiledialect.upstream.syntax import parts
from tiledialect.upstream.syntax.definition import (
    DefinedOp,
    Definition,
    Draft,
    Groups,
    Handwritten,
    require,
)
from tiledialect.upstream.syntax.format import Format
from tiledialect.upstream.syntax.parts import INDEX

FORALL_BOUNDS = {"lower": "staticLowerBound", "upper": "staticUpperBound", "step": "staticStep"}
IN_PARALLEL = "scf.forall.in_parallel"
PARALLEL_WRITES = ("tensor.parallel_insert_slice", "tile.parallel_assemble")


def _counters(parser: Parser) -> list[Parser.UnresolvedArgument]:
    return parts.listed(parser, lambda: parts.read_argument(parser))


def _types(values: Sequence[SSAValue]) -> tuple[Attribute, ...]:
    return tuple([value.type for value in values])


def _check_yield(op: Operation, region: Region) -> None:
    require(len(region.blocks) == 1, "expected a region of one block")
    last = region.block.last_op
    require(
        last is not None and last.name == "scf.yield", "expected its region to end in scf.yield"
    )
    require(
        last and last.operand_types == op.result_types,
        "its region yields other types than its results'",
    )


def _read_for(parser: Parser, draft: Draft) -> None:
    if parser.parse_optional_keyword("unsigned"):
        draft.properties["unsignedCmp"] = UnitAttr()
    arguments = [parts.read_argument(parser)]
    for word, group in (("=", "lower"), ("to", "upper"), ("step", "step")):
        parser.parse_characters(word)
        draft.operands[group] = [parser.parse_unresolved_operand()]
    if parser.parse_optional_keyword("iter_args"):
        arguments += parts.read_carried(parser, draft, "carried")
    draft.types["carried"] = parts.read_results(parser, draft)
    counter = parser.parse_type() if parser.parse_optional_punctuation(":") else INDEX
    draft.types |= {group: [counter] for group in ("lower", "upper", "step")}
    parts.read_body(parser, draft, scf.YieldOp, arguments, [counter, *draft.types["carried"]])
    parts.read_attributes(parser, draft)


def _write_for(printer: Printer, op: Operation, groups: Groups) -> None:
    counter, *carried = op.regions[0].block.args
    lead = " unsigned " if "unsignedCmp" in op.properties else " "
    for word, value in zip((lead, " = ", " to ", " step "), (counter, *op.operands), strict=False):
        printer.print_string(word)
        printer.print_operand(value)
    parts.write_carried(printer, "iter_args", carried, groups["carried"])
    parts.write_results(printer, op, parenthesized=True)
    printer.print_string("" if counter.type == INDEX else f" : {counter.type}")
    parts.write_body(printer, op.regions[0])
    printer.print_op_attributes(op.attributes)


def _check_for(op: Operation, groups: Groups) -> None:
    _check_yield(op, op.regions[0])
    counter = op.operands[0].type
    require(isinstance(counter, IndexType | IntegerType), "expected bounds that are integers")
    require(
        op.operand_types == (counter, counter, counter, *op.result_types),
        "its operands and results differ in type",
    )
    require(
        op.regions[0].block.arg_types == op.operand_types[2:], "its region has the wrong arguments"
    )


class InParallelOp(DefinedOp):
    """Holds the writes of one iteration of an `scf.forall`."""

    name = IN_PARALLEL
    traits = traits_def(RecursiveMemoryEffect(), IsTerminator(), NoTerminator())


def _no_writes() -> Operation:
    return InParallelOp.create(regions=[Region(Block())])


def _read_forall(parser: Parser, draft: Draft) -> None:
    arguments = _counters(parser)
    rank = len(arguments)
    if parser.parse_optional_keyword("in"):
        parts.read_mixed(parser, draft, "upper", "staticUpperBound", "(")
        draft.properties["staticLowerBound"] = integer_array([0] * rank)
        draft.properties["staticStep"] = integer_array([1] * rank)
    else:
        for word, (group, static) in zip(("=", "to", "step"), FORALL_BOUNDS.items(), strict=True):
            parser.parse_characters(word)
            parts.read_mixed(parser, draft, group, static, "(")
    if parser.parse_optional_keyword("shared_outs"):
        arguments += parts.read_carried(parser, draft, "carried")
    draft.types["carried"] = parts.read_results(parser, draft)
    types = [INDEX] * rank + draft.types["carried"]
    parts.read_body(parser, draft, _no_writes, arguments, types)
    parts.read_attributes(parser, draft)


def _write_forall(printer: Printer, op: Operation, groups: Groups) -> None:
    lower, upper, step = (parts.mixed(op, s, groups[group]) for group, s in FORALL_BOUNDS.items())
    arguments = op.regions[0].block.args
    printer.print_string(" ")
    printer.print_operands(arguments[: len(upper)])
    is_plain = set(lower) <= {0} and set(step) <= {1}
    ranges = {" in ": upper} if is_plain else {" = ": lower, " to ": upper, " step ": step}
    for word, entries in ranges.items():
        printer.print_string(word)
        parts.write_mixed(printer, entries, "(")
    parts.write_carried(printer, "shared_outs", arguments[len(upper) :], groups["carried"])
    parts.write_results(printer, op, parenthesized=True)
    parts.write_body(printer, op.regions[0])
    parts.write_attributes(printer, op, FORALL_BOUNDS.values())


def _check_forall(op: Operation, groups: Groups) -> None:
    rank, block = len(integers(op, "staticUpperBound")), op.regions[0].block
    for group, static in FORALL_BOUNDS.items():
        entries = integers(op, static)
        expected = (INDEX,) * entries.count(DYNAMIC_INDEX)
        require(
            len(entries) == rank and _types(groups[group]) == expected, f"'{static}' is malformed"
        )
    require(_types(groups["carried"]) == op.result_types, "its outputs and results differ in type")
    require(
        block.arg_types == (*[INDEX] * rank, *op.result_types), "its region has the wrong arguments"
    )
    last = block.last_op
    require(last and last.name == IN_PARALLEL, f"expected its region to end in {IN_PARALLEL}")


def _read_in_parallel(parser: Parser, draft: Draft) -> None:
    parts.read_body(parser, draft, None, [])
    parts.read_attributes(parser, draft)


def _write_in_parallel(printer: Printer, op: Operation, groups: Groups) -> None:
    printer.print_string(" ")
    printer.print_region(op.regions[0], False, False)
    printer.print_op_attributes(op.attributes)


def _check_in_parallel(op: Operation, groups: Groups) -> None:
    loop = op.parent_op()
    require(
        loop and loop.name == "scf.forall" and not op.next_op, "expected it to end an scf.forall"
    )
    assert op.parent is not None
    for write in op.regions[0].block.ops:
        if write.name in PARALLEL_WRITES:
            require(write.operands[1] in op.parent.args, "it may write only to its loop's outputs")


def read_branches(parser: Parser, draft: Draft, terminator: type[Operation]) -> None:
    """The results, the region and the `else` of an `if`."""
    parts.read_results(parser, draft)
    parts.read_body(parser, draft, terminator.create)
    if parser.parse_optional_keyword("else"):
        parts.read_body(parser, draft, terminator.create)
    else:
        draft.regions.append(Region())
    parts.read_attributes(parser, draft)


def _read_if(parser: Parser, draft: Draft) -> None:
    draft.operands["condition"], draft.types["condition"] = (
        [parser.parse_unresolved_operand()],
        [i1],
    )
    read_branches(parser, draft, scf.YieldOp)


def _write_if(printer: Printer, op: Operation, groups: Groups) -> None:
    printer.print_string(" ")
    printer.print_operand(op.operands[0])
    parts.write_results(printer, op, parenthesized=True)
    parts.write_body(printer, op.regions[0])
    if op.regions[1].blocks:
        printer.print_string(" else")
        parts.write_body(printer, op.regions[1])
    printer.print_op_attributes(op.attributes)


def _check_if(op: Operation, groups: Groups) -> None:
    require(op.operands[0].type == i1, "expected a condition of i1")
    for region in op.regions if op.results or op.regions[1].blocks else op.regions[:1]:
        _check_yield(op, region)
        require(not region.block.args, "its regions take no arguments")


def _read_while(parser: Parser, draft: Draft) -> None:
    arguments = parts.read_carried(parser, draft, "carried") if parts.next_is(parser, "(") else []
    parser.parse_punctuation(":")
    signature = parser.parse_function_type()
    draft.types = {"carried": list(signature.inputs), "result": list(signature.outputs)}
    parts.read_body(parser, draft, None, arguments, signature.inputs.data)
    parser.parse_keyword("do")
    parts.read_body(parser, draft, None)
    if parser.parse_optional_keyword("attributes"):
        parts.read_attributes(parser, draft)


def _read_execute_region(parser: Parser, draft: Draft) -> None:
    parts.read_results(parser, draft)
    if parser.parse_optional_keyword("no_inline"):
        draft.properties["no_inline"] = UnitAttr()
    parts.read_body(parser, draft, None)
    parts.read_attributes(parser, draft)


def _read_index_switch(parser: Parser, draft: Draft) -> None:
    parts.add_indices(draft, "index", [parser.parse_unresolved_operand()])
    parts.read_attributes(parser, draft)
    if parser.parse_optional_punctuation("->"):
        draft.types["result"] = parts.read_types(parser)
    cases = []
    while parser.parse_optional_keyword("case"):
        cases.append(parser.parse_integer(False))
        parts.read_body(parser, draft, scf.YieldOp)
    parser.parse_keyword("default")
    parts.read_body(parser, draft, scf.YieldOp)
    draft.regions.insert(0, draft.regions.pop())
    draft.properties["cases"] = integer_array(cases)


def _read_parallel(parser: Parser, draft: Draft) -> None:
    arguments = _counters(parser)
    for word, group in (("=", "lower"), ("to", "upper"), ("step", "step")):
        parser.parse_characters(word)
        parts.add_indices(draft, group, parser.parse_op_args_list())
    if parser.parse_optional_keyword("init"):
        draft.operands["first"] = parser.parse_op_args_list()
    draft.types["first"] = parts.read_results(parser, draft)
    parts.read_body(parser, draft, scf.ReduceOp.create, arguments, [INDEX] * len(arguments))
    parts.read_attributes(parser, draft)


def _read_reduce(parser: Parser, draft: Draft) -> None:
    if parts.next_is(parser, "("):
        parts.read_typed(parser, draft, "values")
    for position in range(len(draft.operands.get("values", ()))):
        if position:
            parser.parse_punctuation(",")
        parts.read_body(parser, draft, None)
    parts.read_attributes(parser, draft)


def _read_successor(parser: Parser, draft: Draft, group: str) -> None:
    draft.successors.append(parser.parse_successor())
    if parts.next_is(parser, "("):
        parts.read_typed(parser, draft, group)


def _write_successor(printer: Printer, block: Block, operands: Sequence[SSAValue]) -> None:
    printer.print_string(" ")
    printer.print_block_name(block)
    parts.write_typed(printer, "", operands)


def _read_br(parser: Parser, draft: Draft) -> None:
    _read_successor(parser, draft, "values")
    parts.read_attributes(parser, draft)


def _write_br(printer: Printer, op: Operation, groups: Groups) -> None:
    _write_successor(printer, op.successors[0], op.operands)
    printer.print_op_attributes(op.attributes)


def _read_cond_br(parser: Parser, draft: Draft) -> None:
    draft.operands["condition"], draft.types["condition"] = (
        [parser.parse_unresolved_operand()],
        [i1],
    )
    if parser.parse_optional_keyword("weights"):
        with parser.in_parens():
            draft.properties["branch_weights"] = parts.SPELLINGS["integers32"].read(parser)
    for group in ("then", "else"):
        parser.parse_punctuation(",")
        _read_successor(parser, draft, group)
    parts.read_attributes(parser, draft)


def _write_cond_br(printer: Printer, op: Operation, groups: Groups) -> None:
    printer.print_string(" ")
    printer.print_operand(op.operands[0])
    for block, group in zip(op.successors, ("then", "else"), strict=True):
        printer.print_string(",")
        _write_successor(printer, block, groups[group])
    parts.write_attributes(printer, op)


def _check_branch(op: Operation, groups: Groups) -> None:
    given = [_types(groups[name]) for name in ("values", "then", "else") if name in groups]
    require(
        given == [block.arg_types for block in op.successors], "its successors take other types"
    )
    require(_types(groups.get("condition", ())) in ((), (i1,)), "expected a condition of i1")


def _read_switch(parser: Parser, draft: Draft) -> None:
    draft.operands["flag"] = [parser.parse_unresolved_operand()]
    parser.parse_punctuation(":")
    draft.types["flag"] = [flag := parser.parse_type()]
    for word in (",", "[", "default", ":"):
        parser.parse_characters(word)
    _read_successor(parser, draft, "default")
    values, counts = [], list[int]()
    while parser.parse_optional_punctuation(","):
        values.append(parser.parse_integer())
        parser.parse_punctuation(":")
        _read_successor(parser, draft, "cases")
        counts.append(len(draft.operands.get("cases", ())) - sum(counts))
    parser.parse_punctuation("]")
    parts.read_attributes(parser, draft)
    draft.properties["case_operand_segments"] = DenseArrayBase.from_list(i32, counts)
    if values:
        assert isinstance(flag, IntegerType), "expected a flag that is an integer"
        vector = VectorType(flag, [len(values)])
        draft.properties["case_values"] = DenseIntOrFPElementsAttr.from_list(vector, values)


def _read_function(parser: Parser, draft: Draft) -> None:
    if visibility := parser.parse_optional_visibility_keyword():
        draft.properties["sym_visibility"] = visibility
    draft.properties["sym_name"] = parser.parse_symbol_name()
    arguments: list[Parser.Argument] = []

    def entry(may_be_named: bool) -> tuple[Attribute, DictionaryAttr]:
        argument = parser.parse_optional_argument() if may_be_named else None
        found = argument.type if argument else parser.parse_type()
        attributes = DictionaryAttr(parser.parse_optional_attr_dict())
        location = parser.parse_optional_location()
        if argument:
            arguments.append(Parser.Argument(argument.name, found, location))
        return found, attributes

    inputs = parts.listed(parser, lambda: entry(True))
    outputs: list[tuple[Attribute, DictionaryAttr]] = []
    if arguments and len(arguments) < len(inputs):
        parser.raise_error("expected all arguments to be named, or none")
    if parser.parse_optional_punctuation("->"):
        several = parts.next_is(parser, "(")
        outputs = (
            parts.listed(parser, lambda: entry(False))
            if several
            else [(parser.parse_type(), DictionaryAttr({}))]
        )
    for name, entries in (("arg_attrs", inputs), ("res_attrs", outputs)):
        if any(attributes.data for _, attributes in entries):
            draft.properties[name] = ArrayAttr([attributes for _, attributes in entries])
    signature = ([found for found, _ in entries] for entries in (inputs, outputs))
    draft.properties["function_type"] = FunctionType.from_lists(*signature)
    if parser.parse_optional_keyword("attributes"):
        parts.read_attributes(parser, draft)
    draft.regions.append(parser.parse_optional_region(arguments or None) or Region())


def _write_function(printer: Printer, op: Operation, groups: Groups) -> None:
    signature, name = op.properties["function_type"], op.properties["sym_name"]
    assert isinstance(signature, FunctionType) and isinstance(name, StringAttr)
    if isinstance(visibility := op.properties.get("sym_visibility"), StringAttr):
        printer.print_string(f" {visibility.data}")
    printer.print_string(" ")
    printer.print_symbol_name(name)
    entry = op.regions[0].first_block

    def write_list(types: Sequence[Attribute], attributes: Attribute | None, named: bool) -> None:
        for i, each in enumerate(types):
            printer.print_string(", " if i else "")
            if named and entry:
                printer.print_operand(entry.args[i])
                printer.print_string(": ")
            printer.print_attribute(each)
            if isinstance(attributes, ArrayAttr):
                printer.print_op_attributes(attributes.data[i].data)
            if named and entry and printer.print_debuginfo:
                printer.print_string(" ")
                printer.print_attribute(entry.args[i].location)

    with printer.in_parens():
        write_list(signature.inputs.data, op.properties.get("arg_attrs"), True)
    if outputs := signature.outputs.data:
        attributes = op.properties.get("res_attrs")
        bare = not (outputs[1:] or attributes is not None or isinstance(outputs[0], FunctionType))
        with printer.delimited(" -> " if bare else " -> (", "" if bare else ")"):
            write_list(outputs, attributes, False)
    written = ("function_type", "sym_name", "sym_visibility", "arg_attrs", "res_attrs")
    printer.print_op_attributes(parts.other_attributes(op, written), print_keyword=True)
    if entry:
        printer.print_string(" ")
        printer.print_region(op.regions[0], False, False)


def _check_function(op: Operation, groups: Groups) -> None:
    signature, entry = op.properties.get("function_type"), op.regions[0].first_block
    require(isinstance(op.properties.get("sym_name"), StringAttr), "it has no 'sym_name'")
    assert isinstance(signature, FunctionType), "it has no 'function_type'"
    require(not op.results, "it has results")
    visibilities = (None, *map(StringAttr, ("public", "private", "nested")))
    require(op.properties.get("sym_visibility") in visibilities, "its visibility is not known")
    require(
        not entry or entry.arg_types == signature.inputs.data,
        "its block takes other types than it does",
    )
    for name, types in (("arg_attrs", signature.inputs), ("res_attrs", signature.outputs)):
        if (found := op.properties.get(name)) is not None:
            kinds = list(map(type, found)) if isinstance(found, ArrayAttr) else None
            require(kinds == [DictionaryAttr] * len(types), f"'{name}' is malformed")


def _check_return(op: Operation, groups: Groups) -> None:
    function = op.parent_op()
    assert isinstance(function, func.FuncOp), "expected it directly inside a func.func"
    op.verify_()


def _check_call(op: Operation, groups: Groups) -> None:
    require(isinstance(op.properties["callee"], SymbolRefAttr), "expected a function's name")


def _read_call_indirect(parser: Parser, draft: Draft) -> None:
    draft.operands["callee"] = [parser.parse_unresolved_operand()]
    draft.operands["values"] = parser.parse_op_args_list()
    parts.read_attributes(parser, draft)
    parser.parse_punctuation(":")
    callee = parser.parse_function_type()
    draft.types = {"callee": [callee], "values": [*callee.inputs], "result": [*callee.outputs]}


_YIELD = Format("attrs << %values : type(values) >>", 0)
YIELD = Definition("values*", _YIELD)
_RECURSIVE = (RecursiveMemoryEffect(),)
_CALL_PROPERTIES = "callee arg_attrs res_attrs no_inline"

DEFINITIONS = {
    "scf.for": Definition(
        "lower upper step carried*",
        Handwritten(_read_for, _write_for),
        "unsignedCmp",
        _check_for,
        regions=1,
    ),
    "scf.forall": Definition(
        "lower* upper* step* carried*",
        Handwritten(_read_forall, _write_forall),
        " ".join([*FORALL_BOUNDS.values(), "mapping"]),
        _check_forall,
        _RECURSIVE,
        regions=1,
    ),
    IN_PARALLEL: Definition(
        "",
        Handwritten(_read_in_parallel, _write_in_parallel),
        "",
        _check_in_parallel,
        regions=1,
    ),
    "scf.if": Definition("condition", Handwritten(_read_if, _write_if), "", _check_if, regions=2),
    "scf.yield": YIELD,
    "scf.while": Definition("carried*", Handwritten(_read_while), regions=2),
    "scf.condition": Definition(
        "condition values*",
        Format("~( %condition ) attrs << %values : type(values) >>", 0, condition=i1),
    ),
    "scf.execute_region": Definition("", Handwritten(_read_execute_region), "no_inline", regions=1),
    "scf.index_switch": Definition("index", Handwritten(_read_index_switch), "cases", regions=None),
    "scf.parallel": Definition(
        "lower* upper* step* first*", Handwritten(_read_parallel), regions=1
    ),
    "scf.reduce": Definition("values*", Handwritten(_read_reduce), regions=None),
    "scf.reduce.return": Definition("value", Format("%value attrs : type(value)", 0)),
    "cf.assert": Definition(
        "condition", Format("%condition , $msg:attribute attrs", 0, condition=i1), "msg"
    ),
    "cf.br": Definition("values*", Handwritten(_read_br, _write_br), "", _check_branch),
    "cf.cond_br": Definition(
        "condition then* else*",
        Handwritten(_read_cond_br, _write_cond_br),
        "branch_weights",
        _check_branch,
    ),
    "cf.switch": Definition(
        "flag default* cases*", Handwritten(_read_switch), "case_values case_operand_segments"
    ),
    "func.func": Definition(
        "",
        Handwritten(_read_function, _write_function),
        "sym_name function_type sym_visibility arg_attrs res_attrs no_inline",
        _check_function,
        regions=1,
    ),
    "func.return": Definition("values*", _YIELD, "", _check_return),
    "func.call": Definition(
        "values*",
        Format("$callee:attribute ~( %values ) attrs : signature", None),
        _CALL_PROPERTIES,
        _check_call,
    ),
    "func.call_indirect": Definition(
        "callee values*", Handwritten(_read_call_indirect), "arg_attrs res_attrs", traits=()
    ),
    "func.constant": Definition("", Format("attrs $value:attribute : type(result)"), "value"),
}
InParallelOp.definition = DEFINITIONS[IN_PARALLEL]
