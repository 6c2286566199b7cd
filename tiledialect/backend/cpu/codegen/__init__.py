"""From statements and formulas to LLVM IR."""
