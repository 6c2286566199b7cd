"""A machine's memories, the paths between them, and its units."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from math import inf
from typing import Literal, NamedTuple, TypeAlias

# A route lists the memories that a tile passes, including both ends.
Route: TypeAlias = tuple[str, ...]
Path: TypeAlias = tuple[str, str]
# Starting an op takes a call and the computation of its addresses, or a command to a unit.
CYCLES_PER_OP = 100


class Memory(NamedTuple):
    name: str
    size: float
    alignment: int
    row_multiple: int
    bytes_per_cycle: float
    cache: bool = False
    """Whether all cores share it, in front of the home memory, and the hardware fills it."""
    shared: bool = False
    """Whether there is one for all cores, with addresses."""


class Unit(NamedTuple):
    name: str
    runs: Literal["contraction", "any"]
    reads: tuple[str, ...]
    writes: str
    multiple: tuple[int, ...]
    """M, N and K must be multiples of these."""
    per_cycle: float
    """If the rate depends on the element type, this is the highest."""
    instances: int = 1
    """So many such units share the elements of each op's result."""
    start_cycles: float = CYCLES_PER_OP
    instructions: tuple[tuple[str, float], ...] = ()
    """Lists the scalar ops that take another number of instructions than usual."""
    by_type: tuple[tuple[str, float], ...] = ()
    """If it runs only some types of inputs, this has the rate for each."""
    multiple_by_type: tuple[tuple[str, tuple[int, ...]], ...] = ()
    inner: Unit | None = None
    """An outer unit stands for this real one, on the tiles of a larger memory."""
    reload: float = 0
    """A byte of accumulators takes so many cycles to the inner unit and back."""

    def read(self, position: int) -> str:
        """The last entry serves all further inputs."""
        return self.reads[min(position, len(self.reads) - 1)]

    def rate_for(self, element: str) -> float | None:
        return dict(self.by_type).get(element) if self.by_type else self.per_cycle

    def lacks(self, elements: Iterable[str]) -> str | None:
        """Returns one of these types of inputs that it does not run."""
        return next((each for each in elements if self.rate_for(each) is None), None)

    def on(self, elements: Iterable[str]) -> Unit:
        """Gives it the rate and the multiples of the slowest of these types."""
        rates = {each: rate for each in elements if (rate := self.rate_for(each))}
        if not rates:
            return self
        slowest = min(rates, key=rates.__getitem__)
        multiple = dict(self.multiple_by_type).get(slowest, self.multiple)
        inner = self.inner and self.inner.on(rates)
        return self._replace(per_cycle=rates[slowest], multiple=multiple, inner=inner)


