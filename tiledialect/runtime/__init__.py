"""Arrays, element types and faults, which the interpreter and compiled code share."""
