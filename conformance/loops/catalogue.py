"""The real pipeline loops that are mutated, and the layout in which each trains."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path


@dataclass(frozen=True)
class Framework:
    package: str
    modules: tuple[str, ...]  # those that are mutated, under the package
    variable: str | None = None  # which names its checkout, if it is not installed

    @property
    def checkout(self) -> Path | None:
        folder = os.environ.get(self.variable or "")
        return Path(folder).resolve() if folder else None

    @property
    def folder(self) -> Path | None:
        top, *rest = self.package.split(".")
        if self.variable:
            return self.checkout and self.checkout.joinpath(top, *rest)
        spec = find_spec(top)
        return spec and Path(next(iter(spec.submodule_search_locations)), *rest)


FRAMEWORKS = {
    "torch": Framework("torch.distributed.pipelining", ("schedules", "stage", "_backward")),
    "megatron": Framework("megatron.core.pipeline_parallel", ("schedules", "p2p_communication")),
    "picotron": Framework(
        "picotron.pipeline_parallel",
        ("pipeline_parallel", "pp_communications"),
        "PIPEPROOF_PICOTRON",
    ),
    "dualpipe": Framework("dualpipe", ("dualpipev", "comm", "utils"), "PIPEPROOF_DUALPIPE"),
}


@dataclass(frozen=True)
class Loop:
    name: str  # framework:schedule
    pp: int
    microbatches: int
    chunks: int = 1
    dp: int = 1

    @property
    def framework(self) -> str:
        return self.name.partition(":")[0]

    @property
    def schedule(self) -> str:
        return self.name.split(":")[1]

    @property
    def ranks(self) -> int:
        return self.pp * self.dp

    def stages_of(self, rank: int) -> list[int]:
        place = rank % self.pp
        if self.schedule.endswith("V") or self.schedule.startswith("ZBV"):
            return [place, 2 * self.pp - 1 - place]
        return [place + chunk * self.pp for chunk in range(self.chunks)]


# With three ranks, one has two neighbours, so that a wrong peer need not be out of range.
LOOPS = {
    loop.name: loop
    for loop in (
        Loop("torch:1F1B", 3, 4),
        Loop("torch:GPipe", 2, 3),
        Loop("torch:GPipe:dp", 2, 2, dp=2),
        Loop("torch:Interleaved1F1B", 2, 4, chunks=2),
        Loop("torch:ZBVZeroBubble", 2, 4, chunks=2),
        Loop("megatron:1f1b", 3, 4),
        Loop("megatron:1f1b:dp", 2, 3, dp=2),
        Loop("megatron:interleaved", 3, 6, chunks=2),  # on two ranks it mispairs as it is
        Loop("megatron:overlapped", 2, 4, chunks=2),
        Loop("picotron:1f1b", 3, 4),
        Loop("picotron:afab", 3, 3),
        Loop("dualpipe:DualPipeV", 2, 5, chunks=2),
    )
}
