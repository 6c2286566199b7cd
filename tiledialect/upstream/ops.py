"""A class for each op that we define: xDSL's where it has one, so that its passes still match."""

from collections.abc import Mapping, Sequence
from functools import cache

from xdsl.dialects import affine, arith, cf, func, linalg, math, scf, tensor
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.irdl import traits_def

from tiledialect.upstream.syntax import DEFINITIONS
from tiledialect.upstream.syntax.control import InParallelOp
from tiledialect.upstream.syntax.definition import DefinedOp, Definition, Groups

_DIALECTS = (
    affine.Affine,
    arith.Arith,
    cf.Cf,
    func.Func,
    linalg.Linalg,
    math.Math,
    scf.Scf,
    tensor.Tensor,
)
_CLASSES = {op.name: op for dialect in _DIALECTS for op in dialect.operations}
_CLASSES[InParallelOp.name] = InParallelOp

# Their ops and attributes pass through, whether or not xDSL knows them.
MLIR_DIALECTS = frozenset(
    [
        "acc",
        "affine",
        "amdgpu",
        "amx",
        "arith",
        "arm_neon",
        "arm_sme",
        "arm_sve",
        "async",
        "bufferization",
        "cf",
        "complex",
        "dlti",
        "emitc",
        "func",
        "gpu",
        "index",
        "irdl",
        "linalg",
        "llvm",
        "math",
        "memref",
        "ml_program",
        "mpi",
        "nvgpu",
        "nvvm",
        "omp",
        "pdl",
        "pdl_interp",
        "ptr",
        "quant",
        "rocdl",
        "scf",
        "shape",
        "shard",
        "smt",
        "sparse_tensor",
        "spirv",
        "tensor",
        "tm_tensor",
        "tosa",
        "transform",
        "ub",
        "vector",
        "wasmssa",
        "x86vector",
        "xegpu",
        "xevm",
    ]
)

for _name, _definition in DEFINITIONS.items():
    if _name not in _CLASSES:
        _fields = {
            "name": _name,
            "definition": _definition,
            "traits": traits_def(*_definition.traits),
        }
        _CLASSES[_name] = type(
            _name.title().replace("_", "").replace(".", "") + "Op", (DefinedOp,), _fields
        )


def class_of(name: str) -> type[Operation]:
    return _CLASSES[name]


@cache
def kept_generic(name: str) -> type[Operation]:
    """A class for the op that is printed in generic form, and passes unverified."""
    fields = {"name": name, "traits": traits_def(*DEFINITIONS[name].traits)}
    return type(f"Generic{_CLASSES[name].__name__}", (Operation,), fields)


@cache
def as_in_mlir(kind: type[Operation]) -> type[Operation]:
    """A subclass of xDSL's op, which xDSL's tools verify as MLIR does and print in generic form."""

    def verify_(op: Operation) -> None:
        if op.name in DEFINITIONS:
            DEFINITIONS[op.name].verify(op)

    fields = {"verify_": verify_, "print": Operation.print, "__module__": kind.__module__}
    return type(kind.__name__, (kind,), fields)


def definition_of(op: Operation) -> Definition | None:
    return DEFINITIONS.get(op.name) if isinstance(op, _CLASSES.get(op.name, ())) else None


def groups_of(op: Operation) -> dict[str, Sequence[SSAValue]]:
    """The operands of an op that we define, by the names in its definition."""
    return DEFINITIONS[op.name].groups(op)


def make(
    name: str,
    groups: Groups,
    results: Sequence[Attribute],
    properties: Mapping[str, Attribute] = {},
    regions: Sequence[Region] = (),
) -> Operation:
    return DEFINITIONS[name].create(_CLASSES[name], groups, results, properties, regions)


@cache
def is_foreign(kind: type[Operation]) -> bool:
    """Whether this is xDSL's idea of an op of MLIR that we have no use for."""
    dialect = kind.name.partition(".")[0]
    is_xdsls = kind.__module__.startswith("xdsl.")
    return is_xdsls and dialect in MLIR_DIALECTS and kind.name not in DEFINITIONS
