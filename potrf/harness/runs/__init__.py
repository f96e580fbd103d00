"""What the parent process does. It reaches an entry only through a `Child`."""
