"""The export to Triton as users meet it: its tools, its errors, and the function that it writes."""

import ast
import subprocess
import sys

import numpy as np
import pytest

from support.gpu import DEVICE, Kernels, planned, torch
from support.tools import EXAMPLES, refusal, succeeds
from tiledialect.backend.triton import export_triton
from tiledialect.diagnostics import TileError
from tiledialect.passes.manager import run_passes
from tiledialect.pytorch import export
from tiledialect.target.reading import description_of
from tiledialect.text import parse

SUM = """func.func @main(%a: !t, %b: !t) -> !t {
  %c = tile.add %a, %b : (!t, !t) -> !t
  return %c : !t
}"""
GATHER = """func.func @main(%table: tensor<10x8xf32>, %rows: tensor<?xi64>) -> tensor<?x8xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %rows, %c0 : tensor<?xi64>
  %empty = tensor.empty(%n) : tensor<?x8xf32>
  %out = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]} ins(%rows : tensor<?xi64>) outs(%empty : tensor<?x8xf32>) {
  ^bb0(%row: i64, %old: f32):
    %i = arith.index_cast %row : i64 to index
    %j = linalg.index 1 : index
    %x = tensor.extract %table[%i, %j] : tensor<10x8xf32>
    linalg.yield %x : f32
  } -> tensor<?x8xf32>
  return %out : tensor<?x8xf32>
}"""


def adding(type):
    return f"!t = tensor<{type}>\n{SUM}"


def matmul(m, k, n, element, total):
    a, b, c = f"tensor<{m}x{k}x{element}>", f"tensor<{k}x{n}x{element}>", f"tensor<{m}x{n}x{total}>"
    return f"""func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %d = linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %d : {c}
    }}"""


def test_both_tools_write_a_file_that_needs_only_torch_and_triton(tmp_path):
    plan, path = tmp_path / "plan.mlir", tmp_path / "kernels.py"
    succeeds(
        "tile-opt",
        source := EXAMPLES / "matmul-gelu.mlir",
        "--tile-pipeline=target=h100",
        "-o",
        plan,
    )
    succeeds("tile-translate", "--export-triton", plan, "-o", path)
    tree = ast.parse(path.read_text())
    imports = [each.module for each in tree.body if isinstance(each, ast.ImportFrom)]
    imports += [each.names[0].name for each in tree.body if isinstance(each, ast.Import)]
    assert {each.split(".")[0] for each in imports} - sys.stdlib_module_names == {"torch", "triton"}
    other = succeeds("xdsl-opt", source, "-p", "tile-pipeline{target=h100}", "-t", "triton")
    assert ast.dump(ast.parse(other.stdout)) == ast.dump(tree)


