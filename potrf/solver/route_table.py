"""Measured routes, by card. The first rule that fits applies. tools/tune.py writes this file."""

from math import inf

from potrf.solver.route import Route, Rule

ROUTE_TABLE: dict[str, tuple[Rule, ...]] = {
    "NVIDIA H100 80GB HBM3": (
        Rule(True, 256, inf, Route(solo_warps=24)),
        Rule(False, 256, inf, Route(solo_warps=24)),
        Rule(True, 362, 181, Route(group_rows=264)),
        Rule(True, 362, 362, Route(eager=False, group_rows=320)),
        Rule(True, 362, inf, Route(paired=True, eager=False, group_rows=512)),
        Rule(True, 724, 181, Route()),
        Rule(True, 724, inf, Route(eager=False)),
        Rule(True, 1448, 181, Route()),
        Rule(True, 1448, 362, Route(eager=False)),
        Rule(True, 1448, inf, Route(paired=True, eager=False)),
        Rule(True, 2896, 181, Route()),
        Rule(True, 2896, inf, Route(paired=True, group_rows=128)),
        Rule(True, 5793, 91, Route()),
        Rule(True, 5793, 181, Route(paired=True)),
        Rule(True, 5793, inf, Route(paired=True, group_rows=128)),
        Rule(True, 11585, 91, Route()),
        Rule(True, 11585, 181, Route(paired=True)),
        Rule(True, 11585, inf, Route(paired=True, group_rows=128)),
        Rule(True, 23170, inf, Route(panel=1024)),
        Rule(True, inf, inf, Route(panel=512)),
        Rule(False, 362, 181, Route()),
        Rule(False, 362, inf, Route(eager=False)),
        Rule(False, 724, 181, Route(group_rows=264)),
        Rule(False, 724, inf, Route(eager=False)),
        Rule(False, 1448, 181, Route(group_rows=264)),
        Rule(False, 1448, 1024, Route(eager=False, group_rows=512)),
        Rule(False, 1448, inf, Route(eager=False)),
        Rule(False, 2896, 362, Route()),
        Rule(False, 2896, inf, Route(paired=True, eager=False, group_rows=264)),
        Rule(False, 5793, 181, Route()),
        Rule(False, 5793, 362, Route(eager=False, panel=2048, update="triton")),
        Rule(False, 5793, inf, Route(panel=2048, update="triton")),
        Rule(False, 11585, 91, Route()),
        Rule(False, 11585, inf, Route(panel=2048, update="triton")),
        Rule(False, 23170, inf, Route(panel=2048, update="triton")),
        Rule(False, inf, inf, Route(panel=2048, update="triton")),
    ),
}
