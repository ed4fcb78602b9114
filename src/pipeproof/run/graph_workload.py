"""Real tensors for a program whose operations have only labels and variables.

Every value is a hash of all that went into it, in exact integers. So two launch orders give the
same values exactly when each operation saw the same inputs.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import blake2b

import torch
import torch.distributed as dist
from torch.distributed import ProcessGroup

from pipeproof.core.operations import Op
from pipeproof.core.program import Program
from pipeproof.run.engine.workload import TensorSpec

MODULUS = 2**31 - 1
SPEC = TensorSpec((8,), torch.int64)
_ROOT = re.compile(r"\broot (\d{1,6})\b")


class GraphWorkload:
    """The first element of a message depends on its label alone, so its right value is known."""

    def __init__(self, program: Program, rank: int, device: torch.device) -> None:
        self._program = program
        self._rank = rank
        self._device = device
        rows = range(*program.rank_start[rank : rank + 2].tolist())
        self._uses = Counter(
            (op.comm, part.peer, part.kind, part.data, part.op)
            for op in map(program.op, rows)
            for part in (op.transfers or (op,))
        )
        self._variables: dict[str, torch.Tensor] = {}
        self._arrivals: list[tuple[str, torch.Tensor, int]] = []  # with the right first element
        self._replaced: list[torch.Tensor] = []  # on CUDA, another stream may still read them

    def compute(self, op: Op) -> None:
        inputs = [self._read(name) for name in op.reads]
        for name in op.writes:
            self._write([name], self._mix(_number(self._rank, op.name, name), inputs))

    def send(self, op: Op) -> Sequence[torch.Tensor]:
        return [self._contribution(op)]

    def expect(self, op: Op) -> Sequence[TensorSpec]:
        return [SPEC]

    def receive(self, op: Op, tensors: Sequence[torch.Tensor]) -> None:
        self._arrive(op, tensors[0], _number(op.peer, op.data))

    def signature(self, op: Op) -> None:
        return None

    def collective(self, op: Op, group: ProcessGroup) -> None:
        """Gathers, and then reduces on its own: so partners of different kinds really mix."""
        members = sorted(self._program.members_of(op.comm))
        own = self._contribution(op)
        parts = [torch.empty_like(own) for _ in members]
        dist.all_gather(parts, own, group)
        # A kind is free text. One that names no other reduction and no root is a plain sum.
        kind = op.kind.lower()
        named = _ROOT.search(kind)
        root = int(named[1]) if named and int(named[1]) in members else None
        firsts = [_number(member, op.data) for member in members]
        if "broadcast" in kind:
            source = 0 if root is None else members.index(root)
            self._arrive(op, parts[source], firsts[source])
        elif root not in (None, self._rank):
            return
        elif "max" in kind:
            self._arrive(op, torch.stack(parts).amax(0), max(firsts))
        elif "min" in kind:
            self._arrive(op, torch.stack(parts).amin(0), min(firsts))
        else:
            self._arrive(op, torch.stack(parts).sum(0), sum(firsts))

    def values(self) -> dict[str, list[int]]:
        """Every variable at the end, and all that arrived."""
        values = {f"variable {name}": value.tolist() for name, value in self._variables.items()}
        for label, value, _ in self._arrivals:
            values[label] = sorted(values.get(label, []) + value.tolist())
        return values

    def wrong_arrivals(self) -> list[str]:
        return [
            f"On rank {self._rank}, {label} gave {int(value[0])} where {right} is right."
            for label, value, right in self._arrivals
            if int(value[0]) != right
        ]

    def _contribution(self, op: Op) -> torch.Tensor:
        # Operations with one label may take each other's place, so they must carry the same.
        alone = self._uses[op.comm, op.peer, op.kind, op.data, op.op] == 1
        first = _number(self._rank, op.data)
        value = self._mix(first, map(self._read, op.reads if alone else ()))
        value[:1].fill_(first)
        return value

    def _arrive(self, op: Op, value: torch.Tensor, right: int) -> None:
        self._arrivals.append((str(op), value, right))
        self._write(op.writes, value % MODULUS)

    def _read(self, name: str) -> torch.Tensor:
        if name in self._variables:
            return self._variables[name]
        return self._mix(_number(self._rank, "initial", name), ())

    def _write(self, names: Iterable[str], value: torch.Tensor) -> None:
        for name in names:
            if name in self._variables:
                self._replaced.append(self._variables[name])
            self._variables[name] = value

    def _mix(self, seed: int, inputs: Iterable[torch.Tensor]) -> torch.Tensor:
        value = torch.arange(1, SPEC.shape[0] + 1, device=self._device) * seed % MODULUS
        for other in inputs:
            value = (value * value + other) % MODULUS
        return value


def _number(*parts: object) -> int:
    return int.from_bytes(blake2b(ascii(parts).encode(), digest_size=8).digest()) % MODULUS
