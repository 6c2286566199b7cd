"""Turns a function into statements, and fuses its ops on the way."""
