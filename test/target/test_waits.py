"""What `--check-target` says about waits, cores and the workspace, and the tools around them."""

import json
import re
from functools import cache
from xml.etree import ElementTree

import pytest

from support.checks import function_of, load
from support.targets import attention, planned, streamed
from support.tools import EXAMPLES, ROOT, refusal, succeeds
from tiledialect.target.check import check_target
from tiledialect.target.reading import load_target
from tiledialect.text import to_text

ASCEND = "ascend-910b"
EXPORT, TIMELINE = f"--export-commands={ASCEND}", f"--print-timeline=target={ASCEND}"
ROWS = """func.func @main(%x: tensor<?x4096xf32>) -> tensor<?x4096xf32> {
  %y = tile.exp %x : (tensor<?x4096xf32>) -> tensor<?x4096xf32>
  return %y : tensor<?x4096xf32>
}"""


@cache
def plan(name):
    if name == "stages":
        return to_text(streamed(attention(256, 1024, 128, "f16"), ASCEND))
    text = ROWS if name == "rows" else (EXAMPLES / "matmul-gelu.mlir").read_text()
    return to_text(planned(text, ASCEND))


@pytest.mark.parametrize(
    ("name", "old", "new", "said"),
    [
        (
            "loops",
            r"waits<tiles of \d+, ",
            "waits<",
            r"a wait is missing: it reads .* add 'tiles of \d+'",
        ),
        (
            "loops",
            r"(waits<\d+) back 2>",
            r"\1 back 3>",
            r"in an earlier iteration; add '\d+ back 2'",
        ),
        (
            "loops",
            r"(waits<\d+) back 2>",
            r"\1>",
            "a deadlock: it waits for .* which is issued after it",
        ),
        (
            "loops",
            r"waits<(\d+)>",
            r"waits<all of \1>",
            "a deadlock: .* on cores that share this loop",
        ),
        ("loops", r"waits<\d+>", "waits<99>", "it waits for 99, but no command has that tile.id"),
        ("loops", r"tile.id = 1 ", "tile.id = 0 ", "has the same tile.id"),
        ("loops", r"tile.core = 0", "tile.core = 24", "its tile.core must be below 24"),
        ("loops", r'tile.unit = "vector"', 'tile.unit = "cube"', "no unit of ascend-910b runs it"),
        ("loops", r"array<i64: \d+, 0>", "array<i64: 64, 0>", "leaves its part of tile.workspace"),
        ("stages", r"array<i64: 0, (\d+)>", r"array<i64: \1, 0>", "lies in the part for all cores"),
        ("stages", r"(copy_out.*), tile.second_address = \d+ : i64", r"\1", "in a later stage"),
        ("stages", r"tile.stage = 1", "tile.stage = 3", "must rise in order"),
    ],
)
def test_a_fault_in_the_commands_is_named(name, old, new, said):
    text, count = re.subn(old, new, plan(name), count=1)
    errors = check_target(function_of(load(text)), load_target(ASCEND)).errors
    assert count and re.search(said, "\n".join(each.message for each in errors))


def test_a_buffer_of_another_core_is_refused():
    text = """func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
      %y = tile.exp %x : (tensor<8xf32>) -> tensor<8xf32>
      return %y : tensor<8xf32>
    }"""
    text = to_text(planned(text, ASCEND)).replace("tile.core = 0", "tile.core = 1", 1)
    assert "is in the ub of another core" in refusal(
        "tile-opt", f"--check-target=target={ASCEND}", stdin=text
    )


def test_a_released_plan_without_waits_still_fits():
    text = re.sub(
        r",? ?tile\.(id|core) = \d+ : i64|,? ?tile\.waits = #tile.waits<.*?>", "", plan("loops")
    )
    text = re.sub(
        r" attributes \{tile.workspace.*\}\}|(?<=empty\(\)) \{tile.address = 0 : i64\}", "", text
    )
    assert not check_target(function_of(load(text.replace("{, ", "{"))), load_target(ASCEND)).errors
    assert "plan it first" in refusal("tile-translate", EXPORT, stdin=text.replace("{, ", "{"))


def test_a_question_mark_axis_needs_a_length():
    assert "the loop's bounds are not known" in refusal(
        "tile-translate", EXPORT, stdin=plan("rows")
    )
    found = json.loads(
        succeeds("tile-translate", EXPORT, "--length", "50", stdin=plan("rows")).stdout
    )
    written = [e for each in found["commands"] for e in each["writes"] if e["space"] == "ddr"]
    assert sum(each["bytes"] for each in written) == 50 * 4096 * 4 == found["results"][0]["bytes"]


def test_too_many_commands_are_refused_before_any_is_made():
    said = refusal("tile-translate", EXPORT, "--length", str(10**12), stdin=plan("rows"))
    assert "past the limit of 1,000,000" in said


def test_a_plan_with_a_race_is_not_exported():
    text = re.sub(r", tile.waits = #tile.waits<\d+>", "", plan("loops"), count=1)
    assert "a wait is missing" in refusal("tile-translate", EXPORT, stdin=text)


def test_the_timeline_as_json_a_trace_and_a_picture(tmp_path):
    trace, picture, text = tmp_path / "t.json", tmp_path / "t.svg", plan("stages")
    flag = f"{TIMELINE},json=true,trace={trace},svg={picture}"
    (summary,) = json.loads(
        succeeds("tile-opt", flag, stdin=text.replace("@main", '@"a<b"')).stderr
    )
    exported = json.loads(succeeds("tile-translate", EXPORT, stdin=text).stdout)
    assert summary["cycles"] == exported["cycles"] == max(e["end"] for e in exported["commands"])
    assert sum(summary["critical_waits"].values()) == pytest.approx(summary["cycles"], abs=3)
    slices = [each for each in json.loads(trace.read_text())["traceEvents"] if each["ph"] == "X"]
    assert len(slices) == len(exported["commands"])
    assert max(e["ts"] + e["dur"] for e in slices) == pytest.approx(
        summary["microseconds"], abs=0.01
    )
    labels = [each.text for each in ElementTree.parse(picture).iter()]
    assert {f"core {each['core']}" for each in exported["commands"]} <= set(labels)
    ends = {}
    for each in exported["commands"]:
        before = [exported["commands"][n]["end"] for n in each["waits"]]
        queue = each["core"], each["queue"]
        assert each["start"] == max([ends.get(queue, 0), *before])
        ends[queue] = each["end"]


def test_the_example_turns_commands_into_text():
    commands = succeeds("tile-translate", EXPORT, stdin=plan("stages")).stdout
    text = succeeds("python", ROOT / "examples" / "commands_to_c.py", stdin=commands).stdout
    assert set(re.findall(r"wait\(\w+, (\d+)", text)) == set(
        re.findall(r"signal\(\w+, (\d+)", text)
    )
    assert text.count("copy(") + text.count("compute(") == len(json.loads(commands)["commands"])
