"""The entries that `potrf init` copies. Nothing imports them."""
