"""The parts of `--split-reshape`: it plans with these first, and changes the IR last."""
