"""Plans for targets, against a simulator, the prover, compiled code and MLIR.

`TILE_PROGRAMS=500 TILE_FAULTS=1000 pytest -s test/target/test_targets.py -k seeded` is the long run.
"""

import json
import os
import re
from collections import Counter
from functools import cache
from random import Random

import numpy as np
import pytest
from xdsl.dialects.builtin import IntegerAttr, i64

from support.checks import function_of, keeps_meaning, load
from support.layers import Layer
from support.mlir import needs_clang
from support.native import run_native
from support.networks import Network
from support.simulator import Violation, agree, simulate
from support.targets import planned, random_target
from support.tools import EXAMPLES, refusal, succeeds
from tiledialect import backend
from tiledialect.analysis.liveness import Lifetime
from tiledialect.analysis.placement import place
from tiledialect.analysis.symbols import check_known
from tiledialect.checker import compare
from tiledialect.diagnostics import TileError
from tiledialect.interpreter import run
from tiledialect.interpreter.run import arguments_for
from tiledialect.passes.print_memory_plan import memory_plan
from tiledialect.target.bound import least_traffic
from tiledialect.target.check import check_target
from tiledialect.target.estimate import estimate
from tiledialect.target.reading import description_of, load_target
from tiledialect.tensors import element_of, shape_of, space_name, tensor_type
from tiledialect.text import to_text
from tiledialect.upstream.private import set_type

