"""How the tools behave as processes."""

import os
import pty
import re
import resource
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from support.generator import tiled_program
from support.tools import EXAMPLES, refusal, succeeds, tool
from tiledialect import __version__

HEADS = (EXAMPLES / "heads.mlir").read_text()


@pytest.mark.parametrize("name", ["tile-opt", "tile-run", "tile-translate"])
def test_version_and_help(name):
    assert succeeds(name, "--version").stdout.startswith(f"{name} {__version__} (xDSL ")
    assert 5 < len(succeeds(name, "--help").stdout.splitlines()) < 80


def test_files_as_editors_save_them(tmp_path):
    saved = "\ufeff// é\n" + HEADS.replace(", ", " ,\t").replace(" : ", ":").replace(
        "\n", " // note\n"
    )
    (tmp_path / "in.txt").write_bytes(saved.replace("\n", "\r\n").encode())
    plain = succeeds("tile-opt", stdin=HEADS).stdout
    assert succeeds("tile-opt", tmp_path / "in.txt").stdout == plain != ""
    assert succeeds("tile-opt", stdin=HEADS.replace("\n", "\r")).stdout.count("tile.view") == 2
    (tmp_path / "in.txt").write_bytes(HEADS.encode("utf-16"))
    assert (
        refusal("tile-opt", "in.txt", cwd=tmp_path)
        == "in.txt:1:1: error: the file is not UTF-8 text\n"
    )


def test_errors_in_split_files_count_lines_from_the_top():
    done = tool("tile-opt", "--split-input-file", stdin=f"{HEADS}// -----\n\n  nonsense\n")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("<stdin>:16:3: error: op 'nonsense' is not registered")


def test_the_output_is_whole_or_untouched(tmp_path):
    (source := tmp_path / "in.mlir").write_text(HEADS)
    (output := tmp_path / "out.mlir").write_text("earlier")
    (tmp_path / "link.mlir").symlink_to(source)

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    assert tool("tile-opt", "-o", output, stdin="nonsense").returncode == 1
    assert "cannot write" in refusal("tile-opt", source, "-o", output, preexec_fn=small_disk)
    assert "would overwrite an input" in refusal("tile-opt", source, "-o", tmp_path / "link.mlir")
    assert (source.read_text(), output.read_text(), len(os.listdir(tmp_path))) == (
        HEADS,
        "earlier",
        3,
    )
    assert tool("tile-opt", source, "-o", output).returncode == 0
    assert "tile.reshape" in output.read_text()


def test_a_closed_pipe_is_silent():
    done = tool(
        "sh", "-c", "tile-opt | head -c 1", stdin=tiled_program([2000], [1], [2000, 1], [1, 1])
    )
    assert (done.stdout, done.stderr) == ("b", "")


def test_a_static_split_imports_neither_numpy_nor_sympy():
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    imports = succeeds(
        "tile-opt",
        "--split-reshape=mode=exact",
        "--remarks",
        EXAMPLES / "ragged.mlir",
        env=environment,
    ).stderr
    assert "tiledialect.ops" in imports
    assert "numpy" not in imports and "sympy" not in imports


def test_progress_shows_on_a_terminal():
    script = """
import threading
from tiledialect.tools import stages
stages._QUIET_SECONDS, drawn = 0, threading.Semaphore(0)
with stages.Stages()("parse", lambda: drawn.release() or 0.5):
    drawn.acquire()
"""
    reader, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", script], stderr=terminal, check=True, timeout=60)
    assert b"parse 50%" in os.read(reader, 1000)
    os.close(reader)
    os.close(terminal)


def view_at(offset):
    return f"func.func @f(%a: tensor<4xf32>) {{\n%0 = tile.view %a at [{offset}] : tensor<4xf32> -> tensor<1xf32>\nfunc.return }}"


def exp_of(shape):
    t = f"tensor<{shape}xf32>"
    return (
        f"func.func @f(%a: {t}) -> {t} {{\n%0 = tile.exp %a : ({t}) -> {t}\nfunc.return %0 : {t} }}"
    )


