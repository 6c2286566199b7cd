"""A function as typed statements and formulas, from which any code generator starts."""
