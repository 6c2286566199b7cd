import gzip
import json
import math
import re
from itertools import product

import numpy as np
import pytest

from support.checks import EXACT, check_pass, false_dependencies, load
from support.tools import EXAMPLES, succeeds, tool
from tiledialect.diagnostics import TileError, collect
from tiledialect.interpreter import run
from tiledialect.symbolic.expr import evaluate
from tiledialect.text import to_text
from tiledialect.tools.pypto.expressions import Expressions
from tiledialect.tools.pypto.graph import import_pypto

DUMP = (EXAMPLES / "pypto-graph.json").read_text()


def imported(edit=lambda function: None):
    dump = json.loads(DUMP)
    edit(dump["functions"][0])
    return to_text(import_pypto(dump, "graph.json"), locations=True)


def test_a_dump_imports_and_splits():
    text = imported()
    assert (
        "valid [min(GetInputShapeDim.ARG_x.0, 4), 8] : tensor<?x16xf32> -> tensor<4x8xf32, #tile.mem<ub>>"
        in text
    )
    assert "SCALAR = {data_type = 7 : i64, value = 5.000000e-01 : f64}" in text
    assert (false_dependencies(load(text)), false_dependencies(check_pass(text, EXACT)[0])) == (
        2,
        0,
    )


def test_remarks_point_into_the_kernel(tmp_path):
    (tmp_path / "g.json.gz").write_bytes(gzip.compress(DUMP.replace("kernel.py", "核.py").encode()))
    text = succeeds("tile-translate", "--import-pypto", tmp_path / "g.json.gz").stdout
    assert (
        succeeds("tile-opt", "--split-reshape", "--remarks", stdin=text).stderr
        == "核.py:12:1: remark: split 2 of 2 views\n"
    )


def test_newer_opcode_names():
    dump = json.loads(DUMP.replace("VIEW", "SLICE").replace("ASSEMBLE", "CONTRACT"))
    assert to_text(import_pypto(dump, "graph.json"), locations=True) == imported()


def test_offsets_count_from_the_raw_tensor_and_expressions_win():
    def edit(function):
        function["tensors"][6]["offset"] = [0, 6, 0]
        function["operations"][7]["attr"] = [23, 3, 0, 6, 0, 0, 0]
        function["operations"][8]["attr"] = [
            15,
            3,
            0,
            0,
            0,
            3,
            [0, 0],
            [2, 3, 1, "i", 0, 6],
            [0, 0],
            0,
        ]

    text = imported(edit)
    assert "at [0, 0, 0] valid" in text and "at [0, i, 0] valid" in text


@pytest.mark.parametrize(
    ("code", "value"), list(enumerate([10, 4, 21, 2, 1, 0, 1, 0, 0, 1, 1, 3, 7], 3))
)
def test_expression_opcodes(code, value):
    assert evaluate(Expressions().offset([2, code, 1, "a", 1, "b"]), {"a": 7, "b": 3}) == value


