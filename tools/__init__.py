"""Tools for working on this repository. Run them from its root: `python -m tools.NAME`."""
