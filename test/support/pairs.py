"""Two programs in one text, in which `<<one|other>>` marks where they differ."""

import re

from support.checks import load

T = "tensor<64xf32>"


def function(body, arguments="", kind=T, outside=""):
    """`$` stands for the type."""
    text = (
        f"{outside}\nfunc.func @f(%a: $, %b: ${arguments}) -> $ {{\n{body}\nfunc.return %r : $ }}"
    )
    return text.replace("$", kind)


def texts(text):
    return [re.sub(r"(?s)<<(.*?)\|(.*?)>>", side, text) for side in (r"\1", r"\2")]


def both(text):
    return list(map(load, texts(text)))
