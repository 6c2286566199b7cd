"""The options of `torch.compile(model, backend="tiledialect", options=...)`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tiledialect.sizes import optional_bytes

_TYPES: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("budget", "peak"), (int | str | None, 'an integer, or text such as "1MiB"')),
    **dict.fromkeys(("reassociate", "fallback", "freeze"), (bool, "True or False")),
    "target": (str | os.PathLike | None, 'a GPU, such as "h100", or the path of its description'),
    "dump": (str | os.PathLike | None, "the path of a folder"),
}


class OptionError(ValueError):
    """A setting of the user's is faulty, so running the graph in PyTorch would hide a mistake."""


class Options(NamedTuple):
    budget: int | None
    peak: int | None
    reassociate: bool
    fallback: bool
    freeze: bool
    dump: Path | None
    target: str | None

    @staticmethod
    def of(given: Mapping[str, Any]) -> "Options":
        """Raises OptionError."""
        for name, value in given.items():
            if name not in _TYPES:
                raise OptionError(f"there is no option {name!r}; there are {', '.join(_TYPES)}")
            types, expected = _TYPES[name]
            if not isinstance(value, types) or (name == "dump" and os.path.isfile(value or "")):
                raise OptionError(f"the option {name!r} cannot be {value!r}; give {expected}")
        try:
            budget = optional_bytes(1, budget=given.get("budget"))
            peak = optional_bytes(0, peak=given.get("peak"))
        except ValueError as error:
            raise OptionError(str(error)) from None
        return Options(
            budget,
            peak,
            given.get("reassociate", True),
            given.get("fallback", True),
            given.get("freeze", False),
            None if given.get("dump") is None else Path(given["dump"]),
            None if given.get("target") is None else os.fspath(given["target"]),
        )
