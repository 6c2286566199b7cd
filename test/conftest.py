import gc
import os
import sysconfig
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150
)
settings.load_profile("seeded")

# At its usual rate, collecting garbage among all that is imported takes a tenth of the time.
gc.set_threshold(100_000, 20, 20)

# The tools of this environment, whether or not it is activated.
os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
# Triton reads this when it is first imported, which PyTorch may do. With a GPU, set it to 0.
os.environ.setdefault("TRITON_INTERPRET", "1")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests in test/long.txt")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: it is listed in test/long.txt")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    listed = set(Path(__file__).with_name("long.txt").read_text().splitlines())
    for item in (each for each in items if each.nodeid in listed):
        item.add_marker("long")
        if not config.getoption("long"):
            item.add_marker(pytest.mark.skip(reason="it is long, and --long is not given"))


@pytest.fixture
def fresh_dynamo(tmp_path, monkeypatch):
    """With an empty cache of its own, which it gives."""
    import torch

    torch.compiler.reset()
    torch.manual_seed(0)
    monkeypatch.setenv("TILEDIALECT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
