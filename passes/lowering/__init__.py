"""The parts of `--convert-tile-to-tensor`."""
