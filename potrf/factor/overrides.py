"""Where measurement beat the rules, by architecture. tools/tune.py writes this file."""

from potrf.factor.config import Override

OVERRIDES: dict[str, tuple[Override, ...]] = {}
