"""Proves two programs equivalent for every binding, with isl. docs/algorithm.md has the method."""
