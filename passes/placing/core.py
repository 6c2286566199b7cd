"""What a core's memories hold at one point of a block. It allocates them as registers are.

A tensor stays where it was made. When room is short, the one that is needed last is spilled
to the home memory.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from itertools import pairwise
from math import inf
from typing import NamedTuple

from xdsl.dialects.tensor import DimOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tiledialect.analysis.walks import all_ops
from tiledialect.geometry import Shape
from tiledialect.ops import CopyOutOp, ViewOp
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.placing.tiles import Copy, Given, Slot, empty, is_dense_in, shown, window
from tiledialect.target.assignment import bytes_in, with_whole_rows
from tiledialect.target.description import Route, Target
from tiledialect.tensors import space_name


class DoesNotFit(Exception):
    def __init__(self, memory: str, needed: int) -> None:
        self.memory, self.needed = memory, needed


class Want(NamedTuple):
    tensor: SSAValue
    memory: str
    room: Shape
    is_updated: bool = False
    is_fresh: bool = False
    """Whether it only needs room, for a tensor that is yet to be made."""


class FunctionState(NamedTuple):
    """Holds what all blocks of a function share."""

    target: Target
    given: Mapping[SSAValue, Given]
    recomputers: dict[SSAValue, Callable[[Core, Want | None], None]]
    """Writes each fill or broadcast again, wherever it is needed."""
    places: dict[SSAValue, SSAValue]
    """Gives some tensors the view of the home memory in which they are to be stored."""
    cores: dict[Operation, Attribute]
    """Gives each op of the function's block its core."""


