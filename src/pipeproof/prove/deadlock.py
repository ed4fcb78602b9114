"""The claim that a model neither hangs nor mispairs, with one comms style on one machine."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain

from pipeproof.check.schedule import faults_of
from pipeproof.core.errors import Undecided
from pipeproof.core.findings import Fault, Size
from pipeproof.core.machines import machine_named
from pipeproof.core.settings import Settings
from pipeproof.formulas.deadline import Deadline
from pipeproof.formulas.model import Model
from pipeproof.lower.lowering import lower
from pipeproof.prove.certificate import Certificate
from pipeproof.prove.deciding import Judge, Open, Proof
from pipeproof.prove.edges import Edge, compute_edges, transfer_edges
from pipeproof.prove.obligations import order_obligations, pairing_obligations
from pipeproof.prove.ranking import (
    Ranking,
    by_slot,
    for_fused_warmups,
    growths,
    only_for,
    with_transfers,
)
from pipeproof.prove.sizes import Sizes
from pipeproof.prove.solver import Obligation, Query
from pipeproof.prove.synthesis import synthesize
from pipeproof.prove.torch_lemma import lemma_obligations

# More buffering never adds a deadlock, so a proof for a smaller buffer covers a larger one.
LARGEST_MODELLED_BUFFER = 8

_STORED = "the certificate's ranking"
_SYNTHESIZED = "a ranking that was found by synthesis"


class DeadlockJudge(Judge):
    """Adds the rankings that it uses to the certificate."""

    def __init__(
        self, model: Model, settings: Settings, deadline: Deadline, certificate: Certificate
    ) -> None:
        super().__init__(model, deadline)
        self.model = model
        self.comms = settings.comms or model.default_comms
        self.machine = machine_named(settings.machine)
        self.buffer = settings.buffer or 0
        self.certificate = certificate
        self._guesses: list[Ranking] = []

    def replay(self, size: Size) -> tuple[Fault, ...]:
        settings = Settings(comms=self.comms, machine=self.machine.name, buffer=self.buffer)
        return faults_of(lower(self.model, self.model.name, settings.at(size)))

    @cached_property
    def _premises(self) -> list[Obligation]:
        """All that is needed besides a ranking."""
        torch = self.comms == "torch"
        rest = lemma_obligations(self.machine) if torch else pairing_obligations(self.model)
        return [*order_obligations(self.model), *rest]

    @cached_property
    def _graphs(self) -> list[list[Edge]]:
        """A ranking for any of them will do. The last asks for the least."""
        if self.comms == "torch":
            return [compute_edges(self.model)]
        buffers = dict.fromkeys((0, min(self.buffer, LARGEST_MODELLED_BUFFER)))
        return [transfer_edges(self.model, self.comms, self.machine, size) for size in buffers]

    def _label(self, sizes: Sizes) -> str:
        parts = [self.comms]
        if self.comms != "torch":
            parts = [f"{self.comms} on {self.machine.name}"]
            parts += [f"buffer={self.buffer}"] if self.buffer else []
        if sizes != Sizes.fixing(None, None, self.model.chunks):
            parts.append(str(sizes))
        return ", ".join(parts)

    def _fitted(self, ranking: Ranking, edges: Sequence[Edge]) -> Ranking:
        if self.comms != "torch" and not any(" " in family for family in ranking):
            ranking = with_transfers(ranking)
        return only_for(edges, ranking)

    def _stock(self) -> Iterator[tuple[Ranking, str]]:
        if self.model.warmup is None:
            yield by_slot(self.model), "the order of the slots"
            return
        how = "the ranking of the theorem on warm-ups"
        if self.comms == "fused" and self.machine.batch:
            yield for_fused_warmups(), how
        yield by_slot(self.model), how

    def _candidates(self, sizes: Sizes) -> Iterator[tuple[Ranking, str]]:
        stored = self.certificate.rankings
        if self._label(sizes) in stored:
            yield stored[self._label(sizes)], _STORED
            self.certificate.stale.add(self._label(sizes))
        yield from ((guess, _SYNTHESIZED) for guess in reversed(self._guesses))
        yield from self._stock()
        yield from ((ranking, _STORED) for ranking in list(stored.values()))

    def verify(self, sizes: Sizes) -> Proof | None:
        premises = self.solver.prove(self._premises, sizes)
        if premises is None:
            return None
        # On a single rank no message travels.
        graphs = [compute_edges(self.model)] if sizes.pp == (1, 1) else self._graphs
        tried: list[tuple[int, Ranking]] = []
        for candidate, how in self._candidates(sizes):
            for number, edges in enumerate(graphs):
                ranking = self._fitted(candidate, edges)
                if (number, ranking) in tried:
                    continue
                tried.append((number, ranking))
                if queries := self._grows(ranking, edges, sizes):
                    if how == _SYNTHESIZED or sizes.pp[1] is None:
                        self.certificate.rankings[self._label(sizes)] = ranking
                    return Proof((*premises, *queries), how)
        return None

    def _grows(self, ranking: Ranking, edges: Sequence[Edge], sizes: Sizes) -> list[Query] | None:
        try:
            # The last edges, of data and transfers, are those on which a wrong ranking fails.
            return self.solver.prove(growths(edges[::-1], ranking), sizes)
        except Undecided:  # one ranking that is too much for the solver does not spoil the others
            self.solver.deadline.require_time()
            return None

    def search(self, sizes: Sizes) -> Proof | Size | Open:
        # Where one of these is violated the schedule fails, unless the size is beyond the limits.
        if size := self.solver.smallest_violation(self._premises, sizes):
            return size if self.fails(size) else Open(f"an obligation does not hold at {size}")
        edges = self._graphs[-1]
        for ranking, _ in self._stock():
            fitted = self._fitted(ranking, self._graphs[0])
            size = self.solver.smallest_violation(growths(self._graphs[0], fitted), sizes)
            if size and self.fails(size):
                return size
        if self.out_of_reach and self.model.warmup is not None and not self.buffer:
            return Open("the warm-up does not meet the condition of the theorem on warm-ups")
        # A ranking of the compute alone is found much faster, and is often all that is missing.
        for graph in [edges] if self.comms == "torch" else [compute_edges(self.model), edges]:
            found = synthesize(self.model, graph, sizes, self.solver, self.fails)
            if found is None:
                break
            self._guesses.append(found.ranking)
            if outcome := found.fails_at or self.verify(sizes):
                return outcome
        return Open("no ranking was found")

    def refutation(self, size: Size) -> Query | None:
        edges = self._graphs[-1][::-1]
        ranking = self._fitted(by_slot(self.model), edges)
        return self.solver.refute(chain(self._premises, growths(edges, ranking)), Sizes.only(size))
