"""Constants whose data is left out may differ, although they are spelled alike."""

from dataclasses import dataclass

import pytest
from xdsl.passes import ModulePass

from support.checks import function_of, load
from support.pairs import both, function
from tiledialect.checker import compare
from tiledialect.diagnostics import TileError
from tiledialect.passes.manager import run_passes


def layer(name="__elided__", location="", used="%w"):
    return function(f"""%v = arith.constant dense_resource<{name}> : $ {location}
      %w = arith.constant dense_resource<{name}> : $ {location}
      %p = tile.mul %a, %v : ($, $) -> $
      %r = tile.add %p, {used} : ($, $) -> $""")


@dataclass(frozen=True)
class MergeConstants(ModulePass):
    name = "merge-constants"

    def apply(self, ctx, op):
        first, second, *_ = function_of(op).body.block.ops
        second.result.replace_all_uses_with(first.result)


@pytest.mark.parametrize("prove", [False, True])
@pytest.mark.parametrize("name", ["__elided__", "weights"])
def test_two_files_do_not_say_which_is_which(name, prove):
    outcome = compare(*both(layer(name, used="<<%w|%v>>")), prove=prove)
    assert outcome.undecided and "is left out" in str(outcome)


def test_the_only_one_of_its_type_is_the_same_in_both():
    body = (
        "%w = arith.constant dense_resource<__elided__> : $\n%r = arith.addf <<%a, %w|%w, %a>> : $"
    )
    assert compare(*both(function(body))).equivalent


@pytest.mark.parametrize("how", [True, "prove"])
def test_around_a_pass_each_is_known(how):
    passes = "tile-pipeline{tile=16},cse,convert-tile-to-tensor"
    run_passes(load(layer()), passes, verify_equivalence=how)


@pytest.mark.parametrize("how", [True, "prove"])
@pytest.mark.parametrize("location", ["", "loc(unknown)"])
def test_a_pass_that_takes_one_for_the_other_fails(location, how):
    module = load(layer(location=location))
    run_passes(module, "tile-pipeline{tile=16}", verify_equivalence=how)
    with pytest.raises(TileError, match="pass 'merge-constants'"):
        run_passes(load(layer(location=location)), [MergeConstants()], verify_equivalence=how)
