"""Updates of inputs and buffers, such as a key-value cache.

AOTAutograd makes a whole new tensor by scatters, and copies it over the old one. Here, only what
changes is written, and a reader of one layer's part does not wait for a copy of all layers.
"""

from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from tiledialect.pytorch import private
from tiledialect.pytorch.nodes import base_of, root_of, sees_strides

_aten = torch.ops.aten
_VIEWS: dict[object, Any] = {
    _aten.slice_scatter.default: _aten.slice.Tensor,
    _aten.select_scatter.default: _aten.select.int,
}
_IN_PLACE: dict[object, Any] = {
    _aten.index_put.default: _aten.index_put_.default,
    _aten.index_copy.default: _aten.index_copy_.default,
}


class _View(NamedTuple):
    op: Any
    dim: int
    place: tuple[Any, ...]

    @staticmethod
    def of(node: Node) -> "_View":
        """Returns the view that a node reads, or that a scatter writes."""
        (base, *others), _ = private.all_arguments(node)
        dim, *place = others[node.target in _VIEWS :]
        return _View(_VIEWS.get(node.target, node.target), dim % base.meta["val"].dim(), (*place,))

    def is_apart_from(self, other: "_View") -> bool:
        indices = (*self.place, *other.place)
        return (
            self[:2] == other[:2] == (_aten.select.int, self.dim)
            and all(isinstance(each, int) and each >= 0 for each in indices)
            and self.place != other.place
        )


_Path = tuple[_View, ...]


class _Write(NamedTuple):
    path: _Path
    op: Any
    arguments: tuple[Any, ...]


def _argument(node: Node, position: int) -> Node:
    found = node.args[position]
    assert isinstance(found, Node)
    return found


def _resolved(node: Node, path: _Path = ()) -> tuple[Node, _Path]:
    """The same elements, as views of the earliest tensor that is known to hold them."""
    while True:
        if node.target in _VIEWS.values():
            node, path = _argument(node, 0), (_View.of(node), *path)
        elif not path or node.target not in _VIEWS:
            return node, path
        elif _View.of(node) == path[0]:
            node, path = _argument(node, 1), path[1:]
        elif _View.of(node).is_apart_from(path[0]):
            node = _argument(node, 0)
        else:
            return node, path


def _writes(old: tuple[Node, _Path], new: Node, path: _Path) -> list[_Write]:
    """What turns the part of an input at `path` from the old elements into the new ones."""
    found: list[_Write] = []
    while _resolved(new) != old:
        if new.target in _VIEWS:
            view = _View.of(new)
            before = _resolved(_argument(new, 0), (view,))
            found[:0] = _writes(before, _argument(new, 1), (*path, view))
        elif new.target in _IN_PLACE:
            found.insert(0, _Write(path, _IN_PLACE[new.target], new.args[1:]))
        else:
            return [_Write(path, _aten.copy_.default, (new,)), *found]
        new = _argument(new, 0)
    return found


def _is_only_read(node: Node) -> bool:
    """Whether nobody can tell which memory it lies in."""
    views = [node]
    for view in views:
        views += filter(base_of, view.users)
    users = [user for view in views for user in view.users]
    return not any(user.op == "output" or user.target is _aten.copy_.default for user in users)


def _is_laid_out_alike(one: Node, other: Node) -> bool:
    a, b = one.meta["val"], other.meta["val"]
    strides = zip(a.stride(), b.stride(), strict=True)
    return a.dtype == b.dtype and all(private.surely(m == n) for m, n in strides)


def _read_past_scatters(view: Node) -> None:
    while (base := _argument(view, 0)).target in _VIEWS:
        if _View.of(base) == _View.of(view) and _is_laid_out_alike(view, _argument(base, 1)):
            view.replace_all_uses_with(_argument(base, 1))
            return
        is_apart = _View.of(base).is_apart_from(_View.of(view))
        if not is_apart or not _is_laid_out_alike(base, _argument(base, 0)):
            return
        view.update_arg(0, base.args[0])


def update_in_place(graph: Graph) -> None:
    if not (copies := graph.find_nodes(op="call_function", target=_aten.copy_.default)):
        return
    changed = {each.args[0] for each in copies}
    if not any(map(sees_strides, graph.nodes)):
        for node in graph.nodes:
            if node.target in _VIEWS.values() and _is_only_read(node):
                _read_past_scatters(node)
    for copy in (each for each in copies if not each.users):
        target = _argument(copy, 0)
        writes = _writes((target, ()), _argument(copy, 1), ())
        given = private.leaves([each.arguments for each in writes])
        # By the time that it is read, such a tensor may have been written.
        if any(root_of(each) in changed for each in given if isinstance(each, Node)):
            continue
        with graph.inserting_before(copy):
            for path, op, arguments in writes:
                part = target
                for view in path:
                    part = graph.call_function(view.op, (part, view.dim, *view.place))
                    part.meta["is_update"] = True
                graph.call_function(op, (part, *arguments)).meta["is_update"] = True
        graph.erase_node(copy)
    graph.eliminate_dead_code()
