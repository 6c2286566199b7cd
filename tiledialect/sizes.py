"""Sizes and counts as users give them."""

import re
from fractions import Fraction
from typing import TypeAlias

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
