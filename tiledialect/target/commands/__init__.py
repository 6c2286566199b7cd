"""A plan as commands in queues: what they wait for, and when they run."""
