"""The parts of `--choose-tiles` and `--expand-function`."""
