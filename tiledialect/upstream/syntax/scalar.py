"""The ops of `arith` and `math`."""

from collections.abc import Callable, Iterator, Mapping

from xdsl.dialects.builtin import (
    AnyFloat,
    IndexType,
    IntegerType,
    Signedness,
    TensorType,
    UnrankedTensorType,
    VectorType,
    i1,
    i32,
    i64,
)
from xdsl.ir import Attribute, Operation, TypedAttribute
from xdsl.parser import Parser
from xdsl.printer import Printer

from tiledialect import shapes
from tiledialect.tensors import shape_of
from tiledialect.upstream.attributes import integer
from tiledialect.upstream.syntax import parts
from tiledialect.upstream.syntax.definition import Definition, Draft, Groups, Handwritten, require
from tiledialect.upstream.syntax.format import Format, Implied, Types
from tiledialect.upstream.syntax.parts import keywords

INTEGER_PREDICATES = "eq ne slt sle sgt sge ult ule ugt uge"
FLOAT_PREDICATES = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"
_SPELLINGS = {
    "cmpi": keywords(INTEGER_PREDICATES, i64),
    "cmpf": keywords(FLOAT_PREDICATES, i64),
    "rounding": keywords("to_nearest_even downward upward toward_zero to_nearest_away", i32),
}
_FLAGS = {
    "fastmath": "<< fastmath ~$fastmath:fastmath >>",
    "overflowFlags": "<< overflow ~$overflowFlags:overflow >>",
    "isExact": "<< exact $isExact:unit >>",
    "roundingmode": "<< $roundingmode:rounding >>",
}
_SHAPED = (TensorType, UnrankedTensorType, VectorType)
_ELEMENTS: Mapping[str, tuple[str, Callable[[Attribute], bool]]] = {
    "f": ("floats", lambda element: isinstance(element, AnyFloat)),
    "i": (
        "signless integers",
        lambda element: (
            isinstance(element, IndexType)
            or (isinstance(element, IntegerType) and element.signedness.data is Signedness.SIGNLESS)
        ),
    ),
    "*": ("anything", lambda element: True),
}


def _booleans(like: Attribute) -> Attribute:
    if not isinstance(like, _SHAPED):
        return i1
    return like.new([i1 if part is like.element_type else part for part in like.parameters])


def _compared(types: Types) -> Attribute:
    return _booleans(types["a"][0])


def _elements_are(kinds: str) -> Callable[[Operation, Groups], None]:
    """`kinds` has one letter for each operand, and then one for each result."""

    def check(op: Operation, groups: Groups) -> None:
        values = (*op.operands, *op.results)
        require(len(values) == len(kinds), "it has the wrong number of results")
        for value, kind in zip(values, kinds, strict=True):
            element = value.type.element_type if isinstance(value.type, _SHAPED) else value.type
            if not _ELEMENTS[kind][1](element):
                require(False, f"expected {_ELEMENTS[kind][0]}, but found {value.type}")
        require(len({isinstance(v.type, _SHAPED) for v in values}) == 1, "it mixes in a scalar")
        shapes.same(*map(shape_of, values))

    return check


def _family(
    dialect: str, names: str, kinds: str, flags: str = "", form: str = "", **implied: Implied
) -> Iterator[tuple[str, Definition]]:
    """`kinds` is like `ff>f`. By default all operands have the result's type."""
    given, results = kinds.split(">")
    operands = list("abc"[: len(given)])
    if not form:
        form, implied = "{} : type(result)", dict.fromkeys(operands, "result")
    optional = " ".join(_FLAGS.get(flag, "") for flag in flags.split())
    text = form.format(f"{' , '.join('%' + name for name in operands)} {optional} attrs")
    definition = Definition(
        " ".join(operands),
        Format(text, len(results), _SPELLINGS, **implied),
        flags,
        _elements_are(given + results),
    )
    return ((f"{dialect}.{name}", definition) for name in names.split())


def _read_constant(parser: Parser, draft: Draft) -> None:
    parts.read_attributes(parser, draft)
    start, value = parser.pos, parser.parse_attribute()
    if not isinstance(value, TypedAttribute):
        parser.raise_error("expected a constant with a type", start)
    draft.properties["value"], draft.types["result"] = value, [value.get_type()]


def _write_constant(printer: Printer, op: Operation, groups: Groups) -> None:
    printer.print_op_attributes(op.attributes)
    printer.print_string(" ")
    printer.print_attribute(op.properties["value"])


def _check_constant(op: Operation, groups: Groups) -> None:
    value = op.properties.get("value")
    types = (value.get_type(),) if isinstance(value, TypedAttribute) else None
    require(types == op.result_types, "expected a 'value' of the result's type")