def test_distinct_calls_are_distinct_symbols():
    read = Expressions().offset
    first, second, again = (read([2, 16, 2, 1, "f", 2, code, 1, "a", 0, 1]) for code in (3, 4, 3))
    assert first == again != second


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda f: f["operations"][0].pop("attr"), "operation 0 has no field 'attr'"),
        (
            lambda f: f["operations"].pop(0),
            "operation 0: tensor 2 is read before anything writes it",
        ),
        (lambda f: f["rawtensors"][0].update(datatype=99), "tensor 0: data type 99 is not known"),
        (
            lambda f: f["tensors"][6].update(shape=[4, 2, 9]),
            r"number of elements \(from kernel.py:12:1\)",
        ),
    ],
)
def test_malformed_graphs(edit, message):
    with pytest.raises(TileError, match=f"graph.json: error: .*{message}"):
        imported(edit)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("g.json", b"", "the file is empty"),
        ("g.json", DUMP[:500].encode(), "the JSON is cut off"),
        ("g.json", b"<html>", "the file is not JSON"),
        ("g.json", b'{"nodes": []}', "this is no PyPTO dump"),
        ("g.json", b'{"version": "3.0", "functions": []}', "only '2.0' is known"),
        ("g.json", b"[" * 100_000, "limit of nesting"),
        ("g.json", gzip.compress(b"{}", mtime=0), "end its name in .gz"),
        ("g.json.gz", gzip.compress(DUMP.encode(), mtime=0)[:-20], "the file is cut off"),
        ("g.json.gz", b"{}", "not valid gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_no_dump(name, data, message, tmp_path):
    (tmp_path / name).write_bytes(data)
    done = tool("tile-translate", "--import-pypto", name, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith(name) and message in done.stderr


def small(operations, shapes, outputs, datatype=7, raw=None, fields=()):
    """Tensor 0 is the argument. An operation is (opcode, inputs, output, attr, op_attr)."""
    function = {
        "func_magicname": "f",
        "incasts": [[0, []]],
        "outcasts": [[magic, []] for magic in outputs],
        "operations": [
            {"opcode": code, "ioperands": inputs, "ooperands": [out], "attr": attr, "op_attr": more}
            for code, inputs, out, attr, more in operations
        ],
        "tensors": [{"magic": i, "shape": s, "rawtensor": 0} for i, s in enumerate(shapes)],
        "rawtensors": [{"rawmagic": 0, "datatype": datatype, **(raw or {})}],
    }
    for operation, more in zip(function["operations"], fields, strict=False):
        operation |= more
    with collect() as notes:
        module = import_pypto({"version": "2.0", "functions": [function]})
    return module, "\n".join(note.message for note in notes)


def at(*offsets, valid=()):
    return [23, len(offsets), *offsets, 0, len(valid), *[[0, n] for n in valid]]


def test_a_transposing_view_reads_on_the_sources_axes():
    transposes = {"op_attr_l1_to_l0_transpose": True}
    module, _ = small([("VIEW", [0], 1, at(4, 0, valid=(2, 3)), transposes)], [[8, 2], [2, 4]], [1])
    numbers = np.arange(16, dtype=np.float32).reshape(8, 2)
    (result,) = run(module, [numbers])
    assert result.valid == (2, 3) and (result.data[:, :3] == numbers[4:7].T).all()


@pytest.mark.parametrize("more", [{"op_attr_new": 1}, {"op_attr_copy_in_l1_padding_mode": 2}])
@pytest.mark.parametrize("opcode", ["VIEW", "ASSEMBLE", "RESHAPE"])
def test_an_attribute_that_we_do_not_model_makes_a_move_opaque(opcode, more):
    module, warnings = small([(opcode, [0], 1, at(0), more)], [[4], [4]], [1])
    assert f'tile.opaque "{opcode}"' in to_text(module) and "may change what it moves" in warnings


def test_an_assemble_in_ssa_form_updates_the_tensor_behind_its_second_operand():
    operations = [
        ("VIEW", [0], 1, at(0), {}),
        ("VIEW", [0], 2, at(2), {}),
        ("ASSEMBLE_SSA", [1, 2], 3, at(2), {}),
    ]
    module, _ = small(operations, [[6], [2], [2], [6]], [3])
    assert run(module, [np.arange(6, dtype=np.float32)])[0].data.tolist() == [0, 1, 0, 1, 4, 5]


def test_every_data_type_imports():
    found = [small([], [[2]], [0], code) for code in range(24)]
    assert "f8E8M0FNU" in to_text(found[19][0])
    assert not any(warnings for _, warnings in found)


@pytest.mark.parametrize(
    ("raw", "elements"),
    [({}, ["f8E4M3FN", "f8E5M2"]), ({"ori_rawshape": [2]}, ["f8E5M2", "f8E4M3FN"])],
    ids=["9.1", "0.2.0"],
)
def test_fp8_is_read_as_the_dumps_version_means_it(raw, elements):
    for code, element in zip((17, 18), elements, strict=True):
        assert f"tensor<2x{element}>" in to_text(small([], [[2]], [0], code, raw)[0])


T, U = [1, "t"], [1, "u"]
READ = [2, 16, 2, 1, "RUNTIME_GetInputDataInt32Dim1", 1, "x"]


def view_at(offset, valid=None):
    return [23, 1, 0, 1, offset, *([1, valid] if valid else [0])]


def views(*attrs):
    operations = [("VIEW", [0], i, attr, {}) for i, attr in enumerate(attrs, 1)]
    module, _ = small(operations, [[64], *[[2]] * len(attrs)], range(1, len(attrs) + 1))
    return load(to_text(module))


def binding(module, values):
    """A value below 0 is bound through its second symbol."""
    parts = {name: max(n, 0) for name, n in values.items()}
    parts |= {f"{name}.neg": max(-n, 0) for name, n in values.items()}
    names = re.findall(r"[\w.]+", to_text(module))
    return {name: n for name, n in parts.items() if name in names}


@pytest.mark.parametrize(
    ("flat", "meaning"),
    [
        ([2, 18, 2, *T, 0, 0], lambda t, u: max(t, 0)),
        ([2, 15, *READ, 0, 0], lambda t, u: max(t, 0)),
        ([2, 15, 2, 3, *T, *U, 0, 0], lambda t, u: max(t + u, 0)),
        ([2, 15, 2, 5, *T, *U, 0, 0], lambda t, u: max(t * u, 0)),
        ([2, 15, 2, 3, *T, 0, 5, 0, 2], lambda t, u: max(t + 5, 2)),
        ([2, 14, 2, 4, 0, 9, *T, 0, 9], lambda t, u: min(9 - t, 9)),
        ([2, 10, *T, 0, 0], lambda t, u: int(t < 0)),
        ([2, 3, *T, 0, 7], lambda t, u: t + 7),
        ([2, 3, 2, 6, *T, 0, 2, 0, 9], lambda t, u: int(t / 2) + 9),
        ([2, 3, 2, 6, *T, *U, 0, 9], lambda t, u: int(t / u) + 9),
        ([2, 3, 2, 7, *T, *U, 0, 9], lambda t, u: math.fmod(t, u) + 9),
    ],
)
def test_an_offset_has_its_value_at_negative_values_too(flat, meaning):
    module = views(view_at(flat))
    for t, u in product((-7, -1, 0, 4), (-3, 2)):
        values = binding(module, {"t": t, "u": u, "GetInputDataInt32Dim1.x": t})
        (result,) = run(module, [np.arange(64, dtype=np.float32)], values)
        assert result.data[0] == meaning(t, u), (t, u)


def test_a_clamp_at_zero_stays():
    assert "at [max(t - t.neg, 0)]" in to_text(views(view_at([2, 18, 2, *T, 0, 0])))


def test_a_signed_value_is_the_same_wherever_it_stands():
    length = [2, 16, 4, 1, "RUNTIME_GetViewValidShapeDim", *T, 0, 0, 0, 2]
    module = views(view_at([2, 3, 2, 5, *T, *T, 0, 0]), view_at([0, 0], length))
    square, clamped = run(module, [np.arange(64, dtype=np.float32)], binding(module, {"t": -3}))
    assert (square.data[0], clamped.valid) == (9, (0,))


def test_a_value_that_cannot_be_negative_stays_one_symbol():
    size = [2, 16, 3, 1, "RUNTIME_GetInputShapeDim", 1, "x", 0, 0]
    block = [2, 5, *T, 0, 8]
    attrs = [[2, 15, *size, 0, 0], [2, 3, *block, 0, 7], [2, 3, *block, 0, 16]]
    text = to_text(views(*map(view_at, attrs)))
    assert re.findall(r"at \[(.*?)\]", text) == ["GetInputShapeDim.x.0", "t * 8 + 7", "t * 8 + 16"]


def ordered(*tokens):
    """An op for each (opcode, itokens, otokens). All read the argument, and nothing else."""
    operations = [(code, [0], i, at(0), {}) for i, (code, _, _) in enumerate(tokens, 1)]
    fields = [{"itokens": waits, "otokens": gives} for _, waits, gives in tokens]
    return small(operations, [[4]] * (len(tokens) + 1), [len(tokens)], fields=fields)


@pytest.mark.parametrize("opcode", ["EXP", "SLICE", "CONTRACT", "RESHAPE"])
def test_an_op_depends_on_each_op_that_gives_a_token_of_its(opcode):
    module, _ = ordered(
        (opcode, [], ["a"]), ("ABS", [], ["a", "b"]), ("NEG", [], ["c"]), (opcode, ["b", "a"], [])
    )
    module, _ = check_pass(to_text(module), "tile-pipeline")
    first, second, third, last = [op for op in module.walk() if op.name == "tile.opaque"]
    assert {value.owner for value in last.operands} & {first, second, third} == {first, second}


def test_a_move_whose_token_nobody_awaits_stays_a_move():
    module, warnings = ordered(("SLICE", ["outer"], ["a"]))
    assert "tile.view" in to_text(module) and not warnings


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        ([("EXP", ["a"], []), ("ABS", [], ["a"])], "operation 0: it waits for token 'a', which"),
        ([("EXP", "a", [])], "operation 0: its 'itokens' is no list of names"),
    ],
)
def test_malformed_tokens(tokens, message):
    with pytest.raises(TileError, match=message):
        ordered(*tokens)


def test_negative_constants_and_unary_operators():
    read = Expressions().offset
    assert read([0, 2**64 - 5]) == -5
    assert [evaluate(read([2, code, 1, "a"]), {"a": 3}) for code in range(3)] == [3, -3, 0]
