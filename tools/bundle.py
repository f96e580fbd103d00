"""Joins potrf/leaderboard, and all that it reaches, into submission.py, reproducibly."""

import ast
import sys
from pathlib import Path

import click

from potrf.cuda import SOURCES
from potrf.harness.cases.seal import seal
from potrf.leaderboard.entry import entry_kernels
from potrf.runtime.kernel import reached_headers

ROOT = Path(__file__).resolve().parent.parent
ENTRY = "potrf.leaderboard.entry"
DEVICE_CODE = "potrf.cuda"  # the one module that the bundle writes anew, as it reads files

DIRECTIVES = "#!POPCORN leaderboard cholesky\n#!POPCORN gpu B200\n"
PREFACE = '''\
"""potrf: batched FP32 Cholesky factorization. `custom_kernel`, near the end, is the entry point.

Written by tools/bundle.py from the files that the section headings name. Edit those, and run
`make submission`.
"""
'''
EPILOGUE = 'if __name__ == "__main__":\n    build_all()'


def path_of(module: str) -> str:
    return f"{module.replace('.', '/')}.py"


def reached_modules(module: str = ENTRY, found: dict[str, str] | None = None) -> dict[str, str]:
    """The text of `module`, after that of every module of ours that it needs."""
    found = {} if found is None else found
    text = (ROOT / path_of(module)).read_text("utf-8")
    for node in ast.walk(ast.parse(text)):
        needed = node.module or "" if isinstance(node, ast.ImportFrom) else ""
        if needed.startswith("potrf.") and needed not in (*found, DEVICE_CODE):
            reached_modules(needed, found)
    found[module] = text
    return found


def device_code() -> str:
    sections = ["# ======== potrf/cuda/\n\nSOURCES = {}"]
    for name in reached_headers((kernel.header for kernel in entry_kernels()), SOURCES):
        if '"""' in SOURCES[name]:
            raise click.ClickException(f"{name} holds three quotes, which would end its string")
        sections.append(f'SOURCES["{name}"] = (\n    r"""{SOURCES[name]}"""\n)')
    return "\n\n".join(sections)


def defined_names(tree: ast.Module) -> list[str]:
    names = []
    for node in tree.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.append(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names += [target.id for target in targets if isinstance(target, ast.Name)]
    return names


def import_block(imports: list[ast.Import | ast.ImportFrom]) -> str:
    """The modules' outside imports, merged: the standard library's, then the rest."""
    plain, named = set(), dict[str, set[str]]()
    for node in imports:
        if isinstance(node, ast.Import):
            plain.add(ast.unparse(node))
        elif node.module and not node.module.startswith("potrf"):
            named.setdefault(node.module, set()).update(map(ast.unparse, node.names))
    lines = sorted(plain)
    lines += [f"from {name} import {', '.join(sorted(named[name]))}" for name in sorted(named)]
    standard = [line for line in lines if line.split()[1].split(".")[0] in sys.stdlib_module_names]
    return "\n".join([*standard, "", *(line for line in lines if line not in standard)])


def bundle() -> str:
    sections = [device_code()]
    imports: list[ast.Import | ast.ImportFrom] = []
    owners: dict[str, str] = {}
    for module, text in reached_modules().items():
        tree = ast.parse(text)
        for name in defined_names(tree):
            if owners.setdefault(name, module) != module:
                raise click.ClickException(f"{module} and {owners[name]} both define {name}")
        own = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        imports += own
        summary = "\n".join(
            f"# {line}".rstrip() for line in (ast.get_docstring(tree) or "").split("\n")
        )
        body = "\n".join(text.split("\n")[(own or tree.body[:1])[-1].end_lineno :]).rstrip()
        sections.append(f"# ======== {path_of(module)}\n{summary}\n{body}")
    sections.append(EPILOGUE)
    return seal(
        DIRECTIVES, f"{PREFACE}\n{import_block(imports)}\n\n" + "\n\n\n".join(sections) + "\n"
    )


@click.command(help=__doc__)
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if the file is out of date.")
def main(check: bool) -> None:
    target, text = ROOT / "submission.py", bundle()
    if not check:
        target.write_text(text, "utf-8", newline="\n")
        click.echo(f"wrote {target.name}: {text.count(chr(10))} lines, {len(text.encode())} bytes")
    elif not target.exists() or target.read_text("utf-8") != text:
        raise click.ClickException("submission.py is out of date: run `make submission`")


if __name__ == "__main__":
    main()
