"""Proves two programs equivalent for every binding, with isl. docs/checking.md has the method."""
