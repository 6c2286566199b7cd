"""No mutant that an independent evaluator finds different passes the test or the proof.

TILE_MUTANTS sets how many are tried, and TILE_FIRST_SEED where they start.
"""

import os
from collections import Counter
from itertools import count

import numpy as np

from support.checks import load
from support.mutants import KINDS, ROWS, Run, Text, differ, mutant, program
from tiledialect.analysis.symbols import check_known
from tiledialect.checker import compare
from tiledialect.interpreter import run

MUTANTS = int(os.environ.get("TILE_MUTANTS", 60))
FIRST = int(os.environ.get("TILE_FIRST_SEED", 0))


def test_the_evaluator_and_the_text_mean_the_same():
    checked = 0
    for seed in range(150):
        steps, random = program(seed), np.random.default_rng(seed)
        if "other." in (text := Text(steps).text) or "opaque" in text:
            continue
        a, b = random.standard_normal((2, ROWS, 2), np.float32)
        long, (n, k) = random.random(70, np.float32), map(int, random.integers(100, size=2))
        symbols = dict.fromkeys(check_known(list(load(text).walk()), {}), n)
        (found,) = run(load(text), [a, b, long, k, bool(seed % 2), 5.0], symbols)
        expected = Run(steps, a, b, long, n=n, k=k, flag=seed % 2, data=5.0).result
        assert np.allclose(found.data, expected, 1e-5, 1e-5, True), seed
        checked += 1
    assert checked > 50


def test_no_different_mutant_passes():
    kinds, verdicts = Counter(), Counter()
    for seed in count(FIRST):
        steps = program(seed)
        changed, kind = mutant(steps, seed)
        if not differ(steps, changed, seed):
            continue
        before, after = (load(Text(each).text) for each in (steps, changed))
        for prove in (False, True):
            outcome = compare(before, after, prove=prove)
            assert not outcome.equivalent, f"seed {seed}: {outcome}"
            verdicts["proof" if prove else "test", str(outcome).partition(":")[0]] += 1
        kinds[kind] += 1
        if kinds.total() == MUTANTS:
            break
    print(f"\nOf {MUTANTS} mutants, up to seed {seed}: {dict(kinds)}\n{dict(verdicts)}")
    assert len(kinds) >= min(len(KINDS), MUTANTS // 20)
    # To answer "cannot tell" to all would pass too.
    assert all(verdicts[way, "not equivalent"] > 0.7 * MUTANTS for way in ("test", "proof"))
