"""`reassociate=true`: streaming reductions, against numpy in f64 and against MLIR."""

import re
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from support.checks import function_of, load
from support.native import run_native
from support.streams import Attention, Program
from support.tools import ROOT, refusal, succeeds
from tiledialect import backend
from tiledialect.analysis.cost import cost_of
from tiledialect.checker import compare
from tiledialect.diagnostics import TileError
from tiledialect.passes.manager import run_passes
from tiledialect.schedule.streaming.formulas import REDUCED, Formula, Repair
from tiledialect.schedule.streaming.repairs import final_power, is_repair
from tiledialect.text import parse, to_text


def streamed(text, budget="8KiB", reassociate="true"):
    """The module, and the remarks."""
    module, options = load(text), f"budget={budget} loops=true reassociate={reassociate}"
    remarks = run_passes(module, f"convert-tensor-to-tile,tile-pipeline{{{options}}}")
    return module, "\n".join(each.message for each in remarks)


def repairs(module):
    return "%repair" in to_text(module)


def error(found, expected):
    assert (np.isnan(found) == np.isnan(expected)).all()
    return np.nan_to_num(np.abs(found - expected)).max(initial=0)


def hard_inputs(program, random, **sizes):
    """Usual, huge and tiny scores, then ties. The first keys are padding, which hides some rows."""
    for scale, is_tied, padded in (
        (1, 0, 0),
        (1, 0, 70),
        (1e3, 0, 70),
        (1e15, 0, 9),
        (1e-20, 0, 9),
        (4, 1, 70),
    ):
        q, k, v, bias, padding = program.inputs(random, **sizes)
        q, k, bias = (np.round(each) if is_tied else each for each in (q, k, bias))
        padding = np.where(np.arange(len(padding)) < padded, -1, padding + 2)
        yield [q * np.float32(scale), k, v, bias * np.float32(scale), padding.astype(np.float32)]


@pytest.mark.parametrize(
    "attention",
    [
        Attention(),
        Attention("causal"),
        Attention("causal", "lowest", is_capped=True),
        Attention("window", "lowest", dynamic="ij"),
        Attention("window", is_added=False, dynamic="j"),
        Attention("chunks", "lowest", is_added=False),
    ],
    ids=str,
)
def test_attention_errs_at_most_twice_as_much_as_the_untiled_program(attention):
    program, text = attention.program()
    module, random = streamed(text)[0], np.random.default_rng(0)
    assert repairs(module)
    ours, untiled = backend.compile(module, 2), backend.compile(load(text), 1)
    lengths = [{}, {"j": 0}, {"j": 1}, {"j": 203}] if attention.dynamic else [{}]
    for inputs in (each for sizes in lengths for each in hard_inputs(program, random, **sizes)):
        expected = attention.reference(*inputs)
        if attention.hidden == "lowest" and attention.is_added:
            # In f64, the mask does not absorb the scores of a row that is hidden whole.
            hidden = np.isnan(attention._replace(hidden="ninf").reference(*inputs))
            expected = np.where(
                hidden, inputs[2].sum(1)[:, None, None] / max(len(inputs[3]), 1), expected
            )
        limit = 2 * error(untiled(inputs)[0], expected) + 2**-23
        assert error(ours(inputs)[0], expected) <= limit


def test_mlir_runs_a_streaming_loop():
    attention = Attention("window", "lowest", is_added=False, dynamic="j")
    program, text = attention.program()
    inputs = list(hard_inputs(program, np.random.default_rng(1)))[1]
    found = run_native(streamed(text)[0], inputs).results[0]
    assert error(found, attention.reference(*inputs)) < 1e-5


def test_memory_does_not_grow_with_the_length_and_keys_are_read_seldom():
    for length in (4096, 65536):
        module = streamed(Attention().program(length, length, 64, 1, 1)[1], "128KiB")[0]
        assert cost_of(function_of(module))[0].peak_bytes < 256 * 1024
        (rows,) = re.findall(rf"scf.forall .* to \({length}\) step \((\d+)\)", to_text(module))
        assert int(rows) >= 64


