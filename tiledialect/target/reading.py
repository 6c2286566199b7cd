"""Reads the description of a target, and refuses a faulty one by the name of its key."""

import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.resources import files
from math import inf
from pathlib import Path
from string import Template
from typing import Any, TypeVar

from tiledialect.diagnostics import Location, TileError
from tiledialect.limits import MAX_MEMORIES, MAX_TARGET_NUMBER
from tiledialect.sizes import byte_count
from tiledialect.target.description import Memory, Target, Triton, Unit
from tiledialect.target.host import host_figures

BUILT_IN = ("ascend-910b", "h100", "host")
_TYPES = ("i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64")
_T = TypeVar("_T")
_REQUIRED: Any = object()


class _Fault(Exception):
    """Holds the key, and what is wrong with it."""


class _Table:
    def __init__(self, entries: object, path: str, *keys: str) -> None:
        if not isinstance(entries, dict):
            raise _Fault(path, f"must be a table, not {entries!r}")
        self.entries, self._prefix = entries, path and f"{path}."
        for key in (each for each in entries if keys and each not in keys):
            close = get_close_matches(key, keys, 1)
            hint = f"did you mean '{close[0]}'?" if close else f"the keys are {', '.join(keys)}"
            raise _Fault(self._prefix + key, f"is unknown; {hint}")

    def get(self, key: str, read: Callable[[Any], _T], default: _T = _REQUIRED) -> _T:
        if key not in self.entries and default is _REQUIRED:
            raise _Fault(self._prefix + key, "is missing")
        try:
            return read(self.entries[key]) if key in self.entries else default
        except ValueError as error:
            raise _Fault(self._prefix + key, str(error)) from None


def _count(value: Any) -> int:
    if type(value) is not int or not 1 <= value <= MAX_TARGET_NUMBER:
        raise ValueError(f"must be an integer from 1 to 2^48, not {value!r}")
    return value


def _rate(value: Any) -> float:
    if type(value) not in (int, float) or not 1 / MAX_TARGET_NUMBER <= value <= MAX_TARGET_NUMBER:
        raise ValueError(f"must be a number from 2^-48 to 2^48, not {value!r}")
    return float(value)


def _size(value: Any) -> int:
    try:
        return _count(byte_count(1, size=value) if isinstance(value, str) else value)
    except ValueError:
        raise ValueError(f'must be a size such as 4096 or "192KiB", not {value!r}') from None


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError(f"must be a string that is not empty, not {value!r}")
    return value


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"must be true or false, not {value!r}")
    return value


def _rates_by_type(value: Any) -> tuple[tuple[str, float], ...]:
    """Returns no entries for a plain number."""
    if not isinstance(value, dict):
        return ()
    if not value:
        raise ValueError("must give a rate for some type")
    return tuple([(_one_of(*_TYPES)(name), _rate(rate)) for name, rate in value.items()])


def _list_of(
    read: Callable[[Any], _T], length: int | None = None
) -> Callable[[Any], tuple[_T, ...]]:
    def entries(value: Any) -> tuple[_T, ...]:
        if not isinstance(value, list) or length not in (None, len(value)):
            raise ValueError(
                f"must be a list{f' of {length} entries' * bool(length)}, not {value!r}"
            )
        return tuple(map(read, value))

    return entries


def _one_of(*names: Any) -> Callable[[Any], Any]:
    def chosen(value: Any) -> Any:
        if value not in names:
            raise ValueError(f"names {value!r}, which is none of {', '.join(names)}")
        return value

    return chosen


def _named_tables(top: _Table, kind: str) -> dict[str, object]:
    tables = top.get(kind, lambda value: _Table(value, kind).entries)
    if not 1 <= len(tables) <= MAX_MEMORIES:
        raise _Fault(kind, f"must have from 1 to {MAX_MEMORIES} tables, such as [{kind}.NAME]")
    for name in tables:
        if name == "undecided" or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise _Fault(f"{kind}.{name}", "must be named by an identifier other than 'undecided'")
    return tables


def _memory(name: str, entries: object, home: str) -> Memory:
    table = _Table(entries, f"memory.{name}", *Memory._fields[1:])
    return Memory(
        name,
        table.get("size", _size, inf if name == home else _REQUIRED),
        table.get("alignment", _size, 1),
        table.get("row_multiple", _size, 1),
        table.get("bytes_per_cycle", _rate),
        table.get("cache", _flag, False),
    )


def _unit(name: str, entries: object, memory: Callable[[Any], str]) -> Unit:
    table = _Table(entries, f"unit.{name}", *Unit._fields[1:6])
    by_type = table.get("per_cycle", _rates_by_type)
    unit = Unit(
        name,
        table.get("runs", _one_of("contraction", "any")),
        table.get("reads", _list_of(memory)),
        table.get("writes", memory),
        table.get("multiple", _list_of(_count, 3), (1, 1, 1)),
        max(rate for _, rate in by_type) if by_type else table.get("per_cycle", _rate),
        by_type,
    )
    if not unit.reads or (unit.runs == "contraction" and unit.reads[2:]):
        raise _Fault(f"unit.{name}.reads", "must name one memory, or one for each input")
    if unit.runs == "any" and unit.multiple != (1, 1, 1):
        raise _Fault(f"unit.{name}.multiple", 'is only for a unit that runs "contraction"')
    return unit


