"""The command-line tools, and the plugin for `xdsl-opt`."""
