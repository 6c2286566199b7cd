"""What mlir-opt prints comes back from us meaning the same, as mlir-opt itself judges."""

import shutil
import tracemalloc

import pytest

from support.checks import function_of, load
from support.mlir import OPT, call, needs_mlir
from support.tools import ROOT
from tiledialect.diagnostics import TileError
from tiledialect.text import parse, to_text
from tiledialect.upstream.named_ops import NAMED, count_inputs, count_windows, maps_of, takes_steps
from tiledialect.upstream.structured import structure_of
from tiledialect.upstream.syntax import DEFINITIONS

CHUNKS = (ROOT / "test" / "upstream" / "ops.mlir").read_text().split("// -----")
GENERIC, LOCATED = "--mlir-print-op-generic", "--mlir-print-debuginfo"


def opt(text, *flags):
    return call([OPT, "--allow-unregistered-dialect", *filter(None, flags)], text)


@needs_mlir
@pytest.mark.parametrize("form", ["", GENERIC, LOCATED])
@pytest.mark.parametrize("text", CHUNKS, ids=lambda text: text.split("@")[1].split("(")[0])
def test_each_op_comes_back_unchanged(text, form):
    module, expected = load(opt(text, form)), opt(text, GENERIC)
    for generic in (False, True):
        printed = to_text(module, generic=generic, locations=form == LOCATED)
        assert opt(printed, GENERIC) == expected
        assert to_text(load(printed)) == to_text(module)


def named_op(name, element):
    named = NAMED[name]
    count = count_windows(named)
    steps = {"strides": [2, 3, 4][:count], "dilations": [3, 1, 2][:count]}
    if not takes_steps(named):
        steps, count = {key: [1] * count for key in steps}, 0
    if named.axes:
        maps = maps_of(named, *steps.values())
        last = range(1, maps[0].num_dims + 1)
        shapes = [[index + 1 for index in each.eval(last, [])] for each in maps]
    else:
        shapes = [[2, 3]] * (count_inputs(named.body) + 1)
    elements = [element] * (len(shapes) - 1) + [element]
    if named.axes:
        elements[:2] = ["i8", "i8"]
    types = [
        f"tensor<{''.join(f'{n}x' for n in s)}{e}>" for s, e in zip(shapes, elements, strict=True)
    ]
    if named.body == "quantized":
        types[2:4] = ["i32", "i32"]
    types[0] = {"fill": element, "select": "tensor<2x3xi1>"}.get(name, types[0])
    names = [f"%a{i}" for i in range(len(types))]
    given = ", ".join(
        f"{key} = dense<{values}> : tensor<{count}xi64>" for key, values in steps.items() if count
    )
    return f"""func.func @{name}({", ".join(map(": ".join, zip(names, types, strict=True)))}) -> {types[-1]} {{
      %r = linalg.{name} {{{given}}} ins({", ".join(names[:-1])} : {", ".join(types[:-1])}) outs({names[-1]} : {types[-1]}) -> {types[-1]}
      return %r : {types[-1]}
    }}\n"""


@needs_mlir
def test_each_named_op_has_mlirs_loops_and_body():
    names = sorted(NAMED.keys() - {"contract", "elementwise", "fill_rng_2d"})
    text = "".join(
        named_op(n, "i32" if "unsigned" in n or NAMED[n].body == "quantized" else "f32")
        for n in names
    )
    assert opt(to_text(load(text), generic=True), GENERIC) == opt(text, GENERIC)
    generalized = load(opt(text, "--linalg-generalize-named-ops"))
    for ours, theirs in zip(load(text).ops, generalized.ops, strict=True):
        assert structure_of(ours.body.block.last_op.prev_op) == structure_of(
            theirs.body.block.last_op.prev_op
        ), ours.sym_name


TM_TENSOR = (ROOT / "test" / "filecheck" / "tiledialect" / "tm-tensor.mlir").read_text()


@pytest.mark.skipif(not shutil.which("torch-mlir-opt"), reason="torch-mlir is absent")
def test_torch_mlir_reads_its_own_ops_back():
    generic = call(["torch-mlir-opt", "--mlir-print-op-generic"], TM_TENSOR)
    custom = call(["torch-mlir-opt"], TM_TENSOR)
    for text in (generic, custom):
        assert call(["torch-mlir-opt"], to_text(load(text))) == custom


