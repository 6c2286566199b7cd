#!/bin/sh
# Draws the pictures of the README and the tutorial. Needs Graphviz; run it from the project's root.
set -e
example() { sed -n '/^func.func/,/^}/p' README.md; }
example | tile-opt --view-tile-graph 2>&1 >/dev/null | dot -Tsvg >docs/images/before.svg
example | tile-opt --split-reshape --view-tile-graph 2>&1 >/dev/null |
  dot -Tsvg >docs/images/after.svg
tile-opt examples/attention-block.mlir --convert-tensor-to-tile --print-tile-cost \
  --tile-pipeline=budget=1048576 --print-tile-cost=svg=docs/images/memory.svg -o /dev/null
small=target=examples/targets/small.toml
tile-opt examples/matmul-gelu.mlir --tile-pipeline=$small --print-memory-plan=svg=docs/images/addresses.svg -o /dev/null
tile-opt examples/matmul-gelu.mlir --print-tile-cost=$small,sweep=ub,svg=docs/images/sweep.svg -o /dev/null
