"""The seed by which `custom_kernel` scrambles its roundings."""

import functools
import os
import secrets

SEED_VARIABLE = "POTRF_SEED"


@functools.cache
def scrambling_seed() -> int:
    """POTRF_SEED, or else one drawn afresh for this process."""
    text = os.environ.get(SEED_VARIABLE, "")
    try:
        return int(text) % 2**32 if text.strip() else secrets.randbits(32)
    except ValueError:
        raise ValueError(f"{SEED_VARIABLE} must be a whole number, not {text!r}") from None
