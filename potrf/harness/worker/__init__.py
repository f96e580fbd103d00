"""What the entry's process does: checks, timing, tracing and training."""
