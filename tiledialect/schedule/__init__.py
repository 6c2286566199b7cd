"""Decides which loops a block gets. It reads IR and writes none. docs/algorithm.md explains it."""
