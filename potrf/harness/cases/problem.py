"""Where the problem's files are."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[2]


def packaged_file(name: str) -> Path:
    """The copy that the wheel carries or, in a checkout, the original."""
    carried = PACKAGE / "problem"
    return (carried if carried.is_dir() else PACKAGE.parent) / name


def problem_file(name: str) -> Path:
    """task.py, reference.py, shapes.yaml or submission.py: the working directory's, or ours."""
    return Path(name) if Path(name).is_file() else packaged_file(name)
