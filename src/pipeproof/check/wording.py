"""Words that the explanations share."""

from collections.abc import Sequence

from pipeproof.core.findings import Step
from pipeproof.core.program import Program

MOST_FAULTS_OF_A_KIND = 5


def step_at(program: Program, row: int, reason: str) -> Step:
    op = program.op(row)
    return Step(int(program.rank[row]), str(op), reason, program.position(row), op.place)


def ordinal(index: int) -> str:
    """`1st` for index 0."""
    number = index + 1
    endings = {} if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{endings.get(number % 10, 'th')}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def ranks_text(ranks: Sequence[int]) -> str:
    if len(ranks) == 1:
        return f"rank {ranks[0]}"
    if len(ranks) > 8:
        return f"ranks {', '.join(map(str, ranks[:6]))} and {len(ranks) - 6} more"
    return f"ranks {', '.join(map(str, ranks[:-1]))} and {ranks[-1]}"
