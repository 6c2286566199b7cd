"""`--split-reshape` where offsets and sizes are known only at run time, against brute force.

`TILE_PROGRAMS=2000 pytest -s test/passes/test_run_time_offsets.py -k brute_force` is the long run.
"""

import os
from collections import Counter

import pytest

from support.checks import EXACT, load, optimized
from support.run_time_programs import Program, check_split
from tiledialect.checker import compare

PROGRAMS = int(os.environ.get("TILE_PROGRAMS", "40"))
FIRST_SEED = int(os.environ.get("TILE_FIRST_SEED", "0"))


def checked(seed, passes):
    try:
        return check_split(program := Program(seed), passes), program
    except Exception as error:
        error.add_note(f"seed {seed}")
        raise


def test_exact_mode_by_brute_force():
    counts = {True: Counter(), False: Counter()}
    for seed in range(FIRST_SEED, FIRST_SEED + PROGRAMS):
        result, program = checked(seed, EXACT)
        assert result.false_after == 0 or not program.shares_a_base, f"seed {seed}"
        counts[program.shares_a_base].update(
            programs=1,
            false_before=result.false_before,
            false_after=result.false_after,
            programs_that_keep_some=result.false_after > 0,
            unknown_to_the_statistics=result.unknown_pairs,
        )
    print(f"\nWith one base: {dict(counts[True])}\nIn any order: {dict(counts[False])}")
    assert counts[True]["false_before"] > PROGRAMS
    assert counts[False]["false_after"] < counts[False]["false_before"] / 3


def test_the_default_rule_by_brute_force():
    results = [
        checked(seed, "split-reshape")[0] for seed in range(FIRST_SEED, FIRST_SEED + PROGRAMS)
    ]
    before, after = (sum(each[i] for each in results) for i in (0, 1))
    print(f"\nFalse dependencies: {before} before, {after} after")
    assert all(each.false_after <= each.false_before for each in results)
    assert after < before * 0.8


@pytest.mark.parametrize("passes", ["split-reshape", EXACT])
def test_splits_are_proved(passes):
    for seed in range(FIRST_SEED, FIRST_SEED + PROGRAMS // 4):
        if (program := Program(seed)).bindings():
            outcome = compare(load(program.text), optimized(program.text, passes)[0], prove=True)
            assert outcome.proved, f"seed {seed}: {outcome}"