class Triton(NamedTuple):
    """Holds what a GPU adds to a description. Triton places tiles, so a plan has no addresses."""

    shared: str
    registers: str
    """These two fields are names of memories."""
    tensor_descriptors: bool
    launch_cycles: float


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    cores: int
    home: str
    paths: tuple[Path, ...]
    memories: Mapping[str, Memory]
    units: tuple[Unit, ...]
    triton: Triton | None = None
    megahertz: float | None = None
    path_rates: Mapping[Path, float] = field(default_factory=dict)

    def rate(self, source: str, to: str, busy_cores: float | None = None) -> float:
        """Gives the bytes that a core moves in a cycle, while so many cores, or all, do so too."""
        ends = self.ends_of((source, to))
        alone = self.path_rates.get((source, to)) or min(each.bytes_per_cycle for each in ends)
        shared = [each.bytes_per_cycle for each in ends if self.is_shared(each.name)]
        return min([alone, *[rate / (busy_cores or self.cores) for rate in shared]])

    def ends_of(self, path: Path) -> list[Memory]:
        """An accelerator's cache serves the copies that name the home memory."""
        front = None if self.is_cached else self.shared_cache
        return [front if front and name == self.home else self.memories[name] for name in path]

    def is_shared(self, name: str) -> bool:
        memory = self.memories[name]
        return memory.cache or memory.shared or name == self.home

    def only_passes(self, name: str) -> bool:
        """Whether it is a shared memory in which no unit works, so that only copies touch it."""
        used = {each for unit in self.units for each in (*unit.reads, unit.writes)}
        return self.memories[name].shared and name not in used

    def behind(self, name: str) -> Target:
        """Makes that memory a cache: a path from it or to it becomes one of the home memory."""

        def renamed(path: Path) -> Path:
            return self.home if path[0] == name else path[0], self.home if path[
                1
            ] == name else path[1]

        paths = {path: renamed(path) for path in self.paths if {*path} - {self.home, name}}
        paths |= {path: path for path in self.paths if name not in path}
        rates = {paths[path]: rate for path, rate in self.path_rates.items() if path in paths}
        memories = {**self.memories, name: self.memories[name]._replace(cache=True, shared=False)}
        return replace(
            self, paths=(*dict.fromkeys(paths.values()),), path_rates=rates, memories=memories
        )

    @cached_property
    def _routes(self) -> dict[tuple[str, str], Route]:
        def rank(route: Route) -> tuple[bool, int, float]:
            return self.home in route[1:-1], len(route), self.cycles_per_byte(route)

        routes: dict[tuple[str, str], Route] = {(name, name): (name,) for name in self.memories}
        pending = list(routes.values())
        for route in pending:
            for longer in [(*route, to) for source, to in self.paths if source == route[-1]]:
                ends = longer[0], longer[-1]
                if ends not in routes or rank(longer) < rank(routes[ends]):
                    routes[ends] = longer
                    pending.append(longer)
        return routes

    def route(self, source: str, to: str) -> Route | None:
        """Finds the route with the fewest copies. It avoids the home memory if it can."""
        return self._routes.get((source, to))

    def cycles_per_byte(self, route: Route) -> float:
        return sum(1 / self.rate(*path) for path in pairwise(route))

    def copies_within(self, memory: str) -> bool:
        """Whether a tile can be copied to another place in the same memory."""
        has_unit = any(u.runs == "any" and u.reads[0] == u.writes == memory for u in self.units)
        return has_unit or memory == self.home or (memory, memory) in self.paths

    @cached_property
    def is_cached(self) -> bool:
        """Whether all units work in the home memory. Any other memory is then a cache."""
        return all({*unit.reads, unit.writes} == {self.home} for unit in self.units)

    @property
    def has_general_unit(self) -> bool:
        return any(unit.runs == "any" for unit in self.units)

    @cached_property
    def general_unit(self) -> Unit:
        """Picks the fastest unit that runs any op on any type, or else the nearest to that."""

        def rank(unit: Unit) -> tuple[bool, bool, float]:
            return unit.runs == "any", not unit.by_type, unit.per_cycle * unit.instances

        return max(self.units, key=rank)

    def unit(self, name: str) -> Unit:
        return next(unit for unit in self.units if unit.name == name)

    @property
    def own_memories(self) -> list[Memory]:
        return [each for each in self.memories.values() if not self.is_shared(each.name)]

    @property
    def scratchpads(self) -> list[Memory]:
        """Lists the memories that copies fill: a core's own, and the shared ones."""
        return [m for m in self.memories.values() if m.name != self.home and not m.cache]

    @property
    def shared_cache(self) -> Memory | None:
        caches = [each for each in self.memories.values() if each.cache]
        return max(caches, key=lambda each: each.size, default=None)

    @property
    def largest_memory(self) -> Memory:
        """Picks the largest of a core's own memories, or of all if it has none."""
        return max(self.own_memories or self.memories.values(), key=lambda each: each.size)

    def capacity(self, memory: str) -> float:
        """The home memory is no limit for tiles."""
        return inf if memory == self.home else self.memories[memory].size

    def resized(self, memory: str, size: int) -> Target:
        changed = self.memories[memory]._replace(size=size)
        return replace(self, memories={**self.memories, memory: changed})
