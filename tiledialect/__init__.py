"""A dialect for tile compilers, on xDSL. docs/python.md describes the API."""

from pkgutil import extend_path

# Python started in a clone finds this folder first, but `passes` and `tools` only where installed.
__path__ = extend_path(__path__, __name__)
__version__ = "0.3.0"
