"""The processor that code is made for, and the way from LLVM IR to its machine code."""

from __future__ import annotations

import ctypes
import ctypes.util
from functools import cache
from itertools import count
from typing import Any, NamedTuple

from llvmlite import binding

LIBM = "libm."
_LIBRARIES = count()


class Processor(NamedTuple):
    """As LLVM names it."""

    triple: str
    cpu: str
    features: str

    @staticmethod
    @cache
    def host() -> Processor:
        features = binding.get_host_cpu_features().flatten()
        return Processor(binding.get_process_triple(), binding.get_host_cpu_name(), features)

    def _has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def vector_bytes(self) -> int:
        return 64 if self._has("avx512f") else 32 if self._has("avx") else 16

    @property
    def masks_are_free(self) -> bool:
        return self._has("avx512bw")

    @property
    def tile_rows(self) -> int:
        return 6

    @property
    def tile_vectors(self) -> int:
        """The totals of a register tile take three quarters of the 32 or 16 registers."""
        return 4 if self._has("avx512f") or not self.triple.startswith("x86") else 2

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
    """For this processor."""

    image: bytes
    imported: list[str]

    @staticmethod
    def of(module: Any) -> ObjectCode:
        imported = [name for name in module.globals if name.startswith(LIBM)]
        return ObjectCode(Processor.host().machine_code(module), imported)

    def load(self, exported: list[str]) -> Any:
        """Maps each name to an address, and keeps the code in memory for as long as it lives."""
        library = binding.JITLibraryBuilder().add_object_img(self.image)
        for name in self.imported:
            # Under a name of ours, LLVM does not replace a call by its own idea of the result.
            function = getattr(ctypes.CDLL(None), name.removeprefix(LIBM))
            library.import_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
        for name in exported:
            library.export_symbol(name)
        return library.add_current_process().link(_linker(), f"program{next(_LIBRARIES)}")
