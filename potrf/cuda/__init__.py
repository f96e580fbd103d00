"""The kernels' source files, joined into one translation unit."""

import re
from collections.abc import Mapping
from pathlib import Path

FOLDER = Path(__file__).parent
LOCAL_INCLUDE = re.compile(r'^#include "(.+)"\n', re.MULTILINE)


def join_sources(replacements: Mapping[str, str] | None = None) -> str:
    """potrf.cu after all that it includes, each file once and under its name.

    `replacements` gives other text for the files that it names.
    """
    replacements = replacements or {}
    sections: dict[str, str] = {}

    def add(name: str) -> None:
        if name in sections:
            return
        text = replacements[name] if name in replacements else (FOLDER / name).read_text("utf-8")
        for included in LOCAL_INCLUDE.findall(text):
            add(included)
        body = LOCAL_INCLUDE.sub("", text).replace("#pragma once\n", "")
        sections[name] = re.sub(r"\n{3,}", "\n\n", body).strip()

    add("potrf.cu")
    return (
        "\n\n".join(f"// ======== cuda/{name}\n\n{body}" for name, body in sections.items() if body)
        + "\n"
    )


CUDA_SOURCE = join_sources()