class Core:
    def __init__(
        self, state: FunctionState, block: Block, emit: Emitter, around: Core | None = None
    ) -> None:
        self.state, self.emit, self.position = state, emit, 0
        self._target, self._given = state.target, state.given
        self.home: ChainMap[SSAValue, SSAValue] = around.home.new_child() if around else ChainMap()
        self.slots: list[Slot] = []
        self._outside: Counter[str] = around.used if around else Counter()
        self._uses: dict[SSAValue, list[int]] = defaultdict(list)
        for position, op in enumerate(block.ops):
            for inner in (each for each in all_ops(op) if not isinstance(each, DimOp)):
                for value in filter(self._given.__contains__, inner.operands):
                    self._uses[value].append(position)

    @property
    def used(self) -> Counter[str]:
        used = self._outside.copy()
        for slot in self.slots:
            used[slot.memory] += slot.bytes
        return used

    def _later_uses(self, tensor: SSAValue) -> list[int]:
        """Lists the positions of its uses, from the present op on."""
        return self._uses[tensor][bisect_left(self._uses[tensor], self.position) :]

    def copies(self, tensor: SSAValue) -> list[Copy]:
        return [slot.copies[tensor] for slot in self.slots if tensor in slot.copies]

    def hold(self, tensor: SSAValue, copy: Copy) -> None:
        copy.slot.copies[tensor] = copy

    def exact(self, tensor: SSAValue, copy: Copy) -> SSAValue:
        return shown(self.emit, copy, self._given[tensor], self._given[tensor].shape).value

    def advance(self) -> None:
        """Moves on to the next op, and frees the buffers that are dead."""
        self.position += 1
        for slot in self.slots:
            slot.copies = {each: c for each, c in slot.copies.items() if self._later_uses(each)}
        self.slots = [slot for slot in self.slots if slot.copies or slot.is_carried]

    def next_to_home(self, tensor: SSAValue) -> SSAValue:
        """Brings the tensor into a memory from which one copy reaches the home memory."""
        if tensor not in self.home and not self.copies(tensor):
            self.state.recomputers[tensor](self, None)
        if tensor in self.home:
            return self.home[tensor]
        home = self._target.home
        routes = {c: self._target.route(c.slot.memory, home) for c in self.copies(tensor)}
        copy, route = min([(c, r) for c, r in routes.items() if r], key=lambda each: len(each[1]))
        if len(route) > 2:
            (copy,) = self.fetch([Want(tensor, route[-2], self._given[tensor].most or ())])
        return self.exact(tensor, copy)

    def at_home(self, tensor: SSAValue) -> SSAValue:
        if tensor not in self.home:
            given, home, value = self._given[tensor], self._target.home, self.next_to_home(tensor)
            if (place := self.state.places.get(tensor)) is not None and given.is_full:
                value = self.emit.assemble(value, place, (0,) * len(given.shape))
            elif value.type != given.type(home):
                value = self.emit(CopyOutOp(value, home))
            value.name_hint = given.name and f"{given.name}_{home}"
            self.home[tensor] = value
        return self.home[tensor]

    def _save(self, slot: Slot, taken: SSAValue | None = None) -> None:
        """Spills what is still needed of the slot, apart from one use of `taken`."""
        for tensor in list(slot.copies):
            if len(self._later_uses(tensor)) > (tensor is taken):
                is_elsewhere = any(
                    self._target.route(each.slot.memory, self._target.home)
                    for each in self.copies(tensor)
                    if each.slot is not slot
                )
                if not (is_elsewhere or tensor in self.state.recomputers):
                    self.at_home(tensor)

    def _evict(self, slot: Slot) -> None:
        self._save(slot)
        slot.copies = {}
        self.slots = [each for each in self.slots if each is not slot]

    def vacate(self, memories: Container[str]) -> None:
        while slot := next(
            (s for s in self.slots if s.memory in memories and not s.is_carried), None
        ):
            self._evict(slot)

    def flush(self) -> None:
        """Spills everything before a loop, which may need all the room."""
        self.vacate(self._target.memories)
        for slot in self.slots:
            self._save(slot)

    def _ready(self, want: Want) -> Copy | None:
        fitting = (c for c in self.copies(want.tensor) if c.slot.memory == want.memory)
        usable = (c for c in fitting if c.holds(want.room) and (c.owns_slot or not want.is_updated))
        return None if want.is_fresh else next(usable, None)

    def _way(self, want: Want) -> tuple[Copy | None, Route] | None:
        """Finds the fastest source and route. Returns None if the tensor must be spilled first."""
        target, ways = self._target, list[tuple[Copy | None, Route]]()
        if want.is_fresh:
            return None, (want.memory, want.memory)
        for copy in self.copies(want.tensor):
            if copy.slot.memory == want.memory and target.copies_within(want.memory):
                return copy, (want.memory, want.memory)
            route = target.route(copy.slot.memory, want.memory)
            ways += [(copy, route)] if route and route[1:] and target.home not in route else []
        if want.tensor in self.home and (route := target.route(target.home, want.memory)):
            ways.append((None, route if route[1:] else route * 2))
        return min(ways, key=lambda way: target.cycles_per_byte(way[1]), default=None)

    def _bytes(self, want: Want, memory: str) -> int:
        return bytes_in(self._target.memories[memory], want.room, self._given[want.tensor].width)

    def _make_room(
        self, wants: Sequence[Want], needed: Counter[str], spare: Mapping[str, int]
    ) -> bool:
        """Spills one buffer if a memory is short. Returns whether it did."""
        used, tensors = self.used, {want.tensor for want in wants}
        ready = {copy.slot for copy in map(self._ready, wants) if copy is not None}
        for memory, size in needed.items():
            free = self._target.capacity(memory) - used[memory] - size
            slots = [s for s in self.slots if s.memory == memory and not s.is_carried]
            idle = [slot for slot in slots if tensors.isdisjoint(slot.copies)]
            if free < spare.get(memory, 0) and idle:
                self._evict(max(idle, key=self._next_use))
                return True
            if free < 0:
                # Reloaded, an operand takes no more than its own size.
                large = [s for s in slots if s not in ready or self._is_wasteful(s, wants)]
                if not large:
                    raise DoesNotFit(memory, used[memory] + size)
                self._evict(large[0])
                return True
        return False

    def _is_wasteful(self, slot: Slot, wants: Sequence[Want]) -> bool:
        own = [want for want in wants if want.tensor in slot.copies and want.memory == slot.memory]
        return slot.bytes > sum(self._bytes(want, slot.memory) for want in own)

    def _next_use(self, slot: Slot) -> float:
        return min(
            (uses[0] for each in slot.copies if (uses := self._later_uses(each))), default=inf
        )

    def _prepare(self, want: Want) -> bool:
        """Whether the tensor had to be recomputed or spilled before it can be loaded."""
        if self._ready(want) is not None:
            return False
        if want.tensor in self.state.recomputers and not want.is_fresh:
            if not self.copies(want.tensor) or self._way(want) is None:
                self.state.recomputers[want.tensor](self, want)
                if self._ready(want) is None and self._way(want) is None:
                    self.at_home(want.tensor)
                return True
        if self._way(want) is not None:
            return False
        if want.tensor in self.home:
            raise DoesNotFit(want.memory, 0)
        self.at_home(want.tensor)
        return True

    def _keep_nearby(self, tensor: SSAValue, copy: Copy) -> None:
        """Copies a tensor within its memory before an update, if it is needed again and fits."""
        memory, is_only = copy.slot.memory, tensor not in self.home and not self.copies(tensor)[1:]
        is_needed = self._later_uses(tensor)[1:] and tensor not in self.state.recomputers
        has_room = self.used[memory] + copy.slot.bytes <= self._target.capacity(memory)
        if is_only and is_needed and has_room and self._target.copies_within(memory):
            self._copied(Want(tensor, memory, copy.room), copy, (memory, memory))

    def fetch(self, wants: Sequence[Want], spare: Mapping[str, int] = {}) -> list[Copy]:
        """Brings all tensors in at once. One that is updated gets a slot that holds nothing else.

        Tensors that are only kept for later are spilled until the `spare` bytes are free as well.
        """
        # What has to pass the home memory starts on its way first.
        for want in wants:
            if not (want.is_updated or want.tensor in self.state.recomputers):
                self._prepare(want)
        for want in (each for each in wants if each.is_updated):
            if (copy := self._ready(want)) is not None:
                self._keep_nearby(want.tensor, copy)
                self._save(copy.slot, want.tensor)
                copy.slot.copies = {want.tensor: copy}
        # Each round recomputes or spills one wanted tensor, or evicts one slot.
        for _ in range(4 * len(wants) + 2 * len(self.slots) + 4):
            if any(map(self._prepare, wants)):
                continue
            ready = self._all_ready(wants)
            if any(self._way(want) is None for want in wants if ready[want] is None):
                continue
            ways = {want: self._way(want) for want in wants if ready[want] is None}
            needed = Counter[str]()
            for want, way in ways.items():
                needed.update({m: self._bytes(want, m) for m in (way[1][1:] if way else ())})
            if not self._make_room(wants, needed, spare):
                found = {w: ready[w] or self._copied(w, *ways[w] or (None, ())) for w in ready}
                for want in (each for each in wants if each.is_updated):
                    found[want].slot.copies = {}
                return [found[want] for want in wants]
        raise DoesNotFit(wants[0].memory, sum(self._bytes(w, wants[0].memory) for w in wants))

    def _all_ready(self, wants: Sequence[Want]) -> dict[Want, Copy | None]:
        """An input cannot lie in a slot that the op updates."""
        ready = {want: self._ready(want) for want in wants}
        updated = [copy.slot for want, copy in ready.items() if copy and want.is_updated]
        return {
            want: None if copy and copy.slot in updated and not want.is_updated else copy
            for want, copy in ready.items()
        }

    def _copied(self, want: Want, source: Copy | None, route: Route) -> Copy:
        given, emit = self._given[want.tensor], self.emit
        for start, memory in pairwise(route):
            room = with_whole_rows(want.room, self._target.memories[memory], given.width)
            slot = Slot(memory, self._bytes(want, memory))
            if start == memory:
                copy = empty(emit, given, slot, room)
                if not want.is_fresh:
                    tile = self.exact(want.tensor, source) if source else self.home[want.tensor]
                    copy = copy._replace(value=emit.assemble(tile, copy.value, (0,) * len(room)))
            else:
                value, offset = source.value if source else self.home[want.tensor], None
                view = value.owner
                if not source and isinstance(view, ViewOp) and given.valid is not None:
                    if space_name(view.source) == start:
                        value, offset = view.source, view.offsets
                is_padded = given.valid != room
                value = window(emit, value, given, memory, room, offset, is_padded)
                copy = Copy(value, room, slot, room, is_dense_in(given.shape, room))
            copy.value.name_hint = f"{given.name or 'tile'}_{memory}".replace("_tile_", "_")
            source = copy
        self.slots.append(slot)
        if not (want.is_updated or want.is_fresh):
            self.hold(want.tensor, copy)
        return copy
