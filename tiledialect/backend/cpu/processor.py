"""The processor that code is made for, and the way from LLVM IR to its machine code."""

from __future__ import annotations

import ctypes
import os
from functools import cache
from itertools import count
from typing import Any, NamedTuple

from llvmlite import binding

from tiledialect.diagnostics import Location, TileError

LIBM = "libm."
LINE_BYTES = 64
_LIBRARIES = count()


def _unsupported(problem: str) -> TileError:
    return TileError(Location("tiledialect"), f"compiled code {problem}")


@cache
def _host_model() -> tuple[str, str]:
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


class Processor(NamedTuple):
    """A processor and its features, as LLVM names them."""

    triple: str
    cpu: str
    features: str

    @staticmethod
    def host() -> Processor:
        """Raises TileError if compiled code cannot run here."""
        # Threads, the size of the memory and the C library are reached as on Unix.
        if not hasattr(os, "sysconf"):
            raise _unsupported("runs on Linux and macOS; Windows is not supported, but WSL is")
        if not (triple := binding.get_process_triple()).startswith(("x86_64", "aarch64", "arm64")):
            raise _unsupported(f"runs on x86-64 and 64-bit Arm; {triple} is not supported")
        return Processor(triple, *_host_model())

    def _has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def vector_bytes(self) -> int:
        return 64 if self._has("avx512f") else 32 if self._has("avx") else 16

    @property
    def converts_halves(self) -> bool:
        """Whether it has instructions between f16 and f32."""
        return self._has("f16c") or not self.is_x86

    @property
    def bf16_dot(self) -> str | None:
        """The intrinsic that adds two products of bf16 to each lane of f32, if it has one."""
        if self.is_x86:
            return "llvm.x86.avx512bf16.dpbf16ps.512" if self._has("avx512bf16") else None
        return "llvm.aarch64.neon.bfdot.v4f32.v8bf16" if self._has("bf16") else None

    @property
    def i8_dot(self) -> str | None:
        """The one that adds four products of i8 to each lane of i32. On x86, one is unsigned."""
        if self.is_x86:
            has_it = self._has("avx512vnni" if self._has("avx512f") else "avxvnni")
            return f"llvm.x86.avx512.vpdpbusd.{8 * self.vector_bytes}" if has_it else None
        return "llvm.aarch64.neon.sdot.v4i32.v16i8" if self._has("dotprod") else None

    @property
    def rounds_to_bf16(self) -> bool:
        """Whether one instruction rounds an f32 to bf16. It takes a denormal as 0."""
        return self._has("avx512bf16")

    @property
    def scales_by_powers(self) -> bool:
        """Whether one instruction multiplies by a power of two, and rounds once."""
        return self._has("avx512f")

    def check_runs(self, other: Processor) -> None:
        """Raises TileError unless it runs the code that was made for the other."""
        used = [each[1:] for each in other.features.split(",") if each.startswith("+")]
        missing = [each for each in used if not self._has(each)]
        if self.triple.split("-")[0] != other.triple.split("-")[0] or missing:
            lacks = f", and this one lacks {', '.join(missing)}" if missing else ""
            raise _unsupported(f"was made for the processor {other.cpu}{lacks}; compile it again")

    @property
    def masks_are_free(self) -> bool:
        return self._has("avx512bw")

    @property
    def tile_rows(self) -> int:
        return 6

    @property
    def tile_vectors(self) -> int:
        """The totals of a register tile take three quarters of the 32 or 16 registers."""
        return 4 if self._has("avx512f") or not self.is_x86 else 2

    def machine_code(self, module: Any, as_text: bool = False) -> Any:
        """An object file, or assembly."""
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        target = binding.Target.from_triple(self.triple)
        machine = target.create_target_machine(
            self.cpu, self.features, reloc="pic", codemodel="small"
        )
        module.data_layout = str(machine.target_data)
        parsed = binding.parse_assembly(str(module), binding.create_context())
        parsed.verify()
        tuning = binding.create_pipeline_tuning_options(speed_level=1)
        tuning.loop_vectorization = tuning.slp_vectorization = False
        tuning.loop_unrolling = tuning.loop_interleaving = False
        passes = binding.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(parsed, passes)
        return machine.emit_assembly(parsed) if as_text else machine.emit_object(parsed)


@cache
def _linker() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    # The other linker maps code and constants apart, and aborts if they land 2 GiB from each other.
    return binding.create_lljit_compiler(use_jit_link=True)


class ObjectCode(NamedTuple):
    processor: Processor
    image: bytes
    imported: list[str]

    @staticmethod
    def of(module: Any) -> ObjectCode:
        imported = [name for name in module.globals if name.startswith(LIBM)]
        return ObjectCode(Processor.host(), Processor.host().machine_code(module), imported)

    def load(self, exported: list[str]) -> Any:
        """Maps each name to an address, and keeps the code in memory for as long as it lives."""
        Processor.host().check_runs(self.processor)
        library = binding.JITLibraryBuilder().add_object_img(self.image)
        for name in self.imported:
            # Under a name of ours, LLVM does not replace a call by its own idea of the result.
            function = getattr(ctypes.CDLL(None), name.removeprefix(LIBM))
            library.import_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
        for name in exported:
            library.export_symbol(name)
        return library.add_current_process().link(_linker(), f"program{next(_LIBRARIES)}")
