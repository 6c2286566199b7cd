"""Plans loops that carry tiles through many ops, and writes them. See docs/algorithm.md."""
