"""The limits of a GPU's kernels, and how a kernel's warps and pipeline follow from its blocks.

The scheduler prices blocks with these rules, and the export to Triton launches them so.
"""

from __future__ import annotations

from typing import NamedTuple

from xdsl.dialects.builtin import DictionaryAttr, IntegerAttr, i64
from xdsl.ir import Operation

from tiledialect.attributes import GPU
from tiledialect.diagnostics import TileError
from tiledialect.target.description import Target
from tiledialect.target.reading import load_target

WARP = 32
# Wide loads and the copy engine need addresses and strides that are multiples of so many bytes.
ALIGNMENT = 16
# The reduced axis of a `tl.dot` must have at least so many bytes, and so many terms.
_LEAST_DOT_BYTES, _LEAST_DOT_TERMS = 32, 16
# Triton gives the products of these types to the tensor cores without rounding their inputs.
TENSOR_CORE_TYPES = ("f16", "bf16", "i8")
DOT_TYPES = (*TENSOR_CORE_TYPES, "f32")
# Other dots are unrolled into multiply-adds, whose operands a thread holds in its registers.
MOST_UNROLLED_TERMS = 32
# A group of 4 warps runs one matrix instruction, and the accumulators of each take at most
# 128 registers a thread.
_GROUP, _ACCUMULATORS_OF_A_GROUP = 4, 128 * 128
# Eight narrow elements make a thread's widest load. More warps would share a block's rows, and
# exchange their sums through shared memory.
_ELEMENTS_OF_A_THREAD, _MOST_WARPS = 8, 8
# With so many accumulators, one program keeps the tensor cores of a multiprocessor busy.
LARGE_TILE = 128 * 128
# Reductions and barriers need some shared memory too.
SPARE_SHARED_BYTES = 2048
# While one block is multiplied, two more are on their way.
USUAL_STAGES = 3


def block_for(size: float) -> int:
    """Triton's blocks are powers of two."""
    return 1 << max(int(size) - 1, 0).bit_length()


def least_dot_terms(element_bytes: int) -> int:
    return max(_LEAST_DOT_BYTES // element_bytes, _LEAST_DOT_TERMS)


def warps_for_dots(rows: int, accumulators: int, on_tensor_cores: bool) -> int:
    """`rows` is the greatest M among a kernel's dots, and `accumulators` counts those of all."""
    if not on_tensor_cores:
        return _GROUP if accumulators <= _ACCUMULATORS_OF_A_GROUP // 8 else 2 * _GROUP
    # A second group needs 64 rows of its own, or else it would repeat the work of the first.
    return 2 * _GROUP if rows >= 128 and accumulators >= _ACCUMULATORS_OF_A_GROUP else _GROUP


def warps_for_elements(elements: int) -> int:
    """Chooses the warps of a kernel without a dot, from the elements of its largest block."""
    return min(max(elements // (WARP * _ELEMENTS_OF_A_THREAD), 1), _MOST_WARPS)


class Gpu(NamedTuple):
    """Holds what a plan says of its target, so that the export needs no description."""

    multiprocessors: int
    shared_bytes: int
    tensor_descriptors: int
    """This is 1 if the GPU has them, and else 0."""

    @staticmethod
    def of(target: Target) -> Gpu:
        assert target.triton is not None
        shared = int(target.memories[target.triton.shared].size)
        return Gpu(target.cores, shared, int(target.triton.tensor_descriptors))

    @staticmethod
    def stated_by(function: Operation) -> Gpu:
        """A function that states none is taken to be for the H100. Raises TileError."""
        if (stated := function.attributes.get(GPU)) is None:
            return Gpu.of(load_target("h100"))
        entries = stated.data if isinstance(stated, DictionaryAttr) else {}
        numbers = {key: e.value.data for key, e in entries.items() if isinstance(e, IntegerAttr)}
        if sorted(numbers) != sorted(Gpu._fields) or min(Gpu(**numbers)[:2]) < 1:
            keys = ", ".join(Gpu._fields)
            raise TileError.at(function, f"'{GPU}' must have the integers {keys}, not {stated}")
        return Gpu(**numbers)

    @property
    def attribute(self) -> DictionaryAttr:
        return DictionaryAttr({key: IntegerAttr(n, i64) for key, n in self._asdict().items()})

    def stages(self, fixed_bytes: int, bytes_of_a_stage: int, most: int = USUAL_STAGES) -> int:
        """Counts how many blocks of a loop's operands fit in shared memory, which may be none."""
        return max(min((self.shared_bytes - fixed_bytes) // max(bytes_of_a_stage, 1), most), 0)
