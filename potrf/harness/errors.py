"""The ways in which a command, or one of its cases, can end early."""


class BadInput(Exception):
    """Bad usage or a bad file. The message names the place and what is allowed. Exit 2."""


class Fault(Exception):
    """The entry failed. The message names the cause. Exit 1."""

    def __init__(self, message: str, spoils_process: bool = False) -> None:
        super().__init__(message)
        self.spoils_process = spoils_process


class Skipped(Exception):
    """This machine cannot run the case, which says nothing about the entry."""


class Terminated(SystemExit):
    """The entry's process got SIGTERM."""
