"""A dialect for tile compilers, on xDSL. docs/python.md describes the API."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pkgutil import extend_path
from types import ModuleType
from typing import Any

# Python started in a clone finds this folder first, but `passes` and `tools` only where installed.
__path__ = extend_path(__path__, __name__)
__version__ = "0.2.0"

# For each released module that is gone or has lost names, where to find them now.
# An entry is a module, or `old=module:new` for a name that has changed.
_MOVED = {
    "admissible": ["analysis.admissible"],
    "algebra": ["symbolic.algebra"],
    "compute_ops": ["Loops=compute_ops:LoopsOfAxes"],
    "expr": ["symbolic.expr"],
    "expr_parser": ["symbolic.parser"],
    "geometry.flow": ["Write=geometry.flow:TracedPiece"],
    "geometry.strided": ["Loops=geometry.strided:Strides"],
    "interpreter": ["Comparison=checker:Comparison", "compare=checker:compare"],
    "interpreter.compare": ["checker.comparison"],
    "interpreter.identities": ["checker.identities"],
    "interpreter.moves": ["MoveFunctions=interpreter.released:MoveFunctions"],
    "interpreter.sections": ["checker.sections"],
    "network": ["analysis.network"],
    "parser": ["text.parser"],
    "passes.lowering.emitter": ["passes.emitter"],
    "passes.splitting.steps": ["Placement=passes.splitting.steps:PlannedPiece"],
    "pieces": ["analysis.pieces"],
    "stats": ["analysis.stats"],
    "traversal": ["analysis.walks", "analysis.calls", "passes.mutation"],
    "upstream": ["upstream.slices"],
    "valid_shapes": ["analysis.valid_shapes"],
    "verify": ["text.verifier", "analysis.dominance"],
}


class _WithOldNames(ModuleType):
    def _places(self) -> list[str]:
        return _MOVED[self.__name__.removeprefix("tiledialect.")]

    def _renamed(self) -> dict[str, str]:
        return dict(place.split("=") for place in self._places() if "=" in place)

    def _homes(self) -> list[ModuleType]:
        return [import_module(f"tiledialect.{p}") for p in self._places() if "=" not in p]

    def __getattr__(self, name: str) -> Any:
        if name in self._renamed():
            module, new = self._renamed()[name].split(":")
            return getattr(import_module(f"tiledialect.{module}"), new)
        if name == "__all__":
            names = [each for home in (self, *self._homes()) for each in vars(home)]
            return [each for each in (*names, *self._renamed()) if not each.startswith("_")]
        # Python asks a package for a name before it imports the submodule of that name.
        is_own = name.startswith("__") or PathFinder.find_spec(name, vars(self).get("__path__", []))
        for home in () if is_own else self._homes():
            if name in vars(home):
                return getattr(home, name)
        raise AttributeError(f"module '{self.__name__}' has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the old module `interpreter.compare` must not hide the function of that name.
        if not (isinstance(value, ModuleType) and name in self._renamed()):
            super().__setattr__(name, value)


class _OldNames:
    """Finds and loads the modules of the table."""

    def __init__(self, loader: Any = None) -> None:
        self._loader = loader

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        if package != __name__ or rest not in _MOVED:
            return None
        spec: Any = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _OldNames(spec.loader)
        return spec  # type: ignore[no-any-return]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if self._loader is not None:
            self._loader.exec_module(module)
        module.__class__ = _WithOldNames
        if "__all__" in vars(module):
            vars(module)["__all__"] += module._renamed()


sys.meta_path.insert(0, _OldNames())
