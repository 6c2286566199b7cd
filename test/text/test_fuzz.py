"""Mutates our own examples. Whatever comes in, only located errors come out."""

import json
import os
import re
from random import Random

import pytest

from support.checks import CONTEXT, keeps_meaning, load
from support.tools import EXAMPLES, ROOT
from tiledialect.checker import compare
from tiledialect.diagnostics import TileError
from tiledialect.passes import PASSES
from tiledialect.passes.manager import parse_passes, run_passes
from tiledialect.text import to_text
from tiledialect.tools.pypto.graph import import_pypto

ROUNDS = int(os.environ.get("TILE_FUZZ_ROUNDS", "600"))
WORDS = ["", "0", "1", "-1", "3", "9" * 25, "n", "?", "*", "[", "]", "(", ")", "{", "}", "<", ">", ",", '"', "\\", "=", "-", "%0", "valid", "true", "min", "mod", "1.5", "i1", "f32", "é", "²", "\0", "\n", "#tile.dims<[n]>", "tensor<*xf32>", "tensor<?xf32>", "tensor<f32>"]  # fmt: skip
SAMPLES = [
    re.sub("//.*", "", chunk)
    for path in sorted(
        [*EXAMPLES.glob("[hu]*.mlir"), *(ROOT / "test" / "filecheck").rglob("*.mlir")]
    )
    for chunk in re.split(r"(?m)^(?=func\.func)", path.read_text())
    if chunk.startswith("func.func") and path.name != "invalid.mlir"
]


def mutated(text, random):
    tokens = re.findall(r"\d+|[A-Za-z_]+|\s+|.", text)
    for _ in range(random.choice([1, 1, 2])):
        i, dice = random.randrange(len(tokens)), random.random()
        if dice < 0.5 and (numbers := [j for j, token in enumerate(tokens) if token.isdigit()]):
            i = random.choice(numbers)
            # Everywhere, so that the types still agree and the passes get to see it.
            new = random.choice(["0", "1", "2", "3", "?"])
            tokens = [new if token == tokens[i] else token for token in tokens]
        elif dice < 0.95:
            tokens[i] = random.choice(random.choice([WORDS, tokens]))
        else:
            tokens = tokens[: i + 1]
    return "".join(tokens)


def outcome_of(text, passes):
    try:
        module = load(text)
    except TileError as error:
        assert error.diagnostic.location.line > 0
        return "refused"
    # A second parse would not tell apart the constants whose data is left out.
    original = module.clone()
    try:
        run_passes(module, passes, context=CONTEXT)
    except TileError as error:
        assert error.diagnostic.location.line > 0
        assert passes in (
            "infer-shapes",
            "tile-pipeline",
            "expand-function",
            "choose-tiles{budget=64}",
            "form-regions{budget=64}",
            "check-target{target=ascend-910b}",
            "print-timeline{target=ascend-910b}",
            "convert-tile-to-tensor",
        ) and "after pass" not in str(error)
        return "failed"
    load(to_text(module))
    if passes == "convert-tile-to-tensor":
        return "lowered"
    try:
        outcome = compare(original, module)
    except TileError:
        return "not compared"
    assert keeps_meaning(outcome) or str(outcome).endswith(" an element"), outcome
    return "passed"


def test_ops_and_expressions(capsys):
    outcomes, random = [], Random(0)
    for _ in range(ROUNDS):
        text = random.choice(SAMPLES)
        text = mutated(to_text(load(text), generic=True) if "@moves" in text else text, random)
        passes = random.choice([*PASSES, "canonicalize", "split-reshape{mode=exact}"])
        passes += "{budget=64}" * (passes in ("choose-tiles", "form-regions"))
        passes += "{target=ascend-910b}" * (passes in ("check-target", "print-timeline"))
        try:
            outcomes.append(outcome_of(text, passes))
        except Exception as error:
            error.add_note(f"{passes} on\n{text}")
            raise
    assert outcomes.count("refused") > ROUNDS / 4 and outcomes.count("passed") > ROUNDS / 20
    assert outcomes.count("not compared") < outcomes.count("passed") / 4


def test_an_unclosed_string_does_not_hang():
    with pytest.raises(TileError, match="closing string"):
        load('"' + "a" * 200)


def test_pass_options():
    refused, random = 0, Random(0)
    for _ in range(ROUNDS):
        text = mutated(
            'split-reshape{mode="exact" max-pieces=4 partial=false},expand-function{tile=2,4}',
            random,
        )
        try:
            parse_passes(text)
        except ValueError as error:
            assert str(error)
            refused += 1
    assert 0 < refused < ROUNDS


def slots(node):
    for key in (
        node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    ):
        yield node, key
        yield from slots(node[key])


def test_pypto_dumps():
    refused, random = 0, Random(0)
    for _ in range(ROUNDS):
        dump = json.loads((EXAMPLES / "pypto-graph.json").read_text())
        node, key = random.choice(list(slots(dump)))
        if random.random() < 0.2:
            del node[key]
        else:
            node[key] = random.choice(
                [
                    None,
                    -1,
                    0,
                    2,
                    17,
                    2**70,
                    0.5,
                    float("nan"),
                    True,
                    "",
                    'a"\n\ud800é',
                    [],
                    [[]],
                    {},
                    {"": 1},
                ]
            )
        try:
            module = import_pypto(dump, "graph.json")
        except TileError as error:
            assert str(error).startswith("graph.json: error: ")
            refused += 1
        else:
            load(to_text(module, locations=True))
    assert 0 < refused < ROUNDS
