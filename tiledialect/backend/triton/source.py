"""Python source as a graph of expressions, printed as a person would write it.

An expression is made once, in the outermost loop that has its operands. It gets a variable if it
is used twice, is used in an inner loop, or would make a line too long.
"""

from __future__ import annotations

import ast
import builtins
import keyword
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

LINE_LENGTH = 100
_LONGEST_INLINED = 60
_LONGEST_NAME = 40
INDENT = "    "


class Names:
    """Makes identifiers of users' names, none of which it gives twice."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = {*taken, *keyword.kwlist, *dir(builtins)}
        self._counts: Counter[str] = Counter()
        self.given: set[str] = set()

    def new(self, hint: str) -> str:
        stem = re.sub(r"\W", "_", hint[-_LONGEST_NAME:], flags=re.ASCII).strip("_") or "x"
        name = stem = f"x{stem}" if stem[0].isdigit() else stem
        while name in self._taken or name in self.given:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self.given.add(name)
        return name


def comment(text: str) -> str:
    """Users' text must not end the line, nor look like the declaration of an encoding."""
    return "# " + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def tidy(expression: str) -> str:
    """Removes the parentheses that are not needed."""
    text = ast.unparse(ast.parse(expression, mode="eval"))
    return text if '"' in text else text.replace("'", '"')


def wrapped(opening: str, arguments: Sequence[str], closing: str, depth: int) -> list[str]:
    """Breaks a long call or definition between its arguments."""
    indent = INDENT * depth
    if len(line := f"{indent}{opening}{', '.join(arguments)}{closing}") <= LINE_LENGTH:
        return [line]
    lines = [indent + opening]
    for argument in arguments:
        if len(lines) > 1 and len(lines[-1]) + len(argument) + 2 <= LINE_LENGTH:
            lines[-1] += f" {argument},"
        else:
            lines.append(f"{indent}{INDENT}{argument},")
    return [*lines, indent + closing]


def _broken(text: str, node: ast.expr, indent: str) -> list[str]:
    """Breaks a long expression before its outermost operators."""
    if len(indent + text) <= LINE_LENGTH or not isinstance(node, ast.BinOp):
        return [indent + text]
    space = text.index(" ", node.left.end_col_offset)
    return [*_broken(text[:space], node.left, indent), indent + text[space + 1 :]]


@dataclass(eq=False)
class Scope:
    depth: int = 0
    is_conditional: bool = False
    """Nothing moves out of such a scope, since its condition may keep a load inside its tensor."""
    entries: list[Code | Line] = field(default_factory=list)


@dataclass(eq=False)
class Code:
    """An expression, whose template has `{}` for each operand. A variable has no template."""

    template: str | None
    operands: tuple[Operand, ...]
    scope: Scope
    hint: str
    origin: str = ""
    """It comes from this line of the user's source."""
    is_named: bool = False
    """Whether it gets a variable in any case."""


@dataclass(eq=False)
class Line:
    """A statement: `targets`, if any, are assigned the expression, or are its loop's counter."""

    template: str
    operands: tuple[Operand, ...]
    origin: str
    targets: tuple[Code, ...] = ()
    keyword: str = ""
    body: Scope | None = None


# Text stands for itself.
Operand: TypeAlias = Code | str | int


class Source:
    """The body of one function."""

    def __init__(self) -> None:
        self._scopes = [Scope()]
        self._known: dict[object, Code] = {}
        self.origin, self.hint = "", "x"
        """These describe the expressions that are made next."""

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    def parameter(self, hint: str) -> Code:
        return Code(None, (), self._scopes[0], hint)

    def code(
        self, template: str, *operands: Operand, hint: str = "", is_pinned: bool = False
    ) -> Code:
        """A pinned expression, such as a load of changing memory, is never moved or shared."""
        key = template, operands
        if not is_pinned and (known := self._known.get(key)) and known.scope in self._scopes:
            return known
        depths = [each.scope.depth for each in operands if isinstance(each, Code)]
        depths += [each.depth for each in self._scopes if each.is_conditional]
        scope = self._scopes[-1 if is_pinned else max(depths, default=0)]
        made = Code(template, operands, scope, hint or self.hint, self.origin, is_pinned)
        scope.entries.append(made)
        if not is_pinned:
            self._known[key] = made
        return made

    def line(self, template: str, *operands: Operand) -> None:
        self._scopes[-1].entries.append(Line(template, operands, self.origin))

    def variable(self, hint: str, first: Operand | None = None) -> Code:
        """What is computed from it stays in the scope that is current until it changes."""
        made = Code(None, (), self._scopes[-1], hint)
        if first is not None:
            self.assign([made], [first])
        return made

    def assign(self, variables: Sequence[Code], values: Sequence[Operand]) -> None:
        """Assigns all variables as if at once."""
        pairs = [(a, b) for a, b in zip(variables, values, strict=True) if a is not b]
        if pairs:
            targets, operands = zip(*pairs, strict=True)
            self._scopes[-1].entries.append(Line("{}", operands, self.origin, targets))

    @contextmanager
    def _nested(self, line: Line, is_conditional: bool, changing: Sequence[Code]) -> Iterator[None]:
        outer, homes = self._scopes[-1], {each: each.scope for each in changing}
        line.body = Scope(outer.depth + 1, is_conditional)
        self._scopes.append(line.body)
        for variable in (*line.targets, *changing):
            variable.scope = line.body
        yield
        self._scopes.pop()
        for variable, home in homes.items():
            variable.scope = home
        outer.entries.append(line)

    @contextmanager
    def loop(
        self, hint: str, changing: Sequence[Code], template: str, *operands: Operand
    ) -> Iterator[Code]:
        """Gives the counter. `changing` are the variables that its body assigns."""
        counter = self.variable(hint)
        with self._nested(
            Line(template, operands, self.origin, (counter,), "for"), False, changing
        ):
            yield counter

    @contextmanager
    def branch(self, keyword: str, condition: Operand = "") -> Iterator[None]:
        """Writes an `if`, an `else` or a `while`."""
        with self._nested(Line("{}", (condition,), self.origin, (), keyword), True, ()):
            yield

    def lines(self, names: Names, parameters: Sequence[Code]) -> tuple[dict[Code, str], list[str]]:
        """Returns the names of the parameters that are used, and the lines of the body."""
        printer = _Printer(self._scopes[0], names)
        used = {each: printer.name(each) for each in parameters if printer.uses[each]}
        printer.print(self._scopes[0])
        return used, printer.lines


