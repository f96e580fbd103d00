"""Compiling a kernel with NVRTC, which torch's CUDA wheels bring. It needs no toolkit."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence

import torch
from cuda import pathfinder

from potrf.runtime.cache import build_once
from potrf.runtime.compiler import Cubin, Nvrtc
from potrf.runtime.errors import BuildError
from potrf.runtime.kernel import Kernel, translation_unit

MIN_CAPABILITY = (8, 0)


@functools.cache
def find_nvrtc() -> Nvrtc:
    """The NVRTC that torch has loaded, or else a wheel's, or else the one under CUDA_HOME."""
    try:
        return Nvrtc(str(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path))
    except (pathfinder.DynamicLibNotFoundError, OSError):
        raise BuildError(
            "NVRTC was not found: install a CUDA build of torch, which brings it, or set CUDA_HOME"
        ) from None


def target_for(capability: tuple[int, int]) -> str:
    if capability < MIN_CAPABILITY:
        raise BuildError(
            f"this GPU has compute capability {capability[0]}.{capability[1]}: potrf needs 8.0 or "
            "later (A100, RTX 30 series or newer)"
        )
    is_portable = os.environ.get("POTRF_PORTABLE", "0") not in ("", "0")
    native = capability == (10, 0) or (capability == (9, 0) and not is_portable)
    return f"sm_{capability[0]}{capability[1]}{'a' * native}"


def options_for(target: str) -> list[str]:
    line_info = os.environ.get("POTRF_LINE_INFO", "0") not in ("", "0")
    # On Hopper, the portable path is a B200's: it has no wgmma, but warps can trade registers.
    arch = ["-arch=sm_90a", "-DPOTRF_PORTABLE"] if target == "sm_90" else [f"-arch={target}"]
    return [*arch, "-std=c++17", "-default-device", *["-lineinfo"] * line_info]


class Recipe:
    """All that a kernel's machine code depends on."""

    def __init__(self, kernel: Kernel, target: str, sources: Mapping[str, str]) -> None:
        self.name, self.target = kernel.name, target
        self.source = translation_unit(kernel, sources)
        # The compiler need not be there to be asked, so torch's CUDA version stands for its own.
        parts = str(torch.version.cuda), *options_for(target), self.name, self.source
        self.text = "\0".join(parts)

    def product(self, compile: Callable[[str, str, Sequence[str]], Cubin]) -> bytes:
        """What the cache keeps."""
        options = options_for(find_nvrtc().nearest_target(self.target))
        cubin = compile(self.source, self.name, options)
        return cubin.symbol + b"\0" + cubin.image


def build_cubin(kernel: Kernel, target: str, sources: Mapping[str, str]) -> Cubin:
    """The kernel's machine code, compiled now unless it is on disk."""
    recipe = Recipe(kernel, target, sources)
    product = build_once(kernel.name, recipe.text, lambda: recipe.product(find_nvrtc().compile))
    symbol, _, image = product.partition(b"\0")
    return Cubin(symbol, image)
