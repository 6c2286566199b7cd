"""Writes graphs of ATen ops as linalg on tensors."""
