"""Runs a planned program on byte arrays, at its addresses. An overlap then gives a wrong value.

The interpreter does the arithmetic. Where each element lies is worked out here, as the run goes,
and the description is read here too. So nothing is shared with the planner or with the check.
Ops run in the order of the text. queues.py tests the waits, and the addresses in the home memory.
"""

import re
import tomllib
from collections import Counter
from math import prod

import numpy as np

from support.checks import function_of
from tiledialect.interpreter.machine import Machine
from tiledialect.interpreter.numbers import Numbers
from tiledialect.interpreter.run import Runner
from tiledialect.runtime.tensors import Tensor

WRITES = ("tile.assemble", "tile.parallel_assemble")
MOVES = (*WRITES, "tile.view", "tile.reshape", "tile.copy_out", "tensor.cast", "tensor.empty")


class Violation(Exception):
    """The machine could not do that."""


def require(condition, problem):
    if not condition:
        raise Violation(problem)


def size_of(entry):
    number, unit = re.fullmatch(r"(\d+)(\w*)", str(entry)).groups()
    return int(number) * {"": 1, "KiB": 2**10, "MiB": 2**20}[unit]


def is_tensor(value):
    return value.type.name == "tensor"


class Simulator(Machine):
    def install(self, description):
        self.target = tomllib.loads(description)
        own = {k: m for k, m in self.target["memory"].items() if k != self.target["home"]}
        self.bytes = {name: np.full(size_of(m["size"]), 0xA5, np.uint8) for name, m in own.items()}
        # For each value on the core, the address of each element, or -1 where it has none.
        self.places, self.runs, self.moved = {}, Counter(), Counter()

    def space(self, value):
        return getattr(value.type.encoding, "data", None) or self.target["home"]

    def _cells(self, value, tensor):
        places = self.places[value]
        return places >= 0, places[places >= 0][:, None] + np.arange(tensor.data.itemsize)

    def load(self, value, tensor):
        if value not in self.places:
            return tensor
        (inside, cells), data = self._cells(value, tensor), tensor.data.copy()
        raw = self.bytes[self.space(value)][cells]
        data[inside] = (raw & 1 if data.dtype == bool else raw).view(data.dtype).reshape(-1)
        return Tensor(data, tensor.valid, tensor.mask)

    def store(self, value, tensor, place=None):
        """A unit writes its padding too."""
        inside, cells = self._cells(place or value, tensor)
        require(inside.all(), "a result lies outside its buffer")
        raw = np.ascontiguousarray(tensor.data).reshape(-1).view(np.uint8)
        self.bytes[self.space(value)][cells] = raw.reshape(cells.shape)

    def address(self, op, iteration):
        names = ["tile.address", "tile.second_address"]
        addresses = [op.attributes[name].value.data for name in names if name in op.attributes]
        require(addresses, "a buffer has no address")
        return addresses[iteration % len(addresses)]

    def allocate(self, value, tensor):
        space, data = self.space(value), tensor.data
        start, memory = (
            self.address(value.op, self.runs[value.op.parent]),
            self.target["memory"][space],
        )
        require(start % memory.get("alignment", 1) == 0, "an address is not aligned")
        require(start + data.nbytes <= len(self.bytes[space]), "a buffer leaves its memory")
        row = data.shape[-1] * data.itemsize if data.ndim else 0
        require(row % memory.get("row_multiple", 1) == 0, "a row is not padded")
        return start + data.itemsize * np.arange(data.size).reshape(data.shape)

    def window(self, op, source, shape):
        places, offset = self.places[source], self.numbers(op.offsets)
        padded = np.full(
            [max(a + n, m) for a, n, m in zip(offset, shape, places.shape, strict=True)], -1
        )
        whole = self.rooms.get(source, places)
        common = tuple(map(slice, np.minimum(whole.shape, padded.shape)))
        padded[common] = whole[common]
        room = whole[(*[slice(a, None) for a in offset], ...)]
        return padded[(*[slice(a, a + n) for a, n in zip(offset, shape, strict=True)], ...)], room

    def copy(self, source, to, tensor):
        ends, units = [self.space(source), self.space(to)], self.target["unit"].values()
        within = [[u["reads"][0], u["writes"]] for u in units if u["runs"] == "any"]
        is_local = ends[0] == ends[1] and (ends in within or ends[0] == self.target["home"])
        require(
            ends in [path[:2] for path in self.target["paths"]] or is_local, "a copy has no path"
        )
        self.moved[" -> ".join(ends)] += prod(tensor.valid) * tensor.data.itemsize

    def compute(self, op, inputs):
        """Some unit must have all its tensors where they are."""
        body = op.regions[0].block.args if op.regions else None
        first = (
            len(op.operands) - len(op.results)
            if body
            else 2
            if op.name == "tile.matmul"
            else 1
            if op.name == "linalg.softmax"
            else len(op.operands)
        )
        read = [v for i, v in enumerate(op.operands[:first]) if is_tensor(v)]
        used = [not body or body[op.operands.index(v)].first_use is not None for v in read]
        names = [each.name for each in op.walk()]
        multiplies = op.name == "tile.matmul" or {"arith.mulf", "arith.muli"} & {*names}
        spreads = (
            body
            and len(names) == 2
            and all(len(v.type.shape) < len(op.results[0].type.shape) for v in read)
        )
        for unit in self.target["unit"].values():
            reads = [*unit["reads"], *unit["reads"][-1:] * len(read)]
            reads = reads[-1:] if spreads and unit["runs"] != "any" else reads
            has_inputs = all(
                self.space(v) == m for v, m, u in zip(read, reads, used, strict=False) if u
            )
            has_results = {self.space(v) for v in (*op.operands[first:], *op.results)} == {
                unit["writes"]
            }
            if has_inputs and has_results and (unit["runs"] == "any" or multiplies or spreads):
                for value in filter(self.places.__contains__, read):
                    require((self.places[value] >= 0).all(), "an operand lies outside its buffer")
                return op.operands[first:]
        raise Violation("no unit has the operands there")

    def prefetch(self, op):
        """The next iteration's copies may land at any time."""
        while (block := op.parent) is not None and block.parent_op().name.startswith("scf."):
            for each in (each for each in block.ops if "tile.second_address" in each.attributes):
                start, type = self.address(each, self.runs[block] + 1), each.results[0].type
                size = prod(type.get_shape()) * -(-getattr(type.element_type, "bitwidth", 64) // 8)
                if self.space(each.results[0]) != self.target["home"]:
                    self.bytes[self.space(each.results[0])][start : start + size] ^= 0x55
            op = block.parent_op()

    def start(self, domain, binding):
        super().start(domain, binding)
        self.rooms = {}

    def share(self, value, source):
        if source in self.places:
            self.places[value] = self.places[source]
            self.rooms[value] = self.rooms.get(source, self.places[source])

    def run_region(self, region, args, receive):
        self.runs.update(region.blocks)
        return super().run_region(region, args, receive)

    def _operands(self, op):
        if op.name == "scf.forall.in_parallel":
            self.prefetch(op)
            for write in op.regions[0].block.ops:
                tile = write.operands[0]
                self.environment[tile] = self.load(tile, self.environment[tile])
                self.copy(tile, into := write.operands[1], found := self.environment[tile])
                if into in self.places:
                    self.places[write] = self.window(write, into, found.valid)[0]
                    self.store(into, Tensor.of(found.data[tuple(map(slice, found.valid))]), write)
        if op.name == "scf.yield" and op.parent_op().name == "scf.for":
            for value, argument in zip(op.operands, op.parent.args[1:], strict=True):
                if argument in self.places:
                    require(
                        (self.places[value] == self.places[argument]).all(),
                        "it yields another buffer",
                    )
        return super()._operands(op)

    def run_op(self, op, inputs=()):
        if op.parent_op().name.startswith("linalg.") or not any(map(is_tensor, op.results)):
            return super().run_op(op, inputs)
        self.prefetch(op)
        inputs = tuple(map(self.load, op.operands, inputs))
        if op.name in ("scf.for", "scf.forall"):
            carried = [each[-len(op.results) :] for each in (op.operands, op.regions[0].block.args)]
            for init, *others in zip(*carried, op.results, strict=True):
                for each in others:
                    self.share(each, init)
        results = super().run_op(op, inputs)
        if op.name.startswith(("scf.", "arith.constant", "func.")):
            return results
        is_move = op.name in MOVES or op.name.startswith("tensor.")
        updated = (
            op.operands[1:2] if op.name in WRITES else () if is_move else self.compute(op, inputs)
        )
        is_alias = is_move and op.name not in (
            *WRITES,
            "tile.copy_out",
            "tensor.empty",
            "tensor.from_elements",
        )
        is_alias = is_alias and self.space(op.operands[0]) == self.space(op.results[0])
        if (
            op.name
            in ("tile.assemble", "tile.view", "tile.copy_out", "tile.reshape", "tensor.cast")
            and not is_alias
        ):
            self.copy(op.operands[0], op.results[0], inputs[0] if op.name in WRITES else results[0])
        for position, (value, tensor) in enumerate(zip(op.results, results, strict=True)):
            if self.space(value) == self.target["home"]:
                continue
            if is_alias and op.name == "tile.view":
                self.places[value], self.rooms[value] = self.window(
                    op, op.operands[0], tensor.shape
                )
            elif is_alias:
                self.places[value] = self.places[op.operands[0]].reshape(tensor.shape)
            elif updated and "tile.address" not in op.attributes:
                self.share(value, updated[position])
            else:
                self.places[value] = self.allocate(value, tensor)
            if not is_alias and op.name != "tensor.empty":
                self.store(value, tensor)
        return results


def simulate(module, description, inputs, symbols=None):
    """The results, and the bytes on each path. Raises Violation."""
    runner = Runner(function_of(module), machine=Simulator)
    runner.machine.install(description)
    results = runner(
        Numbers(), symbols or {}, lambda: [np.array(each, order="C") for each in inputs]
    )
    return results, runner.machine.moved


def agree(found, expected, tolerance=0.0):
    """Wherever `expected` is defined."""
    return all(
        a.valid == b.valid
        and a.defined[b.defined].all()
        and np.allclose(
            *[t.data[b.defined].astype(float) for t in (a, b)], tolerance, tolerance, True
        )
        for a, b in zip(found, expected, strict=True)
    )