PAST_LIMITS = {
    "rank": (["tile-opt"], exp_of("x".join("1" * 33)), "limit of 32"),
    "axis": (["tile-opt"], exp_of("9" * 30), "limit of 2^63 - 1"),
    "parentheses": (["tile-opt"], view_at("(" * 5000 + "n" + ")" * 5000), "limit of 64 levels"),
    "operators": (["tile-opt"], view_at("n" + " floordiv m" * 500), "limit of 64 levels"),
    "terms": (
        ["tile-opt"],
        view_at(" + ".join(f"n{i}" for i in range(50000))),
        "limit of 2000 terms",
    ),
    "digits": (["tile-opt"], view_at("9" * 5000), "limit"),
    "regions": (["tile-opt"], "builtin.module {" * 1000 + "}" * 1000, "limit of 64 levels"),
    "attributes": (["tile-opt"], "builtin.module attributes {a = " + "[" * 5000, "limit"),
    "affine": (["tile-opt"], f"#map = affine_map<(i) -> ({'i + ' * 999}i)>", "limit of 256 terms"),
    "bits": (["tile-opt"], "%0 = arith.constant 1 : i99999999999", "limit of 65536 bits"),
    "expansion": (
        ["tile-opt", "--expand-function=tile=1"],
        exp_of(2**40),
        "limit of 2000000 new ops",
    ),
    "elements": (["tile-run", "-"], exp_of(2**40), "limit of 268435456 live elements"),
    "compare": (
        ["tile-opt", "--canonicalize", "--verify-equivalence"],
        """func.func @f(%a: T) -> T {
          %i = tile.opaque "INDEX"() : () -> index
          %r = tile.view %a at [%i] : T -> T
          %unused = tile.exp %r : (T) -> T
          func.return %r : T }""".replace("T", f"tensor<{2**40}xf32>"),
        "limit of 268435456",
    ),
    "recursion": (
        ["tile-run", "-"],
        "func.func @f() {\nfunc.call @f() : () -> ()\nfunc.return }",
        "limit of 96 levels",
    ),
}


@pytest.mark.parametrize("name", PAST_LIMITS)
def test_past_a_limit_comes_a_refusal_that_names_it(name):
    command, text, message = PAST_LIMITS[name]

    def little_memory_and_time():
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = tool(*command, stdin=text, preexec_fn=little_memory_and_time, env=environment)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("<stdin>:") and message in done.stderr


def test_an_op_that_ends_early_is_reported_on_its_own_line():
    text = HEADS.replace(" -> tensor<4x4x8xf32>\n", "\n  // a comment\n", 1)
    assert refusal("tile-opt", stdin=text).startswith("<stdin>:9:42: error: ")


def test_the_output_may_be_a_stream_but_no_folder(tmp_path):
    heads = EXAMPLES / "heads.mlir"
    (tmp_path / "log").write_text("first\n")
    succeeds("bash", "-c", f"tile-opt {heads} -o /dev/stdout >> log", cwd=tmp_path)
    assert (tmp_path / "log").read_text().startswith("first\nbuiltin.module")
    assert tool("tile-opt", heads, "-o", "new/", cwd=tmp_path).returncode == 1
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("name", ["e5m2", "e4m3fn"])
def test_floats_of_8_bits_come_in_and_only_results_go_out(name, tmp_path):
    kind = f"tensor<2xf8{name.upper()}>"
    np.save(tmp_path / "a.npy", np.array([1.5, -2], getattr(ml_dtypes, f"float8_{name}")))
    text = f"func.func @f(%a: {kind}) -> {kind} {{ return %a : {kind} }}"
    succeeds("tile-run", "-", "--input", "a.npy", "-o", "out.npz", stdin=text, cwd=tmp_path)
    assert {k: v.tolist() for k, v in np.load(tmp_path / "out.npz").items()} == {
        "result0": [1.5, -2]
    }


@pytest.mark.parametrize(
    "command", [["tile-opt"], ["tile-run"], ["tile-translate", "--import-pypto"]]
)
def test_bytecode_is_named_as_such(command, tmp_path):
    (path := tmp_path / "model.mlirbc").write_bytes(b"ML\xefR\x0dMLIR22\x00")
    assert refusal(*command, path).startswith(f"{path}:1:1: error: the file is MLIR bytecode; turn")


@pytest.mark.parametrize("name", ["loops", "nests", "causal-attention", "convolutions"])
def test_xdsl_opt_reads_what_tile_opt_prints(name):
    passes = ["--convert-tensor-to-tile", "--tile-pipeline=budget=64KiB,loops=true"]
    printed = succeeds("tile-opt", EXAMPLES / f"{name}.mlir", *passes).stdout
    through_xdsl = succeeds("xdsl-opt", "-f", "tile", stdin=printed).stdout
    ours, theirs = (
        succeeds("tile-opt", "--print-op-generic", stdin=text).stdout
        for text in (printed, through_xdsl)
    )
    assert sorted(re.findall(r"[\w.-]+", theirs)) == sorted(re.findall(r"[\w.-]+", ours))
