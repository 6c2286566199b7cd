"""Gives each op of a scheduled function a unit, and each tile a memory and an address."""
