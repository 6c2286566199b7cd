"""Small kernels with the reshapes of real models. PyPTO tiles one, and dumps its graphs.

python benchmarks/pypto_kernels.py KERNEL
"""

import sys

import pypto

PASSES = "SplitReshape", "SplitLargeFanoutTensor"


def tensor(*shape: int) -> pypto.Tensor:
    return pypto.tensor(shape, pypto.DT_FP32)


def tiled(*shape: int) -> None:
    pypto.set_vec_tile_shapes(*shape)


def split_heads(x: pypto.Tensor) -> pypto.Tensor:
    tiled(16, 256)
    heads = pypto.reshape(pypto.exp(x), [128, 16, 128])
    tiled(32, 2, 128)
    return pypto.sqrt(heads)


def merge_heads(x: pypto.Tensor) -> pypto.Tensor:
    tiled(32, 1, 96)
    merged = pypto.reshape(pypto.exp(x), [128, 768])
    tiled(16, 256)
    return pypto.sqrt(merged)


def merge_tokens(x: pypto.Tensor) -> pypto.Tensor:
    tiled(1, 64, 128)
    rows = pypto.reshape(pypto.exp(x), [8 * 197, 256])
    tiled(64, 128)
    return pypto.sqrt(rows)


def rotary_pairs(x: pypto.Tensor) -> pypto.Tensor:
    tiled(8, 4, 128)
    exponentials = pypto.exp(x)
    halves = pypto.reshape(exponentials[:, :, 64:], [32, 16, 2, 32])
    tiled(16, 2, 2, 32)
    return pypto.sqrt(halves)


def dequantize_groups(x: pypto.Tensor) -> pypto.Tensor:
    tiled(16, 512)
    groups = pypto.reshape(pypto.exp(x), [64, 32, 128])
    tiled(8, 8, 128)
    scaled = pypto.reshape(groups / pypto.amax(groups, -1, True), [64, 4096])
    tiled(32, 256)
    return pypto.sqrt(scaled)


def project_heads(x: pypto.Tensor) -> pypto.Tensor:
    pypto.set_cube_tile_shapes([32, 32], [128, 128], [128, 128])
    tiled(32, 128)
    products = pypto.matmul(x[:64, :], x, pypto.DT_FP32, b_trans=True)
    heads = pypto.reshape(products, [64, 8, 192])
    tiled(16, 2, 192)
    return pypto.exp(heads)


# With the shapes of its input and its output.
KERNELS = {
    "split-heads": (split_heads, (128, 2048), (128, 16, 128)),
    "merge-heads": (merge_heads, (128, 8, 96), (128, 768)),
    "merge-tokens": (merge_tokens, (8, 197, 256), (8 * 197, 256)),
    "rotary-pairs": (rotary_pairs, (32, 16, 128), (32, 16, 2, 32)),
    "dequantize-groups": (dequantize_groups, (64, 4096), (64, 4096)),
    "project-heads": (project_heads, (1536, 256), (64, 8, 192)),
}


def main() -> None:
    kernel, *shapes = KERNELS[sys.argv[1]]
    for name in PASSES:
        pypto.set_pass_config("PVC2_OOO", name, pypto.PassConfigKey.KEY_DUMP_GRAPH, True)
    pypto.set_host_options(compile_stage=pypto.CompStage.TILE_GRAPH)
    x, result = (tensor(*shape) for shape in shapes)
    with pypto.function("kernel", x, result):
        for _ in pypto.loop(1):
            result.move(kernel(x))


if __name__ == "__main__":
    main()
