"""Results to draw, with a name of the caller's choice wherever a user's text can appear."""

import json

from pipeproof.commands.check import check
from pipeproof.commands.points import Change, Point
from pipeproof.commands.sweep import SweepPoint, SweepResult
from pipeproof.core.findings import Basis, Fault, Place, Size, Step
from pipeproof.core.settings import Settings
from pipeproof.core.theorem import Theorem
from pipeproof.gate.result import ClaimResult, Finding, GateResult
from pipeproof.run.result import (
    Activations,
    Comparison,
    InjectionResult,
    RunResult,
    SubjectRun,
    Trial,
)

HOSTILE = (
    "</script><script>alert(1)</script><img src=x onerror=alert(2)>\"'><!--</title>"
    "{{ 7*7 }}&amp;<style>*{display:none}</style>"
)


def checked(subject, **settings):
    return check(str(subject), Settings(**settings), timeline=True)


def crossed_sends(folder, name):
    def op(kind, peer):
        return {"op": kind, "peer": peer, "data": name, "stream": name, "comm": name}

    ranks = [[{"op": "compute", "name": name}, op("send", p), op("recv", p)] for p in (1, 0)]
    path = folder / "<b>&'crossed\".json"
    content = {"format": "pipeproof.program/1", "comms": {name: [0, 1]}, "ranks": ranks}
    path.write_text(json.dumps(content))
    return checked(path)


def fault(name, kind="deadlock"):
    place = Place(name, 2, 3)
    return Fault(kind, name, (Step(0, name, name, 0, place),), place, Size(2, 2), (0,), (name,))


def swept(name):
    points = (
        SweepPoint(Size(2, 1), "safe", peak_activations=(2, 1)),
        SweepPoint(Size(2, 2), "faulty", ("deadlock",), name),
        SweepPoint(Size(2, 3), "faulty", ("mispaired",), name),
        SweepPoint(Size(3, 1), "refused", ("refused",), name),
        SweepPoint(Size(3, 2), "unknown"),
    )
    return SweepResult("fault", (fault(name),), name, points, options={name: name}, notes=(name,))


def ran(name):
    right = SubjectRun(
        "ok",
        (),
        name,
        size=Size(2, 2),
        model=name,
        steps=3,
        losses=((4.0, 5.0), (3.0, 4.0), (2.0, 3.0)),
        reference_losses=((4.0, 5.0), (3.0, 4.0), (2.0, 3.0)),
        comparisons=(Comparison("losses", True, True, 0.0, 0.0, name),),
        activations=Activations((2, 1), (200, 100), (2, 1), name),
    )
    wrong = SubjectRun(
        "fault",
        (fault(name, "numerics"),),
        name,
        modes="tp=2, bf16",
        losses=((4.0, 5.0), (None, 4.0), (2.5, 3.5)),
        reference_losses=right.reference_losses,
        skipped_steps=(1,),
        comparisons=(
            Comparison("losses", False, False, None, 1e-3, name, name),
            Comparison("gradients", False, False, 0.25, 4e-3, name, name),
        ),
        notes=(name,),
    )
    return RunResult("fault", wrong.faults, (right, wrong))


def gated(name):
    def claim(title, verdict, finding, **more):
        place = Place(f"{name}.toml", 4)
        words = {"known_failure": False, "statement": name, "message": name, **more}
        words |= {"about": name, "spec_about": name, "settings": (name,), "subject_place": place}
        return ClaimResult(
            title, place, name, "deadlock-free", verdict=verdict, finding=finding, **words
        )

    theorem = Theorem(name, f"It cannot hang: {name}", "ok", "all sizes", (f"Assumed: {name}",))
    sizes = (Point(Size(2, 1), "ok", (1, 1), (64, 64), 0.5), Point(Size(2, 2), "deadlock"))
    trials = InjectionResult("ok", (), (Trial(name, name, "fp32", True, True, name, False),))
    claims = (
        claim("proof", "ok", Finding("ok", name, Basis.PROVED, theorems=(theorem,))),
        claim("losses", "ok", Finding("numerics", name, runs=(ran(name),)), known_failure=True),
        claim("injected", "ok", Finding("ok", name, Basis.GLOO, injected=trials)),
        claim("slow", "unknown", Finding("unknown", name, notes=(name,))),
        claim(
            "sizes",
            "fault",
            Finding("deadlock", name, Basis.CHECKED, (fault(name),), points=sizes),
            changes=(Change("worse", name),),
        ),
    )
    return GateResult("fault", (fault(name),), claims, problems=(name,), notes=(name,))
