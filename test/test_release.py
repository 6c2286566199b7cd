"""Holds every later version to what 0.1.0 promised. test/release/ is never edited."""

import inspect
import re
import shutil
from functools import reduce
from importlib import import_module

import pytest

from support.checks import load
from support.tools import ROOT, tool
from tiledialect.text import to_text

RELEASE = ROOT / "test" / "release"
# Each module, then its public names with their parameters. `=name` is one that is given by keyword.
API = dict(re.findall(r"(?m)^(\S+)\n((?:  .*\n)*)", (RELEASE / "api.txt").read_text()))


def takes(function, released):
    """Whether each call that the release accepted still binds, in order and by name."""
    signature = inspect.signature(function)
    ordered = [name for name in released if not name.startswith("=")]
    try:
        signature.bind(*ordered, **{name[1:]: None for name in released if name.startswith("=")})
    except TypeError:
        return False
    return list(signature.parameters)[: len(ordered)] == ordered


@pytest.mark.parametrize("path", API)
def test_each_name_is_where_it_was_and_takes_what_it_took(path):
    module, broken = import_module(path), []
    for name, call, parameters in re.findall(r"(?m)^  ([\w.]+)(\((.*)\))?$", API[path]):
        try:
            found = reduce(getattr, name.split("."), module)
        except AttributeError:
            broken.append(name)
            continue
        if call and not takes(found, parameters.split(", ") if parameters else []):
            broken.append(f"{name}{call} is now {list(inspect.signature(found).parameters)}")
    assert not broken, "; ".join(broken)


@pytest.fixture
def clone(tmp_path):
    shutil.copytree(RELEASE / "examples", tmp_path / "examples")
    return tmp_path


@pytest.mark.parametrize("snippet", sorted(RELEASE.glob("snippet-*.txt")), ids=lambda p: p.stem)
def test_its_python_snippets_hold(snippet, clone):
    assert tool("python", snippet, cwd=clone).returncode == 0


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