@pytest.mark.parametrize(("mask", "share"), [("causal", 0.56), ("window", 0.15)])
def test_hidden_blocks_cost_no_work(mask, share):
    texts = [Attention(each).program(2048, 2048, 64, 1, 1)[1] for each in (mask, "none")]
    work, whole = (cost_of(function_of(streamed(text, "4MiB")[0]))[0].work for text in texts)
    assert work < share * whole


def log_sum_exp(p):
    greatest, _, total = p.shifted(p.dot("ij", p.argument("ik"), p.argument("jk")))
    return p.text(p.generic("i", "math.log %a; arith.addf %0, %b", total, greatest))


def scaled_norm(p):
    x = p.dot("ij", p.argument("ik"), p.argument("jk"))
    greatest = p.maximum(p.generic("ij", "math.absf %a", x))
    squares = p.sum(p.generic("ij", "arith.divf %a, %b; arith.mulf %0, %0", x, greatest))
    return p.text(p.generic("i", "math.sqrt %a; arith.mulf %0, %b", squares, greatest))


def soft_minimum(p):
    x = p.dot("ij", p.argument("ik"), p.argument("jk"))
    least = p.generic("i", "arith.minimumf %a, %o", x, start="inf")
    body = (
        "arith.subf %b, %a; arith.mulf %0, $3.0; math.exp2 %1; arith.mulf %2, %a; arith.addf %3, %o"
    )
    return p.text(p.generic("i", body, x, least, start=p.argument("i")))


@pytest.mark.parametrize("build", [log_sum_exp, scaled_norm, soft_minimum])
@pytest.mark.parametrize("dynamic", ["", "j"])
def test_other_sums_stream(build, dynamic):
    program = Program({"i": 24, "j": 3000, "k": 8}, dynamic)
    text, random = build(program), np.random.default_rng(0)
    module = streamed(text)[0]
    assert cost_of(function_of(module), 3000)[0].peak_bytes < 3000 * 4
    assert to_text(module).count("scf.for ") == 1
    ours, untiled = backend.compile(module, 1), backend.compile(load(text), 1)
    for length in (3000, 0, 1) if dynamic else (3000,):
        inputs = program.inputs(random, j=length)
        inputs[0][0] = 0
        np.testing.assert_allclose(ours(inputs)[0], untiled(inputs)[0], 1e-4, 1e-4)


def normalised(p, term, total, scale, x):
    terms = p.generic("ij", term, x) if term else x
    return p.generic("ij", scale, terms, total(terms))


DIVIDED = "arith.divf %a, %b"
# How the weights are made from the scores, and a score and a value at which their range shows.
WEIGHTS = {
    "softmax": (lambda p, x: p.softmax(x), 0, 3e38),
    "softmax of tiny values": (lambda p, x: p.softmax(x), 0, 2.0**-120),
    "no maximum": (lambda p, x: normalised(p, "math.exp %a", p.sum, DIVIDED, x), 78, 100),
    "by the sum": (lambda p, x: normalised(p, "", p.sum, DIVIDED, x), 1e-30, 1e-20),
    "by the largest": (lambda p, x: normalised(p, "math.absf %a", p.maximum, DIVIDED, x), 1e36, 1),
    "rms norm": (
        lambda p, x: normalised(
            p, "", lambda x: p.dot("i", x, x), "math.rsqrt %b; arith.mulf %a, %0", x
        ),
        1e-18,
        1e-27,
    ),
}


