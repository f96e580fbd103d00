"""What this machine has of what potrf needs, and what to do about the rest."""

import dataclasses
import importlib.metadata
import shutil
import subprocess
from collections.abc import Iterator

import torch

from potrf.cuda import SOURCES
from potrf.factor.small import SmallConfig
from potrf.factor.triton_gemm import triton_failure
from potrf.harness.upload.preflight import KERNELGUARD_VERSION
from potrf.harness.upload.submit import NO_CLIENT
from potrf.linalg import cholesky
from potrf.runtime.cache import SUFFIX, scratch_folder
from potrf.runtime.device import Card
from potrf.runtime.driver import describe_gpu, why_no_gpu
from potrf.runtime.errors import NO_GPU, BuildError
from potrf.runtime.kernel import translation_unit
from potrf.runtime.nvrtc import MIN_CAPABILITY, find_nvrtc, options_for, target_for

MISSING = "not found"


@dataclasses.dataclass(frozen=True)
class Part:
    name: str
    found: str
    advice: str = ""  # empty if all is well
    needed: bool = True  # to run the kernels on a GPU


def first_line(*command: str) -> str | None:
    """The first line of a program's output, or None if it does not run."""
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return answer.stdout.partition("\n")[0]


def card_part(card: Card | None) -> Part:
    if card is None:
        return Part(
            "card", "no GPU", "use an NVIDIA GPU; without one, entries are checked on the CPU"
        )
    found = f"{torch.cuda.get_device_name()}, {card.architecture}, {card.multiprocessors} SMs"
    old = card.capability < MIN_CAPABILITY
    return Part("card", found, "use a card of compute capability 8.0 or later" * old)


def driver_part() -> Part:
    version = first_line("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    if torch.cuda.is_available():
        return Part("driver", version or "loaded")
    if version is None:
        return Part("driver", MISSING, "install NVIDIA's driver, or give this container the GPU")
    cause = why_no_gpu()
    hidden = "torch sees no GPU: check CUDA_VISIBLE_DEVICES"
    return Part("driver", version, hidden if cause == NO_GPU else cause)


def compiler_part(card: Card | None) -> Part:
    """Compiles the smallest kernel, whatever the cache holds."""
    kernel = SmallConfig(4).kernel()
    target = target_for(max(card.capability, MIN_CAPABILITY) if card else (9, 0))
    try:
        nvrtc = find_nvrtc()
        target = nvrtc.nearest_target(target)
        nvrtc.compile(translation_unit(kernel, SOURCES), kernel.name, options_for(target))
    except BuildError as error:
        return Part("compiler", "compiles nothing", str(error))
    return Part("compiler", f"{nvrtc.title} at {nvrtc.path}: compiled a kernel for {target}")


def kernel_part() -> Part:
    try:
        factor = cholesky(torch.tensor([[4.0, 2.0], [2.0, 5.0]], device="cuda")).cpu()
    except RuntimeError as error:
        return Part("kernels", "do not run", str(error))
    if not torch.allclose(factor, torch.tensor([[2.0, 0.0], [1.0, 2.0]])):
        return Part("kernels", f"gave {factor.tolist()}", "that is wrong: report it as a bug")
    return Part("kernels", "factored a matrix")


def triton_part(card: Card | None) -> Part:
    purpose = "for speed at `highest` on the largest orders"
    part = package_part("triton", f"{purpose}: pip install triton")
    if card and not part.advice and (failure := triton_failure()):
        advice = f"{purpose}: install a C compiler and Python's headers ({failure})"
        return dataclasses.replace(part, advice=advice)
    return part


def cache_part() -> Part:
    try:
        with scratch_folder() as scratch:
            (scratch / "trial").write_bytes(bytes(1 << 20))
    except BuildError as error:
        return Part("build cache", "not writable", str(error), needed=False)
    sizes = [path.stat().st_size for path in scratch.parent.glob(f"*{SUFFIX}")]
    found = f"{scratch.parent}: {len(sizes)} kernels, {sum(sizes) / 2**20:.0f} MiB"
    return Part("build cache", found)


def package_part(name: str, advice: str) -> Part:
    try:
        return Part(name, importlib.metadata.version(name), needed=False)
    except importlib.metadata.PackageNotFoundError:
        return Part(name, MISSING, advice, needed=False)


def program_part(name: str, advice: str) -> Part:
    path = shutil.which(name)
    return Part(name, path or MISSING, "" if path else advice, needed=False)


def examine_machine() -> Iterator[Part]:
    card = describe_gpu(torch.cuda.current_device()) if torch.cuda.is_available() else None
    cuda = torch.version.cuda
    yield card_part(card)
    yield driver_part()
    build = f"{torch.__version__}, " + (f"CUDA {cuda}" if cuda else "CPU only")
    yield Part("torch", build, "" if cuda else "install a CUDA build of torch")
    yield compiler_part(card)
    if card:
        yield kernel_part()
    yield triton_part(card)
    yield cache_part()
    yield package_part("matplotlib", "for --plot: pip install matplotlib")
    pin = f"kernelguard=={KERNELGUARD_VERSION}"
    yield package_part("kernelguard", f"for preflight: pip install {pin}")
    yield program_part("g++", "to run the kernels with no GPU: install g++")
    yield program_part("ncu", "for profile --ncu: install Nsight Compute")
    yield program_part("popcorn", f"for submit: {NO_CLIENT}")
