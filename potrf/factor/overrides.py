"""Where measurement beat the rules, by architecture. tools/tune.py writes this file."""

from potrf.factor.config import Override
from potrf.factor.solo import SoloConfig

# fmt: off
OVERRIDES: dict[str, tuple[Override, ...]] = {
  "sm_90": (
    Override(False, (160, 192), (0, 0.5), SoloConfig()),
    Override(False, (160, 192), (0.5, 1), SoloConfig()),
    Override(False, (192, 256), (0.5, 1), SoloConfig()),
  ),
}
# fmt: on
