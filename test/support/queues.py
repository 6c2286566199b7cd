"""Runs exported commands on byte arrays, in any order that their queues and waits allow.

All addresses come from the JSON. The interpreter runs the plan once to learn each command's scalars
and valid shapes, and then does the arithmetic on the bytes that the command finds.
"""

from collections import defaultdict

import numpy as np
from numpy.lib.stride_tricks import as_strided

from support.checks import function_of
from tiledialect.interpreter.machine import Machine
from tiledialect.interpreter.numbers import Numbers
from tiledialect.interpreter.run import Runner
from tiledialect.runtime.elements import dtype_named
from tiledialect.runtime.tensors import Tensor

COPIES = ("tile.view", "tile.reshape", "tile.copy_out", "tensor.cast", "scf.yield")
COPIES += ("tile.assemble", "tile.parallel_assemble")


def is_tensor(value):
    return value.type.name == "tensor"


def counters_around(op):
    found = []
    while (op := op.parent_op()).name != "func.func":
        if op.name in ("scf.for", "scf.forall"):
            arguments = op.regions[0].block.args
            found = [*arguments[: len(arguments) - len(op.results)], *found]
    return found


def captured(op):
    """What its body uses from outside, once for each use."""
    inner = list(op.walk())[1:]
    return [v for each in inner for v in each.operands if not op.is_ancestor(v.owner)]


def frozen(tensor):
    return Tensor(
        tensor.data.copy(), tensor.valid, None if tensor.mask is None else tensor.mask.copy()
    )


class Recorder(Machine):
    wanted, seen, counters = (), None, None

    def run_region(self, region, args, receive):
        self.counters.update(zip(region.blocks[0].args, args, strict=False))
        return super().run_region(region, args, receive)

    def run_op(self, op, inputs=()):
        if op in self.wanted:
            counters = tuple(int(self.counters[each].data) for each in counters_around(op))
            outside = {each: frozen(self.environment[each]) for each in captured(op)}
            self.seen[op, counters] = list(map(frozen, inputs)), outside
        results = super().run_op(op, inputs)
        if op.name == "arith.constant" and is_tensor(op.results[0]):
            self.seen[op] = results[0]
        return results


class Memories(dict):
    def __init__(self, plan):
        entries = [e for command in plan["commands"] for e in command["reads"] + command["writes"]]
        ends = [
            e["address"] + e["bytes"] + 8 * int(np.dot(e["shape"], e["strides"])) for e in entries
        ]
        self.size = max([plan["home_bytes"], *ends])

    def __missing__(self, key):
        self[key] = np.full(self.size, 0xA5, np.uint8)
        return self[key]


def elements(memory, entry):
    dtype, start = dtype_named(entry["type"]), entry["address"] + entry["offset"]
    assert start % dtype.itemsize == 0 and min(entry["shape"], default=0) >= 0
    last = sum((n - 1) * stride for n, stride in zip(entry["shape"], entry["strides"], strict=True))
    if 0 in entry["shape"]:
        return np.empty(entry["shape"], dtype)
    cells = memory[start : start + (last + 1) * dtype.itemsize].view(dtype)
    assert len(cells) == last + 1
    return as_strided(cells, entry["shape"], [n * dtype.itemsize for n in entry["strides"]])


def random_order(commands, random):
    """Half of the time one queue runs as far ahead as it can, which is what exposes a race."""
    queues, done = defaultdict(list), set()
    for command in reversed(commands):
        queues[command["core"], command["queue"]].append(command)
    ranked, is_greedy = random.sample(list(queues.values()), len(queues)), random.random() < 0.5
    while ready := [each for each in ranked if each and done.issuperset(each[-1]["waits"])]:
        command = (ready[0] if is_greedy else random.choice(ready)).pop()
        done.add(command["id"])
        yield command
    assert len(done) == len(commands), "a deadlock"


