"""Integer matmuls and the ops that quantise, against eager and bit for bit."""

import pytest

from support.pytorch import compiled, torch
from support.tools import succeeds
from tiledialect.analysis.structure import contraction_of
from tiledialect.interpreter import run
from tiledialect.pytorch import export
from tiledialect.text import parse

pytest.importorskip("torch.ao.quantization.fx._decomposed")
pytestmark = pytest.mark.usefixtures("fresh_dynamo")
Q = torch.ops.quantized_decomposed
INT8 = -128, 127, torch.int8
UINT8 = 0, 255, torch.uint8
INT16 = -(2**15), 2**15 - 1, torch.int16
INT32 = -(2**30), 2**30, torch.int32


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def exported(function, inputs, folder):
    arguments = export(Calling(function), tuple(inputs), folder / "model.mlir")
    return parse((folder / "model.mlir").read_text()), arguments


def assert_equal(found, expected):
    torch.testing.assert_close(list(found), list(expected), rtol=0, atol=0)


def hard_inputs():
    """Most elements lie at or beside a tie of their row's scale, where any other rounding shows."""
    torch.manual_seed(0)
    scales = torch.tensor([0.1, 0.25, 0.037, 1 / 3, 0.0123, 0.7], dtype=torch.float64)
    x = ((torch.randint(-150, 150, (6, 64)) + 0.5) * scales[:, None]).float()
    x[:, :4] = torch.tensor([0.0, -0.0, 1e12, -1e12])
    return x, scales, torch.tensor([3, -7, 0, 1, 100, 11])


def per_tensor(x, scales, zeros):
    results = []
    for kind, dtype in ((INT8, None), (UINT8, torch.bfloat16), (INT16, torch.half), (INT32, None)):
        for scale, zero in ((0.1, 3), (scales[2], zeros[4]), (scales[3:4].float(), zeros[:1])):
            results.append(q := Q.quantize_per_tensor(x, scale, zero, *kind))
            results.append(Q.dequantize_per_tensor(q, scale, zero, *kind, out_dtype=dtype))
    limits = zeros[1], zeros[5], torch.int8
    q = Q.quantize_per_tensor.tensor2(x.bfloat16(), scales[5], zeros[0], *limits)
    return [*results, Q.dequantize_per_tensor.tensor2(q, scales[5], zeros[0], *limits)]


def per_channel(x, scales, zeros):
    results = []
    for kind, s, z in ((INT8, scales, zeros), (UINT8, scales.float(), zeros.int())):
        rows, columns = (s[:, None], z[:, None]), (s.repeat(4, 1).T, z.repeat(4, 1).T)
        results += [
            q := Q.quantize_per_channel(x, s, z, 0, *kind),
            Q.quantize_per_channel(x.T.half(), s, z, 1, *kind),
            Q.dequantize_per_channel(q, s, z, 0, *kind),
            Q.dequantize_per_channel(q.T, s, None, -1, *kind, out_dtype=torch.bfloat16),
            Q.quantize_per_token(x, *rows, *kind),
            Q.dequantize_per_token(q, *rows, *kind, torch.float32),
            Q.quantize_per_channel_group(x, *columns, *kind, 16),
            Q.quantize_per_channel_group(x, *rows, *kind, 128),
            Q.dequantize_per_channel_group(q, *columns, *kind, 16, torch.float16),
        ]
    return results


def chosen(x, scales, zeros):
    x = x[:, 4:]
    symmetric = Q.choose_qparams_per_token(x, torch.int8)
    return [
        *Q.choose_qparams.tensor(x, -128, 127, 1e-7, torch.int8),
        *Q.choose_qparams.tensor(x.abs().half(), 0, 255, 1e-7, torch.uint8),
        *Q.choose_qparams.tensor(x * 0, 0, 255, 1e-7, torch.uint8),
        *Q.choose_qparams_symmetric.tensor(x, -127, 127, 1e-7, torch.int8),
        *Q.choose_qparams_symmetric.tensor(x.bfloat16(), 0, 255, 1e-7, torch.uint8),
        *Q.choose_qparams_per_token_asymmetric(x, torch.int8),
        *symmetric,
        Q.quantize_per_token(x, *symmetric, *INT8),
    ]


@pytest.mark.parametrize("function", [per_tensor, per_channel, chosen])
def test_compiled_ops_have_eagers_bits(function):
    inputs = hard_inputs()
    assert_equal(compiled(function, fullgraph=True)(*inputs), function(*inputs))


@pytest.mark.parametrize("function", [per_tensor, per_channel, chosen])
def test_exported_ops_have_eagers_bits(function, tmp_path):
    inputs = hard_inputs()
    for found, expected in zip(
        run(*exported(function, inputs, tmp_path)), function(*inputs), strict=True
    ):
        assert found.data.tolist() == expected.tolist()


