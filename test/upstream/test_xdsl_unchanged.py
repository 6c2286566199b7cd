"""Other users of xDSL in the process do not notice that we are there."""

from support.checks import load
from support.tools import EXAMPLES, tool
from tiledialect.interfaces import Elementwise, Tiling
from tiledialect.upstream.traits import trait_of

SCRIPT = """
import gc, pkgutil, sys, warnings
from importlib import import_module

import numpy, sympy, xdsl.interpreter, xdsl.pattern_rewriter, xdsl.xdsl_opt_main
from xdsl.dialects import affine, arith, bufferization, cf, func, linalg, math, memref, scf, tensor
from xdsl.ir import OpTraits

def state():
    found = {"process": (sys.getrecursionlimit(), gc.isenabled(), numpy.geterr(), [*sys.meta_path])}
    for module in modules:
        classes = [each for each in vars(module).values() if isinstance(each, type)]
        for owner in [module, *[each for each in classes if each.__module__ == module.__name__]]:
            for name, value in vars(owner).items():
                # Python adds submodules and caches of its own.
                if isinstance(value, type(sys)) or name in ("__annotations__", "__slotnames__"):
                    continue
                is_collection = isinstance(value, (OpTraits, dict, list, set))
                found[owner, name] = (id(value), is_collection and [*map(id, value)])
    return found

modules = [module for name, module in sys.modules.items() if name.split(".")[0] == "xdsl"]
before = state()

import tiledialect
for each in pkgutil.walk_packages(tiledialect.__path__, "tiledialect."):
    import_module(each.name)
from tiledialect.checker import compare
from tiledialect.passes.manager import run_passes
from tiledialect.text import parse, to_text

module = parse(sys.stdin.read())
original = module.clone()
run_passes(module, "convert-tensor-to-tile,tile-pipeline{tile=2},convert-tile-to-tensor")
compare(original, original)
to_text(module)

after = state()
print([key for key in before | after if before.get(key) != after.get(key)])
"""
WEIGHTS = """
func.func @weights() -> tensor<1xf32> {
  %w = arith.constant dense_resource<w> : tensor<1xf32>
  return %w : tensor<1xf32>
}
{-# dialect_resources: {builtin: {w: "0x040000000000803F"}} #-}
"""


def test_importing_and_using_us_leaves_xdsls_classes_and_globals_alone():
    done = tool("python", "-c", SCRIPT, stdin=(EXAMPLES / "upstream.mlir").read_text() + WEIGHTS)
    assert (done.returncode, done.stdout) == (0, "[]\n"), done.stderr


def test_one_lookup_finds_an_ops_own_traits_and_our_rules():
    module = load(
        """func.func @f(%a: tensor<4xf32>) {
          %b = arith.negf %a : tensor<4xf32>
          %c = tile.neg %a : (tensor<4xf32>) -> tensor<4xf32>
          return
        }"""
    )
    upstream, ours, end = module.body.block.first_op.body.ops
    assert upstream.get_trait(Tiling) is None
    assert trait_of(upstream, Tiling).loops(upstream).kinds == ("parallel",)
    assert trait_of(ours, Tiling) is ours.get_trait(Tiling) is not None
    assert trait_of(end, Elementwise) is None
