"""Holds every later version to what 0.1.0 promised. test/release/ is never edited."""

import re
import shutil

import pytest

from support.checks import load
from support.tools import ROOT, tool
from tiledialect.text import to_text

RELEASE = ROOT / "test" / "release"


@pytest.fixture
def clone(tmp_path):
    shutil.copytree(RELEASE / "examples", tmp_path / "examples")
    return tmp_path


@pytest.mark.parametrize("line", (RELEASE / "commands.txt").read_text().splitlines())
def test_its_flags_work(line, clone):
    done = tool("bash", "-o", "pipefail", "-c", line, cwd=clone)
    assert done.returncode == 0 and (done.stdout or done.stderr), done.stderr


@pytest.mark.parametrize("path", sorted(RELEASE.glob("printed/*")), ids=lambda p: p.stem)
def test_what_it_printed_opens_whole(path):
    text = path.read_text()
    module = load(text)
    again = to_text(module, generic="generic" in path.name, locations="loc(" in text)
    assert load(again).is_structurally_equivalent(module)
    if "lowered" not in path.name:
        # An op without a location is given its place in the file.
        assert re.sub(r'"test.mlir":\d+:\d+', "unknown", again) == text
    # Ops of MLIR's own are now spelled as MLIR spells them.
    for name in set(re.findall(r"\b(?:linalg|tensor|arith|math|scf)\.\w+", text)):
        assert again.count(name) == text.count(name)
