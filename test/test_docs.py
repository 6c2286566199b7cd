"""Runs every command and snippet of the README and docs/."""

import re
import shutil
from importlib.util import find_spec

import pytest

from support.checks import load
from support.mlir import OPT
from support.tools import ROOT, succeeds, tool
from tiledialect.dialect import Tile
from tiledialect.passes import PASSES

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(*languages):
    """For each page that has such blocks, a parameter with all of them."""
    found = {
        name: re.findall(rf"(?ms)^```(?:{'|'.join(languages)})\n(.*?)^```", path.read_text())
        for name, path in PAGES.items()
    }
    return [pytest.param(texts, id=name) for name, texts in found.items() if texts]


@pytest.fixture(autouse=True)
def clone(tmp_path, monkeypatch):
    for folder in ("examples", "benchmarks", "test"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEDIALECT_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize("texts", blocks("console"))
def test_sessions_print_what_is_shown(texts):
    assert all(text.startswith("$ ") for text in texts)
    for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", "".join(texts)):
        if "mlir-opt" in command and not OPT:
            pytest.skip("mlir-opt-22 is absent (Debian: mlir-22-tools)")
        done = tool("bash", "-o", "pipefail", "-c", f"exec 2>&1; {command}")
        assert done.returncode == 0, done.stdout
        assert re.fullmatch(re.escape(shown).replace(r"\.\.\.", ".*"), done.stdout, re.DOTALL), (
            done.stdout
        )


LONG_BENCHMARKS = (
    "attention conformance devices estimates generation gpu mappers matmuls models ops runtimes"
    " start targets training"
)
# Long runs go at a tiny size. Installing and the whole test suite are what .ci/run does.
SHORTENED = {
    "run.py": "run.py --smoke",
    "pytorch.py minilm gpt2 resnet llama-layer-4096 --threads 2 --peers eager inductor": (
        "pytorch.py llama-layer-128 --rounds 1 --threads 1 --peers eager"
    ),
    **{f"/{name}.py": f"/{name}.py --help" for name in LONG_BENCHMARKS.split()},
    "pypto_passes.py": "pypto_passes.py merge-heads",
    "split_plans.py": "split_plans.py rotary-pairs",
    "loops.py": "loops.py examples/nests.mlir",
    # The suite runs these tests itself.
    " pytest -s": " pytest --collect-only",
}
NEEDS = {
    "(attention|conformance|estimates|generation|gpu|matmuls|models|ops|pytorch|runtimes|start|targets|training).py": find_spec(
        "torch"
    ),
    "export.py": find_spec("torch_mlir"),
    "loops.py": shutil.which("clang-22"),
    "pypto_passes.py": find_spec("pypto"),
}


@pytest.mark.parametrize("texts", blocks("sh"))
def test_commands_succeed(texts, tmp_path):
    (tmp_path / "in.mlir").write_text(blocks("mlir")[0].values[0][0])
    for command in re.split(r" && |\n", "".join(texts).strip()):
        if any(re.search(word, command) and not is_there for word, is_there in NEEDS.items()):
            continue
        if not command.startswith("pip install") and command != "pytest -n auto":
            for long, short in SHORTENED.items():
                command = command.replace(long, short)
            assert succeeds("bash", "-o", "pipefail", "-c", command).stdout


@pytest.mark.parametrize("texts", blocks("python"))
def test_python_snippets_hold(texts, tmp_path):
    if "import torch" in texts[0]:
        pytest.importorskip("torch", reason="the torch extra is absent")
        texts = ["".join(texts)]
    for text in texts:
        (tmp_path / "snippet.py").write_text(text)
        succeeds("python", "snippet.py")


@pytest.mark.parametrize("texts", blocks("mlir"))
def test_programs_verify(texts):
    assert all(load(text).body.block.first_op for text in texts)


def test_links_lead_somewhere():
    for path in PAGES.values():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
            page = path.parent / target if target else path
            assert page.exists(), target
            headings = re.findall(r"(?m)^#+ (.*)", page.read_text() if anchor else "")
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ]


def test_every_op_and_pass_is_documented():
    words = set(re.findall(r"\w+", PAGES["dialect.md"].read_text()))
    assert {op.name.removeprefix("tile.") for op in Tile.operations} <= words
    assert all(f"`--{name}`" in PAGES["passes.md"].read_text() for name in PASSES)