class Device:
    """`shared` names the memories of which all cores have one, the home memory first."""

    def __init__(self, module, plan, shared, inputs, symbols=None):
        self.plan, self.shared, function = plan, shared, function_of(module)
        self.ops, self.inputs = list(function.walk())[1:], inputs
        runner = Runner(function, machine=Recorder)
        self.machine, self.seen = runner.machine, {}
        computing = [each for each in plan["commands"] if each["op"] not in COPIES]
        self.machine.wanted = {self.ops[each["position"]] for each in computing}
        self.machine.seen, self.machine.counters = self.seen, {}
        self.expected = runner(
            Numbers(), symbols or {}, lambda: [np.array(each) for each in inputs]
        )
        self.machine.wanted = ()

    def at(self, entry, core=0):
        return elements(
            self.memories[entry["space"], entry["space"] in self.shared or (core,)], entry
        )

    def compute(self, command):
        op, core = self.ops[command["position"]], command["core"]
        inputs, outside = self.seen[op, tuple(command["counters"])]
        inputs, outside = list(map(frozen, inputs)), {v: frozen(t) for v, t in outside.items()}
        pairs = list(zip(op.operands, inputs, strict=True))
        tensors = [t for v, t in pairs if is_tensor(v)]
        tables = [outside[v] for v in captured(op) if is_tensor(v)]
        own = command["reads"][: len(command["reads"]) - len(tables)]
        read = [
            (
                tensors[
                    each["operand"] - sum(not is_tensor(v) for v in op.operands[: each["operand"]])
                ],
                each,
            )
            for each in own
        ]
        for tensor, entry in [*read, *zip(tables, command["reads"][len(own) :], strict=True)]:
            part, found = (*map(slice, tensor.valid), ...), self.at(entry, core)
            assert found.shape in (tensor.valid, tensor.shape)
            found = found[part]
            found = found.view(np.uint8) & 1 if found.dtype == bool else found
            if op.name == "tensor.extract":
                where = tuple(int(each.data) for each in inputs[1:])
                assert found[where] == tensor.data[where], "it has read a number too early"
            tensor.data[part] = np.where(tensor.defined[part], found, tensor.data[part])
        self.machine.environment.update(outside)
        results = self.machine.run_op(op, tuple(inputs))
        for tensor, entry in zip(results, command["writes"], strict=False):
            self.at(entry, core)[...] = tensor.data[(*map(slice, entry["shape"]), ...)]

    def run(self, random):
        """Returns the results."""
        self.memories, plan = Memories(self.plan), self.plan
        for entry, array in zip(plan["arguments"], self.inputs, strict=True):
            if entry:
                self.at(entry)[...] = array
        for entry in plan["constants"]:
            self.at(entry)[...] = self.seen[self.ops[entry["position"]]].data
        with np.errstate(all="ignore"):
            for command in random_order(plan["commands"], random):
                if command["op"] not in COPIES:
                    self.compute(command)
                    continue
                tiles = [self.at(each, command["core"]).copy() for each in command["reads"]]
                for tile, entry in zip(tiles, command["writes"], strict=True):
                    self.at(entry, command["core"])[...] = tile.reshape(entry["shape"])
        return [entry and self.at(entry).copy() for entry in plan["results"]]

    def agrees(self, random):
        return all(
            found is None
            or np.array_equal(
                *[t[expected.defined].astype(float) for t in (found, expected.data)], equal_nan=True
            )
            for found, expected in zip(self.run(random), self.expected, strict=True)
        )


def has_race(plan, shared):
    """Whether two commands touch a byte in no fixed order, and one of them writes it."""
    commands = plan["commands"]
    queues = {key: n for n, key in enumerate({(each["core"], each["queue"]) for each in commands})}
    size, clocks, last = Memories(plan).size, np.full((len(commands), len(queues)), -1), {}
    # For each byte and each queue, the last command that wrote it, and the last that touched it.
    touched, cells = (
        defaultdict(lambda: np.full((2, size, len(queues)), -1, np.int32)),
        np.arange(size),
    )
    for number, command in enumerate(commands):
        queue = queues[command["core"], command["queue"]]
        before = [*command["waits"], *last.get(queue, ())]
        clocks[number] = clocks[before].max(0, initial=-1)
        clocks[number, queue], last[queue] = number, [number]
        for is_written, entries in enumerate((command["reads"], command["writes"])):
            for entry in entries:
                where = slice(entry["address"], entry["address"] + entry["bytes"])
                if entry["space"] in shared:
                    width = dtype_named(entry["type"]).itemsize
                    steps = [n * width * cells.itemsize for n in entry["strides"]]
                    shape = [*entry["shape"], width]
                    where = as_strided(
                        cells[entry["address"] :], shape, [*steps, cells.itemsize]
                    ).ravel()
                memory = touched[entry["space"], entry["space"] in shared or (command["core"],)]
                if (memory[is_written, where] > clocks[number]).any():
                    return True
                memory[1 - is_written :, where, queue] = number
    return False
