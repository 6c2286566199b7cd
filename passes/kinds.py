"""What a pass tells the pass manager about itself, by its base class."""

import re
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeAlias

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

# A number, or one with a unit, as in `192KiB`.
Bytes: TypeAlias = int | str
_UNITS = {
    "": 1,
    "B": 1,
    "KiB": 2**10,
    "MiB": 2**20,
    "GiB": 2**30,
    "KB": 10**3,
    "MB": 10**6,
    "GB": 10**9,
}


class Pipeline(ModulePass):
    """A sequence of passes, which are timed and checked one by one."""

    def stages(self) -> Sequence[ModulePass]:
        raise NotImplementedError

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for stage in self.stages():
            stage.apply(ctx, op)


class Report(ModulePass):
    """Writes to stderr, and changes nothing."""


class Lowering(ModulePass):
    """Its output has no valid shapes and no memory spaces, and takes symbols as arguments."""


def byte_count(least: int, **option: Bytes) -> int:
    """Of one option. Raises ValueError."""
    ((name, given),) = option.items()
    if isinstance(given, str):
        match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]{1,9})?) ?([A-Za-z]*)", given)
        if not match or match[2] not in _UNITS:
            units = ", ".join(filter(None, _UNITS))
            raise ValueError(
                f"{name.replace('_', '-')} must be a size, in one of {units}, not {given}"
            )
        given = int(Fraction(match[1]) * _UNITS[match[2]])
    check_counts(least, **{name: given})
    return given


def optional_bytes(least: int, **option: Bytes | None) -> int | None:
    given = {name: value for name, value in option.items() if value is not None}
    return byte_count(least, **given) if given else None


def check_counts(least: int, **options: int | None) -> None:
    for name, value in options.items():
        if value is not None and (isinstance(value, bool) or value < least):
            option = name.replace("_", "-")
            raise ValueError(f"{option} must be a number of {least} or more, not {value}")
