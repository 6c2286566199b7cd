"""Imports the graphs that PyPTO dumps."""
