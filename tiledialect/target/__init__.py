"""What a machine has, and what a program needs of it. docs/targets.md is the manual."""
