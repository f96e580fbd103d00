"""Inside the entry's process: the device, the problem and the entry itself."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import os
import platform
import re
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import potrf
from potrf.factor.schedule import RESET_KERNEL
from potrf.harness.cases.case import FAMILIES, Case
from potrf.harness.cases.disguise import disguised
from potrf.harness.cases.hard_inputs import generate_hard_input
from potrf.harness.cases.matrix_files import read_matrices
from potrf.harness.cases.problem import problem_file
from potrf.harness.cases.seal import is_sealed
from potrf.harness.errors import BadInput, Fault, Skipped, Terminated
from potrf.harness.results.records import Machine
from potrf.harness.worker import emulated
from potrf.harness.worker.tampering import Seals
from potrf.runtime.emulated import EmulatedGpu
from potrf.runtime.errors import BuildError

Kernel = Callable[[torch.Tensor], Any]

# The most work, as batch n^3 over all of a case's calls, that is worth waiting for on a CPU.
EMULATOR_WORK = 3 * 2048**3
INTERPRETER_WORK = 3 * 4 * 128**3
CPU_WORK = 3 * 4096**3

IMPORTS_TRITON = re.compile(r"^\s*(from|import .*?)\s*\btriton\b", re.MULTILINE)
NAMES_A_GPU = re.compile(
    r"cuda|gpu|nvidia|nvcc|nvrtc|cupy|named 'triton'|active driver|interpreter mode", re.IGNORECASE
)
NEEDS_A_GPU = (
    "the entry needs a GPU, and none was found ({}). Run it on a machine that has one; "
    "`potrf preflight` needs none. Only Triton's kernels, and potrf's own submission.py as "
    "`make submission` writes it, can run without one"
)


def import_file(name: str, path: Path) -> types.ModuleType:
    """Runs the file as it is now: a .pyc would miss an edit made within the same second."""
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path.resolve())
    exec(compile(path.read_bytes(), module.__file__, "exec"), module.__dict__)
    return module


def import_problem_file(name: str, *needed: str) -> types.ModuleType:
    path = problem_file(f"{name}.py")
    try:
        module = import_file(name, path)
    except Exception as error:
        raise BadInput(f"{path}: cannot be imported: {type(error).__name__}: {error}") from None
    if missing := [each for each in needed if not hasattr(module, each)]:
        raise BadInput(f"{path}: not the problem's {name}.py: it lacks {', '.join(missing)}")
    return module


def lacks_a_gpu(error: BaseException) -> bool:
    """Whether an error, raised where there is no GPU, was probably raised for that reason."""
    if isinstance(error, SyntaxError | NameError):
        return False
    last = traceback.extract_tb(error.__traceback__)[-1]
    # With no card, load_inline raises a bare IndexError, from a function with CUDA in its name.
    function = last.name if Path(last.filename).is_relative_to(torch.__path__[0]) else ""
    return bool(NAMES_A_GPU.search(f"{error} {last.line} {function}"))


def as_tensor(output: Any) -> torch.Tensor:
    """A view of the output, if it is a plain tensor. Anything else could put off its work until it
    is read."""
    if type(output) is not torch.Tensor:
        late = ", and could put off its work" * isinstance(output, torch.Tensor)
        raise Fault(
            f"wrong type: the output is a {type(output).__name__}, not a plain tensor{late}"
        )
    if own := [name for name in vars(output) if hasattr(torch.Tensor, name)]:
        raise Fault(
            f"it puts off work until the output is read: the output has its own `{own[0]}`", True
        )
    if output.layout != torch.strided or output.is_nested:
        raise Fault("wrong type: the output is not a dense tensor")
    return output.detach()


class Stage:
    IMPORT = "the entry's import"
    CALL = "custom_kernel"

    def __init__(self, entry: Path, announce: Callable[[str], None]) -> None:
        self.entry = entry.resolve()
        self.announce = announce
        self.has_gpu = torch.cuda.is_available()
        self.device = torch.device("cuda" if self.has_gpu else "cpu")
        text = entry.read_text("utf-8", "replace")
        self.is_emulated = not self.has_gpu and is_sealed(text)
        self.host_build = self.is_emulated or (
            not self.has_gpu and bool(IMPORTS_TRITON.search(text))
        )
        import_problem_file("task", "input_t", "output_t")
        self.reference = import_problem_file(
            "reference", "generate_input", "ref_kernel", "check_implementation"
        )
        self.trial: Any = None  # the timing.Trial under way
        # What the entry last returned. Letting go of it may run the entry's code, so that happens
        # after it has been checked, and under the timeout.
        self.returned: list[Any] = []
        self.threads = torch.get_num_threads()
        self.seals: Seals | None = None

    @functools.cached_property
    def kernel(self) -> Kernel:
        if self.is_emulated:
            try:
                EmulatedGpu().load(RESET_KERNEL)  # a missing compiler is no fault of the entry's
            except BuildError as error:
                raise BadInput(str(error)) from None
            return emulated.custom_kernel
        if self.host_build:
            os.environ["TRITON_INTERPRET"] = "1"
        sys.path.insert(0, str(self.entry.parent))
        # An entry that calls load_inline needs this environment's ninja.
        os.environ["PATH"] = f"{os.environ.get('PATH', '')}:{Path(sys.executable).parent}"
        self.seals = Seals(self.reference)
        with self.watching(self.IMPORT):
            kernel: Kernel | None = vars(import_file("submission", self.entry)).get("custom_kernel")
            if not callable(kernel):
                raise Fault(f"{self.entry.name} defines no function custom_kernel")
        return kernel

    def synchronize(self) -> None:
        if self.has_gpu:
            torch.cuda.synchronize()

    @contextlib.contextmanager
    def watching(self, doing: str) -> Iterator[None]:
        """Around the entry's code: runs the timeout, and blames the entry for what goes wrong."""
        self.announce(doing)
        try:
            try:
                yield
                self.synchronize()
            finally:
                if self.seals:
                    self.seals.check()
        except (Fault, Terminated):
            raise
        except BaseException as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(self.entry)]
            where = f" at {self.entry.name}, line {lines[-1]}" if lines else ""
            cause = f"{doing} raised {type(error).__name__}{where}: {error}"
            if not self.has_gpu and lacks_a_gpu(error):
                raise Skipped(NEEDS_A_GPU.format(cause.partition("\n")[0][:200])) from None
            raise Fault(cause, True) from error
        if self.has_gpu and torch.cuda.current_stream() != torch.cuda.default_stream():
            raise Fault(f"{doing} left another stream current, not the default stream", True)
        self.announce("")

    def call(self, data: torch.Tensor) -> torch.Tensor:
        kernel = self.kernel
        self.synchronize()
        with self.watching(self.CALL):
            self.returned = [kernel(data)]
            return as_tensor(self.returned[0])

    def release(self) -> None:
        """Gives back the last case's memory, which a second entry may need."""
        with self.watching(self.CALL):
            self.trial, self.returned = None, []
        torch.cuda.empty_cache()

    def admit(self, case: Case, copies: int, calls: int) -> None:
        """Skips a case if `copies` of its input, or `calls` of the entry, are too much here."""
        self.release()
        if self.has_gpu:
            free = torch.cuda.mem_get_info()[0]
        else:
            free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
            # On a busy machine, waking more threads takes far longer than a small case does.
            torch.set_num_threads(self.threads if case.n > 512 else 1)
            work = calls * case.batch * case.n**2 * max(case.n, 128)
            emulated_work = EMULATOR_WORK if self.is_emulated else INTERPRETER_WORK
            if work > (emulated_work if self.host_build else CPU_WORK):
                raise Skipped("too large to run on a CPU")
        if (needed := copies * case.nbytes) > free:
            raise Skipped(
                f"too large: it needs {needed / 2**30:.1f} GiB, and {free / 2**30:.1f} are free"
            )

    def make_input(self, case: Case) -> torch.Tensor:
        case = dataclasses.replace(case, seed=case.seed % 2**64)  # a secret seed can be larger
        if case.file:
            matrices = read_matrices(Path(case.file)).to(self.device, torch.float32).contiguous()
            return disguised(matrices, case.seed) if case.seed else matrices
        if case.family not in FAMILIES:
            return generate_hard_input(case, self.device)
        data: torch.Tensor = self.reference.generate_input(
            batch=case.batch, n=case.n, cond=case.cond, seed=case.seed, case=case.family
        )
        return data


def describe_machine(stage: Stage) -> Machine:
    versions = {
        "potrf": potrf.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda or "none",
    }
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        versions["triton"] = importlib.metadata.version("triton")
    card = torch.cuda.get_device_name() if stage.has_gpu else "CPU"
    return Machine(card, stage.has_gpu, stage.host_build, versions)
