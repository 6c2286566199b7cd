"""Schedules for a GPU, where each outermost loop is a kernel. docs/triton.md has the design."""
