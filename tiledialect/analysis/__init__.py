"""What can be learned from a module without changing it."""
