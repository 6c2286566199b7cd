"""Imports point one way, and each op has its entry wherever one is needed."""

import ast
import re

import pytest

from support.tools import ROOT
from tiledialect.arithmetic.scalars import COMBINERS, ELEMENTWISE
from tiledialect.compute_ops import COMPUTE_OPS
from tiledialect.interpreter.numbers import KERNELS

# A module may import from its own layer and from those before it.
LAYERS = [
    "limits sizes upstream.private diagnostics",
    "symbolic",
    "geometry",
    "attributes tensors shapes indices interfaces ops compute_ops dialect upstream.attributes",
    "upstream",
    "analysis arithmetic runtime",
    "target",
    "canonicalize schedule",
    "text",
    "interpreter",
    "checker backend",
    "passes",
    "pytorch tools",
]
# xDSL asks an op for its patterns, so the ops name them, when they are asked.
ALLOWED = {("ops", "canonicalize")}
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("tiledialect."): path
    for folder in ("tiledialect", "passes", "tools")
    for path in (ROOT / folder).rglob("*.py")
    if path != ROOT / "tiledialect" / "__init__.py"
}


def layer(module):
    found = [
        (len(name), rank)
        for rank, names in enumerate(LAYERS)
        for name in names.split()
        if f"{module}.".startswith(f"{name}.")
    ]
    return max(found)[1]


def test_imports_point_one_way():
    wrong = []
    for module, path in SOURCES.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("tiledialect"):
                inner = node.module.removeprefix("tiledialect").lstrip(".")
                for target in [inner] if inner else [each.name for each in node.names]:
                    if target != "__version__" and layer(target) > layer(module):
                        wrong.append((module, target))
    assert set(wrong) == ALLOWED


def test_private_names_of_others_and_object_ids_stay_out():
    private = re.compile(
        r"(?<!self)\._(?!_|asdict|exit|fields|replace|count|indices|floor|by_base|spans|signatures|calls|digests)\w+|\bid\("
    )
    found = {name: private.findall(path.read_text()) for name, path in SOURCES.items()}
    # Generated files copy their helpers, and so cannot import the private name from us.
    assert found.pop("backend.triton.helpers") == ["._assert_async"]
    assert {name for name, uses in found.items() if uses} == {"upstream.private", "pytorch.private"}


@pytest.mark.parametrize("kind", [kind for kind in COMPUTE_OPS if not kind.ONLY_MOVES])
def test_an_op_that_computes_has_a_kernel_and_a_lowering(kind):
    assert kind in KERNELS, f"add {kind.__name__} to interpreter/numbers.py"
    assert kind in ELEMENTWISE | COMBINERS, f"add {kind.__name__} to arithmetic/scalars.py"
