"""Commands and waits, against a simulator of queues and a search for races by brute force.

`TILE_PROGRAMS=300 TILE_FAULTS=1000 pytest -s test/target/test_commands.py -k seeded` is the long run.
"""

import json
import os
from collections import Counter
from functools import cache
from random import Random

import pytest

from support.checks import function_of, keeps_meaning, load, optimized
from support.layers import Layer
from support.networks import Network
from support.queues import Device, has_race
from support.simulator import agree
from support.targets import attention, planned, random_machine, streamed
from tiledialect.analysis.cost import Model
from tiledialect.analysis.symbols import check_known
from tiledialect.attributes import WAITS, WaitsAttr
from tiledialect.checker import compare
from tiledialect.interpreter import run
from tiledialect.interpreter.run import arguments_for
from tiledialect.target.check import check_target
from tiledialect.target.commands.export import as_json, export_commands
from tiledialect.target.commands.prices import Prices
from tiledialect.target.commands.unrolling import Unrolled
from tiledialect.target.estimate import estimate
from tiledialect.target.reading import load_target
from tiledialect.text import to_text

FIRST = int(os.environ.get("TILE_FIRST_SEED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("TILE_PROGRAMS", "8")))
FAULTS = int(os.environ.get("TILE_FAULTS", "30"))


def program(seed):
    """Whole tensors, unrolled tiles, or attention that streams. Also its inputs and its planner."""
    random = Random(seed)
    if seed % 4 == 3:
        sizes = random.choice([24, 40]), random.choice([48, 72, 100]), random.choice([4, 8])
        return attention(*sizes, "f32"), (), streamed
    if seed % 4 == 0:
        return (network := Network(seed, None, ops=2)).text, network.inputs, planned
    text = Layer(seed, False).text
    if seed % 4 == 1:
        text = to_text(optimized(text, "infer-shapes,expand-function{tile=8,8}")[0])
    return text, (), planned


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    @cache
    def case(seed):
        description, shared = random_machine(seed)
        (path := tmp_path_factory.mktemp("target") / "t.toml").write_text(description)
        text, inputs, plan = program(seed)
        symbols = dict.fromkeys(check_known(list((given := load(text)).walk()), {}), 2)
        inputs = arguments_for(function_of(given), inputs, symbols, seed)
        return given, inputs, symbols, load_target(str(path)), shared, plan(text, path)

    return case


@pytest.mark.parametrize("seed", SEEDS)
def test_seeded_plans_run_in_any_order_that_their_waits_allow(seed, cases):
    given, inputs, symbols, target, shared, module = cases(seed)
    plan = json.loads(export_commands(function_of(module), target, symbols))
    assert all(each < command["id"] for command in plan["commands"] for each in command["waits"])
    assert not has_race(plan, shared)
    device = Device(module, plan, shared, inputs, symbols)
    assert all(device.agrees(Random(order)) for order in range(2))
    assert agree(device.expected, run(given, inputs, symbols), 1e-3)
    if seed % 4 != 3:
        assert keeps_meaning(outcome := compare(given, module, prove=True)), outcome
    cycles = estimate(function_of(module), target).cycles
    print(f"seed {seed}: the estimate is {cycles / max(plan['cycles'], 1):.2f} of the timeline")
    # These plans have a few ragged tasks, which the estimate takes to share a memory's rate equally.
    assert symbols or cycles == pytest.approx(plan["cycles"], rel=0.35)


def test_the_check_finds_each_seeded_missing_wait_that_is_a_race(cases):
    random, outcomes = Random(0), Counter()
    while outcomes.total() < FAULTS:
        _, _, symbols, target, shared, module = cases(random.choice(SEEDS))
        function = function_of(module.clone())
        if not (waiting := [op for op in function.walk() if WAITS in op.attributes]):
            continue
        waits = list((op := random.choice(waiting)).attributes[WAITS].data)
        waits.pop(random.randrange(len(waits)))
        op.attributes[WAITS] = WaitsAttr(tuple(waits))
        plan = json.loads(
            as_json(Unrolled(Prices(function, target, Model(function, None, None)), symbols))
        )
        is_found = any(
            "a wait is missing" in e.message for e in check_target(function, target).errors
        )
        outcomes["race" if has_race(plan, shared) else "no race", is_found] += 1
    print(dict(outcomes))
    assert not outcomes["race", False] and outcomes["race", True] > FAULTS / 3
