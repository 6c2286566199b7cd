#!/bin/sh
# Draws the README's pictures. Needs Graphviz; run it from the project's root.
set -e
tile-opt examples/ragged.mlir --view-tile-graph 2>&1 >/dev/null | dot -Tsvg >docs/images/before.svg
tile-opt examples/ragged.mlir --split-reshape=mode=exact --view-tile-graph 2>&1 >/dev/null |
  dot -Tsvg >docs/images/after.svg
