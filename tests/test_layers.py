"""Imports and includes run one way."""

import ast

import pytest

from potrf.cuda import SOURCES
from potrf.emulator import EMULATED_SOURCES
from potrf.runtime.kernel import INCLUDE
from tests.backends import ROOT

# Each may use those after it.
LAYERS = [
    *(f"potrf.harness.{name}" for name in ("cli", "upload", "runs", "worker", "results", "cases")),
    "potrf.harness",
    "potrf.__init__",
    *(
        f"potrf.{name}"
        for name in (
            "linalg",
            "ops",
            "leaderboard",
            "solve",
            "factor",
            "runtime",
            "emulator",
            "cuda",
        )
    ),
]
DEVICE_LAYERS = [
    "solve/",
    "factor/float64/",
    "factor/jitter/",
    "factor/tile_kernel/",
    "factor/resident/",
    "factor/attempts/",
    "factor/guards/",
    "factor/tiled/",
    "factor/",
    "pipeline/",
    "schedule/",
    "core/",
    "arch/",
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for path in (ROOT / "potrf").rglob("*.py")
}


def depth(name, layers):
    name = "potrf.__init__" if name == "potrf" else name
    return next(index for index, layer in enumerate(layers) if name.startswith(layer))


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_down():
    upward = [
        (module, imported)
        for module, path in MODULES.items()
        for imported in imports_of(path)
        if imported.split(".")[0] == "potrf" and depth(imported, LAYERS) < depth(module, LAYERS)
    ]
    assert not upward


def test_includes_run_down():
    upward = [
        (name, included)
        for name, text in SOURCES.items()
        for included in INCLUDE.findall(text)
        if depth(included, DEVICE_LAYERS) < depth(name, DEVICE_LAYERS)
    ]
    assert not upward


@pytest.mark.parametrize(("word", "home"), [("asm", "arch/"), ("Params", ("factor/", "solve/"))])
def test_device_code_keeps_to_its_folder(word, home):
    assert {name.startswith(home) for name, text in SOURCES.items() if word in text} == {True}


def test_every_file_of_ptx_has_an_emulated_version():
    assert {name for name in SOURCES if name.startswith("arch/")} <= set(EMULATED_SOURCES)


@pytest.mark.parametrize(
    ("text", "home"),
    [
        ("torch._C", ("potrf.ops.dispatch", "potrf.runtime.allocator")),
        ("import rich", "potrf.harness.cli"),
        (" say(", "potrf.harness.cli"),
    ],
)
def test_python_keeps_to_its_folder(text, home):
    users = [
        module
        for module, path in MODULES.items()
        if text in path.read_text().replace("from rich", "import rich")
    ]
    assert users and all(module.startswith(home) for module in users)
