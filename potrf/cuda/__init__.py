"""The device code, as text."""

from pathlib import Path

PROJECT = Path(__file__).parents[2]


def read_sources(folder: Path) -> dict[str, str]:
    """Each header under `folder`, by the name that includes it.

    Its first line tells the compiler which file it is, so that an error names the real place.
    """
    return {
        path.relative_to(folder).as_posix(): (
            f'#line 1 "{path.relative_to(PROJECT).as_posix()}"\n{path.read_text("utf-8")}'
        )
        for path in sorted([*folder.rglob("*.cuh"), *folder.rglob("*.h")])
    }


SOURCES = read_sources(Path(__file__).parent)
