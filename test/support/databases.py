"""Runs the samples of PyTorch's own databases of ops and of modules through our back end."""

import logging
import random
import warnings
import zlib
from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial
from typing import NamedTuple
from unittest import mock

import pytest

from support.contract import excess, tree, widened
from support.pytorch import torch
from tiledialect.pytorch import dynamo, pipeline

pytest.importorskip("expecttest", reason="PyTorch's databases need it, and the test extra has it")
# Tracing logs a traceback for each of the errors that the databases list.
logging.getLogger("torch._subclasses.fake_tensor").setLevel(logging.CRITICAL)
DTYPES = torch.float32, torch.bfloat16, torch.float16, torch.int64
FORMS = "plain", "dynamic", "gradients", "strided"
# Their results are memory that nothing has written.
UNDEFINED = "empty", "new_empty", "resize"
PASSING = "compiled", "in PyTorch", "no graph", "as aot_eager"


class Case(NamedTuple):
    label: str
    function: Callable
    arguments: tuple
    """The positional ones and the named ones."""
    form: str


@cache
def entries():
    # The import would forbid all later tests to set PyTorch's global flags.
    with warnings.catch_warnings(), torch.backends.__allow_nonbracketed_mutation():
        warnings.simplefilter("ignore")
        from torch.testing._internal.common_methods_invocations import op_db
        from torch.testing._internal.common_modules import module_db
    return {each.full_name: each for each in op_db} | {each.name: each for each in module_db}


def _is_plain(each):
    return isinstance(each, torch.Tensor) and each.layout == torch.strided and not each.is_nested


def _strided(each):
    if not _is_plain(each) or not each.ndim or not each.is_contiguous():
        return each
    order = [*range(1, each.ndim), 0]
    return torch.stack([each.permute(order)] * 2, -1)[..., 1].movedim(-1, 0)


def _module(entry, sample, dtype, is_training):
    made = sample.constructor_input
    return entry.module_cls(*made.args, **made.kwargs).to(dtype).train(is_training)


def _samples(entry, dtype, form):
    """Each is a way to make the function, with its arguments."""
    has_gradients = form == "gradients" and dtype.is_floating_point
    if hasattr(entry, "module_cls"):
        if not dtype.is_floating_point:
            return []
        samples = entry.module_inputs_func(entry, "cpu", dtype, has_gradients, has_gradients)
        return [
            (partial(_module, entry, each, dtype, has_gradients), (given.args, given.kwargs))
            for each in samples
            if (given := each.forward_input)
        ]
    if dtype not in entry.supported_dtypes("cpu"):
        return []
    has_gradients = has_gradients and dtype in entry.supported_backward_dtypes("cpu")
    samples = entry.sample_inputs("cpu", dtype, has_gradients and entry.supports_autograd)
    return [(lambda: entry.op, ((each.input, *each.args), each.kwargs)) for each in samples]


def cases(name, dtype, count, seed=0):
    """So many of the entry's samples, in forms that take turns."""
    entry, found = entries()[name], []
    turn = zlib.crc32(f"{name} {seed}".encode()) + DTYPES.index(dtype)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = cache(partial(_samples, entry, dtype))
        torch.manual_seed(seed)
        order = list(range(len(samples("plain"))))
        random.Random(turn).shuffle(order)
        for step, index in enumerate(order[:count]):
            form = FORMS[(turn + step) % len(FORMS)]
            every = samples("gradients" if form == "gradients" else "plain")
            make, arguments = every[index % len(every)]
            arguments = tree.tree_map(_strided, arguments) if form == "strided" else arguments
            found.append(Case(f"{name}, {dtype}, sample {index}, {form}", make(), arguments, form))
    return found


def refused_cases(name):
    """Those that the database lists as errors."""
    entry = entries()[name]
    listed = entry.error_inputs("cpu") if getattr(entry, "error_inputs_func", None) else ()
    samples = [each.sample_input for each in listed]
    return [
        Case(f"{name}, error {i}", entry.op, ((each.input, *each.args), each.kwargs), "plain")
        for i, each in enumerate(samples)
    ]


def _with_other_numbers(arguments, turn):
    """Each float differs. So does an integer that is an operand, and not a size or an axis."""

    def changed(each):
        return each * (1 - 0.17 * turn) if type(each) is float else each

    positional, named = tree.tree_map(changed, arguments)
    if len(positional) == 2 and type(positional[1]) is int:
        positional = positional[0], positional[1] - turn
    return positional, named


