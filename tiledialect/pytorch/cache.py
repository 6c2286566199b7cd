"""Compiled graphs on disk. An entry holds machine code, so only its owner may write it."""

import hashlib
import os
import pickle
import stat
import sys
import tempfile
import warnings
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule, Node

import tiledialect
from tiledialect import passes
from tiledialect.pytorch import private
from tiledialect.pytorch.options import Options
from tiledialect.target.host import host_figures

_DIGEST_BYTES = hashlib.sha256().digest_size
_BUILT_IN = "torch", "_operator", "operator", "math", "builtins"


@cache
def _environment() -> str:
    """The sources count, not only the version, so that a checkout that changes is safe."""
    from tiledialect.backend.processor import Processor

    folders = dict.fromkeys(
        Path(package.__file__ or "").parent for package in (tiledialect, passes)
    )
    sources = [path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py"))]
    versions = [metadata.version(name) for name in ("torch", "llvmlite", "xdsl", "numpy", "sympy")]
    code = hashlib.sha256(b"".join(sources)).hexdigest()
    return repr((code, versions, sys.version, Processor.host(), host_figures()))


def _is_built_in(node: Node) -> bool:
    """Another library's op may mean something else in the next process."""
    if node.op != "call_function":
        return node.op != "call_module"
    if private.is_op(node.target) or private.is_torch_namespace(node.target):
        return str(node.target).startswith(("aten.", "prims."))
    module = getattr(node.target, "__module__", None) or ""
    return module.partition(".")[0] in _BUILT_IN and not private.is_operator_module(module)


def _described(example: Any) -> object:
    if not isinstance(example, torch.Tensor):
        is_number = isinstance(example, int | float | torch.SymInt | torch.SymFloat | torch.SymBool)
        return type(example), example if is_number else None
    sizes = example.shape, example.stride(), example.storage_offset()
    return example.dtype, example.device, example.requires_grad, example.is_neg(), sizes


def key_of(kind: str, graph: GraphModule, options: Options) -> str | None:
    """None for a graph that is not to be kept."""
    # Equal code may have been traced under other assumptions, which show in the shapes inside.
    nodes = graph.graph.nodes
    examples = private.leaves(list(map(private.example_of, nodes)))
    held: list[Any] = [
        getattr(graph, str(node.target), None) for node in nodes if node.op == "get_attr"
    ]
    if options.dump or not all(map(_is_built_in, nodes)):
        return None
    # Triton keeps the machine code of a GPU's kernels itself.
    if options.target or any(getattr(each, "is_cuda", False) for each in examples):
        return None
    if any(type(each) is not torch.Tensor or each.device.type != "cpu" for each in held):
        return None
    if any(getattr(each, "layout", torch.strided) != torch.strided for each in examples + held):
        return None
    with private.real_tensors():
        constants = [(_described(each), each.tolist()) for each in held]
    lines = [node.meta.get("stack_trace") for node in nodes]
    parts = kind, _environment(), options, private.global_state(), graph.code, lines, constants
    return hashlib.sha256(repr((parts, list(map(_described, examples)))).encode()).hexdigest()


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _folder() -> Path | None:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("TILEDIALECT_CACHE") or home / "tiledialect")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(folder.stat()):
            return folder
        problem = "others could write to it"
    except OSError as error:
        problem = error.strerror or str(error)
    warnings.warn(f"tiledialect keeps no cache in {folder}: {problem}", stacklevel=1)
    return None


def load(key: str | None) -> Any:
    """None unless there is a whole entry."""
    if key is None or (folder := _folder()) is None:
        return None
    try:
        with (folder / key).open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            digest, content = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    if digest != hashlib.sha256(key.encode() + content).digest():
        return None
    with private.real_tensors():
        return pickle.loads(content)


def store(key: str | None, entry: object) -> None:
    if key is None or (folder := _folder()) is None:
        return
    with private.real_tensors():
        content = pickle.dumps(entry)
    try:
        with tempfile.TemporaryDirectory(dir=folder) as aside:
            # Another process sees the old entry or the new one, and never a part.
            (written := Path(aside, key)).touch(0o600)
            written.write_bytes(hashlib.sha256(key.encode() + content).digest() + content)
            written.replace(folder / key)
    except OSError as error:
        warnings.warn(f"tiledialect cannot write to {folder}: {error.strerror}", stacklevel=1)