@pytest.mark.parametrize("name", WEIGHTS)
@pytest.mark.parametrize("dynamic", ["", "j"])
def test_streaming_keeps_the_range_of_inputs_that_work(name, dynamic):
    p, (weights, score, value) = Program({"i": 8, "j": 2048, "k": 8}, dynamic), WEIGHTS[name]
    text = p.text(p.dot("ik", weights(p, p.argument("ij")), p.argument("jk")))
    inputs = [np.full((8, 2048), score, np.float32), np.full((2048, 8), value, np.float32)]
    module = streamed(text)[0]
    found, expected = (backend.compile(each, 1)(inputs)[0] for each in (module, load(text)))
    assert np.isfinite(expected).all() and expected.all()
    assert repairs(module) or "softmax" not in name
    np.testing.assert_allclose(found, expected, 1e-4)


@pytest.mark.parametrize("is_matmul", [False, True])
def test_terms_do_not_overflow_before_the_maximum_is_reached(is_matmul):
    p = Program({"i": 8, "j": 2048, "k": 8})
    weights = p.shifted(p.argument("ij"))[1]
    axes = "ik" if is_matmul else "i"
    text = p.text(p.dot(axes, weights, p.argument("jk" if is_matmul else "j")))
    scores, values = p.inputs(np.random.default_rng(0))
    scores[:, -1], values[:] = 40, 1e38
    module = streamed(text)[0]
    assert repairs(module)
    np.testing.assert_allclose(backend.compile(module)([scores, values])[0], 1e38, 1e-6)


@pytest.mark.parametrize(("scale", "skips"), [(1.0, False), (0.125, True)])
def test_a_finite_mask_skips_only_scores_that_cannot_outweigh_it(scale, skips):
    p = Program({"i": 1024, "j": 1024, "k": 8, "e": 8})
    q, k, v = map(p.argument, ("ik", "jk", "je"))
    mask = p.generic("ij", "arith.cmpi sle, %j, %i : index; arith.select %0, $0.0, $-1.1e38")
    scores = p.generic("ij", f"arith.mulf %a, ${scale}; arith.addf %0, %b", p.dot("ij", q, k), mask)
    text = p.text(p.dot("ie", p.softmax(scores), v))
    q, k, v = p.inputs(np.random.default_rng(0))
    q[:], k[-1] = 6e18, 6e18
    module = streamed(text, "64KiB")[0]
    assert ("scf.if" in to_text(module)) == skips
    found, expected = (backend.compile(each)([q, k, v])[0] for each in (module, load(text)))
    np.testing.assert_allclose(found, expected, 1e-5, 1e-5)


def test_a_loss_holds_no_row_of_logits():
    text = (ROOT / "test" / "programs" / "cross-entropy.mlir").read_text()
    module, random = streamed(text, "32KiB")[0], np.random.default_rng(0)
    assert repairs(module) and cost_of(function_of(module))[0].peak_bytes < 64 * 1024
    x, weights, labels = (
        random.standard_normal(s, np.float32) for s in ((512, 64), (4096, 64), 512)
    )
    logits = x.astype(np.float64) @ weights.T
    picked = logits[np.arange(512), (np.abs(labels) * np.float32(4001)).astype(int) % 4096]
    expected = np.mean(np.logaddexp.reduce(logits, 1) - picked)
    np.testing.assert_allclose(backend.compile(module)([x, weights, labels])[0], expected, 1e-6)


@pytest.mark.parametrize("label", [4096, -1])
def test_a_streamed_label_out_of_range_still_fails(label):
    text = (ROOT / "test" / "programs" / "cross-entropy.mlir").read_text()
    # The labels are then taken as they are given, and only the gather checks them.
    text = re.sub(r"cf.assert .*", "", text).replace("ins(%6 :", "ins(%arg2 :")
    text = text.replace("linalg.yield %39", "linalg.yield %in")
    module, labels = streamed(text, "32KiB")[0], np.full(512, -100, np.float32)
    program, inputs = backend.compile(module), [np.ones((n, 64), np.float32) for n in (512, 4096)]
    labels[:7] = 4095
    assert repairs(module)
    np.testing.assert_allclose(program([*inputs, labels])[0], np.log(4096), 1e-6)
    labels[300] = label
    with pytest.raises(TileError, match="outside the tensor"):
        program([*inputs, labels])


