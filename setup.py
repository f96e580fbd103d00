"""Adds the problem files and the submission to the wheel. The rest is in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithProblem(build_py):
    def run(self) -> None:
        super().run()
        folder = Path(self.build_lib, "potrf", "problem")
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("task.py", "reference.py", "shapes.yaml", "submission.py"):
            self.copy_file(name, str(folder / name))


setup(cmdclass={"build_py": BuildWithProblem})
