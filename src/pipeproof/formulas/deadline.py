"""Asking z3 within a time limit."""

import time
from dataclasses import dataclass

import z3

from pipeproof.core.errors import Undecided


@dataclass(frozen=True)
class Deadline:
    at: float
    seconds: float  # from when it was set

    @classmethod
    def after(cls, seconds: float) -> "Deadline":
        return cls(time.monotonic() + seconds, seconds)

    @property
    def left(self) -> float:
        return max(self.at - time.monotonic(), 0.0)

    def share(self, part: float) -> "Deadline":
        return Deadline.after(self.left * part)

    def require_time(self) -> None:
        if not self.left:
            raise Undecided("the time limit was reached")


def is_satisfiable(solver: z3.Solver | z3.Optimize, deadline: Deadline) -> bool:
    deadline.require_time()
    solver.set("timeout", max(1, int(deadline.left * 1000)))
    result = solver.check()
    if result == z3.unknown:
        reason = solver.reason_unknown()
        if "keyboard" in reason or ("canceled" in reason and deadline.left > 0.1):
            raise KeyboardInterrupt  # z3 takes the signal for itself
        raise Undecided("the time limit was reached" if deadline.left < 0.1 else "z3 gave up")
    return bool(result == z3.sat)
