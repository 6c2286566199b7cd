import pytest

from support.tools import ROOT, tool

FOLDER = ROOT / "test" / "filecheck"


@pytest.mark.parametrize("name", sorted(str(p.relative_to(FOLDER)) for p in FOLDER.rglob("*.mlir")))
def test_lit(name):
    done = tool("lit", "-v", FOLDER / name)
    assert done.returncode == 0, done.stdout
