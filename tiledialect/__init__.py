"""A dialect for tile compilers, on xDSL. docs/python.md describes the API."""

__version__ = "0.1.0"
