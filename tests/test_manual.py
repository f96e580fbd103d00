"""The manual's code runs, and it agrees with --help."""

import re
import subprocess
import sys
from pathlib import Path

import gpytorch
import pytest
import torch

import potrf
from potrf.harness.cli import program
from potrf.ops.patch import Patch

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


def run_page(name, device, **names):
    """Runs the page's blocks of Python in turn, and returns their names."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / name).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks).replace('"cuda"', repr(device)), names)
    return names


@pytest.fixture(autouse=True)
def undone_patches(monkeypatch):
    made = []
    monkeypatch.setattr(
        potrf, "patch", lambda spd=False: made.append(Patch(spd, False)) or made[-1]
    )
    yield
    for each in made:
        each.undo()


@each_device
def test_the_readmes_code_runs(device):
    names = run_page("README.md", device)
    torch.testing.assert_close(names["A"] @ names["X"], names["B"], rtol=0, atol=1e-2)


@each_device
def test_the_library_pages_code_appends_rows(device):
    a = torch.eye(7, device=device) + 0.5
    given = {"L": potrf.cholesky(a[:5, :5]), "C": a[:5, 5:], "D": a[5:, 5:]}
    names = run_page("docs/library.md", device, torch=torch, potrf=potrf, **given)
    torch.testing.assert_close(names["L"], torch.linalg.cholesky(a))


@each_device
def test_the_patch_pages_code_trains_a_model(device):
    x, y = torch.rand(2, 20, device=device)
    rate = torch.ones((), device=device, requires_grad=True)

    def model(points):
        kernel = (-rate * (points[:, None] - points).square()).exp() + torch.eye(20).to(points)
        return gpytorch.distributions.MultivariateNormal(0 * points, kernel)

    given = {"model": model, "mll": lambda prior, values: prior.log_prob(values), "x": x, "y": y}
    run_page("docs/patch.md", device, potrf=potrf, gpytorch=gpytorch, **given)
    assert rate.grad.isfinite()


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.stem)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda each: each.stem)
def test_an_example_finds_what_it_looks_for(example, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    output = subprocess.check_output([sys.executable, example], text=True)
    assert float(re.findall(r"Error of the \w+: (.*)", output)[0]) < 0.05


def test_the_page_has_each_command_and_option_and_no_other():
    page = (ROOT / "docs/commands.md").read_text()
    listed = re.findall(r"^\| `(\w+)[^|]*` \|", page.partition("## Options")[0], re.MULTILINE)
    assert sorted(listed) == sorted(program.commands)
    options = {
        name
        for command in program.commands.values()
        for each in command.params
        for name in each.opts
    }
    assert set(re.findall(r"(?<![-\w])--[a-z][-a-z]*", page)) - {"--help"} == {
        name for name in options if name.startswith("--")
    }