def _outcome(function, arguments, call=lambda function, *given, **named: function(*given, **named)):
    """The results, the gradients and the arguments afterwards, or else the error."""
    try:
        positional, named = tree.tree_map_only(
            _is_plain,
            lambda each: deepcopy(each.detach()).requires_grad_(each.requires_grad),
            arguments,
        )
        torch.manual_seed(1)
        results = tree.tree_leaves(call(function, *positional, **named))
        given = list(filter(_is_plain, tree.tree_leaves((positional, named))))
        given += function.parameters() if isinstance(function, torch.nn.Module) else ()
        ends = [each for each in results if _is_plain(each) and each.requires_grad]
        starts = [each for each in given if each.requires_grad and each.is_leaf]
        if ends and starts:
            weights = [torch.randint(-4, 5, each.shape).to(each.dtype) / 4 for each in ends]
            results += torch.autograd.grad(ends, starts, weights, materialize_grads=True)
        return [*results, *given]
    except Exception as error:
        return error


def _difference(case, ours, eager, exact):
    """None if our outcome keeps to the contract."""
    if isinstance(eager, Exception):
        return None if isinstance(ours, Exception) else f"no error, where eager has {eager!r:.200}"
    if isinstance(ours, Exception):
        return f"error: {ours!r:.600}"
    if case.label.startswith(UNDEFINED):
        return None
    if len(ours) != len(eager):
        return "another number of results"
    for position, (one, other) in enumerate(zip(ours, eager, strict=True)):
        if one is other:
            continue
        try:
            torch.testing.assert_close(one, other, equal_nan=True)
        except AssertionError as error:
            reference = exact()
            is_judged = _is_plain(other) and other.is_floating_point() and type(reference) is list
            if not (
                is_judged
                and (one.dtype, one.shape) == (other.dtype, other.shape)
                and reference[position].shape == other.shape
                and excess(one, other, reference[position]) <= 1
                and not (one.isnan() & ~other.isnan()).any()
                and not (one.isfinite() & ~other.isfinite() & ~reference[position].isfinite()).any()
            ):
                return f"wrong value: result {position}: {' '.join(str(error).split()):.300}"
    return None


def _call(function, *positional, **named):
    return function(*positional, **named)


def _first_difference(case, backend, caught):
    """The second round starts as a new process would, and goes on with other numbers."""
    others = [_with_other_numbers(case.arguments, turn) for turn in (1, 2)]
    numbers = [
        [each for each in tree.tree_leaves(arguments) if type(each) in (int, float)]
        for arguments in (case.arguments, others[0])
    ]
    others = others if repr(numbers[0]) != repr(numbers[1]) else []
    for is_warm in (False, True):
        torch.compiler.reset()
        call = torch.compile(_call, backend=backend, dynamic=case.form == "dynamic" or None)
        own, theirs = deepcopy(case.function), deepcopy(case.function)
        for arguments in [case.arguments, *others * is_warm]:
            wide = deepcopy(theirs).double() if isinstance(theirs, torch.nn.Module) else theirs
            exact = cache(partial(_outcome, wide, widened(arguments)))
            start, eager = len(caught), _outcome(theirs, arguments)
            with mock.patch.object(pipeline, "machine_code", wraps=pipeline.machine_code) as made:
                ours = _outcome(own, arguments, call)
            # That a whole graph ran in PyTorch is a fault, unless the graph itself is faulty.
            for each in caught[start:] if not isinstance(eager, Exception) else ():
                if "failed inside" in str(each.message) or "all of a graph" in str(each.message):
                    return f"error: {each.message}"
            if difference := _difference(case, ours, eager, exact):
                return difference + ("" if arguments is case.arguments else " (other numbers)")
            if made.called and is_warm and arguments is case.arguments:
                return "error: it was compiled again, though the cache had it"
    return None


def verdict(case):
    """One of `PASSING`, or else the fault. Where `aot_eager` fails too, both are given."""
    with (
        warnings.catch_warnings(record=True) as caught,
        torch.set_grad_enabled(case.form == "gradients"),
        mock.patch.object(dynamo, "compiled_graph", wraps=dynamo.compiled_graph) as traced,
    ):
        warnings.simplefilter("always")
        if (fault := _first_difference(case, "tiledialect", caught)) is None:
            falls_back = any(str(each.message).startswith("tiledialect") for each in caught)
            return "in PyTorch" if falls_back else "compiled" if traced.called else "no graph"
        theirs = _first_difference(case, "aot_eager", caught) or ""
    # The two must be of one kind, and concern the same result.
    words = 2 if fault.startswith("wrong value") else 1
    is_shared = (
        fault.replace(",", ":").split(":")[:words] == theirs.replace(",", ":").split(":")[:words]
    )
    return f"as aot_eager: {fault}" if is_shared else fault


def passes(verdict):
    return verdict.startswith(PASSING)
