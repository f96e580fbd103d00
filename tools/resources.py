"""Compiles the kernels for each TARGET, and prints their registers and spills. Needs no GPU."""

import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from potrf.cuda import CUDA_SOURCE
from potrf.harness.cli.terminal import show_table
from potrf.runtime.build import BuildError, find_nvcc

TARGETS = ("sm_80", "sm_90", "sm_90a", "sm_100")
USAGE = re.compile(r"entry function '_Z\d+([a-z_]+)(\w*)'.*?(\d+) bytes spill st.*?(\d+) reg", re.S)


def resources(target: str) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "potrf.cu").write_text(CUDA_SOURCE, "utf-8")
        flags = ["-std=c++17", "-O3", "-cubin", "-Xptxas=-v", "-Werror=all-warnings"]
        command = [find_nvcc(), *flags, f"-arch={target}", "potrf.cu"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if result.returncode:
        raise BuildError(f"the kernels do not compile for {target}:\n{result.stderr}")
    return sorted(
        [target, " ".join([name, *re.findall(r"Li(\d+)", rest)[:1]]), registers, spilled]
        for name, rest, spilled, registers in USAGE.findall(result.stderr)
    )


@click.command(help=__doc__)
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
def main(targets: tuple[str, ...]) -> None:
    try:
        with ThreadPoolExecutor() as pool:
            rows = [row for found in pool.map(resources, targets or TARGETS) for row in found]
    except BuildError as error:
        raise click.ClickException(str(error)) from None
    show_table(("target", "kernel", "registers", "bytes spilled"), rows, left=(0, 1))


if __name__ == "__main__":
    main()
