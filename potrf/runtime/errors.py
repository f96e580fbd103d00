"""How the runtime tells a user that something is amiss."""

import sys

NO_GPU = "no GPU was found: the kernels need an NVIDIA GPU, its driver, and a CUDA build of torch"


class BuildError(RuntimeError):
    """The kernels cannot be built on this machine. The message says what to do."""


def notify(message: str) -> None:
    """Explains a wait. It is no `warnings.warn`, which a program may have turned into an error."""
    sys.stderr.write(f"potrf: {message}\n")
