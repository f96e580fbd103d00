"""Measured routes, by card. The first rule that fits applies. tools/tune.py writes this file."""

from potrf.solver.route import Rule

ROUTE_TABLE: dict[str, tuple[Rule, ...]] = {}
