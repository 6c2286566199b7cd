"""All that we use of PyTorch's private interfaces. The `torch` extra pins its minor version."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

from tiledialect.pytorch.fused import encoder_layer

leaves: Callable[[Any], list[Any]] = tree_leaves
surely: Callable[[Any], bool] = statically_known_true
_DECOMPOSED = """
    native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training
    _native_batch_norm_legit_functional native_group_norm
    upsample_nearest1d upsample_nearest2d upsample_bilinear2d reflection_pad1d reflection_pad2d
    replication_pad1d replication_pad2d linalg_vector_norm elu isinf all
    cudnn_batch_norm _fused_rms_norm
"""
_KEPT = """
    _safe_softmax _scaled_dot_product_flash_attention_for_cpu silu floor_divide _adaptive_avg_pool2d
    select_scatter
"""


def is_op(target: object) -> bool:
    return isinstance(target, torch._ops.OpOverload)


def is_torch_namespace(target: object) -> bool:
    return isinstance(target, torch._ops.OpOverloadPacket) and str(target).startswith("aten.")


def is_operator_module(name: str) -> bool:
    return name.startswith("torch._ops")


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


@cache
def decompositions() -> dict[Any, Any]:
    """Into the ops that have rules."""
    from torch._decomp import core_aten_decompositions, get_decompositions

    core: Any = core_aten_decompositions()
    table = dict(core.items())
    table |= get_decompositions([getattr(torch.ops.aten, name) for name in _DECOMPOSED.split()])
    table[torch.ops.aten._transformer_encoder_layer_fwd.default] = encoder_layer
    return {op: rule for op, rule in table.items() if str(op).split(".")[1] not in _KEPT.split()}


def through_autograd(graph: GraphModule, inputs: Sequence[Any], compiler: Any) -> Any:
    """`compiler` is given the forward graph, and the backward one when that is first needed."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    return aot_autograd(
        fw_compiler=compiler,
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )(graph, inputs)


def needs_no_wrapper() -> bool:
    """Whether the graph that is being compiled gives its results to the user as they are."""
    traced: Any = torch._guards.TracingContext.get().fw_metadata
    kinds = {each.output_type.name for each in traced.output_info}
    return (
        kinds <= {"non_alias", "unsafe_view_alias"}
        and not any(each.mutates_data or each.mutates_metadata for each in traced.input_info)
        and not (traced.tokens or traced.num_intermediate_bases)
        and traced.grad_enabled_mutation is None
    )


def global_state() -> object:
    """What changes the ops that a call of PyTorch turns into."""
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.get_default_dtype(),
        torch.are_deterministic_algorithms_enabled(),
        torch._C._get_flash_sdp_enabled(),
        torch._C._get_math_sdp_enabled(),
    )


def example_of(node: Node) -> Any:
    """What it gives, with symbols for the sizes that vary."""
    return node.meta.get("example_value", node.meta.get("val"))


def _sizes(graph: GraphModule) -> list[torch.SymInt]:
    examples = map(example_of, graph.graph.find_nodes(op="placeholder"))
    return [each for each in examples if isinstance(each, torch.SymInt) and each.node.has_hint()]


def guards_of(graph: GraphModule) -> str | None:
    """What has been assumed of the sizes so far."""
    if not (sizes := _sizes(graph)):
        return None
    known = sizes[0].node.shape_env
    found: str | None = known.produce_guards_expression(
        sizes, guards=known.get_pruned_guards(sizes)
    )
    return found


def assume(graph: GraphModule, guards: str | None) -> bool:
    """Whether they hold for this call. If so, they become conditions of every later one."""
    if not guards or not (sizes := _sizes(graph)):
        return not guards
    holds = sizes[0].node.shape_env.evaluate_guards_expression
    return bool(holds(guards, [each.node.hint for each in sizes]) and holds(guards, sizes))


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    hidden: Callable[..., Any] = torch.compiler.disable(function)  # type: ignore[no-untyped-call]
    return hidden


def real_tensors() -> Any:
    """A context in which tensors that we make have data, though a graph is being traced."""
    from torch.utils._python_dispatch import _disable_current_modes

    return _disable_current_modes()


def boxed(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(inputs: list[Any]) -> Any:
        return function(*inputs)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call
