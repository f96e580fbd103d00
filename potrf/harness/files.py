"""Reading users' files within a limit, and replacing them in one step."""

import codecs
import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from potrf.harness.errors import BadInput


def read_bytes(path: Path, most: int) -> bytes:
    """The file's first `most` bytes, and one more if it has more."""
    try:
        with path.open("rb") as file:
            return file.read(most + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None


def read_text(path: Path, most: int) -> str:
    """The file's text, without its byte-order mark and with plain line ends."""
    raw = read_bytes(path, most)
    if len(raw) > most:
        raise BadInput(f"{path}: too large: the limit is {most:,} bytes")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}, line {line}: not UTF-8 text: save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_writable(path: Path, *read: Path | None) -> None:
    """Refuses, before any work is done, an output that is not writable or is an input."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise BadInput(f"{path}: cannot be written: it is not a regular file")
    except FileNotFoundError:
        pass
    except OSError as error:
        raise BadInput(f"{path}: cannot be written: {error.strerror}") from None
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    if not os.path.isdir(folder):
        raise BadInput(f"{path}: cannot be written: the folder {folder} does not exist")
    if not os.access(folder, os.W_OK):
        raise BadInput(f"{path}: cannot be written: the folder {folder} is read-only")
    if any(other and os.path.realpath(other) == target for other in read):
        raise BadInput(f"{path}: this command already uses that file: choose another name")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` once it is whole."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".potrf-{os.getpid()}")
    try:
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    except OSError as error:
        raise BadInput(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)
