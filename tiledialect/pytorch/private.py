"""All that we use of PyTorch's private interfaces. The `torch` extra bounds its version."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import torch
from torch._C._dynamo import guards
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dynamo.aot_compile_types import BundledAOTAutogradSerializableCallable
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import (
    TensorifyScalarRestartAnalysis,
    TorchDynamoException,
    exceptions_allowed_to_be_fallback,
)
from torch._dynamo.symbolic_convert import TensorifyState
from torch._export.utils import _is_cia_op
from torch._functorch import config as autograd_config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext, detect_fake_mode
from torch._inductor import output_code
from torch._inductor.runtime.cache_dir_utils import temporary_cache_dir
from torch._prims_common import suggest_memory_format
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx._graph_pickler import GraphPickler, Options
from torch.fx.experimental.symbolic_shapes import ShapeEnv, statically_known_true
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.symbol import SymT, symbol_is_type

_RANDOM = torch.Tag.nondeterministic_seeded
Table = dict[Any, Callable[..., Any]]
OutputCode = output_code.OutputCode
# Dynamo handles these itself, for example by tracing again with a constant or by a graph break.
DYNAMOS_ERRORS = TorchDynamoException, *exceptions_allowed_to_be_fallback
leaves: Callable[[Any], list[Any]] = tree_leaves
surely: Callable[[Any], bool] = statically_known_true
memory_format_of: Callable[[torch.Tensor], torch.memory_format] = suggest_memory_format
is_zero_tensor: Callable[[torch.Tensor], bool] = torch.Tensor._is_zerotensor
# Unlike `torch.profiler.record_function`, it costs next to nothing while no profiler runs.
profiled: Callable[[str], AbstractContextManager[None]] = torch._C._profiler._RecordFunctionFast
untraced: Callable[[], AbstractContextManager[Any]] = _disable_current_modes
# It takes a shape, strides and a type, and a third of the time of `torch.empty_strided`.
empty_on_cpu: Callable[..., torch.Tensor] = guards._empty_strided_cpu  # type: ignore[attr-defined]


def is_op(target: object) -> bool:
    return isinstance(target, torch._ops.OpOverload)


def is_mutating_op(target: Any) -> bool:
    return is_op(target) and bool(target._schema.is_mutable)


def is_pure_op(target: Any) -> bool:
    """Whether it surely gives equal results for equal arguments. An op of the user's may not."""
    is_own = is_op(target) and target.namespace in ("aten", "prims")
    return is_own and not is_mutating_op(target) and _RANDOM not in target.tags


