"""One test for each private name of xDSL in upstream/private.py. If one fails, mend that file."""

import re

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, f32, i8
from xdsl.interpreter import Interpreter
from xdsl.ir import Block
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRLexer

from tiledialect.interpreter.moves import TileMoveFunctions
from tiledialect.ops import CopyOutOp
from tiledialect.upstream import private


def parser(text, kind=private.OpenParser):
    return kind(Context(allow_unregistered=True), text)


def test_the_lexer_takes_our_pattern_for_strings():
    assert hasattr(MLIRLexer, "_unescaped_characters_regex")

    class Greedy(private.LinearLexer):
        _unescaped_characters_regex = re.compile('".*"')

    assert Greedy(Input('"a" "b"', "")).lex().text == '"a" "b"'


def test_the_next_token_and_another_place():
    reading = parser("one <a<b>> two")
    assert private.token_of(reading).text == "one"
    assert private.end_of_brackets(reading, 4) == 10
    private.resume(reading, 10)
    assert private.token_of(reading).text == "two"


def test_a_parser_takes_another_lexer():
    reading = parser("one")
    reading.use_lexer(private.LinearLexer(Input("two", "")))
    assert reading.parse_identifier() == "two" and reading.dialect_stack == ["builtin"]


def test_the_steps_of_reading_an_op():
    reading = parser("%a, %b:2 = () ({^b:}) : () -> ()")
    assert [(span.text, count) for span, count in reading.parse_result_names()] == [
        ("%a", 1),
        ("%b", 2),
    ]
    assert isinstance(reading.parse_generic(ModuleOp), ModuleOp)


def test_xdsl_calls_the_steps_that_we_change():
    names = []

    class Watching(private.OpenParser):
        def define(self, name, values, span):
            names.append(name)
            super().define(name, values, span)

        def parse_number_type(self):
            return super().parse_number_type() and i8

    op = parser('%x = "a.b"() : () -> f32', Watching).parse_operation()
    assert names == ["x"] and op.results[0].type == i8


def test_a_type_is_set_in_place():
    (value,) = Block(arg_types=[f32]).args
    private.set_type(value, i8)
    assert value.type == i8


def test_the_function_for_an_op_is_found():
    interpreter, op = Interpreter(ModuleOp([])), CopyOutOp.create()
    assert private.function_for(interpreter, op) is None
    interpreter.register_implementations(functions := TileMoveFunctions())
    owner, method = private.function_for(interpreter, op)
    assert owner is functions and callable(method)
