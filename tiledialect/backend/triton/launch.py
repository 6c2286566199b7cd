"""Chooses a kernel's warps and the depth of its pipeline, from the blocks that it has."""

from collections import Counter
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from tiledialect.backend.triton.blocks import Dimension
from tiledialect.backend.triton.source import Code, Scope
from tiledialect.backend.triton.values import Block, Frame
from tiledialect.runtime.faults import Fault
from tiledialect.target.gpu import (
    LARGE_TILE,
    SPARE_SHARED_BYTES,
    USUAL_STAGES,
    WARP,
    Gpu,
    warps_for_dots,
    warps_for_elements,
)

# A program that stays on its multiprocessor has all of the shared memory, and uses it for a deeper
# pipeline. Its results change their layout there while the next operands arrive.
_MOST_STAGES, _BYTES_FOR_RESULTS = 5, 64 * 1024
_REGISTERS, _REGISTERS_OF_A_THREAD = 2**16, 255


class Launch(NamedTuple):
    warps: int
    stages: int | None = None
    """This is None if no loop has a dot."""
    is_persistent: bool = False
    """Whether each multiprocessor gets one program, which loops over its share of the grid."""

    @property
    def registers(self) -> int:
        """Limits a thread's registers. Otherwise ptxas spills to stay below its own bound."""
        return min(_REGISTERS // (WARP * self.warps), _REGISTERS_OF_A_THREAD)


class Usage:
    """Notes what a kernel's statements need, as they are written."""

    def __init__(self) -> None:
        self.needs_denormals = False
        """Triton's functions of f32 flush them, unless a launch says otherwise."""
        self._elements = self._rows = 0
        self._on_tensor_cores = self._has_only_boxes = True
        self._accumulators: list[int] = []
        self._bytes: dict[object, tuple[Scope, int, bool]] = {}
        """Has the scope and the size of each block in shared memory, and whether it is loaded."""

    @property
    def has_dot(self) -> bool:
        return bool(self._accumulators)

    def note_block(self, frame: Frame, dimensions: Sequence[Dimension]) -> None:
        self._elements = max(self._elements, prod(map(frame.length, dimensions)))

    def note_dot(self, frame: Frame, result: Sequence[Dimension], on_tensor_cores: bool) -> None:
        self._rows = max(self._rows, frame.length(result[0]))
        self._accumulators.append(prod(map(frame.length, result)))
        self._on_tensor_cores &= on_tensor_cores

    def note_factor(
        self,
        frame: Frame,
        factor: Block,
        element_bytes: int,
        loaded: Sequence[tuple[Block, int]],
        is_loaded: bool,
        is_box: bool,
    ) -> None:
        """Notes an operand of a dot. `loaded` has the loads behind it, or the operand itself."""
        self._has_only_boxes &= is_box
        own = [] if is_loaded else [(factor, element_bytes, False)]
        for block, width, is_staged in (*own, *[(block, width, True) for block, width in loaded]):
            if isinstance(code := block.code, Code):
                size = width * prod(map(frame.length, block.dimensions))
                self._bytes[code] = code.scope, size, is_staged

    def launch(self, gpu: Gpu, depth: int, programs: float, may_persist: bool) -> Launch:
        """`depth` is that of the scope of one program, and `programs` a bound. Raises Fault."""
        if not self.has_dot:
            return Launch(warps_for_elements(self._elements))
        accumulators = sum(self._accumulators)
        warps = warps_for_dots(self._rows, accumulators, self._on_tensor_cores)
        fixed, staged = 0, Counter[Scope]()
        for scope, size, is_staged in self._bytes.values():
            if is_staged and scope.depth > depth:
                staged[scope] += size
            else:
                fixed += size
        of_a_stage = max(staged.values(), default=0)
        if fixed + of_a_stage > gpu.shared_bytes:
            needed = f"{fixed + of_a_stage:,} bytes of shared memory"
            raise Fault(f"its operands need {needed}, and the GPU has {gpu.shared_bytes:,}")
        if not staged:
            return Launch(warps)
        is_few = programs <= gpu.multiprocessors
        deep = gpu.stages(fixed + _BYTES_FOR_RESULTS, of_a_stage, _MOST_STAGES)
        # With two accumulators in such a loop, ptxas would wait for each matrix instruction.
        is_plain = self._has_only_boxes and len(self._accumulators) == 1 and not fixed
        if may_persist and is_plain and accumulators >= LARGE_TILE and not is_few:
            if deep >= USUAL_STAGES:
                return Launch(warps, deep, is_persistent=True)
        # A program that has its multiprocessor to itself has only its pipeline to hide latency.
        is_alone = not fixed and (is_few or accumulators > LARGE_TILE)
        stages = gpu.stages(
            fixed + SPARE_SHARED_BYTES, of_a_stage, _MOST_STAGES if is_alone else USUAL_STAGES
        )
        return Launch(warps, max(stages, 1))
