"""Reads types, attributes, locations and the parts of a file that stand outside its ops."""

import re
from functools import cache

from xdsl.context import Context
from xdsl.dialects.builtin import (
    AffineMapAttr,
    AffineSetAttr,
    AnyFloat,
    ArrayAttr,
    CallSiteLoc,
    DenseResourceAttr,
    FileLineColLoc,
    FusedLoc,
    IntAttr,
    IntegerType,
    LocationAttr,
    NameLoc,
    NoneAttr,
    ShapedType,
    StringAttr,
    TensorType,
    UnknownLoc,
    UnregisteredAttr,
)
from xdsl.ir import Attribute, TypeAttribute
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Span
from xdsl.utils.mlir_lexer import MLIRTokenKind

from tiledialect.limits import MAX_BIT_WIDTH, MAX_INTEGER, MAX_RANK
from tiledialect.text import constants
from tiledialect.upstream.affine_maps import parse_map, parse_set
from tiledialect.upstream.attributes import SourceRange, Spelled, Verbatim, set_blob
from tiledialect.upstream.ops import MLIR_DIALECTS
from tiledialect.upstream.private import OpenParser, end_of_brackets, resume, token_of

# No strings, aliases or comments in it, so that the same text always means the same type.
PLAIN_TENSOR = re.compile(r"tensor<[\w?*]+(?:, #tile\.mem<\w+>)?>", re.ASCII)
_PLAIN_BODY = re.compile(r'<((?:[^<>"/]++|"0x\w*+"|//.*+)*+)(?<!-)>')
_TYPED_NUMBER = re.compile(r"(-?\s*\d[\w.]*(?:(?<=[eE])[-+]\d+)?)\s*:\s*(?=[bt]?f\d)")
_LOCATION_ALIAS = re.compile(r"(?m)^[ \t]*(#[\w$.-]+)\s*=\s*(?=loc\b)")
_ALIAS_OR_STRING = re.compile(r'"(?:\\.|[^"\\])*"|[#!][\w$.-]+')
_NUMBERS = (MLIRTokenKind.INTEGER_LIT, MLIRTokenKind.FLOAT_LIT, MLIRTokenKind.MINUS)
_EXTENDED = (MLIRTokenKind.HASH_IDENT, MLIRTokenKind.EXCLAMATION_IDENT)


