"""Puts the Python file together: the helpers that it needs, its kernels and its function."""

import ast
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from tiledialect.analysis.calls import entry_function
from tiledialect.backend.kernels.statements import Function
from tiledialect.backend.kernels.translation.function import Layout, translate
from tiledialect.backend.triton.builder import BlockBuilder
from tiledialect.backend.triton.host import Host
from tiledialect.backend.triton.registers import keep_in_registers
from tiledialect.diagnostics import TileError
from tiledialect.tensors import is_tensor, shape_of

_HEADER = '"""Triton kernels, written by tiledialect. They need only torch and triton."""'


class Exported(NamedTuple):
    text: str
    entry: str
    """This is the name of its function. It differs from the program's only if Python needs that."""


@cache
def _helpers() -> dict[str, str]:
    """Maps each name that helpers.py binds to the text of its import or its definition."""
    text = files("tiledialect.backend.triton").joinpath("helpers.py").read_text("utf-8")
    lines, found = text.splitlines(), dict[str, str]()
    for node in ast.parse(text).body[1:]:
        first = min([node.lineno, *[each.lineno for each in getattr(node, "decorator_list", ())]])
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [each.asname or each.name for each in node.names]
        elif isinstance(node, ast.Assign):
            names = [ast.unparse(node.targets[0])]
        else:
            assert isinstance(node, ast.FunctionDef | ast.ClassDef)
            names = [node.name]
        found |= dict.fromkeys(names, "\n".join(lines[first - 1 : node.end_lineno]))
    return found


def _names_in(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}


def _needed_helpers(code: str) -> list[str]:
    helpers = _helpers()
    needed = list(_names_in(code) & helpers.keys())
    for name in needed:
        needed += (_names_in(helpers[name]) & helpers.keys()).difference(needed)
    return list(dict.fromkeys(text for name, text in helpers.items() if name in needed))


def exported(function: Function) -> Exported:
    """Exports a function that `BlockBuilder` has translated. Raises TileError."""
    keep_in_registers(function)
    host = Host(function, [*_helpers(), "FAILURES"])
    entry = host.lines()
    parts = ["\n".join(lines) for _, lines in host.kernels.values()] + ["\n".join(entry)]
    helpers = _needed_helpers("\n".join(parts))
    imports = [each for each in helpers if each.startswith(("import ", "from "))]
    parts = [*[each for each in helpers if each not in imports], *parts]
    parts += ["\n".join(host.constants)] * bool(host.constants)
    return Exported(
        "\n\n\n".join([_HEADER + "\n\n" + "\n".join(imports), *parts]) + "\n", host.name
    )


def export_triton(module: ModuleOp, entry: str | None = None) -> str:
    """Returns the text of a Python file for a verified module. Raises TileError."""
    op, layouts = entry_function(module, entry), list[Layout]()
    for argument in op.args:
        if (shape := shape_of(argument) if is_tensor(argument) else ()) is None:
            raise TileError.at(
                op, f"the export to Triton needs the rank of argument {argument.index}"
            )
        layouts.append(("dense",) * len(shape))
    return exported(translate(op, layouts, {}, BlockBuilder)).text
