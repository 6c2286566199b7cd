import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tiledialect.symbolic.algebra import Simplifier
from tiledialect.symbolic.expr import ExprError, bounds, evaluate
from tiledialect.symbolic.parser import parse_dim

MEANINGS = {
    "({} + {})": lambda a, b: a + b,
    "({} - {})": lambda a, b: a - b,
    "({} * {})": lambda a, b: a * b,
    "min({}, {})": min,
    "max({}, {})": max,
    "({} floordiv max({}, 1))": lambda a, b: a // max(b, 1),
    "({} ceildiv max({}, 1))": lambda a, b: -(-a // max(b, 1)),
    "({} mod max({}, 1))": lambda a, b: a % max(b, 1),
}


def combined(form, a, b):
    return form.format(a[0], b[0]), lambda binding: MEANINGS[form](a[1](binding), b[1](binding))


# Each is a text and what it means in plain Python.
expressions = st.recursive(
    st.integers(-9, 9).map(lambda k: (str(k), lambda _: k))
    | st.sampled_from("nm").map(lambda name: (name, lambda binding: binding[name])),
    lambda inner: st.builds(combined, st.sampled_from(sorted(MEANINGS)), inner, inner),
    max_leaves=10,
)
BINDINGS = [{"n": n, "m": m} for n in (0, 1, 2, 5, 12) for m in (0, 1, 3, 8)]


@given(expressions)
def test_the_normal_form_keeps_the_value_and_its_bounds_hold(expression):
    text, meaning = expression
    dim = parse_dim(text)
    for lo, hi in (bounds(dim), bounds(dim, {"n": (0, 12), "m": (0, 8)})):
        assert all(lo <= meaning(b) == evaluate(dim, b) <= hi for b in BINDINGS)


@given(expressions)
def test_printing_and_parsing_gives_the_same_form(expression):
    dim = parse_dim(expression[0])
    assert parse_dim(str(dim)) == dim


@given(expressions)
def test_simplifying_keeps_the_value_within_the_ranges(expression):
    text, meaning = expression
    assume(len(text) < 200)
    simpler = Simplifier({"n": (0, 12), "m": (0, 8)}, [])(parse_dim(text))
    assert all(evaluate(simpler, binding) == meaning(binding) for binding in BINDINGS)


@pytest.mark.parametrize(
    ("text", "normal"),
    [
        ("2 + 3 * 4", "14"),
        ("7 - 2 - 1", "4"),
        ("-7 floordiv 2", "-4"),
        ("a-2", "a - 2"),
        ("n * 8 floordiv 4", "n * 2"),
        ("min(max(n, 0), 4)", "min(n, 4)"),
        ("min(max(min(max(n - 16, 0), 16) - 4, 0), 4)", "min(max(n - 20, 0), 4)"),
    ],
)
def test_precedence_and_folding(text, normal):
    assert str(parse_dim(text)) == normal


def test_sympy_cancels_products():
    assert str(Simplifier({}, [])(parse_dim("n * (m + 1) - n * m"))) == "n"


@pytest.mark.parametrize("text", ["", "n +", "true", "min(n)", "n mod 0", "1.5", "n m", "9" * 30])
def test_malformed_expressions_are_refused(text):
    with pytest.raises(ExprError):
        parse_dim(text)
