"""Rewrites that bring a function into the form that the scheduler reads best."""