def test_the_corpus_has_an_op_of_each_form():
    used = {op.name for text in (*CHUNKS, TM_TENSOR) for op in load(text).walk()}
    covered = [DEFINITIONS[name].form for name in used & DEFINITIONS.keys()]
    missing = {name for name, each in DEFINITIONS.items() if each.form not in covered}
    assert {name for name in missing if name.removeprefix("linalg.") not in NAMED} == set()


@needs_mlir
def test_locations_survive():
    text = """func.func @f() {
      %0 = arith.constant 1 : i8 loc(callsite("f"("m.py":3:4 to :9) at fused<"x">["n.py":1:2 to 3:4, #late]))
      return loc(#late)
    } loc("m.py":7:1)
    #late = loc("late.py":5:6)"""
    text = opt(text.replace("#late])", '"o.py":9:9])'), LOCATED)
    assert "loc(#loc" in text
    scoped = LOCATED, "--mlir-print-local-scope"
    assert opt(to_text(load(text), locations=True), *scoped) == opt(text, *scoped)


def test_a_splat_costs_one_element():
    tracemalloc.start()
    printed = to_text(parse("%z = arith.constant dense<0.5> : tensor<4096x4096xf32>"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "dense<5.000000e-01> : tensor<4096x4096xf32>" in printed and peak < 2**22


def test_two_files_may_use_one_key_for_different_weights():
    text = '%w = arith.constant dense_resource<w> : tensor<1xi8> {{-# dialect_resources: {{builtin: {{w: "0x01000000{}"}}}} #-}}'
    first, second = (parse(text.format(byte)) for byte in ("07", "09"))
    assert 'w: "0x0100000009"' in to_text(second.clone())
    first.body.block.add_op(function_of(second).clone())
    assert 'w: "0x0100000007"' in to_text(first) and 'w_: "0x0100000009"' in to_text(first)


def test_an_op_of_no_use_to_us_is_not_judged():
    line = '%0 = "tosa.matmul"(%a, %a, %z, %z) : (tensor<2x4x4xf32>, tensor<2x4x4xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x4x4xf32>'
    text = f'func.func @f(%a: tensor<2x4x4xf32>, %z: tensor<1xf32>) {{\n{line}\n"tm_tensor.scan"(%a) : (tensor<2x4x4xf32>) -> ()\nreturn }}'
    assert line in to_text(parse(text))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "%0 = tm_tensor.fft dimension(1)",
            r"2:1: error: op 'tm_tensor.fft' is not registered.*--mlir-print-op-generic",
        ),
        ("%0 = tosa.add %a, %a [] : oops", r"'tosa.add'.*--mlir-print-op-generic"),
        ("%0 = arith.addi %a, %a : tensor<4xf32>", "expected signless integers"),
        (
            "%0 = tensor.extract_slice %a[0] [2] [1] : tensor<4xf32> to tensor<3xf32>",
            r"the sizes \[2\] are not those",
        ),
        (
            "%0 = tensor.expand_shape %a [[0, 1]] output_shape [3, 2] : tensor<4xf32> into tensor<3x2xf32>",
            "number of elements",
        ),
        (
            "%0 = linalg.add ins(%a : tensor<4xf32>) outs(%a : tensor<4xf32>) -> tensor<4xf32>",
            "takes 2 inputs",
        ),
        (
            "%0 = linalg.matmul ins(%a, %a : tensor<4xf32>, tensor<4xf32>) outs(%a : tensor<4xf32>) -> tensor<4xf32>",
            "does not fit its rank",
        ),
        ("%0 = arith.constant dense<[1.0, 2.0]> : tensor<3xf32>", r"does not have the shape \[3\]"),
        ("%0 = arith.constant dense<300> : tensor<3xi8>", "out of range"),
        ("%0 = arith.constant 1 : i8 loc(#nowhere)", "never defined"),
    ],
)
def test_bad_text_is_refused_with_its_cause(line, message):
    with pytest.raises(TileError, match=message):
        parse(f"func.func @f(%a: tensor<4xf32>) {{\n{line}\nreturn }}")
