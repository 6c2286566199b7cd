"""Files that any release printed still open, and what the last release documented still runs.

release/printed/ only grows. The rest of release/ is from the last release: its examples, the Python
of its manual, its commands, with a blank line between sessions, and a use of each of its options.
"""

import re
import shutil

import pytest

from support.checks import load
from support.mlir import OPT
from support.tools import ROOT, succeeds
from tiledialect.text import to_text

RELEASE = ROOT / "test" / "release"
MANUAL = "".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])


def is_in_todays_manual(*texts):
    """Word for word, and on the same examples. Then test_docs.py runs them."""
    names = re.findall(r"examples/[\w-]+\.\w+", "".join(texts))
    return all(f"{text}\n" in MANUAL for text in texts) and all(
        (ROOT / name).exists() and (ROOT / name).read_text() == (RELEASE / name).read_text()
        for name in names
    )


def scripts():
    yield from [[line] for line in (RELEASE / "options.txt").read_text().splitlines()]
    for session in (RELEASE / "sessions.txt").read_text().split("\n\n"):
        if not is_in_todays_manual(*session.splitlines()):
            yield session.splitlines()
    for path in sorted(RELEASE.glob("snippets/*")):
        if not is_in_todays_manual(f"```python\n{path.read_text()}```"):
            yield [f"python snippets/{path.name} && echo held"]


@pytest.mark.parametrize("commands", list(scripts()), ids=lambda commands: commands[-1][:80])
def test_what_the_last_release_documented_runs(commands, tmp_path):
    if "mlir-opt" in "".join(commands) and not OPT:
        pytest.skip("mlir-opt-22 is absent (Debian: mlir-22-tools)")
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)
    for command in commands:
        done = succeeds("bash", "-o", "pipefail", "-c", command, cwd=tmp_path)
    assert done.stdout or done.stderr


@pytest.mark.parametrize(
    "path", sorted(RELEASE.glob("printed/*/*")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_what_a_release_printed_opens_whole(path):
    text = path.read_text()
    module = load(text)
    again = to_text(module, generic="generic" in path.name, locations="loc(" in text)
    assert load(again).is_structurally_equivalent(module)
    # 0.1.0 did not spell MLIR's own ops as MLIR does.
    if path != RELEASE / "printed" / "0.1.0" / "lowered.mlir":
        # An op without a location is given its place in the file.
        assert re.sub(r'"test.mlir":\d+:\d+', "unknown", again) == text
    for name in set(re.findall(r"\b(?:linalg|tensor|arith|math|scf)\.\w+", text)):
        assert again.count(name) == text.count(name)
