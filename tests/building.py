"""Short ways to write the programs and schedules that tests need."""

from pathlib import Path

from pipeproof.core.operations import Op
from pipeproof.core.program import Program
from pipeproof.core.settings import Settings
from pipeproof.lower.lowering import lower
from pipeproof.sources.schedule_csv import parse_plan

DATA = Path(__file__).parent / "data"


def send(peer, data="x", **fields):
    return Op("send", peer=peer, data=data, **fields)


def recv(peer, data="x", **fields):
    return Op("recv", peer=peer, data=data, **fields)


def batch(*parts, **fields):
    return Op("batch", parts=parts, **fields)


def collective(data="x", kind="sum", **fields):
    return Op("collective", data=data, kind=kind, **fields)


def compute(name=None, **fields):
    return Op("compute", name=name, **fields)


def program(*ranks, **settings):
    return Program.from_ops(ranks, **settings)


def crossed_sends(**settings):
    return program([send(1, "a"), recv(1, "b")], [send(0, "b"), recv(0, "a")], **settings)


def plan(*rows):
    return parse_plan("\n".join(rows), "s.csv")


def lowered(*rows, **settings):
    return lower(plan(*rows), "s.csv", Settings(**settings))
