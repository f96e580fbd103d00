"""Finds where measurement beats the rules on this GPU, and writes that to factor/overrides.py.

Other architectures' overrides are kept. Run `make submission` afterwards.
"""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

if not __package__:  # run as a file, and not with -m
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from potrf.factor import overrides
from potrf.factor.config import Config, Override
from potrf.factor.tuning import CONFIGS, saved_overrides
from potrf.harness.cli.report import show_tuning_progress
from potrf.harness.errors import BadInput
from potrf.harness.files import replacing
from potrf.harness.runs.stopwatch import present_gpu
from potrf.harness.runs.tune import tune
from tools import reporting_errors


def spell(config: Config) -> str:
    fields = dataclasses.fields(config)
    values = {each.name: getattr(config, each.name) for each in fields}
    changed = (f"{f.name}={values[f.name]}" for f in fields if values[f.name] != f.default)
    return f"{type(config).__name__}({', '.join(changed)})"


def table_text(table: Mapping[str, Sequence[Override]]) -> str:
    kinds = sorted({type(each.config).__name__ for found in table.values() for each in found})
    lines = [f'"""{overrides.__doc__}"""\n', "from potrf.factor.config import Override"]
    lines += [f"from {CONFIGS[kind].__module__} import {kind}" for kind in kinds]
    lines.append("\n# fmt: off\nOVERRIDES: dict[str, tuple[Override, ...]] = {")
    for architecture, found in sorted(table.items()):
        lines.append(f'  "{architecture}": (')
        lines += [
            f"    Override({o.highest}, {o.orders}, {o.loads}, {spell(o.config)})," for o in found
        ]
        lines.append("  ),")
    return "\n".join([*lines, "}\n# fmt: on\n"])


@click.command(help=__doc__)
@click.option("--saved", is_flag=True, help="Take what `potrf tune` saved, and measure nothing.")
@reporting_errors()
def main(saved: bool) -> None:
    gpu = present_gpu()
    found = saved_overrides(gpu.card) if saved else tune(gpu, show_tuning_progress)
    if found is None:
        raise BadInput("nothing usable is saved for this card: run `potrf tune`")
    with replacing(Path(overrides.__file__)) as draft:
        draft.write_text(table_text({**overrides.OVERRIDES, gpu.card.architecture: found}), "utf-8")
    click.echo(f"wrote {len(found)} overrides for {gpu.card.architecture}: run `make submission`")


if __name__ == "__main__":
    main()
