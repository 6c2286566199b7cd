"""`--verify-diagnostics`: checks diagnostics against `expected-*` comments, as mlir-opt does."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tiledialect.diagnostics import Diagnostic, Location, TileError

_COMMENT = re.compile(
    r"expected-(error|warning|remark|note)(-re)? *(?:@([+-]\d{1,9}|above|below))? *\{\{(.*)\}\}"
)


class Expectation(NamedTuple):
    severity: str
    line: int
    text: str
    pattern: re.Pattern[str]
    comment: Location

    def met_by(self, diagnostic: Diagnostic) -> bool:
        place = diagnostic.severity, diagnostic.location.file, diagnostic.location.line
        return place == (self.severity, self.comment.file, self.line) and bool(
            self.pattern.search(diagnostic.message)
        )


def expectations(text: str, name: str, first_line: int) -> list[Expectation]:
    matches = {
        number: match
        for number, line in enumerate(text.split("\n"), first_line)
        if (match := _COMMENT.search(line)) and "//" in line[: match.start()]
    }
    found = []
    for number, match in matches.items():
        severity, is_regex, where, wanted = match.groups()
        line, comment = number, Location(name, number, match.start() + 1)
        if where in ("above", "below"):
            while line in matches:
                line += 1 if where == "below" else -1
        elif where:
            line += int(where)
        # Under `-re`, what stands in further double braces is a regular expression.
        parts = re.split(r"\{\{(.*?)\}\}", wanted) if is_regex else [wanted]
        try:
            pattern = re.compile(
                "".join(f"(?:{p})" if i % 2 else re.escape(p) for i, p in enumerate(parts))
            )
        except re.error as error:
            raise TileError(comment, f"invalid regular expression: {error}") from None
        found.append(Expectation(severity, line, wanted, pattern, comment))
    return found


def mismatches(
    expected: Sequence[Expectation], diagnostics: Iterable[Diagnostic], every_remark: bool
) -> list[Diagnostic]:
    """An error for each surprise. A note is none, and a remark only under `every_remark`."""
    errors, met = [], set[Expectation]()
    for diagnostic in diagnostics:
        meets = [expectation for expectation in expected if expectation.met_by(diagnostic)]
        met.update(meets)
        is_surprise = (
            every_remark if diagnostic.severity == "remark" else diagnostic.severity != "note"
        )
        if not meets and is_surprise:
            message = f"unexpected {diagnostic.severity}: {diagnostic.message}"
            errors.append(Diagnostic("error", diagnostic.location, message))
    return errors + [
        Diagnostic(
            "error", each.comment, f'expected {each.severity} "{each.text}" was not produced'
        )
        for each in expected
        if each not in met
    ]