class AttributeParser(OpenParser):
    def __init__(self, ctx: Context, text: str, name: str) -> None:
        super().__init__(ctx, "", name)
        self.text = text
        self.known_types: dict[str, TypeAttribute] = {}
        self._handles: dict[str, StringAttr] = {}
        self._later_locations: dict[str, int] | None = None
        self._read_early: set[str] = set()

    def parse_optional_type(self) -> TypeAttribute | None:
        start = self.pos
        plain = PLAIN_TENSOR.match(self.text, start)
        if plain and (known := self.known_types.get(plain[0])) is not None:
            resume(self, plain.end())
            return known
        if token_of(self).kind is MLIRTokenKind.EXCLAMATION_IDENT:
            extended = self._extended()
            assert isinstance(extended, TypeAttribute), "expected a type"
            return extended
        parsed = super().parse_optional_type()
        if isinstance(parsed, TensorType):
            if (rank := parsed.get_num_dims()) > MAX_RANK:
                self.raise_error(f"rank {rank} is past the limit of {MAX_RANK}", start)
            if max(parsed.get_shape(), default=0) > MAX_INTEGER:
                self.raise_error("the size of an axis is past the limit of 2^63 - 1", start)
        if plain and parsed is not None:
            self.known_types[plain[0]] = parsed
        return parsed

    def parse_number_type(self) -> TypeAttribute | None:
        start = self.pos
        parsed = super().parse_number_type()
        if isinstance(parsed, IntegerType) and parsed.bitwidth > MAX_BIT_WIDTH:
            self.raise_error(f"the width is past the limit of {MAX_BIT_WIDTH} bits", start)
        return parsed

    def parse_optional_attribute(self) -> Attribute | None:
        token, start = token_of(self), self.pos
        if token.kind in _EXTENDED:
            return self._extended()
        if token.kind in _NUMBERS and (number := _TYPED_NUMBER.match(self.text, start)):
            resume(self, number.end())
            return constants.scalar(number[1], self.parse_type())
        if (
            token.kind is MLIRTokenKind.BARE_IDENT
            and (found := self._builtin(token.text)) is not None
        ):
            return found
        parsed = super().parse_optional_attribute()
        # In an op's own syntax, the colon after a string may be the op's.
        if isinstance(parsed, StringAttr) and self.text.endswith("= ", 0, start):
            if self.parse_optional_punctuation(":"):
                return Verbatim(StringAttr(token.text), self.parse_type())
        return parsed

    def _builtin(self, word: str) -> Attribute | None:
        start = self.pos
        if word == "tensor":
            return self.parse_optional_type()
        if word in ("affine_map", "affine_set"):
            self.parse_keyword(word)
            with self.in_angle_brackets():
                return (
                    AffineMapAttr(parse_map(self))
                    if word == "affine_map"
                    else AffineSetAttr(parse_set(self))
                )
        if word in ("dense", "sparse"):
            self.parse_keyword(word)
            body = self._bracketed()
            self.parse_punctuation(":")
            shaped = self.parse_type()
            return (
                constants.dense(body, shaped)
                if word == "dense"
                else Verbatim(StringAttr(f"sparse<{body}>"), shaped)
            )
        if word == "dense_resource":
            return self._resource()
        if word == "distinct":
            self.parse_keyword(word)
            with self.in_square_brackets():
                number = self.parse_integer()
            return Spelled(
                StringAttr(f"distinct[{number}]<{self._without_aliases(self._bracketed())}>")
            )
        if word == "array":
            self.parse_keyword(word)
            opening = self.pos
            self.parse_punctuation("<")
            if isinstance(element := self.parse_optional_type(), AnyFloat):
                rest, end = self.pos, end_of_brackets(self, opening)
                resume(self, end)
                return constants.float_array(self.text[rest : end - 1], element)
            resume(self, start)
        return None

    def _bracketed(self) -> str:
        """Skips `<...>`, and returns what is inside."""
        start = self.pos
        if not self.text.startswith("<", start):
            self.raise_error("expected '<'")
        plain = _PLAIN_BODY.match(self.text, start)
        end = plain.end() if plain else end_of_brackets(self, start)
        resume(self, end)
        return self.text[start + 1 : end - 1]

    def _without_aliases(self, text: str) -> str:
        return _ALIAS_OR_STRING.sub(lambda m: str(self.attribute_aliases.get(m[0], m[0])), text)

    def _extended(self) -> Attribute:
        """An alias, or an attribute or a type of some dialect."""
        token = token_of(self)
        is_type, name = token.text[0] == "!", token.text[1:]
        is_mlirs = (
            name.partition(".")[0] in MLIR_DIALECTS and token.text not in self.attribute_aliases
        )
        try:
            parsed = (
                super().parse_optional_type() if is_type else super().parse_optional_attribute()
            )
            assert parsed is not None
            if token.text in self.attribute_aliases or not self._is_misread(
                parsed, token.span, is_mlirs
            ):
                return parsed
        except (ParseError, ValueError):
            if not is_mlirs or ("." not in name and not self.text.startswith("<", token.span.end)):
                raise
        resume(self, token.span.end)
        body = (
            self._without_aliases(self._bracketed())
            if self.pos == token.span.end and self.text.startswith("<", self.pos)
            else ""
        )
        if is_opaque := "." not in name:
            inner = re.match(r"\s*(\w*)", body)
            assert inner is not None
            name, body = f"{name}.{inner[1]}", body[inner.end() :]
        return _unregistered(name, is_type)(name, is_type, is_opaque, body)

    def _is_misread(self, parsed: Attribute, name: Span, is_mlirs: bool) -> bool:
        """Whether only its text is safe: it may hold aliases, or more than xDSL knows of."""
        if not is_mlirs or parsed.name.startswith(("arith.", "linalg.")):
            return isinstance(parsed, UnregisteredAttr)
        text = "".join(self.text[name.start : self.pos].split())
        stopped_short = self.pos == name.end and token_of(self).text == "<"
        return (
            stopped_short
            or isinstance(parsed, UnregisteredAttr)
            or not text.startswith("".join(str(parsed).split()))
        )

    def _resource(self) -> Attribute:
        self.parse_keyword("dense_resource")
        with self.in_angle_brackets():
            handle = self._handle()
        self.parse_punctuation(":")
        if not isinstance(shaped := self.parse_type(), ShapedType):
            self.raise_error("a resource needs a shaped type")
        return DenseResourceAttr(handle, shaped)

    def _handle(self) -> StringAttr:
        key = self.parse_identifier_or_str_literal()
        if key not in self._handles:
            set_blob(self._handles.setdefault(key, StringAttr(key)), "")
        return self._handles[key]

    def parse_metadata(self) -> None:
        """`{-# ... #-}`. Only the builtin dialect's resources matter to a program."""

        def entry(path: tuple[str, ...]) -> None:
            handle = self._handle() if path == ("dialect_resources", "builtin") else None
            key = self.parse_identifier_or_str_literal() if handle is None else ""
            self.parse_punctuation(":")
            if handle is not None:
                if not (
                    blob := re.compile(r'"(0x(?:[0-9A-Fa-f]{2}){4,}+)"').match(self.text, self.pos)
                ):
                    self.raise_error("expected a resource as a string of hexadecimal digits")
                set_blob(handle, blob[1])
                resume(self, blob.end())
            elif token_of(self).text == "{":
                self.parse_comma_separated_list(self.Delimiter.BRACES, lambda: entry((*path, key)))
            else:
                self.parse_attribute()

        self.parse_comma_separated_list(self.Delimiter.METADATA_TOKEN, lambda: entry(()))

    def parse_alias(self) -> None:
        name = token_of(self).text
        if name in self.attribute_aliases and name not in self._read_early:
            self.raise_error(f"the alias '{name}' is defined twice")
        self._read_early.discard(name)
        resume(self, token_of(self).span.end)
        self.parse_punctuation("=")
        self.attribute_aliases[name] = self.parse_attribute()

    def parse_optional_location(self) -> LocationAttr | None:
        if not self.parse_optional_keyword("loc"):
            return None
        with self.in_parens():
            return self._location()

    def _location(self) -> LocationAttr:
        if token_of(self).kind is MLIRTokenKind.HASH_IDENT:
            return self._aliased_location()
        if self.parse_optional_keyword("unknown"):
            return UnknownLoc()
        if self.parse_optional_keyword("callsite"):
            with self.in_parens():
                callee = self._location()
                self.parse_keyword("at")
                return CallSiteLoc(callee, self._location())
        if self.parse_optional_keyword("fused"):
            metadata: Attribute = NoneAttr()
            if token_of(self).text == "<":
                with self.in_angle_brackets():
                    metadata = self.parse_attribute()
            return FusedLoc(
                ArrayAttr(self.parse_comma_separated_list(self.Delimiter.SQUARE, self._location)),
                metadata,
            )
        name = StringAttr(self.parse_str_literal(" as a location"))
        if self.parse_optional_punctuation(":"):
            return self._place_in(name)
        if token_of(self).text != "(":
            return NameLoc(name, NoneAttr())
        with self.in_parens():
            return NameLoc(name, self._location())

    def _place_in(self, file: StringAttr) -> LocationAttr:
        line = self.parse_integer(False, False)
        column = self.parse_integer(False, False) if self.parse_optional_punctuation(":") else 0
        place = FileLineColLoc(file, IntAttr(line), IntAttr(column))
        if not self.parse_optional_keyword("to"):
            return place
        last = self.parse_optional_integer(False, False)
        self.parse_punctuation(":")
        end = f" to {'' if last is None else last}:{self.parse_integer(False, False)}"
        return FusedLoc(ArrayAttr([place]), SourceRange(StringAttr(end)))

    def _aliased_location(self) -> LocationAttr:
        """MLIR defines these at the end of the file."""
        token = token_of(self)
        if token.text not in self.attribute_aliases:
            if self._later_locations is None:
                self._later_locations = {m[1]: m.end() for m in _LOCATION_ALIAS.finditer(self.text)}
            if (position := self._later_locations.pop(token.text, None)) is None:
                self.raise_error(f"the location '{token.text}' is never defined")
            resume(self, position)
            self.attribute_aliases[token.text] = self.parse_attribute()
            self._read_early.add(token.text)
        if not isinstance(location := self.attribute_aliases[token.text], LocationAttr):
            self.raise_error(f"'{token.text}' is no location")
        resume(self, token.span.end)
        return location


_unregistered = cache(UnregisteredAttr.with_name_and_type)