def guard_for(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """Returns a test for tensors of the same types, devices, flags, shapes and strides as these."""
    made = guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    return made.check


def versions_of(tensors: Sequence[torch.Tensor]) -> list[int]:
    """Each update in place counts, but not for a tensor that was made in inference mode."""
    try:
        return [each._version for each in tensors]
    except RuntimeError:
        return [0 if each.is_inference() else each._version for each in tensors]


def weight_positions(graph: GraphModule, given: Sequence[Any]) -> list[int]:
    """Returns the parameters and buffers among the inputs. Dynamo's own graph was `given` these.

    A buffer that was made in inference mode, as a cache may be, is left out: its updates are not
    counted.
    """
    context, inputs = TracingContext.try_get(), graph.graph.find_nodes(op="placeholder")

    def is_weight(position: int) -> bool:
        origin = inputs[position].meta["desc"]
        while hasattr(origin, "base"):
            origin = origin.base
        tensor = given[origin.idx] if hasattr(origin, "idx") else None
        is_counted = isinstance(tensor, torch.Tensor) and not tensor.is_inference()
        return is_counted or isinstance(tensor, torch.nn.Parameter)

    static = context.fw_metadata.static_input_indices if context and context.fw_metadata else ()
    return list(filter(is_weight, static))


def aten_op(name: str) -> Any:
    """The overload that is named as in `add.Tensor`."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def require(holds: torch.Tensor, problem: str) -> None:
    """Traces a check that fails the run unless all elements are true."""
    aten_op("_assert_async.msg")(holds.all(), problem)


def quantization_kernels() -> ModuleType | None:
    """The module that defines the `quantized_decomposed` ops, if anyone has imported it.

    Until then no graph can hold one of them, so we need not spend the time to import it.
    """
    return sys.modules.get("torch.ao.quantization.fx._decomposed")


def known_size(size: Any) -> int | None:
    expr = size.node.expr if isinstance(size, torch.SymInt) else size
    return int(expr) if isinstance(expr, int) or expr.is_Integer else None


def all_arguments(node: Node) -> Any:
    """The positional ones and the named ones, with their defaults."""
    schema: Any = node.target._schema  # type: ignore[union-attr]
    values = [
        node.args[i] if i < len(node.args) else node.kwargs.get(each.name, each.default_value)
        for i, each in enumerate(schema.arguments)
    ]
    pairs = list(zip(schema.arguments, values, strict=True))
    return [v for a, v in pairs if not a.kwarg_only], {a.name: v for a, v in pairs if a.kwarg_only}


def stock_decompositions(names: Iterable[str]) -> Table:
    """PyTorch's, for the ops that are named as in `add`, or as in `add.Tensor` for one overload."""
    ops = [aten_op(name) if "." in name else getattr(torch.ops.aten, name) for name in names]
    return dict(get_decompositions(ops))


def composite_ops() -> Table:
    """The ops that eager too runs as other ops. `torch.export` keeps them unless it is told."""
    core: Any = core_aten_decompositions()
    return {op: rule for op, rule in core.items() if _is_cia_op(op)}


@contextmanager
def tracing_kernels(kernels: Mapping[Any, Callable[..., Any] | None]) -> Iterator[None]:
    """Replaces the Python kernels that PyTorch traces in place of some ops, or hides them.

    They run ahead of autograd, so no table of decompositions can reach these ops.
    """
    keys = torch._C.DispatchKey.CompositeImplicitAutograd, torch._C.DispatchKey.Autograd
    before = {op: dict(op.py_kernels) for op in kernels}

    def install(op: Any, table: Table) -> None:
        op.py_kernels.clear()
        op.py_kernels.update(table)
        op._dispatch_cache.clear()

    try:
        for op, kernel in kernels.items():
            replaced = [key for key in keys if key in before[op]] or keys[:1]
            chosen = before[op] | dict.fromkeys(replaced, kernel)
            install(op, {key: each for key, each in chosen.items() if each is not None})
        yield
    finally:
        for op, table in before.items():
            install(op, table)


def is_to_be_saved() -> bool:
    """Whether `aot_compile` is running."""
    return bool(autograd_config.force_autograd_cache)


@contextmanager
def _restarting_early() -> Iterator[None]:
    """Spares AOTAutograd a whole trace that would be thrown away.

    With `dynamic=True`, each float of a model is an input. Once AOTAutograd has traced the graph,
    PyTorch starts again if a guard has fixed some of them, to leave those inputs out. Most are
    fixed when Dynamo ends, so that restart can come now. The few that are found later stay as
    unused inputs, with their guards.
    """
    sizes = getattr(detect_fake_mode(), "shape_env", None)
    floats = [s for s in (sizes.var_to_range if sizes else ()) if symbol_is_type(s, SymT.FLOAT)]
    fixed = {each.name for each in floats if sizes and sizes.replace(each).is_Number}
    known = TensorifyState.force_specializations
    if not fixed <= known:
        known |= fixed
        raise TensorifyScalarRestartAnalysis
    # PyTorch restarts only for a float that it does not find in this set.
    others = {each.name for each in floats} - known if fixed else set()
    known |= others
    try:
        yield
    finally:
        known -= others


def through_autograd(
    graph: GraphModule,
    inputs: Sequence[Any],
    inference: Any,
    forward: Any,
    backward: Any,
    decompositions: Table,
    after_splitting: Callable[[GraphModule, GraphModule, int], None],
) -> Callable[..., Any]:
    """`backward` compiles the backward graph when that is first needed.

    `after_splitting` may change both graphs. It also gets the number of the user's results.
    """

    def split(*arguments: Any, num_fwd_outputs: int, **named: Any) -> Any:
        both = min_cut_rematerialization_partition(
            *arguments, num_fwd_outputs=num_fwd_outputs, **named
        )
        after_splitting(*both, num_fwd_outputs)
        return both

    backend = aot_autograd(
        inference_compiler=inference,
        fw_compiler=forward,
        bw_compiler=backward,
        decompositions=decompositions,
        partition_fn=split,
        keep_inference_input_mutations=True,
    )
    if not is_to_be_saved():
        with _restarting_early():
            return backend(graph, inputs)
    # `aot_compile` goes through AOTAutograd's cache, whose keys name neither the back end nor its
    # options. With an empty one, no other back end's entry is taken, and none of ours is left.
    with (
        TemporaryDirectory() as empty,
        temporary_cache_dir(empty),
        autograd_config.patch(enable_remote_autograd_cache=False),
    ):
        return BundledAOTAutogradSerializableCallable(backend(graph, inputs))


def graph_to_bytes(graph: torch.nn.Module) -> bytes:
    """Node by node. A plain pickle of a graph holds its code, and traces that again on loading."""
    with untraced():
        return GraphPickler.dumps(graph, Options(ops_filter=None))


def graph_from_bytes(content: bytes) -> GraphModule:
    graph = GraphPickler.loads(content, FakeTensorMode(shape_env=ShapeEnv()))
    assert isinstance(graph, GraphModule)
    graph.recompile()
    return graph
