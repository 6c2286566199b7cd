"""Writes to parts of inputs under `torch.compile`. TILE_PROGRAMS sets the number of random ones."""

import os
from copy import deepcopy
from random import Random

import pytest

from support.pytorch import agrees, compiled, torch
from tiledialect.pytorch import parts

pytestmark = pytest.mark.usefixtures("fresh_dynamo")


def assert_updates_as_eager(step, *state, **settings):
    ours, theirs = compiled(step, fullgraph=True, **settings), deepcopy(state)
    for _ in range(2):
        torch.testing.assert_close((ours(*state), state), (step(*theirs), theirs))


@pytest.mark.parametrize("dynamic", [False, True])
def test_layers_that_share_a_cache_write_only_their_tokens(dynamic, monkeypatch):
    def step(cache, x, at):
        cache[0, :, 5] = x
        x = cache[0, :, :6].sum(1)
        cache[1].index_copy_(1, at, x[:, None])
        x = cache[1].sum(1)
        cache[2, :2, -1:] += x[:2, None]
        return x + cache[2].amax(1)

    sizes, allocate = [], parts.Part._allocate
    monkeypatch.setattr(
        parts.Part, "_allocate", lambda *given: sizes.append(given[-1]) or allocate(*given)
    )
    cache, x = torch.randn(3, 4, 50, 16), torch.randn(4, 16)
    assert_updates_as_eager(step, cache, x, torch.tensor([7]), dynamic=dynamic)
    assert max(sizes) == x.nbytes


def test_gradients_pass_through_writes_to_a_result():
    def scan(x):
        out = torch.zeros_like(x)
        for step in range(1, 3):
            out[:, step] = (out[:, step - 1] + x[:, -step]).tanh()
        return out

    agrees(scan, [torch.randn(2, 4, 5, requires_grad=True)])


def random_step(random):
    """Each statement writes a part of one tensor from a part of the same or the other."""

    def part(kinds):
        places = {"index": [0, 1, 1, -1], "pair": [slice(2), slice(1, 3)], "all": [slice(None)]}
        return random.randrange(2), tuple(random.choice(places[kind]) for kind in kinds)

    statements = []
    for _ in range(random.randint(1, 5)):
        kinds = random.choices(["index", "index", "pair", "all"], k=random.randint(1, 2))
        statements.append((random.choice(["set", "add", "put"]), part(kinds), part(kinds)))
    kept = part(["index"])

    def step(a, b, at):
        tensors, sums = (a, b), []
        for action, (to, place), (source, other) in statements:
            read = tensors[source][other]
            sums.append(read.sum())
            if action == "set":
                tensors[to][place] = read.clone() if to == source else read
            elif action == "add":
                tensors[to][place] += read * 0.5
            else:
                tensors[to][place][..., at] = read[..., :1] + 1
        return sums, tensors[kept[0]][kept[1]]

    return step


@pytest.mark.parametrize("seed", range(int(os.environ.get("TILE_PROGRAMS", "6"))))
def test_random_writes_and_reads(seed):
    state = torch.randn(3, 3, 4), torch.randn(3, 3, 4), torch.tensor([2])
    assert_updates_as_eager(random_step(Random(seed)), *state)
