"""The commands around an upload: preflight and submit."""

from pathlib import Path

import click

from potrf.harness.cli import options, report
from potrf.harness.cli.protocol import MODES
from potrf.harness.cli.terminal import say
from potrf.harness.upload.preflight import preflight
from potrf.harness.upload.submit import find_client, upload


def passes_preflight(path: Path) -> bool:
    report.show_entry(path)
    violations = unchecked = 0
    for finding in preflight(path):
        report.show_finding(finding, str(path))
        violations += len(finding.refusals)
        unchecked += not finding.ran
    say(f"Violations: {violations}. Checks that could not run: {unchecked}.")
    return not violations


@click.command("preflight", epilog="Exit 0: no violation. 1: a violation. 2: bad usage or no file.")
@options.takes_entry
def run_preflight(entry: Path) -> None:
    """Check ENTRY against every upload rule. What the server accepts is at most a note.

    Needs no GPU. With one, it also times a cold build against the server's limit.
    """
    raise SystemExit(int(not passes_preflight(entry)))


@click.command(
    epilog="Exit 0: every run passed. 1: a violation, refusal or failed run. 2: no client."
)
@options.takes_entry
@click.option(
    "--mode", type=click.Choice(MODES, case_sensitive=False), default="test", show_default=True
)
def submit(entry: Path, mode: str) -> None:
    """Run preflight on ENTRY, then upload it with the organizers' popcorn client."""
    if not passes_preflight(entry):
        say("Nothing was uploaded.")
        raise SystemExit(1)
    verdict = upload(find_client(), entry, mode, lambda line: say(line, aside=True))
    for line in verdict.lines:
        say(line)
    say("The upload passed." if verdict.passed else "The upload failed.")
    raise SystemExit(int(not verdict.passed))


COMMANDS = [run_preflight, submit]