def _printed_operands(entry: Code | Line) -> list[Code]:
    """A template with numbered fields may show an operand twice, or not at all."""
    numbers = re.findall(r"\{(\d+)\}", entry.template or "")
    operands = [entry.operands[int(n)] for n in numbers] if numbers else entry.operands
    return [each for each in operands if isinstance(each, Code)]


class _Printer:
    def __init__(self, root: Scope, names: Names) -> None:
        self._names, self._origin = names, ""
        self._texts: dict[Code, str] = {}
        self._is_used_inside: set[Code] = set()
        self._assigned: set[Operand] = set()
        self.uses: Counter[Code] = Counter()
        self.lines: list[str] = []
        self._count(root)

    def _count(self, scope: Scope) -> None:
        for entry in reversed(scope.entries):
            if isinstance(entry, Line) and entry.body is not None:
                self._count(entry.body)
            elif isinstance(entry, Line) and entry.targets:
                self._assigned.update(entry.operands)
            if isinstance(entry, Line) or self.uses[entry]:
                for operand in _printed_operands(entry):
                    self.uses[operand] += 1
                    if operand.scope is not scope:
                        self._is_used_inside.add(operand)

    def name(self, code: Code) -> str:
        if code not in self._texts:
            self._texts[code] = self._names.new(code.hint)
        return self._texts[code]

    def _text(self, template: str, operands: Sequence[Operand]) -> str:
        texts = [
            each if not isinstance(each, Code) else self.name(each) if self.uses[each] else ""
            for each in operands
        ]
        return tidy(template.format(*[f"({each})" for each in texts]))

    def _write(self, entry: Code | Line, depth: int, start: str, text: str, end: str = "") -> None:
        if entry.origin and entry.origin != self._origin:
            self.lines.append(INDENT * depth + comment(entry.origin))
            self._origin = entry.origin
        call = ast.parse(text, mode="eval").body
        line = INDENT * depth + start + text + end
        if len(line) > LINE_LENGTH and isinstance(call, ast.Call):
            arguments = [ast.unparse(e).replace("'", '"') for e in (*call.args, *call.keywords)]
            opening = f"{start}{tidy(ast.unparse(call.func))}("
            self.lines += wrapped(opening, arguments, ")" + end, depth)
        elif len(line) > LINE_LENGTH and not end:
            indent = INDENT * depth
            inner = _broken(text, call, indent + INDENT)
            self.lines += [f"{indent}{start}(", *inner, f"{indent})"]
        else:
            self.lines.append(line)

    def _define(self, code: Code, depth: int) -> None:
        assert code.template is not None
        text = self._text(code.template, code.operands)
        # Adding axes to a variable costs nothing, and is clearer where it is used.
        is_view = re.fullmatch(r"\w+(\[(:|None)(, (:|None))*\]|\.T)", text)
        is_shared = self.uses[code] > 1 or code in self._is_used_inside
        is_long = len(text) > _LONGEST_INLINED and code not in self._assigned
        if code.is_named or (not is_view and (is_shared or is_long)):
            self._write(code, depth, f"{self.name(code)} = ", text)
        else:
            self._texts[code] = text

    def _assign(self, line: Line, depth: int) -> None:
        """Assigns one by one, unless a value reads an earlier target's old value."""
        names = list(map(self.name, line.targets))
        texts = [self._text("{}", [each]) for each in line.operands]
        if any({*re.findall(r"\w+", text)} & {*names[:i]} for i, text in enumerate(texts)):
            names, texts = [", ".join(names)], [", ".join(texts)]
        for name, text in zip(names, texts, strict=True):
            self._write(line, depth, f"{name} = ", text)

    def print(self, scope: Scope) -> None:
        depth, count = scope.depth + 1, len(self.lines)
        for entry in scope.entries:
            if isinstance(entry, Code):
                if self.uses[entry]:
                    self._define(entry, depth)
            elif entry.body is None and entry.targets:
                self._assign(entry, depth)
            elif entry.body is None:
                self._write(entry, depth, "", self._text(entry.template, entry.operands))
            else:
                if entry.keyword == "else":
                    self.lines.append(INDENT * depth + "else:")
                else:
                    start = "".join(f"{self.name(each)} in " for each in entry.targets)
                    text = self._text(entry.template, entry.operands)
                    self._write(entry, depth, f"{entry.keyword} {start}", text, ":")
                self.print(entry.body)
        if len(self.lines) == count:
            self.lines.append(INDENT * depth + "pass")