def _read_select(parser: Parser, draft: Draft) -> None:
    operands = parts.read_operands(parser)
    parts.read_attributes(parser, draft)
    parser.parse_punctuation(":")
    *condition, result = parts.read_types(parser)
    draft.operands = {"condition": operands[:1], "choices": operands[1:]}
    draft.types = {"condition": condition or [i1], "choices": [result] * 2, "result": [result]}


def _write_select(printer: Printer, op: Operation, groups: Groups) -> None:
    printer.print_string(" ")
    printer.print_list(op.operands, printer.print_operand)
    printer.print_op_attributes(op.attributes)
    printer.print_string(" : ")
    parts.write_types(printer, op.operands[op.operands[0].type == i1 : 2])


def _check_select(op: Operation, groups: Groups) -> None:
    require(len(op.results) == 1, "expected 1 result")
    result = op.results[0].type
    require(op.operand_types[1:] == (result, result), "expected two choices of the result's type")
    require(op.operands[0].type in (i1, _booleans(result)), "expected a condition of i1")


_CAST = "{} : type(a) to type(result)"
_SCALED = "{} : type(a) , type(b) to type(result)"
_UNARY_MATH = (
    "absf acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor log "
    "log10 log1p log2 round roundeven rsqrt sin sinh sqrt tan tanh trunc"
)
_PLAIN_INTEGER = "andi ceildivsi ceildivui floordivsi maxsi maxui minsi minui ori remsi remui xori"
_FLOAT = "addf divf maximumf maxnumf minimumf minnumf mulf remf subf"

ELEMENTWISE = dict(
    [
        *_family("arith", _FLOAT, "ff>f", "fastmath"),
        *_family("arith", "negf", "f>f", "fastmath"),
        *_family("arith", "addi muli shli subi", "ii>i", "overflowFlags"),
        *_family("arith", "divsi divui shrsi shrui", "ii>i", "isExact"),
        *_family("arith", _PLAIN_INTEGER, "ii>i"),
        *_family(
            "arith", "mulsi_extended mului_extended", "ii>ii", "", "{} : type(a)", b="a", result="a"
        ),
        *_family(
            "arith", "addui_extended", "ii>ii", "", "{} : type(result)", a="result", b="result"
        ),
        *_family(
            "arith",
            "cmpi",
            "ii>i",
            "predicate",
            "$predicate:cmpi , {} : type(a)",
            b="a",
            result=_compared,
        ),
        *_family(
            "arith",
            "cmpf",
            "ff>i",
            "predicate fastmath",
            "$predicate:cmpf , {} : type(a)",
            b="a",
            result=_compared,
        ),
        *_family("arith", "bitcast index_cast index_castui", "*>*", "", _CAST),
        *_family("arith", "extsi extui", "i>i", "", _CAST),
        *_family("arith", "trunci", "i>i", "overflowFlags", _CAST),
        *_family("arith", "fptosi fptoui", "f>i", "", _CAST),
        *_family("arith", "sitofp uitofp", "i>f", "", _CAST),
        *_family("arith", "extf", "f>f", "fastmath", _CAST),
        *_family("arith", "truncf", "f>f", "roundingmode fastmath", _CAST),
        *_family("arith", "scaling_extf", "ff>f", "fastmath", _SCALED),
        *_family("arith", "scaling_truncf", "ff>f", "roundingmode fastmath", _SCALED),
        *_family("math", _UNARY_MATH, "f>f", "fastmath"),
        *_family("math", "atan2 copysign powf", "ff>f", "fastmath"),
        *_family("math", "fma", "fff>f", "fastmath"),
        *_family("math", "absi ctlz ctpop cttz", "i>i"),
        *_family("math", "ipowi", "ii>i"),
        *_family("math", "fpowi", "fi>f", "fastmath", "{} : type(a) , type(b)", result="a"),
        *_family("math", "sincos", "f>ff", "fastmath", "{} : type(a)", result="a"),
        *_family(
            "math",
            "isfinite isinf isnan isnormal",
            "f>i",
            "fastmath",
            "%a attrs : type(a)",
            result=_compared,
        ),
        *_family(
            "math",
            "clampf",
            "fff>f",
            "fastmath",
            f"%a to [ %b , %c ] {_FLAGS['fastmath']} attrs : type(a)",
            b="a",
            c="a",
            result="a",
        ),
    ]
)
ELEMENTWISE["arith.select"] = Definition(
    "condition choices*", Handwritten(_read_select, _write_select), "", _check_select
)
DEFINITIONS = ELEMENTWISE | {
    "arith.constant": Definition(
        "", Handwritten(_read_constant, _write_constant), "value", _check_constant
    )
}


def predicate_of(op: Operation) -> str:
    """Names the predicate of a comparison, such as `slt`. Any other op gives an empty string."""
    predicates = {"arith.cmpf": FLOAT_PREDICATES, "arith.cmpi": INTEGER_PREDICATES}.get(op.name)
    return "" if predicates is None else predicates.split()[integer(op, "predicate")]
