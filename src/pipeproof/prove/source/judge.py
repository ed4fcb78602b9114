"""Settles a claim about lifted source. Every size that is suspected is run on the real code."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

from pipeproof.core.actions import COMPUTE
from pipeproof.core.columns import where
from pipeproof.core.errors import InputError, Refused, Unconfirmed, Undecided, WorkerError
from pipeproof.core.findings import Fault, Size
from pipeproof.core.settings import Settings
from pipeproof.formulas.deadline import Deadline
from pipeproof.formulas.expr import FALSE
from pipeproof.formulas.obligation import Obligation
from pipeproof.lower.lowered import Lowered
from pipeproof.lower.lowering import lower_subject
from pipeproof.processes.children import time_limit
from pipeproof.prove.deciding import Judge, Open, Proof
from pipeproof.prove.sizes import Sizes
from pipeproof.prove.solver import Query
from pipeproof.prove.source.lifted import ON_A_RANK, Lifted
from pipeproof.prove.source.naming import Naming
from pipeproof.prove.source.operations import Unproved
from pipeproof.sources.subject import Subject

_MOST_BRANCHES = 60


class SourceJudge(Judge):
    how: str
    rules_settle = False  # only some of the ranks may refuse

    def __init__(
        self, lifted: Lifted, subject: Subject, settings: Settings, deadline: Deadline
    ) -> None:
        super().__init__(lifted, deadline)
        self.lifted, self.subject, self.settings = lifted, subject, settings
        self._lost_track = False
        self._is_exact = False  # at every size, by a proof

    @abstractmethod
    def own_obligations(self, naming: Naming) -> Iterator[Obligation]:
        """Those of the claim, for a schedule that is complete."""

    @abstractmethod
    def faults_in(self, lowered: Lowered) -> tuple[Fault, ...]:
        """The checker's answer to the claim."""

    def _obligations(self) -> Iterator[Obligation]:
        lifted = self.lifted
        yield from (obligation for obligation, _ in lifted.stop_obligations())
        yield from (replace(lemma, accepted=False) for lemma in lifted.families.lemmas)
        lifted.oracle.deadline = self.solver.deadline
        naming = lifted.naming(self.example)
        for steps in (naming.obligations(), self.own_obligations(naming)):
            for step in steps:
                yield replace(step, premise=ON_A_RANK & step.premise)
                lifted.oracle.deadline = self.solver.deadline
        yield from (replace(lemma, accepted=False) for lemma in lifted.oracle.lemmas)

    def _run(self, size: Size) -> Lowered | Exception:
        """Both claims share the runs."""
        runs = self.lifted.runs
        if size not in runs:
            try:
                with time_limit(self.solver.deadline.left):
                    runs[size] = lower_subject(self.subject, self.settings.at(size))
            except (Refused, WorkerError) as error:
                runs[size] = error
            except InputError as error:
                if not any(isinstance(run, Lowered) for run in runs.values()):
                    raise  # it is wrong at any size
                runs[size] = Refused(Fault("incomplete", error.cause, place=error.place))
        return runs[size]

    def replay(self, size: Size) -> tuple[Fault, ...]:
        lowered = self._run(size)
        if isinstance(lowered, Refused):
            if lowered.fault.kind == "refused" and not lowered.fault.steps:
                raise lowered
            return (lowered.fault,)
        if isinstance(lowered, Exception):
            raise Undecided(f"the code gave no answer at {size}: {lowered}")
        faults = self.faults_in(lowered)
        if self._is_exact and not faults:
            self._require_same_order(lowered, size)
        return faults

    def _require_same_order(self, lowered: Lowered, size: Size) -> None:
        program = lowered.program
        rows = where(program.actions.are(*COMPUTE))
        cells = (cell for rank in range(size.pp) for cell in self.lifted.families.cells(size, rank))
        summarised = [action for cell in cells for action in cell if action.kind in COMPUTE]
        if summarised != [program.actions.at(row) for row in rows.tolist()]:
            raise Unconfirmed(f"at {size} the code does not do what it was lifted to")

    def _ask(self, obligation: Obligation, sizes: Sizes) -> Query | None:
        proved = self.lifted.proved
        if obligation in proved:
            return proved[obligation]
        try:
            answer = self.solver.ask(obligation, sizes)
        except Undecided as error:
            self.doubts[f"Undecided: whether {obligation.name}."] = None
            raise Undecided(str(error)) from None
        if answer.counterexample is not None:
            return None
        if sizes == self.lifted.sizes:
            proved[obligation] = answer.query
        return answer.query

    def verify(self, sizes: Sizes) -> Proof | None:
        queries = []
        with suppress(Unproved):
            for obligation in dict.fromkeys(self.lifted.stop_obligations()):
                if (
                    (stop := obligation[1])
                    and not stop.raises
                    and not self._ask(obligation[0], sizes)
                ):
                    self.doubts[f"{stop.place or self.lifted.name}: {stop.what}."] = None
                    self._lost_track = True
                    return None
            for step in self._obligations():
                if (query := self._ask(step, sizes)) is None:
                    return None
                queries.append(query)
            self._is_exact = sizes == self.lifted.sizes
            return Proof(tuple(dict.fromkeys(queries)), self.how)
        return None

    def search(self, sizes: Sizes) -> Proof | Size | Open:
        reasons = []
        try:
            for obligation in self._obligations():
                if obligation not in self.lifted.proved and (
                    size := self.solver.smallest_violation([obligation], sizes)
                ):
                    if self.fails(size):
                        return size
                    reasons.append(f"at {size} it is not shown that {obligation.name}")
        except Unproved as error:
            reasons.append(str(error))
        if not reasons:
            return self.verify(sizes) or Open("an obligation is undecided")
        with suppress(Undecided):
            if size := next(
                filter(self.fails, chain(sizes.small(), self._rare_sizes(sizes))), None
            ):
                return size
        return Open("not all of the code is followed" if self._lost_track else reasons[0])

    def first_tried(self, sizes: Sizes) -> Iterable[Size]:
        """Where the summary is exact, z3 finds a failing size sooner than running the code does."""
        return sizes.small() if self._lost_track or self.doubts else ()

    def _rare_sizes(self, sizes: Sizes) -> Iterator[Size]:
        """The smallest at which the code takes each of its branches."""
        several = (
            sizes if sizes.pp[1] == 1 else sizes.within("pp", max(sizes.pp[0], 2), sizes.pp[1])
        )
        for branch in islice(self.lifted.families.branches, _MOST_BRANCHES):
            never = Obligation("a branch is never taken", branch, FALSE)
            small = self.solver.ask(never, several, several.small_condition).size
            if not small and (size := self.solver.smallest_violation([never], several)):
                yield size

    def refutation(self, size: Size) -> Query | None:
        with suppress(Unproved):
            unproved = (step for step in self._obligations() if step not in self.lifted.proved)
            return self.solver.refute(unproved, Sizes.only(size))
        return None
