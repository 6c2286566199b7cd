"""What each compute op does to one element, in `arith` and `math` ops."""