def _triton(entries: object, own_memory: Callable[[Any], str]) -> Triton:
    table = _Table(entries, "triton", *Triton._fields)
    return Triton(
        table.get("shared", own_memory),
        table.get("registers", own_memory),
        table.get("tensor_descriptors", _flag, False),
        table.get("launch_cycles", _rate),
    )


def _check_keys_for_gpus(target: Target) -> None:
    """Only the planner for GPUs reads some keys, and the others must not pass over them."""
    if target.triton is not None:
        if not any(unit.runs == "any" and not unit.by_type for unit in target.units):
            raise _Fault("unit", 'needs one that runs "any", with one rate for all types')
        return
    needs_triton = "may have this value only in a target with a [triton] table"
    for unit in (each for each in target.units if each.by_type):
        raise _Fault(f"unit.{unit.name}.per_cycle", needs_triton)
    if target.shared_cache and not target.is_cached:
        problem = f"{needs_triton}, or in one whose units all work in the home memory"
        raise _Fault(f"memory.{target.shared_cache.name}.cache", problem)


def _target(entries: object) -> Target:
    top = _Table(entries, "", "name", "cores", "home", "paths", "memory", "unit", "triton")
    memories = _named_tables(top, "memory")
    memory = _one_of(*memories)
    home = top.get("home", memory)
    own_memory = _one_of(*[name for name in memories if name != home])
    target = Target(
        top.get("name", _text),
        top.get("cores", _count),
        home,
        tuple([(a, b) for a, b in top.get("paths", _list_of(_list_of(memory, 2)))]),
        {name: _memory(name, each, home) for name, each in memories.items()},
        tuple([_unit(name, each, memory) for name, each in _named_tables(top, "unit").items()]),
        top.get("triton", lambda table: _triton(table, own_memory), None),
    )
    if target.memories[home].cache:
        raise _Fault(f"memory.{home}.cache", "cannot be true for the home memory")
    _check_keys_for_gpus(target)
    for unit in target.units:
        for ends in [*[(home, each) for each in unit.reads], (unit.writes, home)]:
            if target.route(*ends) is None:
                problem = "has no way from {} to {}".format(*ends)
                raise _Fault("paths", f"{problem}, which unit.{unit.name} needs")
    return target


def _line_of(key: str, text: str) -> int:
    """Finds the line of the key, or else of its table, since tomllib keeps no positions."""
    found, table = 1, ""
    for number, line in enumerate(text.splitlines(), 1):
        if match := re.match(r"\s*(\[)?\s*([^]=#]+?)\s*[]=]", line.replace('"', "")):
            table = f"{match[2]}." if match[1] else table
            named = match[2] if match[1] else table + match[2]
            found = number if f"{key}.".startswith(f"{named}.") else found
    return found


@contextmanager
def _located(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        known = f"; the built-in targets are {', '.join(BUILT_IN)}" * (".toml" not in name)
        raise TileError(Location(name), f"cannot read: {error.strerror}{known}") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise TileError(Location(name), f"it is no TOML in UTF-8: {error}") from None


def description_of(name: str) -> str:
    """Returns the text of a built-in target, or of a file. Raises TileError."""
    if name in BUILT_IN:
        text = files("tiledialect.target").joinpath(f"{name}.toml").read_text()
        return Template(text).substitute(host_figures()) if name == "host" else text
    with _located(name):
        return Path(name).read_text("utf-8-sig")


def load_target(name: str) -> Target:
    """Loads a built-in target by its name, or any other from its file. Raises TileError."""
    text = description_of(name)
    try:
        with _located(name):
            return _target(tomllib.loads(text))
    except _Fault as fault:
        key, problem = fault.args
        raise TileError(Location(name, _line_of(key, text), 1), f"'{key}' {problem}") from None


def target_with_cache(size: int) -> Target:
    """Makes the target that a plain `budget` stands for, which is the same on every machine."""
    memories = [Memory("dram", inf, 1, 1, 8), Memory("cache", size, 1, 1, 32)]
    units = (
        Unit("fma", "contraction", ("dram",), "dram", (1, 1, 1), 32),
        Unit("vector", "any", ("dram",), "dram", (1, 1, 1), 16),
    )
    paths = ("dram", "cache"), ("cache", "dram")
    return Target("budget", 1, "dram", paths, {each.name: each for each in memories}, units)


def load_accelerator(name: str) -> Target:
    """Loads a target whose plans can be checked. Raises TileError, and ValueError for a GPU."""
    if (target := load_target(name)).triton is not None:
        raise ValueError(
            f"{target.name} is a GPU, whose plans have no copies or addresses, since Triton places "
            "their tiles; tile-translate --export-triton checks that they fit"
        )
    return target
