"""Tables and pictures for the passes that only report."""
