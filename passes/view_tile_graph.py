"""`--view-tile-graph`: writes pieces, views and their dependencies to stderr, for Graphviz."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import OpResult, SSAValue

from tiledialect.analysis.nests import loops_around
from tiledialect.analysis.stats import Group, TileStats, dependency_groups, nest_stats, total
from tiledialect.diagnostics import counted, warn
from tiledialect.passes.kinds import Report
from tiledialect.shapes import describe
from tiledialect.tensors import shape_of

_TRUE = 'color="#1a7f37", penwidth=1.5'
_FALSE = 'color="#cf222e", style=dashed'
_UNKNOWN = 'color="#8c959f", style=dotted'
_KINDS = {"true": _TRUE, "false": _FALSE, "unknown": _UNKNOWN}
_PIECE = 'fillcolor="#ddf4ff"'
_VIEW = 'fillcolor="#fff8c5"'
_MAX_CLUSTERS = 32
# Graphviz reads escapes and HTML entities even inside quotes.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": " ", "\r": " ", "\0": " "})


def _label(*lines: str) -> str:
    return 'label="' + "\\n".join(line.translate(_ESCAPES) for line in lines) + '"'


def _tile_label(value: SSAValue, fallback: str) -> str:
    return _label(f"%{value.name_hint}" if value.name_hint else fallback, describe(shape_of(value)))


def _shapes(group: Group) -> str:
    if not group.reshapes:
        return f"views of {describe(shape_of(group.barrier.operands[0]))}"
    reshape, *others = group.reshapes
    shapes = f"{describe(shape_of(reshape.source))} -> {describe(shape_of(reshape.result))}"
    return shapes + (f" and {len(others)} more" if others else "")


def _in_full(name: str, group: Group) -> Iterator[str]:
    for i, piece in enumerate(group.pieces):
        yield f"{name}_p{i} [{_tile_label(piece, f'piece {i}')}, {_PIECE}];"
    for j, view in enumerate(group.views):
        yield f"{name}_v{j} [{_tile_label(view.value, f'view {j}')}, {_VIEW}];"
        for i, piece in enumerate(group.pieces):
            if piece in view.waits_for:
                style = _TRUE if piece in view.may_read else _FALSE
                style = _UNKNOWN if piece in view.unproven else style
                yield f"{name}_p{i} -> {name}_v{j} [{style}];"


def _collapsed(name: str, counts: Sequence[int | None]) -> Iterator[str]:
    """`counts` are those of pieces, views, and true, false and unknown dependencies."""
    pieces, views, *pairs = counts
    for node, count, noun, style in (("p", pieces, "piece", _PIECE), ("v", views, "view", _VIEW)):
        text = f"{noun}s" if count is None else counted(count, noun)
        yield f"{name}_{node} [{_label(text)}, {style}];"
    for count, (kind, style) in zip(pairs, _KINDS.items(), strict=True):
        if count != 0:
            text = f" {kind}" if count is None else f" {count} {kind}"
            yield f"{name}_p -> {name}_v [{_label(text)}, {style}];"


def _of_groups(name: str, cluster: Sequence[Group], max_edges: int) -> tuple[str, Iterator[str]]:
    """The title and the body of a cluster."""
    group = cluster[0]
    more = [f"and {counted(len(cluster) - 1, 'other group')}"] if cluster[1:] else []
    title = _label(str(group.stats.location), _shapes(group), *more)
    if not more and max(sum(group.pairs), len(group.views)) <= max_edges:
        return title, _in_full(name, group)
    rows = [(len(g.pieces), len(g.views), *g.pairs) for g in cluster]
    return title, _collapsed(name, list(map(sum, zip(*rows, strict=True))))


def _of_nests(
    name: str, cluster: Sequence[tuple[OpResult, TileStats]]
) -> tuple[str, Iterator[str]]:
    (result, first), rows = cluster[0], [row[1:5] for _, row in cluster]
    more = [f"and {counted(len(cluster) - 1, 'other tensor')}"] if cluster[1:] else []
    title = _label(str(first.location), f"loops that write {describe(shape_of(result))}", *more)
    pieces, views, true, false = map(total, zip(*rows, strict=True))
    pairs = (0, 0, None) if true is None else (true, false, 0)
    return title, _collapsed(name, (pieces, views, *pairs))


def _clusters(groups: Sequence[Group]) -> list[list[Group]]:
    """One for each group. Where they are many, groups with the same shapes share one."""
    if len(groups) <= _MAX_CLUSTERS:
        return [[group] for group in groups]
    alike: dict[str, list[Group]] = {}
    for group in groups:
        alike.setdefault(_shapes(group), []).append(group)
    clusters = sorted(alike.values(), key=lambda c: -sum(sum(g.pairs[1:]) for g in c))
    rest = [group for cluster in clusters[_MAX_CLUSTERS:] for group in cluster]
    return clusters[:_MAX_CLUSTERS] + ([rest] if rest else [])


def tile_graph(groups: Sequence[Group], nests: Mapping[OpResult, TileStats], max_edges: int) -> str:
    drawn = [_of_groups(f"g{i}", each, max_edges) for i, each in enumerate(_clusters(groups))]
    worst = sorted(nests.items(), key=lambda each: -(each[1].false_dependencies or 0))
    clusters = filter(None, [*[[each] for each in worst[:_MAX_CLUSTERS]], worst[_MAX_CLUSTERS:]])
    drawn += [_of_nests(f"n{i}", each) for i, each in enumerate(clusters)]
    lines = [
        "digraph tiles {",
        '  graph [fontname="Helvetica", fontsize=11, ranksep=0.8];',
        '  node [fontname="Helvetica", fontsize=10, shape=box, style="filled,rounded"];',
        '  edge [fontname="Helvetica", fontsize=10, arrowsize=0.6];',
    ]
    for position, (title, body) in enumerate(drawn):
        lines += [
            f"  subgraph cluster_{position} {{",
            f'    {title}; color="#8c959f";',
            *[f"    {line}" for line in body],
            "  }",
        ]
    return "\n".join([*lines, "}"])


@dataclass(frozen=True)
class ViewTileGraphPass(Report):
    name = "view-tile-graph"

    max_edges: int = 128
    """A cluster with more edges is drawn as two nodes."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        groups = [group for group in dependency_groups(op) if not group.reads_only_nests]
        looped = [move for group in groups for move in group.moves if loops_around(move)]
        for move in looped[:1]:
            warn(
                move,
                "the graph shows an op in a loop once; --print-tile-stats counts its iterations",
            )
        print(tile_graph(groups, nest_stats(op), self.max_edges), file=sys.stderr)
