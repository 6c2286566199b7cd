"""Samples of PyTorch's own databases of ops and modules. docs/performance.md has the method.

`TILE_DATABASES=N pytest -n auto test/pytorch/test_torch_databases.py` takes N samples of every entry, in
each element type. Without it, a few entries stand for the rest.
"""

import os

import pytest

from support import databases

SAMPLES = int(os.environ.get("TILE_DATABASES", "0"))
QUICK = """
    add div.floor_rounding clamp pow std_mean logsumexp baddbmm index_copy take roll
    nn.functional.interpolate.bilinear nn.functional.group_norm nn.functional.conv2d nn.NLLLoss
"""
pytestmark = pytest.mark.usefixtures("fresh_dynamo")


@pytest.mark.parametrize("name", databases.entries() if SAMPLES else QUICK.split())
def test_an_entry_has_no_fault_that_aot_eager_lacks(name):
    cases = [
        case for dtype in databases.DTYPES for case in databases.cases(name, dtype, SAMPLES or 1)
    ]
    cases += databases.refused_cases(name) if SAMPLES else []
    verdicts = {case.label: databases.verdict(case) for case in cases}
    assert {label: each for label, each in verdicts.items() if not databases.passes(each)} == {}
    assert SAMPLES or "compiled" in verdicts.values()
