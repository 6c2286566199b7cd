"""Finds a loop again in an equal layer, so that a stack of layers is solved once."""

from tiledialect.schedule.demand import Frontier
from tiledialect.schedule.graph import Graph
from tiledialect.schedule.schedule import Member

_WINDOW = 48


def likeness(graph: Graph, frontier: Frontier) -> object:
    """The same for two frontiers that probably stand at the same place of equal layers."""
    window = graph.nodes[max(frontier.end - _WINDOW, 0) : frontier.end]
    placed = sorted(
        [frontier.end - node for node in frontier.placed if frontier.end - node < _WINDOW]
    )
    return *[(node.stage, node.sizes) for node in window], *placed, graph.live(frontier.needed)


def moved(
    graph: Graph, members: tuple[Member, ...], shift: int, frontier: Frontier
) -> tuple[Member, ...] | None:
    """The members of a loop with the same body, which ends `shift` nodes away, at the frontier."""
    twins: dict[int, int] = {}
    found: dict[int, Member] = {}
    for member in reversed(members):
        position = twins.setdefault(member.node, member.node + shift)
        if position < 0 or frontier.has(position) or position >= min(found, default=frontier.end):
            return None
        old, new = graph.nodes[member.node], graph.nodes[position]
        if old._replace(sources=new.sources, follows=new.follows) != new:
            return None
        for theirs, own in zip(old.sources, new.sources, strict=True):
            if isinstance(theirs, tuple) and isinstance(own, tuple):
                if (twins.setdefault(theirs[0], own[0]), theirs[1]) != own:
                    return None
            elif theirs != own:
                return None
            if graph.is_slow(theirs) != graph.is_slow(own):
                return None
        needed = tuple(sorted(index for _, index in graph.results[position] & frontier.needed))
        has_earlier_user = any(
            not frontier.has(user) and (user not in found or found[user].is_copy)
            for user in graph.users[position]
        )
        if member.is_copy:
            is_alike = has_earlier_user or bool(needed)
        else:
            is_alike = not has_earlier_user and needed == member.outputs
        if not is_alike:
            return None
        found[position] = member._replace(node=position)
    return tuple(reversed(found.values())) if len(set(twins.values())) == len(twins) else None