@pytest.mark.parametrize(("name", "dtype"), [("bf16", ml_dtypes.bfloat16), ("f16", np.float16)])
def test_narrow_floats_accumulate_in_f32(name, dtype):
    """In its own type, a sum of so many equal weights would stall."""
    text = """func.func @main(%s: tensor<4x8192xT>, %v: tensor<8192x8xT>) -> tensor<4x8xT> {
      %e = tensor.empty() : tensor<4x8192xT>
      %p = linalg.softmax dimension(1) ins(%s : tensor<4x8192xT>) outs(%e : tensor<4x8192xT>) -> tensor<4x8192xT>
      %z = arith.constant dense<0.0> : tensor<4x8xT>
      %o = linalg.matmul ins(%p, %v : tensor<4x8192xT>, tensor<8192x8xT>) outs(%z : tensor<4x8xT>) -> tensor<4x8xT>
      return %o : tensor<4x8xT>
    }""".replace("xT>", f"x{name}>")
    module = streamed(text)[0]
    (found,) = backend.compile(module)([np.zeros((4, 8192), dtype), np.full((8192, 8), 96, dtype)])
    assert repairs(module) and (found == 96).all()


@pytest.mark.parametrize("keys", ["4000", "?"])
def test_our_own_ops_stream(keys):
    text = """func.func @main(%s: tensor<4x4000xf32>, %v: tensor<4000x8xf32>) -> tensor<4x8xf32> {
      %m = tile.reduce_max %s {axes = array<i64: 1>, keepdims = true} : (tensor<4x4000xf32>) -> tensor<4x1xf32>
      %d = tile.sub %s, %m : (tensor<4x4000xf32>, tensor<4x1xf32>) -> tensor<4x4000xf32>
      %e = math.exp %d : tensor<4x4000xf32>
      %l = tile.reduce_sum %e {axes = array<i64: 1>, keepdims = true} : (tensor<4x4000xf32>) -> tensor<4x1xf32>
      %p = tile.div %e, %l : (tensor<4x4000xf32>, tensor<4x1xf32>) -> tensor<4x4000xf32>
      %o = tile.matmul %p, %v : (tensor<4x4000xf32>, tensor<4000x8xf32>) -> tensor<4x8xf32>
      return %o : tensor<4x8xf32>
    }"""
    module, random = streamed(text.replace("4000", keys))[0], np.random.default_rng(0)
    inputs = [random.standard_normal(shape, np.float32) for shape in ((4, 4000), (4000, 8))]
    found, expected = (backend.compile(each)(inputs)[0] for each in (module, load(text)))
    assert repairs(module) and error(found, expected) < 1e-5


@pytest.mark.parametrize(
    ("reduction", "term", "why"),
    [
        (
            "arith.addf %a, %o",
            "arith.subf %a, %b; arith.mulf %0, %0",
            "it is no maximum or minimum",
        ),
        ("arith.addf %a, %o", "arith.subf %a, %b; math.exp %0", "it is no maximum or minimum"),
        ("arith.maximumf %a, %o", "arith.subf %a, %b; math.tanh %0", "no factor repairs"),
        ("arith.maximumf %a, %o", "arith.subf %b, %a; math.exp %0", "could overflow"),
        ("arith.maximumf %a, %o", "arith.subf %c, %b; math.exp %0", "could overflow"),
        ("arith.maximumf %a, %o", "arith.divf %a, %b; arith.mulf %0, %0", "could overflow"),
        (
            "arith.maximumf %a, %o",
            "arith.cmpf oeq, %a, %b; arith.select %0, %c, $0.0",
            "decides a select",
        ),
    ],
)
def test_without_a_safe_repair_nothing_changes_and_a_remark_says_why(reduction, term, why):
    p = Program({"i": 8, "j": 3000})
    x, y = p.argument("ij"), p.argument("ij")
    text = p.text(p.sum(p.generic("ij", term, x, p.generic("i", reduction, x, start="0.0"), y)))
    module, remarks = streamed(text)
    assert to_text(module) == to_text(streamed(text, reassociate="false")[0])
    assert why in remarks


