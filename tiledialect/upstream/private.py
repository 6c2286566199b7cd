"""Every use of a private name of xDSL. test_xdsl_private.py fails if one of them changes."""

import re
from collections.abc import Sequence
from typing import Any

from xdsl.interpreter import Interpreter
from xdsl.ir import Attribute, Operation, SSAValue, TypeAttribute
from xdsl.parser import AttrParser, Parser
from xdsl.parser.generic_parser import ParserState
from xdsl.utils.lexer import Span
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken


class LinearLexer(MLIRLexer):
    # xDSL's own pattern takes exponential time on a string that is never closed.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')


def token_of(parser: AttrParser) -> MLIRToken:
    """The next token, which stays unread."""
    return parser._parser_state.current_token


def resume(parser: AttrParser, position: int) -> None:
    """Goes on reading at another place in the text."""
    parser._resume_from(position)


def end_of_brackets(parser: AttrParser, position: int) -> int:
    """The position just past the `>` that closes the `<` at `position`."""
    return parser._raw_scan_balanced(position + 1) + 1


class OpenParser(Parser):
    """xDSL's parser, with public names for the steps that we take or change."""

    def use_lexer(self, lexer: MLIRLexer) -> None:
        self._parser_state = ParserState(lexer)

    @property
    def dialect_stack(self) -> list[str]:
        return self._parser_state.dialect_stack

    def parse_result_names(self) -> list[tuple[Span, int]]:
        return self._parse_op_result_list()

    def parse_generic(self, kind: type[Operation]) -> Operation:
        return self._parse_generic_operation(kind)

    def define(self, name: str, values: Sequence[SSAValue], span: Span) -> None:
        super()._register_ssa_definition(name, values, span)

    def _register_ssa_definition(self, name: str, values: Sequence[SSAValue], span: Span) -> None:
        self.define(name, values, span)

    def parse_number_type(self) -> TypeAttribute | None:
        return super()._parse_optional_integer_or_float_type()

    def _parse_optional_integer_or_float_type(self) -> TypeAttribute | None:
        return self.parse_number_type()


def set_type(value: SSAValue, new_type: Attribute) -> None:
    """In place: `Rewriter.replace_value_with_new_type` is quadratic under a wide `func.return`."""
    value._type = new_type


def function_for(interpreter: Interpreter, op: Operation) -> Any:
    """The object that was registered for the op and its method, or None."""
    return interpreter._impls._impl_dict.get(type(op))
