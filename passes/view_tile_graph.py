"""`--view-tile-graph`: writes pieces, views and their dependencies to stderr, for Graphviz."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from tiledialect.analysis.nests import loops_around
from tiledialect.analysis.stats import Group, dependency_groups
from tiledialect.diagnostics import counted, warn
from tiledialect.passes.kinds import Report
from tiledialect.shapes import describe
from tiledialect.tensors import shape_of

_TRUE = 'color="#1a7f37", penwidth=1.5'
_FALSE = 'color="#cf222e", style=dashed'
_UNKNOWN = 'color="#8c959f", style=dotted'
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


def _collapsed(name: str, groups: Sequence[Group]) -> Iterator[str]:
    rows = [(len(g.pieces), len(g.views), *g.pairs) for g in groups]
    pieces, views, true, false, unknown = map(sum, zip(*rows, strict=True))
    yield f"{name}_p [{_label(counted(pieces, 'piece'))}, {_PIECE}];"
    yield f"{name}_v [{_label(counted(views, 'view'))}, {_VIEW}];"
    kinds = (true, "true", _TRUE), (false, "false", _FALSE), (unknown, "unknown", _UNKNOWN)
    for count, kind, style in kinds:
        if count:
            yield f"{name}_p -> {name}_v [{_label(f' {count} {kind}')}, {style}];"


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


def tile_graph(groups: Sequence[Group], max_edges: int) -> str:
    lines = [
        "digraph tiles {",
        '  graph [fontname="Helvetica", fontsize=11, ranksep=0.8];',
        '  node [fontname="Helvetica", fontsize=10, shape=box, style="filled,rounded"];',
        '  edge [fontname="Helvetica", fontsize=10, arrowsize=0.6];',
    ]
    for position, cluster in enumerate(_clusters(groups)):
        name, group, stats = f"g{position}", cluster[0], cluster[0].stats
        size = max(sum(group.pairs), len(group.views))
        more = [f"and {counted(len(cluster) - 1, 'other group')}"] if cluster[1:] else []
        body = _collapsed(name, cluster) if more or size > max_edges else _in_full(name, group)
        lines += [
            f"  subgraph cluster_{position} {{",
            f'    {_label(str(stats.location), _shapes(group), *more)}; color="#8c959f";',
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
        groups = dependency_groups(op)
        looped = [move for group in groups for move in group.moves if loops_around(move)]
        for move in looped[:1]:
            warn(
                move,
                "the graph shows an op in a loop once; --print-tile-stats counts its iterations",
            )
        print(tile_graph(groups, self.max_edges), file=sys.stderr)
