"""A custom form as one line of words, which reads, writes and checks an op.

xDSL's own formats belong to a class and build it through its verifier, so they cannot mend an op
that xDSL has wrong. The words:

    %name           a group of operands          $name:spelling   a property
    %name[static]   `[%i, 4]`; also with `()`    type(name)       a group's types, or `result`'s
    attrs, region   as they say                  signature        `(operand types) -> result types`
    << ... >>       optional                     ~word            with no space before it

Any other word stands for itself.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Attribute, Operation
from xdsl.parser import Parser
from xdsl.printer import Printer

from tiledialect.upstream.attributes import integers
from tiledialect.upstream.private import token_of
from tiledialect.upstream.syntax import parts
from tiledialect.upstream.syntax.definition import Definition, Draft, Groups, require
from tiledialect.upstream.syntax.parts import INDEX, SPELLINGS, Spelling

Types: TypeAlias = Mapping[str, Sequence[Attribute]]
# The type of each value of a group: a fixed one, that of another group, or a rule.
Implied: TypeAlias = Attribute | str | Callable[[Types], Attribute]


class _Word(NamedTuple):
    kind: str
    name: str
    detail: str = ""
    spaced: bool = True
    inner: Sequence["_Word"] = ()


_KINDS = {
    "mixed": r"%(\w+)([(\[]\w+)[)\]]",
    "operands": r"%(\w+)()",
    "types": r"type\((\w+)\)()",
    "property": r"\$(\w+):(\w+)",
    "special": r"(attrs|region|signature)()",
    "literal": r"(.+)()",
}


def _words(texts: Iterator[str]) -> Iterator[_Word]:
    spaced = True
    for text in texts:
        if text == ">>":
            return
        if text == "<<":
            yield _Word("optional", "", inner=list(_words(texts)))
            continue
        spaced = spaced and text[0] not in "~)],"
        matches = (
            (kind, re.fullmatch(pattern, text.lstrip("~"))) for kind, pattern in _KINDS.items()
        )
        kind, match = next((kind, match) for kind, match in matches if match)
        yield _Word(kind, match[1], match[2], spaced)
        spaced = text.lstrip("~") not in ("(", "[")


class Format:
    def __init__(
        self,
        text: str,
        results: int | None = 1,
        spellings: Mapping[str, Spelling] = {},
        **implied: Implied,
    ) -> None:
        """`implied` gives the types that the text leaves out. `results=None` is any number."""
        self._text, self._results, self._implied = text, results, implied
        self._spellings = {**SPELLINGS, **spellings}

    @cached_property
    def _words(self) -> list[_Word]:
        return list(_words(iter(self._text.split())))

    @cached_property
    def _written(self) -> set[str]:
        words = [each for word in self._words for each in (word, *word.inner)]
        mixed = {word.detail[1:] for word in words if word.kind == "mixed"}
        return mixed | {word.name for word in words if word.kind == "property"}

    def _implied_type(self, name: str, types: Types) -> Attribute:
        rule = self._implied[name]
        if isinstance(rule, Attribute):
            return rule
        return types[rule][0] if isinstance(rule, str) else rule(types)

    def read(self, parser: Parser, draft: Draft, definition: Definition) -> None:
        for word in self._words:
            self._read(word, parser, draft, definition)
        for name in self._implied:
            count = self._results if name == "result" else len(draft.operands.get(name, ()))
            if name not in draft.types:
                draft.types[name] = [self._implied_type(name, draft.types)] * (count or 0)

    def _read(self, word: _Word, parser: Parser, draft: Draft, definition: Definition) -> None:
        kind, name, detail, _, inner = word
        if kind == "literal":
            parser.parse_characters(name)
        elif kind == "operands":
            many = name in definition.variadic
            draft.operands[name] = (
                parts.read_operands(parser) if many else [parser.parse_unresolved_operand()]
            )
        elif kind == "types":
            many = name in definition.variadic or (name == "result" and self._results != 1)
            draft.types[name] = parts.read_types(parser) if many else [parser.parse_type()]
        elif kind == "mixed":
            parts.read_mixed(parser, draft, name, detail[1:], detail[0])
        elif kind == "property":
            draft.properties[name] = self._spellings[detail].read(parser)
        elif kind == "optional":
            if self._begins(inner[0], parser, draft):
                for each in inner[inner[0].kind == "operands" :]:
                    self._read(each, parser, draft, definition)
        elif name == "attrs":
            parts.read_attributes(parser, draft)
        elif name == "region":
            draft.regions.append(parser.parse_region())
        else:
            signature = parser.parse_function_type()
            rest = list(signature.inputs)
            for group in definition.names:
                count = None if group == definition.names[-1] else len(draft.operands[group])
                draft.types[group], rest = rest[:count], rest[count:]
            draft.types["result"] = list(signature.outputs)

    def _begins(self, word: _Word, parser: Parser, draft: Draft) -> bool:
        if word.kind == "operands":
            draft.operands[word.name] = parts.read_operands(parser)
            return bool(draft.operands[word.name])
        if word.kind == "property":
            return token_of(parser).text not in ("fastmath", "{", ":")
        return parts.next_is(parser, word.name)

    def can_write(self, op: Operation) -> bool:
        return True

    def write(self, printer: Printer, op: Operation, definition: Definition) -> None:
        groups = definition.groups(op)
        for word in self._words:
            for each in (word,) if word.kind != "optional" else _present(word, op, groups):
                self._write(each, printer, op, groups)

    def _write(self, word: _Word, printer: Printer, op: Operation, groups: Groups) -> None:
        kind, name, detail, spaced, _ = word
        if kind == "special" and name == "attrs":
            return parts.write_attributes(printer, op, self._written)
        if spaced and detail != "unit" and (kind != "operands" or groups[name]):
            printer.print_string(" ")
        if kind == "literal":
            printer.print_string(name)
        elif kind == "operands":
            printer.print_list(groups[name], printer.print_operand)
        elif kind == "types":
            parts.write_types(printer, groups[name])
        elif kind == "mixed":
            parts.write_mixed(printer, parts.mixed(op, detail[1:], groups[name]), detail[0])
        elif kind == "property":
            self._spellings[detail].write(printer, op.properties[name])
        elif name == "region":
            printer.print_region(op.regions[0])
        else:
            printer.print_function_type(op.operand_types, op.result_types)

    def check(self, op: Operation, definition: Definition) -> None:
        groups = definition.groups(op)
        require(self._results in (None, len(op.results)), f"expected {self._results} results")
        for word in self._words:
            for each in (word,) if word.kind != "optional" else _present(word, op, groups):
                self._check(each, op, groups)
        types = {name: [value.type for value in values] for name, values in groups.items()}
        for name in self._implied:
            for found in types[name]:
                if found != (expected := self._implied_type(name, types)):
                    require(False, f"expected {expected} for '{name}', but found {found}")

    def _check(self, word: _Word, op: Operation, groups: Groups) -> None:
        if word.kind in ("property", "mixed"):
            is_mixed = word.kind == "mixed"
            name, spelling = (word.detail[1:], "integers") if is_mixed else (word.name, word.detail)
            found = op.properties.get(name)
            is_right = found is not None and self._spellings[spelling].accepts(found)
            require(is_right, f"the property '{name}' is missing or malformed")
            if is_mixed:
                require(
                    [value.type for value in groups[word.name]]
                    == [INDEX] * integers(op, name).count(DYNAMIC_INDEX),
                    f"expected an index operand for each dynamic entry of '{name}'",
                )


def _present(optional: _Word, op: Operation, groups: Groups) -> Sequence[_Word]:
    """The words of an optional part, if the op has anything to say in it."""
    for word in optional.inner:
        if word.kind != "literal":
            has = (
                parts.has_property(op, word.name) if word.kind == "property" else groups[word.name]
            )
            return optional.inner if has else ()
    return ()
