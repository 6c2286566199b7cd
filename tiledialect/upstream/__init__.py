"""MLIR's own ops: what xDSL lacks or has wrong, and their rules for our interfaces."""
