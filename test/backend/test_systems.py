"""Other machines than the one that runs the tests: their limits, and what their processors lack."""

import os
from math import inf

import numpy as np
import pytest
from llvmlite import binding

from support.tools import succeeds
from tiledialect import backend
from tiledialect.backend.cpu import arena
from tiledialect.backend.cpu.processor import Processor
from tiledialect.diagnostics import TileError
from tiledialect.target import control_groups, host
from tiledialect.text import parse

GROUPS = {
    "none": ("", {}, inf, inf),
    "unlimited": ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, inf, inf),
    "nested": (
        "0::/jobs/one",
        {
            "jobs/memory.max": 2**30,
            "jobs/cpu.max": "50000 100000",
            "jobs/one/memory.max": 2**31,
            "jobs/one/cpu.max": "max 100000",
        },
        2**30,
        0.5,
    ),
    "version 1 in a container": (
        "5:cpu,cpuacct:/docker/a:b\n4:memory:/docker/a:b\n1:name=systemd:/\n0::/",
        {
            "memory/memory.limit_in_bytes": 2**30,
            "cpu/cpu.cfs_quota_us": 100000,
            "cpu/cpu.cfs_period_us": 100000,
        },
        2**30,
        1,
    ),
    "version 1 without a quota": (
        "5:cpu:/",
        {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000},
        inf,
        inf,
    ),
}


@pytest.mark.parametrize("name", GROUPS)
def test_the_limits_of_control_groups(name, tmp_path, monkeypatch):
    own, files, memory, quota = GROUPS[name]
    files = {f"sys/fs/cgroup/{file}": text for file, text in files.items()}
    for file, text in (files | ({"proc/self/cgroup": own} if own else {})).items():
        (path := tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert control_groups.memory_bytes(tmp_path) == memory
    assert control_groups.cpu_quota(tmp_path) == quota
    for module in (arena, host):
        monkeypatch.setattr(module, "Path", lambda name: tmp_path / name.lstrip("/"))
    assert arena.memory_limit() <= memory and 1 <= host.usable_cores() <= max(quota, 1)


CASTS = """func.func @main(%h: tensor<?xf16>, %s: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf16>) {
  %wide = arith.extf %h : tensor<?xf16> to tensor<?xf32>
  %narrow = arith.truncf %s : tensor<?xf32> to tensor<?xf16>
  return %wide, %narrow : tensor<?xf32>, tensor<?xf16>
}"""


@pytest.mark.skipif(not Processor.host().triple.startswith("x86"), reason="it runs x86 code")
def test_f16_without_the_instructions_for_it(monkeypatch):
    plain = Processor(Processor.host().triple, "x86-64", "")
    monkeypatch.setattr(Processor, "host", lambda: plain)
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        exact = halves.astype(np.float32)
        ties = np.append((exact[:-1] + exact[1:]) / 2, np.float32([65520, 1e30, 1e-30]))
        singles = np.concatenate([exact, ties, *[np.nextafter(ties, n) for n in (0, np.inf)]])
        expected = exact, singles.astype(np.float16)
    for found, right in zip(
        backend.compile(parse(CASTS))([halves, singles]), expected, strict=True
    ):
        np.testing.assert_array_equal(found, right)
        assert (np.signbit(found) == np.signbit(right))[~np.isnan(right)].all()


def test_an_unsupported_system_is_named(monkeypatch):
    monkeypatch.setattr(binding, "get_process_triple", lambda: "riscv64-unknown-linux-gnu")
    with pytest.raises(TileError, match="riscv64-unknown-linux-gnu is not supported"):
        backend.compile(parse(CASTS))
    monkeypatch.delattr(os, "sysconf")
    with pytest.raises(TileError, match="Windows is not supported"):
        backend.compile(parse(CASTS))


def test_a_path_in_a_pass_option_may_have_spaces(tmp_path):
    (folder := tmp_path / "my targets (été), 2").mkdir()
    target, chart = folder / "the host.toml", folder / "a plan.svg"
    target.write_text(succeeds("tile-opt", "--print-target", "ascend-910b").stdout)
    (
        path := tmp_path / "in.mlir"
    ).write_text("""func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
      %y = tile.exp %x : (tensor<8xf32>) -> tensor<8xf32>
      return %y : tensor<8xf32> }""")
    plan = f"--tile-pipeline=target={target} reassociate"
    done = succeeds("tile-opt", path, plan, f"--print-memory-plan=svg={chart} json")
    assert "tile.address" in done.stdout and chart.exists()
