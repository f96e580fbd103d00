"""Built kernels on disk.

A file is named by a hash of what it was built from, ends with a hash of its own bytes, and is
published by one rename. So a killed or concurrent build holds nobody up, and a damaged file is
noticed. Reading needs neither a compiler nor the right to write.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from potrf.runtime.errors import BuildError, notify

SUFFIX = ".kernel"
SCRATCH_PREFIX = ".potrf-building-"
DIGEST_BYTES = 32

build_locks: dict[str, threading.RLock] = {}
unsaved_builds: dict[str, bytes] = {}


def cache_folders() -> list[Path]:
    """POTRF_BUILD_DIR, or else the usual places, best first."""
    if chosen := os.environ.get("POTRF_BUILD_DIR"):
        return [Path(chosen).absolute()]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [Path(home, "potrf"), Path(tempfile.gettempdir(), f"potrf-{os.getuid()}")]


def is_trusted(folder: Path) -> bool:
    """Code is loaded from here, so another user's folder serves only if it was asked for."""
    return bool(os.environ.get("POTRF_BUILD_DIR")) or folder.stat().st_uid in (0, os.getuid())


def cannot_write(folder: Path, cause: str | None) -> BuildError:
    return BuildError(
        f"cannot write to {folder} ({cause}): set POTRF_BUILD_DIR to a writable folder with room"
    )


def writable_folder() -> Path:
    causes = []
    mode = 0o777 if os.environ.get("POTRF_BUILD_DIR") else 0o700  # an image's other users read it
    for folder in cache_folders():
        try:
            folder.mkdir(mode, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK) and is_trusted(folder):
                return folder
            causes.append(cannot_write(folder, "it is read-only, or another user's"))
        except OSError as error:
            causes.append(cannot_write(folder, error.strerror))
    raise causes[0]


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder inside the cache. Failing to write there raises BuildError.

    Its users share a lock on the cache, which dies with them. Whoever can have that lock alone
    knows that any scratch folder is a killed build's, and clears it.
    """
    folder = writable_folder()
    try:
        with contextlib.ExitStack() as stack:
            lock = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, lock)
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for leftover in folder.glob(f"{SCRATCH_PREFIX}*"):
                    shutil.rmtree(leftover, ignore_errors=True)
            with contextlib.suppress(OSError):  # some network file systems have no locks
                fcntl.flock(lock, fcntl.LOCK_SH)
            yield Path(stack.enter_context(tempfile.TemporaryDirectory("", SCRATCH_PREFIX, folder)))
    except OSError as error:
        raise cannot_write(folder, error.strerror) from None


def read_build(name: str) -> bytes | None:
    for folder in cache_folders():
        with contextlib.suppress(OSError):
            content = (folder / name).read_bytes()
            product, digest = content[:-DIGEST_BYTES], content[-DIGEST_BYTES:]
            if is_trusted(folder) and hashlib.sha256(product).digest() == digest:
                return product
    return unsaved_builds.get(name)


def save_build(name: str, product: bytes) -> None:
    try:
        with scratch_folder() as scratch:
            (scratch / name).write_bytes(product + hashlib.sha256(product).digest())
            (scratch / name).replace(scratch.parent / name)
    except BuildError as error:
        unsaved_builds[name] = product
        notify(f"{error}. Until then, each process compiles its kernels anew")


def name_of_build(recipe: str) -> str:
    return f"potrf-{hashlib.sha256(recipe.encode()).hexdigest()[:24]}{SUFFIX}"


def is_built(recipe: str) -> bool:
    return read_build(name_of_build(recipe)) is not None


def build_once(title: str, recipe: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, or returned for this recipe before. Threads share one build.

    With a title, it tells the user what they are waiting for.
    """
    name = name_of_build(recipe)
    with build_locks.setdefault(name, threading.RLock()):
        product = read_build(name)
        if product is None:
            if title:
                notify(f"compiling {title}, once")
            product = build()
            save_build(name, product)
    return product