def test_the_export_imports_neither_llvmlite_nor_torch():
    program = f"""
import sys
from tiledialect.backend.triton import export_triton
from tiledialect.passes.manager import run_passes
from tiledialect.text import parse
run_passes(module := parse({adding("8x8xf32")!r}), "tile-pipeline{{target=h100}}")
assert "@triton.jit" in export_triton(module)
assert not {{"llvmlite", "torch", "triton"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (adding("4xf8E4M3FN"), r"in.mlir:2:1: error: .*f8E4M3FN"),
        (adding("4xi4"), r"in.mlir:2:1: error: .*i4"),
        (
            "func.func @main(%a: tensor<*xf32>) {\n return\n}",
            r"in.mlir:1:1: error: .*the rank of argument 0",
        ),
        (
            adding("4xf32").replace("!t {", "!t attributes {tile.gpu = {multiprocessors = 4}} {"),
            r"in.mlir:2:1: error: .*'tile.gpu' must have the integers",
        ),
    ],
    ids=["f8", "i4", "unranked", "attribute"],
)
def test_what_it_cannot_take_gets_a_located_error(text, message):
    with pytest.raises(TileError, match=message):
        export_triton(parse(text, "in.mlir"))


def test_an_error_leaves_no_file(tmp_path):
    command = "tile-translate", "--export-triton", "-o", tmp_path / "out.py"
    assert "<stdin>:2:1: error: " in refusal(*command, stdin=adding("4xi4"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("report", ["check-target", "print-tile-cost"])
def test_reports_on_copies_and_addresses_refuse_a_gpu(report):
    with pytest.raises((TileError, ValueError), match="h100 is a GPU"):
        run_passes(parse(adding("4xf32")), f"{report}{{target=h100}}")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('shared = "shared"', 'shared = "hbm"', "triton.shared"),
        ("descriptors = true", "descriptors = 1", "triton.tensor_descriptors.* true or false"),
        ("f16 = 2048, bf16", "half = 2048, bf16", "unit.tensor.per_cycle"),
        ("\nper_cycle = 128", "\nper_cycle = { f32 = 128 }", "one rate for all types"),
    ],
)
def test_a_faulty_description_names_its_key(old, new, message, tmp_path):
    (path := tmp_path / "gpu.toml").write_text(description_of("h100").replace(old, new))
    with pytest.raises(TileError, match=message):
        planned(adding("4xf32"), f'tile-pipeline{{target="{path}"}}')


def test_a_copy_of_the_description_serves_a_smaller_gpu(tmp_path):
    text = description_of("h100").replace("descriptors = true", "descriptors = false")
    (path := tmp_path / "gpu.toml").write_text(text.replace("227KiB", "48KiB"))
    program = matmul(4096, 512, 4096, "f16", "f32")
    kernels = Kernels.of(planned(program, f'tile-pipeline{{target="{path}"}}'))
    shapes = (4096, 512, torch.half), (512, 4096, torch.half), (4096, 4096, torch.float)
    with Kernels.dry():
        kernels(*[torch.empty(m, n, dtype=dtype, device=DEVICE) for m, n, dtype in shapes])
    row = kernels.assert_fits()[-1]
    assert row["shared"] <= 48 * 1024 and row["has_tensor_cores"]
    assert "descriptor" not in kernels.text


def test_users_names_and_files_stay_text():
    text = r"""func.func @"it's\0Aimport os"(%torch: !t, %tl: !t, %lambda: !t, %0: !t) -> !t {
      %range = tile.add %torch, %tl : (!t, !t) -> !t loc("a\0Araise SystemExit\0D{0}\22.py":3:1)
      %device = tile.mul %range, %lambda : (!t, !t) -> !t loc("coding: latin-1 \C3\A9":4:1)
      return %device : !t
    }"""
    kernels = Kernels.of(planned("!t = tensor<?xf32>\n" + text))
    a, b, c = (torch.randn(5, device=DEVICE) for _ in "abc")
    torch.testing.assert_close(kernels(a, b, c, c)[0], (a + b) * c)
    assert "\nraise" not in kernels.text and "\nimport os" not in kernels.text


def test_equal_kernels_are_written_once():
    kernels = Kernels.of(
        planned("""!t = tensor<256x256xf32>
        func.func @main(%x: !t, %first: !t, %second: !t) -> !t {
          %y = tile.matmul %x, %first : (!t, !t) -> !t
          %z = tile.matmul %y, %second : (!t, !t) -> !t
          return %z : !t
        }""")
    )
    x, first, second = torch.randn(3, 256, 256, device=DEVICE) / 16
    torch.testing.assert_close(kernels(x, first, second)[0], x @ first @ second)
    assert (len(kernels.names), len(kernels.grids)) == (1, 2)


def test_heads_are_split_and_merged_with_the_batch_without_a_copy():
    kernels = Kernels.of(
        planned("""!heads = tensor<8x64x32xf32>
        func.func @main(%x: tensor<128x32xf32>, %w: tensor<32x256xf32>, %k: tensor<8x32x32xf32>) -> !heads {
          %y = tile.matmul %x, %w : (tensor<128x32xf32>, tensor<32x256xf32>) -> tensor<128x256xf32>
          %split = tile.reshape %y : tensor<128x256xf32> -> tensor<2x64x8x32xf32>
          %half = tile.view %split at [0, 0, 4, 0] : tensor<2x64x8x32xf32> -> tensor<2x64x4x32xf32>
          %moved = tile.transpose %half {perm = array<i64: 0, 2, 1, 3>} : (tensor<2x64x4x32xf32>) -> tensor<2x4x64x32xf32>
          %q = tile.reshape %moved : tensor<2x4x64x32xf32> -> !heads
          %scores = tile.matmul %q, %k : (!heads, tensor<8x32x32xf32>) -> !heads
          return %scores : !heads
        }""")
    )
    x, w, k = (torch.randn(each, device=DEVICE) / 4 for each in ([128, 32], [32, 256], [8, 32, 32]))
    q = (x @ w).view(2, 64, 8, 32)[:, :, 4:].transpose(1, 2).flatten(0, 1)
    torch.testing.assert_close(kernels(x, w, k)[0], q @ k)
    assert len(kernels.grids) == 2


def test_products_of_int8_are_exact_on_tensor_cores():
    kernels = Kernels.of(planned(matmul(130, 96, 80, "i8", "i32")))
    numbers = np.random.default_rng(0).integers
    a, b = (numbers(-128, 128, shape, np.int8) for shape in ((130, 96), (96, 80)))
    c = numbers(-9, 9, (130, 80), np.int32)
    np.testing.assert_array_equal(kernels.on_arrays([a, b, c])[0], a.astype(np.int32) @ b + c)
    assert kernels.assert_fits()[-1]["has_tensor_cores"]


def test_inputs_may_have_any_strides_and_any_address():
    kernels = Kernels.of(planned(matmul(64, 64, 64, "f16", "f32")))
    memory = torch.randint(-4, 4, [2 * 64 * 64 + 1], device=DEVICE).half()
    a, b = memory[1:4097].view(64, 64), memory[1::2].view(64, 64).T
    c = torch.arange(64.0, device=DEVICE).expand(64, 64)
    torch.testing.assert_close(kernels(a, b, c)[0], a.float() @ b.float() + c, rtol=0, atol=0)


def test_arguments_are_checked_before_any_launch():
    kernels, x = Kernels.of(planned(adding("?x4xf32"))), torch.ones(3, 4, device=DEVICE)
    with pytest.raises(ValueError, match=r"b must be \[\?, 4\] torch.float32 .* not \[4, 3\]"):
        kernels(x, x.T)
    with pytest.raises(ValueError, match=r"a must be .* not \[3, 4\] torch.float16"):
        kernels(x.half(), x)
    with pytest.raises(TypeError, match="b must be a tensor, not list"):
        kernels(x, [1])
    with pytest.raises(RuntimeError, match=r"in.mlir:3:3: error: "):
        kernels(x, x[:2])
    assert not kernels.launched
    assert kernels(x, x[:1])[0].tolist() == [[2] * 4] * 3
    assert kernels(x[:0], x[:0])[0].shape == (0, 4)


def test_the_sizes_that_a_matmul_sums_over_must_agree():
    text = adding("?x?xf32").replace("tile.add", "tile.matmul")
    kernels, x = Kernels.of(planned(text)), torch.ones(3, 4, device=DEVICE)
    for other in (x, torch.ones(5, 3, device=DEVICE)):
        with pytest.raises(RuntimeError, match=r"in.mlir:\d+:\d+: error: "):
            kernels(x, other)
    assert not kernels.launched and kernels(x, x.T)[0].tolist() == [[4] * 3] * 3


def test_symbols_and_integer_arguments_must_be_integers():
    kernels = Kernels.of(
        planned("""func.func @main(%x: tensor<9xi8>, %by: tensor<i8>, %at: index) -> (tensor<4xi8>, tensor<i8>) {
          %part = tile.view %x at [%at] valid [min(n, 4)] : tensor<9xi8> -> tensor<4xi8>
          %twice = tile.add %by, %by : (tensor<i8>, tensor<i8>) -> tensor<i8>
          return %part, %twice : tensor<4xi8>, tensor<i8>
        }""")
    )
    x = torch.arange(9, dtype=torch.int8, device=DEVICE)
    part, twice = kernels(x, 3, np.int64(2), n=torch.tensor(4))
    assert (part.tolist(), twice.item()) == ([2, 3, 4, 5], 6)
    for name, by, at, n in (("by", 2.5, 1, 1), ("at", 1, 1.5, 1), ("n", 1, 1, None)):
        with pytest.raises(TypeError, match=f"{name} must be an integer"):
            kernels(x, by, at, n=n)


@pytest.mark.parametrize("wrong", [-1, 10, 2**32, -(2**62)])
def test_an_index_out_of_range_is_reported_and_not_read(wrong):
    kernels, table = Kernels.of(planned(GATHER)), torch.randn(10, 8, device=DEVICE)
    rows = torch.tensor([9, 0, 3], device=DEVICE)
    with pytest.raises(RuntimeError, match=r"in.mlir:\d+:\d+: error: .* outside"):
        kernels(table, torch.cat([rows, rows.new_tensor([wrong])]))
    torch.testing.assert_close(kernels(table, rows)[0], table[rows])


def test_causal_attention_of_any_length_skips_blocks_and_never_waits_for_the_device(tmp_path):
    class Attention(torch.nn.Module):
        def forward(self, q, k, v):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    given = tuple(torch.randn(3, 1, 2, 200, 64).half())
    axes = [{2: torch.export.Dim.DYNAMIC}] * 3
    export(Attention(), given, path := tmp_path / "attention.mlir", dynamic_shapes=axes)
    kernels = Kernels.of(planned(path.read_text()))
    assert kernels.names == ["attention_kernel"] and "status" not in kernels.text
    # A weight of 0 would pass this on, so the first rows must not have read its block.
    given[2][..., -1, :] = torch.nan
    (found,) = kernels(*[each.to(DEVICE) for each in given])
    expected = Attention()(*[each[..., :64, :].float() for each in given])
    torch.testing.assert_close(found[..., :64, :].float().cpu(), expected, rtol=2e-3, atol=2e-3)
