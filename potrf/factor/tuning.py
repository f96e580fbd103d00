"""The overrides that `potrf tune` found on this machine, kept beside the built kernels."""

import dataclasses
import functools
import hashlib
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from potrf.cuda import SOURCES
from potrf.factor.config import Override
from potrf.factor.per_block import PerBlockConfig
from potrf.factor.tiled import PanelConfig, ResidentConfig, TileConfig, WideConfig
from potrf.runtime.cache import cache_folders, is_trusted, scratch_folder
from potrf.runtime.device import Card
from potrf.runtime.nvrtc import target_for

FORMAT = "potrf-tuning"
VERSION = 1
CONFIGS = {
    kind.__name__: kind
    for kind in (PerBlockConfig, TileConfig, WideConfig, PanelConfig, ResidentConfig)
}


def file_name(card: Card) -> str:
    return f"tuning-{card.architecture}-{card.multiprocessors}sm-{card.l2_bytes >> 20}mb.json"


def versions(card: Card) -> dict[str, object]:
    """All that the timings rest on."""
    kernels = hashlib.sha256("".join(SOURCES.values()).encode()).hexdigest()[:16]
    target = target_for(card.capability)
    return {
        "format": FORMAT,
        "version": VERSION,
        "kernels": kernels,
        "cuda": torch.version.cuda,
        "target": target,
    }


def save_overrides(card: Card, overrides: Sequence[Override]) -> Path:
    records = [
        {"kind": type(each.config).__name__, **dataclasses.asdict(each)} for each in overrides
    ]
    with scratch_folder() as scratch:
        draft = scratch / file_name(card)
        draft.write_text(json.dumps({**versions(card), "overrides": records}, indent=1) + "\n")
        return draft.replace(scratch.parent / draft.name)


def parse_override(record: Any) -> Override:
    config = CONFIGS[record["kind"]](**record["config"])
    for field in dataclasses.fields(config):
        if type(getattr(config, field.name)) is not type(field.default):
            raise ValueError(f"{field.name} must be of type {type(field.default).__name__}")
    (low, high), (least, most) = map(int, record["orders"]), map(float, record["loads"])
    return Override(bool(record["highest"]), (low, high), (least, most), config)


@functools.cache
def saved_overrides(card: Card) -> Sequence[Override] | None:
    """None if there is no file, or none that can be used."""
    for folder in cache_folders():
        path = folder / file_name(card)
        try:
            document = json.loads(path.read_bytes())
            if stale := [key for key, now in versions(card).items() if document[key] != now]:
                cause = f"it is stale: it was made with another {stale[0]!r}"
            elif is_trusted(folder):
                return [parse_override(record) for record in document["overrides"]]
            else:
                cause = "it is another user's"
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        except (
            OSError,
            ValueError,
            LookupError,
            TypeError,
            OverflowError,
            RecursionError,
        ) as error:
            cause = f"it is damaged: {type(error).__name__}: {error}"
        warnings.warn(f"potrf ignores {path}, as {cause}. Run `potrf tune` again", stacklevel=1)
    return None
