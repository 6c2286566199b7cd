"""The properties of `--split-reshape`, on one program."""

from typing import NamedTuple

from support import oracle
from tiledialect.interpreter import compare
from tiledialect.passes.manager import run_passes
from tiledialect.stats import tile_stats
from tiledialect.text import make_context, parse, to_text

CONTEXT = make_context(allow_unregistered=True)
EXACT = "split-reshape{mode=exact}"


def load(text):
    return parse(text, "test.mlir", CONTEXT)


def function_of(module):
    return module.body.block.first_op


def optimized(text, passes):
    """The module after the passes, and their remarks as one string."""
    module = load(text)
    remarks = run_passes(module, passes, context=CONTEXT)
    return module, "\n".join(remark.message for remark in remarks)


def false_dependencies(module):
    return sum(row.false_dependencies for row in tile_stats(module))


def check_pass(text, passes):
    """The output verifies, round-trips in both forms, and is equivalent."""
    after, remarks = optimized(text, passes)
    printed = to_text(after)
    assert to_text(load(printed)) == printed
    assert to_text(load(to_text(after, generic=True))) == printed
    outcome = compare(load(text), after)
    assert outcome.equivalent, outcome
    return after, remarks


class Measured(NamedTuple):
    false_before: int
    false_after: int
    ops_per_pair: float
    symbolic_overlap: bool


def check_exact(text):
    before, module = load(text), load(text)
    old_ops = set(module.walk())
    remarks = "\n".join(remark.message for remark in run_passes(module, EXACT, context=CONTEXT))
    printed = to_text(module)
    assert to_text(optimized(printed, EXACT)[0]) == printed, "a second run changed the program"

    first, second = function_of(before), function_of(module)
    bindings = oracle.bindings_of(first)
    oracle.assert_equivalent(first, second, bindings)
    counted, left = (
        oracle.dependencies(first, bindings),
        oracle.dependencies(second, bindings).false,
    )
    overlap = "symbolic writes overlap" in remarks
    if not overlap:
        assert left == 0
        assert false_dependencies(before) == counted.false
        assert sum(row.true_pairs for row in tile_stats(before)) == counted.true_pairs
    assert false_dependencies(module) == 0

    new_ops = [op for op in module.walk() if op not in old_ops]
    ops_per_pair = len(new_ops) / (counted.true_pairs + counted.views)
    assert ops_per_pair <= 12
    return Measured(counted.false, left, ops_per_pair, overlap)
