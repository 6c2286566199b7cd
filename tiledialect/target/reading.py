"""Reads the description of a target, and refuses a faulty one by the name of its key."""

import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.resources import files
from math import inf
from pathlib import Path
from string import Template
from typing import Any, TypeVar

from xdsl.dialects.math import Math

from tiledialect.diagnostics import Location, TileError
from tiledialect.limits import MAX_MEMORIES, MAX_TARGET_NUMBER
from tiledialect.sizes import byte_count
from tiledialect.target.description import CYCLES_PER_OP, Memory, Target, Triton, Unit
from tiledialect.target.host import host_figures

BUILT_IN = ("ascend-910b", "h100", "host")
_TYPES = ("i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64")
_FUNCTIONS = sorted(op.name.removeprefix("math.") for op in Math.operations)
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


def _by_key(
    keys: Sequence[str], read: Callable[[Any], _T]
) -> Callable[[Any], tuple[tuple[str, _T], ...]]:
    def entries(value: Any) -> tuple[tuple[str, _T], ...]:
        if not isinstance(value, dict) or not value:
            raise ValueError(f"must be a table with entries, such as {{ {keys[0]} = ... }}")
        return tuple([(_one_of(*keys)(name), read(each)) for name, each in value.items()])

    return entries


def _path(memory: Callable[[Any], str]) -> Callable[[Any], tuple[tuple[str, str], float | None]]:
    def path(value: Any) -> tuple[tuple[str, str], float | None]:
        if not isinstance(value, list) or len(value) not in (2, 3):
            raise ValueError(f"must be a list of 2 entries, or of 2 and a rate, not {value!r}")
        return (memory(value[0]), memory(value[1])), _rate(value[2]) if value[2:] else None

    return path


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
    memory = Memory(
        name,
        table.get("size", _size, inf if name == home else _REQUIRED),
        table.get("alignment", _size, 1),
        table.get("row_multiple", _size, 1),
        table.get("bytes_per_cycle", _rate),
        table.get("cache", _flag, False),
        table.get("shared", _flag, False),
    )
    if memory.cache and name == home:
        raise _Fault(f"memory.{name}.cache", "cannot be true for the home memory")
    # These two are shared anyway, and have no copies into them to plan.
    return memory._replace(shared=False) if memory.cache or name == home else memory


def _unit(name: str, entries: object, memory: Callable[[Any], str]) -> Unit:
    keys = *Unit._fields[1:6], "count", "start_cycles", "instructions"
    table, multiples = _Table(entries, f"unit.{name}", *keys), _list_of(_count, 3)

    def by_type(key: str, read: Callable[[Any], _T]) -> tuple[tuple[str, _T], ...]:
        is_table = isinstance(table.entries.get(key), dict)
        return table.get(key, _by_key(_TYPES, read)) if is_table else ()

    rates, shapes = by_type("per_cycle", _rate), by_type("multiple", multiples)
    functions = table.get("instructions", _by_key(_FUNCTIONS, _rate), None) or ()
    unit = Unit(
        name,
        table.get("runs", _one_of("contraction", "any")),
        table.get("reads", _list_of(memory)),
        table.get("writes", memory),
        min(each for _, each in shapes) if shapes else table.get("multiple", multiples, (1, 1, 1)),
        max(rate for _, rate in rates) if rates else table.get("per_cycle", _rate),
        table.get("count", _count, 1),
        table.get("start_cycles", lambda n: 0.0 if n == 0 else _rate(n), float(CYCLES_PER_OP)),
        tuple([(f"math.{function}", count) for function, count in functions]),
        rates,
        shapes,
    )
    if shapes and dict(shapes).keys() != dict(rates).keys():
        raise _Fault(f"unit.{name}.multiple", "must have the same types as per_cycle")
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


def _check_keys_are_read(target: Target) -> None:
    """Each kind of target has its own planner, which must not pass over a key."""
    if target.triton is None and not target.is_cached:
        for cache in [each for each in target.memories.values() if each.cache][1:]:
            raise _Fault(f"memory.{cache.name}.cache", "is true for a second memory; keep one")
        return
    only = "is only for a target whose units have memories of their own"
    for memory in (each for each in target.memories.values() if each.shared):
        raise _Fault(f"memory.{memory.name}.shared", f"{only}; this one may have a cache")
    for unit in target.units:
        unread = {
            "per_cycle": unit.by_type and target.triton is None,
            "multiple": unit.multiple_by_type,
            "count": unit.instances > 1,
            "start_cycles": unit.start_cycles != CYCLES_PER_OP,
            "instructions": unit.instructions,
        }
        for key in filter(unread.__getitem__, unread):
            raise _Fault(f"unit.{unit.name}.{key}", f"has a value that {only}")
    if target.triton and not any(each.runs == "any" and not each.by_type for each in target.units):
        raise _Fault("unit", 'needs one that runs "any", with one rate for all types')


def _behind_its_cache(target: Target) -> Target:
    """An accelerator's cache has no addresses, so a path from it is one from the home memory."""
    if (cache := target.shared_cache) is None or target.triton or target.is_cached:
        return target
    for unit in (each for each in target.units if cache.name in (*each.reads, each.writes)):
        problem = f"names the cache {cache.name}, which has no addresses; name {target.home}"
        raise _Fault(f"unit.{unit.name}", problem)
    return target.behind(cache.name)


def _target(entries: object) -> Target:
    keys = "name", "cores", "megahertz", "home", "paths", "memory", "unit", "triton"
    top = _Table(entries, "", *keys)
    memories = _named_tables(top, "memory")
    memory = _one_of(*memories)
    home = top.get("home", memory)
    own_memory = _one_of(*[name for name in memories if name != home])
    paths = top.get("paths", _list_of(_path(memory)))
    for path, rate in paths:
        if rate != dict(paths)[path]:
            raise _Fault("paths", "has two rates for the path from {} to {}".format(*path))
    target = Target(
        top.get("name", _text),
        top.get("cores", _count),
        home,
        tuple([path for path, _ in paths]),
        {name: _memory(name, each, home) for name, each in memories.items()},
        tuple([_unit(name, each, memory) for name, each in _named_tables(top, "unit").items()]),
        top.get("triton", lambda table: _triton(table, own_memory), None),
        top.get("megahertz", _rate, None),
        {path: rate for path, rate in paths if rate is not None},
    )
    _check_keys_are_read(target)
    target = _behind_its_cache(target)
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
