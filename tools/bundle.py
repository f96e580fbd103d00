"""Joins potrf/solver and potrf/cuda into submission.py: plain text, the same bytes every time."""

import ast
import re
import sys
from pathlib import Path

import click

from potrf.cuda import join_sources
from potrf.harness.cases.seal import seal

ROOT = Path(__file__).resolve().parent.parent


DIRECTIVES = "#!POPCORN leaderboard cholesky\n#!POPCORN gpu B200\n"
PREFACE = '''\
"""potrf: batched FP32 Cholesky factorization. `custom_kernel`, at the end, is the entry point.

Written by tools/bundle.py from the files that the section headings name. Edit those, and run
`make submission`.
"""
'''
QUEUE = """\
// Where launches go. The type has one value, which names the GPU's default queue.
#include <cstddef>

using Queue = std::nullptr_t;
"""


def solver_modules(
    name: str = "leaderboard/entry", found: dict[str, str] | None = None
) -> dict[str, str]:
    """The text of module `name`, after that of every solver module that it needs."""
    found = {} if found is None else found
    text = (ROOT / "potrf" / f"{name}.py").read_text("utf-8")
    for needed in map("/".join, re.findall(r"(?m)^from potrf\.(\w+)\.(\w+) import", text)):
        if needed not in found:
            solver_modules(needed, found)
    found[name] = text
    return found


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
    cuda = join_sources({"queue.cuh": QUEUE})
    if '"""' in cuda:
        raise click.ClickException("a CUDA source holds three quotes, which would end its string")
    sections = [f'# ======== cuda/\n\nCUDA_SOURCE = r"""\n{cuda}"""']
    imports: list[ast.Import | ast.ImportFrom] = []
    owners: dict[str, str] = {}
    for module, text in solver_modules().items():
        tree = ast.parse(text)
        for name in defined_names(tree):
            if owners.setdefault(name, module) != module:
                raise click.ClickException(f"{module}.py and {owners[name]}.py both define {name}")
        own = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        imports += own
        summary = "\n".join(
            f"# {line}".rstrip() for line in (ast.get_docstring(tree) or "").split("\n")
        )
        body = "\n".join(text.split("\n")[own[-1].end_lineno :]).rstrip()
        sections.append(f"# ======== {module}.py\n{summary}\n{body}")
    sections.append('build_now(as_script=__name__ == "__main__")')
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