def linear(x, weight, scales):
    scale, zero = Q.choose_qparams_symmetric.tensor(x, -127, 127, 1e-7, torch.int8)
    sums = torch._int_mm(Q.quantize_per_tensor(x, scale, zero, *INT8).flatten(0, 1), weight.T)
    return sums, Q.dequantize_per_channel(sums, scales * scale, None, 1, *INT32)


def linear_inputs(rows):
    weight = torch.randint(-128, 128, (24, 200), dtype=torch.int8)
    return torch.randn(2, rows, 200), weight, torch.rand(24)


def test_a_quantised_layer_takes_any_number_of_rows():
    ours = compiled(linear, {"budget": "4KiB"}, fullgraph=True, dynamic=True)
    for inputs in map(linear_inputs, (19, 5)):
        assert_equal(ours(*inputs), linear(*inputs))


def test_an_integer_matmul_is_a_contraction_of_bytes(tmp_path):
    module, arguments = exported(linear, inputs := linear_inputs(9), tmp_path)
    (contraction,) = filter(None, map(contraction_of, module.walk()))
    assert list(map(str, contraction.input_types)) == ["i8", "i8"]
    assert str(contraction.accumulator_type) == "i32"
    assert_equal([torch.tensor(each.data) for each in run(module, arguments)], linear(*inputs))


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8], ids=str)
def test_products_of_extreme_bytes_do_not_wrap(dtype):
    left = torch.tensor([[-128], [127], [-1]]).repeat(1, 300).to(dtype)
    right = torch.tensor([[-128, 127]], dtype=torch.int8).repeat(300, 1)
    if dtype == torch.uint8 and torch.__version__ < "2.13":
        pytest.skip("this PyTorch may refuse an unsigned factor")
    found = compiled(lambda a, b: torch._int_mm(a, b))(left, right)
    assert_equal([found], [left.int() @ right.int()])


def test_bad_data_is_an_error_as_in_eager():
    def quantized(x, scale, zero, high):
        return (
            Q.quantize_per_tensor.tensor2(x, scale, zero, zero, high, torch.int8),
            Q.quantize_per_channel_group(x, scale + 1, zero, *INT8, 4),
        )

    ours, x, one = compiled(quantized), torch.ones(1, 4), torch.ones(1)
    for problem, inputs in {
        "scale of 0": (x, one * 0, one.long(), one.long()),
        "out of bounds": (x, one, one.long(), one.long() * 128),
        "NaNs": (x * torch.nan, one, one.long(), one.long()),
    }.items():
        with pytest.raises((AssertionError, ZeroDivisionError)):
            quantized(*inputs)
        with pytest.raises(RuntimeError, match=problem):
            ours(*inputs)


def test_a_type_that_we_lack_is_named(tmp_path):
    def quantized(x):
        return Q.quantize_per_tensor(x, 0.1, 0, 0, 65535, torch.uint16)

    with pytest.raises(NotImplementedError, match=r"quantize_per_tensor.*torch\.uint16"):
        exported(quantized, [torch.ones(3)], tmp_path)


def test_the_ops_are_found_once_the_user_has_imported_them():
    script = """if True:
        import sys, torch
        from tiledialect.pytorch.decompositions import decompositions
        decompositions()
        assert "torch.ao.quantization.fx._decomposed" not in sys.modules
        import torch.ao.quantization.fx._decomposed
        assert torch.ops.quantized_decomposed.quantize_per_tensor.default in decompositions()
    """
    succeeds("python", "-c", script)


@pytest.mark.parametrize(
    ("rows", "dtype"),
    [(1, torch.float32), (3, torch.bfloat16), (8, torch.bfloat16), (19, torch.float32)],
)
def test_weights_in_4_bits(rows, dtype):
    codes, group = torch.randint(16, (192, 320), dtype=torch.int32), 32
    packed = torch._convert_weight_to_int4pack_for_cpu(codes, 1)
    x, scales = torch.randn(rows, 320).to(dtype), torch.randn(320 // group, 192, 2).to(dtype)
    ours = compiled(lambda *a: torch._weight_int4pack_mm_for_cpu(a[0], a[1], group, a[2]))
    found = ours(x, packed, scales)
    scale, zero = scales.double().repeat_interleave(group, 0).unbind(-1)
    exact = x.double() @ ((codes.T - 8) * scale + zero)
    assert (found - exact).abs().max() <= 4 * torch.finfo(dtype).eps * exact.abs().max()
    x[0, 5] = torch.inf
    expected = torch._weight_int4pack_mm_for_cpu(x, packed, group, scales)
    torch.testing.assert_close(ours(x, packed, scales)[0], expected[0], equal_nan=True)
