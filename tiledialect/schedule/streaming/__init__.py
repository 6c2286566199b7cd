"""Finds the sums that can share a loop with the reduction that they wait for."""
