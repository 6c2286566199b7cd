"""The heap that a schedule of a block takes once MLIR has compiled it, results included.

The peak of a schedule leaves results out. But a loop needs its result from its first iteration,
while ops on whole tensors may free everything else before they make theirs. And MLIR computes an
elementwise op in the buffer of an operand that is dead afterwards.
"""

from collections.abc import Sequence

from tiledialect.schedule.bodies import tail_bytes
from tiledialect.schedule.graph import Graph
from tiledialect.schedule.lengths import count
from tiledialect.schedule.schedule import Loop, Member, Outside, Tensor


def _size(graph: Graph, tensor: Tensor) -> int:
    """A view of a tensor from outside the block takes nothing."""
    node = graph.nodes[tensor[0]]
    if node.stage.is_alias and node.sources[0] is not Outside.RECOMPUTED:
        return 0
    shape = node.shapes[len(node.sources) + tensor[1]]
    return count(shape) * node.stage.results[tensor[1]].element_bytes


def _overwritable(graph: Graph, tensor: Tensor) -> list[Tensor]:
    """Returns the memory that its node updates, or reads just where it writes."""
    node = graph.nodes[tensor[0]]
    stage, sources = node.stage, list[Tensor | Outside | None]([graph.destination(tensor)])
    if stage.role == "compute" and "reducing" not in stage.kinds:
        sources += [
            source
            for operand, source in zip(stage.operands, node.sources, strict=True)
            if tuple(read and read.loop for read in operand.axes) == stage.results[tensor[1]].loops
        ]
    return [graph.root[source] for source in sources if isinstance(source, tuple)]


def heap_bytes(graph: Graph, items: Sequence[int | Loop]) -> int:
    """Returns the most bytes that are allocated at once."""
    most, needed = 0, {graph.root[tensor] for tensor in graph.outputs}
    alive = sum([_size(graph, tensor) for tensor in needed])
    for item in reversed(items):
        members = item.members if isinstance(item, Loop) else [Member(item, ())]
        inside = {member.node for member in members}
        made = {t for m in members if not m.is_copy for t in graph.results[m.node]} & needed
        read = {graph.root[t] for node in inside for t in graph.inputs[node] if t[0] not in inside}
        dying = {tensor: _size(graph, tensor) for tensor in read - needed}
        alive += sum(dying.values())
        held, spare = alive, dict(dying)
        for tensor in made:
            sources = _overwritable(graph, tensor)
            # In a loop, the dead tensor may reach the node through other elementwise ones.
            for source in list(spare) if sources and isinstance(item, Loop) else sources:
                if spare.get(source) == _size(graph, tensor):
                    held -= spare.pop(source)
                    break
        if isinstance(item, Loop):
            held += item.body.cost.peak + sum([tail_bytes(graph.nodes[m.node], m) for m in members])
        most = max(most, held)
        alive -= sum([_size(graph, tensor) for tensor in made])
        needed -= made
        needed.update(dying)
    return most