FIRST = int(os.environ.get("TILE_FIRST_SEED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("TILE_PROGRAMS", "7")))
FAULTS = int(os.environ.get("TILE_FAULTS", "60"))
ASCEND = "ascend-910b"
DSP, SYSTOLIC = (str(EXAMPLES / "targets" / f"{name}.toml") for name in ("dsp", "systolic"))


def matmul(m, n, k, element="f32", result=None):
    a, b = f"tensor<{m}x{k}x{element}>", f"tensor<{k}x{n}x{element}>"
    c = f"tensor<{m}x{n}x{result or element}>"
    return f"""func.func @main(%a: {a}, %b: {b}) -> {c} {{
      %c = tile.matmul %a, %b : ({a}, {b}) -> {c}
      return %c : {c}
    }}"""


def faults(module, target):
    outcome = check_target(function_of(module), load_target(str(target)))
    return "\n".join(each.message for each in outcome.errors)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """For a seed: a program, its inputs and symbols, a target's file, and the plan."""

    @cache
    def case(seed):
        (path := tmp_path_factory.mktemp("target") / "t.toml").write_text(random_target(seed))
        network = Network(seed, None if seed % 4 else 7, ops=2)
        text, inputs = (network.text, network.inputs) if seed % 3 else (Layer(seed, True).text, ())
        given = load(text)
        symbols = dict.fromkeys(check_known(list(given.walk()), {}), 2)
        inputs = arguments_for(function_of(given), inputs, symbols, seed)
        return given, inputs, symbols, path, planned(text, path)

    return case


@pytest.mark.parametrize("seed", SEEDS)
def test_seeded_plans_pass_the_check_run_at_their_addresses_and_are_proved(seed, cases):
    given, inputs, symbols, path, module = cases(seed)
    assert not faults(module, path)
    found, moved = simulate(module, path.read_text(), inputs, symbols)
    assert agree(found, run(given, inputs, symbols), 1e-3)
    assert agree(*[backend.compile(each, 2).run(inputs, symbols) for each in (module, given)])
    assert keeps_meaning(outcome := compare(given, module, prove=True)), outcome
    if not symbols and "?" not in to_text(given) and "tensor.extract " not in to_text(given):
        loads = estimate(function_of(module), load_target(str(path))).loads
        for each in (each for each in loads if each.bytes and each.name != "ddr -> ddr"):
            assert moved[each.name] <= each.bytes <= 1.5 * moved[each.name]


@pytest.mark.parametrize(
    ("seed", "length", "ops"),
    [
        pytest.param(23, None, 2, id="an assembled tile goes home through a smaller memory"),
        pytest.param(1088, 7, None, id="an inner unit pads a factor beside the outer tiles"),
    ],
)
def test_the_search_counts_all_that_the_placer_needs(seed, length, ops, tmp_path):
    (path := tmp_path / "t.toml").write_text(random_target(seed))
    module = planned((network := Network(seed, length, ops)).text, path)
    found = simulate(module, path.read_text(), network.inputs)[0]
    assert not faults(module, path) and agree(found, run(load(network.text), network.inputs), 1e-3)


def mutated(module, description, random):
    """With one address, size, memory or path changed."""
    module, kind = module.clone(), random.choice(["address", "address", "size", "memory", "path"])
    makers = [op for op in module.walk() if "tile.address" in op.attributes]
    op = random.choice(makers)
    value, names = op.results[0], re.findall(r"\[memory\.(\w+)\]", description)
    if kind == "address":
        name = random.choice([each for each in op.attributes if each.endswith("address")])
        other = random.choice(makers).attributes["tile.address"].value.data
        address = random.choice([other, other + 64, other + 4, 64 * random.randrange(140)])
        op.attributes[name] = IntegerAttr(address, i64)
    elif kind == "size":
        size = random.randrange(1, 64) * 64
        description = re.sub(
            rf"(memory\.{space_name(value)}\]\nsize = )\d+", rf"\g<1>{size}", description
        )
    elif kind == "memory":
        set_type(value, tensor_type(shape_of(value), element_of(value), random.choice(names)))
    else:
        (paths,) = re.findall(r"paths = (.*)", description)
        kept = json.loads(paths.replace("'", '"'))
        source, to = kept.pop(random.randrange(len(kept)))
        # The description stays sound, by a detour.
        description = description.replace(paths, str([*kept, [source, "far"], ["far", to]]))
        description += "[memory.far]\nsize = 64\nbytes_per_cycle = 1\n"
    return kind, module, description


def test_the_check_finds_each_seeded_fault_that_the_simulator_confirms(cases, tmp_path):
    confirmed, missed, random, path = Counter(), [], Random(0), tmp_path / "changed.toml"
    seeds = [
        seed for seed in range(max(FAULTS // 20, 4)) if "tile.address" in to_text(cases(seed)[4])
    ]
    while confirmed.total() < FAULTS:
        given, inputs, symbols, target, module = cases(seed := random.choice(seeds))
        kind, module, description = mutated(module, target.read_text(), random)
        try:
            module = load(to_text(module))
            if agree(
                simulate(module, description, inputs, symbols)[0], run(given, inputs, symbols), 1e-3
            ):
                continue
        except TileError:
            continue
        except Violation:
            pass
        path.write_text(description)
        confirmed[kind] += 1
        missed += [(seed, kind)] * (not faults(module, path))
    print(dict(confirmed))
    assert not missed and len(confirmed) == 4


@pytest.mark.parametrize(
    ("target", "shape", "factor"),
    [
        (ASCEND, (4096, 4096, 4096, "f16"), 1.5),
        (DSP, (8192, 8192, 8192), 1.5),
        # The bound counts its two small memories too, which hold only copies.
        (SYSTOLIC, (8192, 8192, 8192), 1.7),
    ],
)
def test_a_large_matmul_moves_little_more_than_it_must(target, shape, factor):
    text, machine = matmul(*shape), load_target(target)
    least = least_traffic(function_of(load(text)), machine)
    module = planned(text, target)
    assert not faults(module, target)
    assert least <= estimate(function_of(module), machine).home_bytes <= factor * least


def test_a_ragged_matmul_is_padded_doubled_spread_and_keeps_its_bits():
    text = matmul(500, 300, 1000, "f16")
    module = planned(text, ASCEND)
    for op in (op for op in module.walk() if op.name == "tile.matmul"):
        assert list(map(space_name, op.operands[:2])) == ["l0a", "l0b"]
        assert all(size % 16 == 0 for each in op.operands for size in shape_of(each))
    assert "tile.second_address" in to_text(module) and "valid [" in to_text(module)
    shared = next(op for op in module.walk() if op.name == "scf.forall")
    ends, steps = (
        shared.properties[name].get_values() for name in ("staticUpperBound", "staticStep")
    )
    assert np.prod(-(-np.array(ends) // steps)) >= 20
    inputs = arguments_for(function_of(module), (), {}, 0)
    assert agree(*[backend.compile(each).run(inputs) for each in (module, load(text))])
    assert agree(simulate(module, description_of(ASCEND), inputs)[0], run(load(text), inputs), 2e-3)


@pytest.mark.parametrize("paths", [2, 3])
def test_a_matmul_is_tiled_twice_behind_a_larger_memory(paths, tmp_path):
    description = re.sub(r"(memory.a\]\nsize = )\d+", r"\g<1>32768", random_target(paths))
    (path := tmp_path / "t.toml").write_text(description)
    module = planned(text := matmul(150, 130, 70), path)
    inputs = arguments_for(function_of(module), (), {}, 0)
    found, moved = simulate(module, description, inputs)
    assert agree(found, run(load(text), inputs), 1e-4) and not faults(module, path)
    assert "linalg.generic" in to_text(module) and moved["ddr -> a"] < 3 * 4 * 70 * 280
    assert compare(load(text), module, prove=True).equivalent


@needs_clang
def test_mlir_runs_a_plan():
    network = Network(0, shape=(1, 3, 31, 9), steps=["conv", "conv", "conv"])
    module = planned(network.text, ASCEND)
    (found,), (expected,) = (
        run_native(module, network.inputs).results,
        run(load(network.text), network.inputs),
    )
    assert "l0c" in to_text(module) and (found == expected.data).all()


def test_a_plan_can_be_planned_again_for_another_target():
    text = matmul(100, 90, 300)
    module = planned(to_text(planned(text, SYSTOLIC)).replace("hbm", "dram"), DSP)
    assert not faults(module, DSP) and compare(load(text), module, prove=True).equivalent


def test_calls_and_branches_are_planned(tmp_path):
    (path := tmp_path / "t.toml").write_text(random_target(0, 8))
    text = (
        (EXAMPLES / "causal-attention.mlir")
        .read_text()
        .replace("2048", "256")
        .replace("64x", "8x")
        .replace("x64", "x8")
    )
    text = text.replace("func.func @main", "func.func private @head")
    text = (
        """func.func @main(%q: tensor<256x8xf32>, %is_on: i1) -> tensor<256x8xf32> {
      %r = scf.if %is_on -> tensor<256x8xf32> {
        %h = func.call @head(%q, %q, %q) : (tensor<256x8xf32>, tensor<256x8xf32>, tensor<256x8xf32>) -> tensor<256x8xf32>
        scf.yield %h : tensor<256x8xf32>
      } else {
        scf.yield %q : tensor<256x8xf32>
      }
      return %r : tensor<256x8xf32>
    }\n"""
        + text
    )
    inputs = [np.random.default_rng(0).standard_normal((256, 8), np.float32), np.array(True)]
    for target in (path, ASCEND):
        module = planned(text, target, "reassociate=true")
        assert not any(check_target(f, load_target(str(target))).faults for f in module.ops)
        found = simulate(module, description_of(str(target)), inputs)[0]
        assert agree(found, run(load(text), inputs), 1e-4)


def test_host_needs_no_copies_and_no_addresses():
    text = (EXAMPLES / "attention-block.mlir").read_text()
    module = planned(text, "host")
    assert "scf.forall" in to_text(module) and "tile.mem" not in to_text(module)
    assert not faults(module, "host") and load_target("host").cores == len(os.sched_getaffinity(0))


@pytest.mark.parametrize("size", [256, 511])
def test_a_tiny_memory_is_enough(size, tmp_path):
    (path := tmp_path / "t.toml").write_text(
        re.sub(r"size = \d+", f"size = {size}", random_target(2))
    )
    assert not faults(planned(matmul(9, 20, 30), path), path)


def test_a_result_counts_against_the_home_memory(tmp_path):
    (path := tmp_path / "t.toml").write_text(random_target(0).replace("ddr]", "ddr]\nsize = 999"))
    text = """func.func @main() -> tensor<250xf32> {
      %e = tensor.empty() : tensor<250xf32>
      return %e : tensor<250xf32>
    }"""
    assert "needs 1,000 bytes in ddr" in refusal(
        "tile-opt", f"--check-target=target={path}", stdin=text
    )


def test_an_op_that_cannot_fit_names_the_memory_the_bytes_and_the_tile(tmp_path):
    (path := tmp_path / "t.toml").write_text(description_of(DSP).replace('"32KiB"', "32"))
    said = refusal("tile-opt", f"--tile-pipeline=target={path}", stdin=matmul(9, 20, 30))
    assert re.match(r"<stdin>:2:\d+: error: .* 48 bytes in tcm, which has 32, .*\[1, 4, 1\]", said)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("cores = 1", "core = 1", ":3:1: error: 'core' is unknown; did you mean 'cores'?"),
        ("cores = 1", "cores = 0", "'cores' must be an integer from 1"),
        ("cores = 1", "cores = true", "'cores' must be an integer from 1"),
        ("cores = 1", "", "'cores' is missing"),
        ('home = "dram"', 'home = "ddr"', "'home' names 'ddr', which is none of dram, sram, tcm"),
        ('"32KiB"', '"32 kilobytes"', ":16:1: error: 'memory.tcm.size' must be a size"),
        ('size = "32KiB"', "", "'memory.tcm.size' is missing"),
        ("row_multiple", "rows", "'memory.tcm.rows' is unknown"),
        ("per_cycle = 4\n", "per_cycle = nan\n", "'memory.dram.bytes_per_cycle' must be a number"),
        (', ["tcm", "sram"]', "", "'paths' has no way from tcm to dram, which unit.vector needs"),
        ('["tcm", "sram"]', '["tcm"]', "'paths' must be a list of 2 entries"),
        ('runs = "any"', 'runs = ["any"]', "'unit.vector.runs' names ['any']"),
        ('reads = ["tcm"]', "reads = []", "'unit.vector.reads' must name one memory"),
        (
            'writes = "tcm"',
            'writes = "tcm"\nmultiple = [4]',
            "'unit.vector.multiple' must be a list of 3",
        ),
        ("[memory.tcm]", '[memory."a b"]', "'memory.a b' must be named by an identifier"),
        ('["tcm", "sram"]', '["tcm", "sram", 0]', "'paths' must be a number"),
        ("per_cycle = 16\n", "per_cycle = { f8 = 1 }\n", "per_cycle' must be a number"),
        ('writes = "tcm"', 'writes = "tcm"\ncount = 0', "'unit.vector.count' must be an integer"),
        ('writes = "tcm"', 'writes = "tcm"\ninstructions = { foo = 1 }', "names 'foo'"),
        ('writes = "tcm"', 'writes = "tcm"\nmultiple = { i8 = [1, 1, 1] }', "the same types"),
        ('"32KiB"', '"32KiB"\ncache = true', "names the cache tcm, which has no addresses"),
        ("[unit.vector]", "[unit.vector", "it is no TOML"),
    ],
)
def test_a_faulty_description_is_refused_by_its_key(old, new, said, tmp_path):
    (path := tmp_path / "t.toml").write_text(description_of(DSP).replace(old, new))
    with pytest.raises(TileError, match=re.escape(said)):
        load_target(str(path))


def test_a_built_in_target_can_be_copied_and_saved_on_windows(tmp_path):
    for name in (ASCEND, "host"):
        text = succeeds("tile-opt", "--print-target", name).stdout
        (path := tmp_path / "my target.toml").write_text(text, "utf-8-sig", newline="\r\n")
        assert (
            vars(load_target(str(path))).items() >= {"memories": load_target(name).memories}.items()
        )
    assert "the built-in targets are" in refusal("tile-opt", "--check-target=target=ascend")


def test_the_placer_needs_at_most_a_twentieth_more_than_is_alive():
    for seed in range(30):
        random = Random(seed)
        starts = [random.randrange(100) for _ in range(random.choice([10, 40, 80]))]
        lifetimes = [Lifetime(first, first + random.choice([1, 2, 5, 20])) for first in starts]
        sizes = [32 * random.choice([1, 2, 3, 8, 12, 64]) for _ in starts]
        offsets, owners = place(sizes, lifetimes), np.zeros((121, sum(sizes) // 32), int)
        for offset, size, each in zip(offsets, sizes, lifetimes, strict=True):
            owners[each.first : each.last + 1, offset // 32 : (offset + size) // 32] += 1
        assert owners.max() == 1
        assert max(map(sum, zip(offsets, sizes, strict=True))) <= 1.05 * 32 * owners.sum(1).max()


def test_the_memory_plan_as_json_and_both_pictures(tmp_path):
    text, picture = matmul(300, 200, 500, "f16").replace("@main", '@"a<b"'), tmp_path / "p.svg"
    command = "tile-opt", f"--tile-pipeline=target={ASCEND}", "-o", "/dev/null"
    listed = json.loads(
        succeeds(*command, f"--print-memory-plan=json,svg={picture}", stdin=text).stderr
    )
    assert listed == [
        dict(list(each._asdict().items())[:-1])
        for each in memory_plan(function_of(planned(text, ASCEND)))
    ]
    assert list(listed[0]) == ["function", "space", "address", "bytes", "first", "last"]
    assert picture.read_text().count("<title>") == len(listed) and "a&lt;b" in picture.read_text()
    sweep = f"--print-tile-cost=target={DSP},sweep=sram,json=true,svg={picture}"
    points = json.loads(succeeds("tile-opt", sweep, stdin=text).stderr)
    assert all(each["least_bytes"] <= each["home_bytes"] for each in points)
    assert points[0]["home_bytes"] > 1.5 * points[-1]["home_bytes"]
    assert picture.read_text().count("<circle") == 2 * len(points)