def test_the_proof_refuses_a_planted_repair():
    x, v = Formula("leaf", detail="x"), Formula("leaf", detail="v")
    weight = Formula("math.exp", (Formula("arith.subf", (x, REDUCED)),))
    term = Formula("arith.mulf", (weight, v))
    assert is_repair(term, Repair(False, Fraction(1)))
    planted = [Repair(False, Fraction(n)) for n in (-1, 0, 2, 1 + Fraction(1, 2**60))]
    planted += [Repair(True, Fraction(1)), Repair(False, Fraction(1), is_binary=True)]
    assert not any(is_repair(term, each) for each in planted)
    # It holds for only one side of the select.
    chosen = Formula("arith.select", (Formula("leaf", (), "c", True), term, v))
    assert not is_repair(chosen, Repair(False, Fraction(1)))


def test_the_checker_needs_a_tolerance_and_sees_a_wrong_repair(tmp_path):
    _, text = Attention("window", "lowest").program(groups=1, heads=1)
    (path := tmp_path / "in.mlir").write_text(text)
    command = (
        "tile-opt",
        path,
        "--form-regions=budget=8KiB,reassociate=true",
        "--verify-equivalence",
    )
    assert "cannot check pass 'form-regions'" in refusal(*command)
    done = succeeds(*command, "--tolerance", "1e-4,1e-5")
    assert "close: " in done.stderr and "none of them huge" in done.stderr
    wrong = re.sub(r"arith.mulf (?=.*reassoc)", "arith.divf ", done.stdout)
    assert str(compare(load(text), parse(wrong), tolerance=(1e-4, 1e-5))).startswith(
        "not equivalent"
    )
    assert str(compare(load(text), parse(done.stdout), prove=True)).startswith("cannot tell")


def test_a_row_op_that_moves_down_stays_before_all_of_its_users():
    text = """!x = tensor<1x20x64xf32>
    !row = tensor<1x20x1xf32>
    func.func @main(%x: !x, %w0: tensor<64x64xf32>) -> tensor<20x64xf32> {
      %squares = tile.mul %x, %x : (!x, !x) -> !x
      %sum = tile.reduce_sum %squares {axes = array<i64: 2>, keepdims = true} : (!x) -> !row
      %scale = tile.rsqrt %sum : (!row) -> !row
      %a = tile.reshape %scale : !row -> tensor<20x1xf32>
      %b = tile.reshape %scale : !row -> tensor<20x1xf32>
      %rows = tile.reshape %x : !x -> tensor<20x64xf32>
      %n = tile.mul %rows, %a : (tensor<20x64xf32>, tensor<20x1xf32>) -> tensor<20x64xf32>
      %p0 = tile.matmul %n, %w0 : (tensor<20x64xf32>, tensor<64x64xf32>) -> tensor<20x64xf32>
      %c = tile.add %b, %a : (tensor<20x1xf32>, tensor<20x1xf32>) -> tensor<20x1xf32>
      %y = tile.mul %p0, %c : (tensor<20x64xf32>, tensor<20x1xf32>) -> tensor<20x64xf32>
      return %y : tensor<20x64xf32>
    }"""
    assert compare(load(text), streamed(text, "1MiB")[0], tolerance=(1e-3, 1e-3)).passed


def test_a_factor_deep_inside_a_sum_of_squares_does_not_scale_it():
    def op(name, *operands):
        return Formula(f"arith.{name}f", operands)

    term = REDUCED
    for number in range(24):
        term = op("add" if number % 3 else "mul", term, Formula("leaf", detail=f"x{number}"))
    assert final_power(op("mul", term, term)) is None
    other = Formula("math.erf", (Formula("leaf", detail="x"),))
    assert final_power(op("div", other, REDUCED)) == -1
