"""What measuring returns, its statistics, and its files."""
