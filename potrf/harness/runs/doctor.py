"""What this machine has of what potrf needs, and what to do about the rest."""

import dataclasses
import importlib.metadata
import re
import shutil
import subprocess
from collections.abc import Iterator

import torch

from potrf.factor.overrides import ROUTE_TABLE
from potrf.harness.upload.preflight import KERNELGUARD_VERSION
from potrf.harness.upload.submit import NO_CLIENT
from potrf.runtime.binding import Card, describe_gpu
from potrf.runtime.build import MIN_CAPABILITY, BuildError, build_folder, find_nvcc

MISSING = "not found"


@dataclasses.dataclass(frozen=True)
class Part:
    name: str
    found: str
    advice: str = ""  # empty if all is well
    needed: bool = True  # to run the kernels on a GPU


def first_line(*command: str, pattern: str = r".+") -> str | None:
    """What `pattern` first matches in a program's output, or None if it does not run."""
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    match = re.search(pattern, answer.stdout)
    return match[0] if match else None


def card_part(card: Card | None) -> Part:
    if card is None:
        return Part(
            "card", "no GPU", "use an NVIDIA GPU; without one, entries are checked on the CPU"
        )
    major, minor = card.capability
    routes = "tuned" if card.name in ROUTE_TABLE else "default"
    found = f"{card.name}, sm_{major}{minor}, {card.multiprocessors} SMs, {routes} routes"
    old = card.capability < MIN_CAPABILITY
    return Part("card", found, "use a card of compute capability 8.0 or later" * old)


def driver_part() -> Part:
    version = first_line("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    if torch.cuda.is_available():
        return Part("driver", version or "loaded")
    if version is None:
        return Part("driver", MISSING, "install NVIDIA's driver, or give this container the GPU")
    return Part(
        "driver", version, "torch sees no GPU: check CUDA_VISIBLE_DEVICES, or upgrade the driver"
    )


def nvcc_part(card: Card | None) -> Part:
    try:
        nvcc = find_nvcc()
    except BuildError as error:
        return Part("nvcc", MISSING, str(error))
    version = first_line(nvcc, "--version", pattern=r"(?<=release )\d+\.\d+")
    if version is None or int(version.split(".")[0]) < 12:
        return Part(
            "nvcc", f"{version or 'broken'} at {nvcc}", "install the CUDA toolkit, 12.0 or later"
        )
    target = "sm_{}{}".format(*card.capability) if card else "sm_"
    known = first_line(nvcc, "--list-gpu-code", pattern=target)
    return Part(
        "nvcc", f"{version} at {nvcc}", "" if known else f"install a toolkit that has {target}"
    )


def cache_part() -> Part:
    try:
        folder = build_folder()
    except BuildError as error:
        return Part("build cache", "not writable", str(error))
    sizes = [path.stat().st_size for path in folder.glob("*.so")]
    return Part("build cache", f"{folder}: {len(sizes)} builds, {sum(sizes) / 2**20:.0f} MiB")


def package_part(name: str, advice: str, needed: bool) -> Part:
    try:
        return Part(name, importlib.metadata.version(name), needed=needed)
    except importlib.metadata.PackageNotFoundError:
        return Part(name, MISSING, advice, needed)


def program_part(name: str, advice: str) -> Part:
    path = shutil.which(name)
    return Part(name, path or MISSING, "" if path else advice, needed=False)


def examine_machine() -> Iterator[Part]:
    card = describe_gpu(torch.cuda.current_device()) if torch.cuda.is_available() else None
    compiler, cuda = first_line("g++", "--version"), torch.version.cuda
    yield card_part(card)
    yield driver_part()
    yield nvcc_part(card)
    yield Part("compiler", compiler or MISSING, "" if compiler else "install g++")
    build = f"{torch.__version__}, " + (f"CUDA {cuda}" if cuda else "CPU only")
    yield Part("torch", build, "" if cuda else "install a CUDA build of torch")
    yield package_part("triton", "install Triton: pip install triton", needed=True)
    yield cache_part()
    yield package_part("matplotlib", "for --plot: pip install matplotlib", needed=False)
    pin = f"kernelguard=={KERNELGUARD_VERSION}"
    yield package_part("kernelguard", f"for preflight: pip install {pin}", needed=False)
    yield program_part("ncu", "for profile --ncu: install Nsight Compute")
    yield program_part("popcorn", f"for submit: {NO_CLIENT}")
