"""Where measurement beat the rules, by architecture. tools/tune.py writes this file."""

from potrf.factor.config import Override
from potrf.factor.solo import SoloConfig
from potrf.factor.tiled import TileConfig

# fmt: off
OVERRIDES: dict[str, tuple[Override, ...]] = {
  "sm_90": (
    Override(False, (160, 192), (0, 0.5), SoloConfig()),
    Override(False, (160, 192), (0.5, 1), SoloConfig()),
    Override(False, (192, 256), (0.5, 1), SoloConfig()),
    Override(False, (368, 512), (1, 2), TileConfig(group_rows=512)),
    Override(True, (368, 512), (1, 4), TileConfig()),
    Override(True, (512, 1024), (1, 2), TileConfig(group_rows=512)),
  ),
}
# fmt: on
