"""One program solved step after step along a receding horizon, within a time limit."""

from cvxnn.solve.program import Indices, Instance, Program
from cvxnn.solve.routes import CUTS, INTERIOR, Answer, Routes


class Receding:
    def __init__(self, program: Program, tolerance: float, successors: tuple[Indices, Indices]) -> None:
        self.routes = Routes(program, True, tolerance)
        for k, p in self.routes.plans.items():
            self.routes.plans[k] = [INTERIOR] + [m for m in p if m not in (CUTS, INTERIOR)]

    def solve(self, instance: Instance, solver: str, deadline: float, shift: bool = True, prove: bool = True) -> Answer:
        return self.routes.solve(*(part[None] for part in instance), solver)[0]
