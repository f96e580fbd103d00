"""Where measurement beat the rules, by architecture. tools/tune.py writes this file."""

from potrf.factor.config import Override
from potrf.factor.per_block import PerBlockConfig

# fmt: off
OVERRIDES: dict[str, tuple[Override, ...]] = {
  "sm_90": (
    Override(False, (160, 192), (0, 0.5), PerBlockConfig()),
    Override(False, (160, 192), (0.5, 1), PerBlockConfig()),
    Override(False, (192, 256), (0.5, 1), PerBlockConfig()),
  ),
}
# fmt: on
