"""Generates and runs machine code for this processor, with LLVM."""
