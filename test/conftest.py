import os
import sysconfig

import pytest
from hypothesis import settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=150
)
settings.load_profile("seeded")

# The tools of this environment, whether or not it is activated.
os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
# Triton reads this when it is first imported, which PyTorch may do. With a GPU, set it to 0.
os.environ.setdefault("TRITON_INTERPRET", "1")


@pytest.fixture
def fresh_dynamo(tmp_path, monkeypatch):
    """With an empty cache of its own, which it gives."""
    import torch

    torch.compiler.reset()
    torch.manual_seed(0)
    monkeypatch.setenv("TILEDIALECT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
