"""The entries that `potrf init` writes, and how commands take an entry."""

import re
from pathlib import Path

import pytest

from potrf.harness.cli.starting import TEMPLATES
from potrf.runtime.nvrtc import find_nvrtc, options_for

pytestmark = pytest.mark.slow

SHAPES = "3x1", "2x7", "1x70"
AS_A_CUDA_BUILD = "import torch.utils.cpp_extension as e; e.CUDA_HOME = '.'\n"


@pytest.mark.no_gpu
@pytest.mark.parametrize("template", TEMPLATES)
def test_a_template_passes_preflight(potrf_command, template):
    assert potrf_command("init", "mine.py", "--template", template).exit_code == 0
    result = potrf_command("preflight", "mine.py")
    assert result.exit_code == 0 and "Entry: mine.py" in result.stdout
    assert template == "potrf" or "note" not in result.stdout


@pytest.mark.parametrize(
    "template", ["torch", "triton", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_a_template_is_right_at_odd_orders(potrf_command, template):
    potrf_command("init", "mine.py", "--template", template)
    result = potrf_command("test", "mine.py", *SHAPES)
    assert result.exit_code == 0 and f"Tests: {len(SHAPES)} passed" in result.stdout


@pytest.mark.gpu
@pytest.mark.parametrize("template", ["triton", "cuda"])
def test_a_template_passes_the_audit(potrf_command, template):
    potrf_command("init", "mine.py", "--template", template)
    assert potrf_command("audit", "mine.py", "64x32", "4x257", "1x1024").exit_code == 0


@pytest.mark.no_gpu
@pytest.mark.parametrize("head", ["", AS_A_CUDA_BUILD], ids=["this torch", "a CUDA build"])
def test_with_no_gpu_the_cuda_template_is_skipped(potrf_command, monkeypatch, head):
    """A CUDA build of torch that finds no card to build for raises a bare IndexError."""
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(Path.cwd()))
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    Path("mine.py").write_text(head + TEMPLATES["cuda"].read_text())
    result = potrf_command("test", "mine.py", *SHAPES)
    assert result.exit_code == 2 and "needs a GPU" in result.stdout and "0 failed" in result.stdout
    assert not head or "IndexError" in result.stdout


def test_the_cuda_templates_kernels_compile():
    source = re.search(r'KERNELS = """(.*?)"""', TEMPLATES["cuda"].read_text(), re.DOTALL)[1]
    assert find_nvrtc().compile(source, "update_column", options_for("sm_90")).image


@pytest.mark.no_gpu
@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("0.0) - products", "0.0) + products", "residual"),
        ("tl.sqrt_rn", "tl.root", "AttributeError"),
    ],
)
def test_a_wrong_triton_kernel_fails_in_the_interpreter(potrf_command, right, wrong, cause):
    Path("mine.py").write_text(TEMPLATES["triton"].read_text().replace(right, wrong))
    result = potrf_command("bench", "mine.py", "1x40", "1x1024")
    assert result.exit_code == 1 and cause in result.stdout and "skipped 1x1024" in result.stdout


def test_an_entry_may_stand_anywhere_among_the_shapes(potrf_command, write_entry):
    entry = write_entry(name="my entry.py")
    for arguments in (("2x8", entry), (entry, "2x8", "--submission", entry)):
        result = potrf_command("test", *arguments)
        assert result.exit_code == 0 and "Entry: my entry.py\n" in result.stdout


@pytest.mark.parametrize(
    "command", ["test", "bench", "eval", "audit", "profile", "validate", "submit"]
)
def test_two_entries_or_a_missing_one_are_refused(potrf_command, command):
    result = potrf_command(command, "one.py", "--submission", "other.py")
    assert result.exit_code == 2 and "give one entry, not one.py and other.py" in result.stderr
    result = potrf_command(command, "absent.py", *["2x8"] * (command == "profile"))
    assert result.exit_code == 2 and "absent.py" in result.stderr


def test_a_report_says_when_the_entry_is_potrfs_own(potrf_command):
    assert "submission.py, which is potrf's own" in potrf_command("test", "1x4").stdout
