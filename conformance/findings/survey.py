"""Sweeps every schedule of a framework, under every setting of its switches.

python -m conformance.findings.survey PREFIX    prints the sweeps as JSON
"""

import sys
from dataclasses import dataclass
from itertools import product

import msgspec

from pipeproof.commands.sweep import SweepResult, sweep
from pipeproof.core.errors import InputError
from pipeproof.core.settings import Settings
from pipeproof.sources.frameworks.registry import FRAMEWORKS, load_framework


@dataclass(frozen=True)
class Ranges:
    pp: range = range(2, 7)
    microbatches: range = range(1, 13)
    chunks: range = range(2, 4)  # for the schedules that have several


# The switches that can move a transfer, each with the values that are not its default.
SWITCHES = {
    "torch": {"defer_pp_recv": "true"},
    "paddle": {"split_backward": "true", "enable_backward_forward_overlap": "true"},
    "megatron": {
        "batch_p2p_comm": "false",
        "overlap_p2p_comm": "true",
        "overlap_p2p_comm_warmup_flush": "true",
        "variable_seq_lengths": "true",
    },
    "deepspeed": {},
}
# The machines that a framework can really be on. None is the subject's own default.
MACHINES = {
    "torch": ("gloo", "nccl", "nccl-eager"),
    "paddle": (None,),
    "megatron": ("nccl", "nccl-eager"),
    "deepspeed": ("nccl", "nccl-eager"),
}


def survey(prefix: str, ranges: Ranges) -> list[SweepResult]:
    results = []
    for schedule, options, machine in product(
        FRAMEWORKS[prefix].schedules, _settings_of(SWITCHES[prefix]), MACHINES[prefix]
    ):
        subject = f"{prefix}:{schedule}"
        try:
            chunks = ranges.chunks if load_framework(subject).default_chunks > 1 else None
            settings = Settings(machine=machine, options=options)
            result = sweep(subject, settings, ranges.pp, ranges.microbatches, chunks)
        except InputError as error:
            if not any(words in str(error) for words in ("unknown", "has no")):
                raise
            continue  # this schedule, or this release, lacks the switch
        if result.count("refused") < len(result.points):  # else the switches exclude each other
            results.append(result)
    return results


def _settings_of(switches):
    """Every combination, less those that only spell out what another switch implies."""
    implied = {
        "overlap_p2p_comm": {"batch_p2p_comm"},
        "overlap_p2p_comm_warmup_flush": {"batch_p2p_comm", "overlap_p2p_comm"},
    }
    for chosen in product((False, True), repeat=len(switches)):
        options = {n: v for (n, v), on in zip(switches.items(), chosen, strict=True) if on}
        if not any(implied.get(name, set()) & set(options) for name in options):
            yield options


if __name__ == "__main__":
    print(msgspec.json.encode(survey(sys.argv[1], Ranges())).decode())
