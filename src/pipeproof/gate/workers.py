"""Answers questions in parallel, in processes that can be timed out and never outlive the gate."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from multiprocessing.connection import Pipe, wait

from pipeproof.core.errors import InputError
from pipeproof.gate.question import EXECUTED, Question
from pipeproof.gate.result import Finding
from pipeproof.gate.subjects import own_code
from pipeproof.gate.worker import GRACE_SECONDS

Answer = tuple[int, Finding | InputError, float]  # the question's number, and the seconds it took

_START = "import sys; from pipeproof.gate.worker import serve; serve(*map(int, sys.argv[1:]))"


class _Worker:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        watched, self._lifeline = os.pipe()
        passed = (theirs.fileno(), watched)
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *map(str, passed)],
                env={"OPENBLAS_NUM_THREADS": "1", **os.environ}
                | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                stdout=2,  # what a subject prints must not end up in --json
                pass_fds=passed,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(f"cannot start a worker: {error.strerror}") from None
        finally:
            theirs.close()
            os.close(watched)
        self.number: int | None = None  # of the question that it is working on
        self.asked_at = 0.0
        self.executes = False
        self.code: tuple[str | None, ...] = ()

    def suits(self, question: Question) -> bool:
        """A user's code may leave anything behind in a process, so no other subject follows it."""
        return not any(self.code) or self.code == _code_of(question)

    def ask(self, number: int, question: Question) -> None:
        self.number, self.asked_at, self.code = number, time.monotonic(), _code_of(question)
        self.executes |= question.property in EXECUTED
        with suppress(OSError):  # its death shows when the answer is read
            self.connection.send(question)

    def hang_up(self) -> None:
        if not self.connection.closed:
            self.connection.close()
            if self.number is not None:
                self.process.terminate()

    def end(self) -> None:
        self.hang_up()
        try:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(GRACE_SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            os.close(self._lifeline)
            self.process.wait()


def _code_of(question: Question) -> tuple[str | None, ...]:
    return own_code(question.subject), question.training.model, own_code(question.rules or "")


class Workers:
    """Starts no process until there is a question. Call `close` when done."""

    def __init__(self, jobs: int | None, seconds: float) -> None:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        self._jobs, self._seconds = jobs or cores, seconds
        self._workers: list[_Worker] = []

    def answers(self, questions: Mapping[int, Question]) -> Iterator[Answer]:
        """In the order in which they are ready."""
        # Runs come first, since they take longest.
        waiting = dict(sorted(questions.items(), key=lambda q: q[1].property not in EXECUTED))
        while waiting or self._busy():
            self._hand_out(waiting)
            busy = self._busy()
            limit = min(worker.asked_at for worker in busy) + self._seconds - time.monotonic()
            ready = wait([worker.connection for worker in busy], max(0, limit))
            for worker in busy:
                number, took = worker.number, time.monotonic() - worker.asked_at
                if number is not None and (worker.connection in ready or took >= self._seconds):
                    yield number, self._collect(worker, worker.connection in ready), took

    def close(self) -> None:
        for worker in self._workers:
            worker.hang_up()
        while self._workers:
            self._workers.pop().end()

    def _busy(self) -> list[_Worker]:
        return [worker for worker in self._workers if worker.number is not None]

    def _hand_out(self, waiting: dict[int, Question]) -> None:
        for number, question in list(waiting.items()):
            if len(self._busy()) == self._jobs:
                return
            idle = [worker for worker in self._workers if worker.number is None]
            if question.property in EXECUTED:
                # A run has processes of its own, which are slow to start: one worker has them all.
                idle = [worker for worker in self._workers if worker.executes] or idle
                if any(worker.number is not None for worker in idle):
                    continue
            worker = next((worker for worker in idle if worker.suits(question)), None)
            if worker is None:
                if idle:
                    self._retire(idle[0])
                worker = _Worker()
                self._workers.append(worker)
            worker.ask(number, waiting.pop(number))

    def _collect(self, worker: _Worker, ready: bool) -> Finding | InputError:
        if ready:
            with suppress(EOFError, OSError):
                answer: Finding | InputError = worker.connection.recv()
                worker.number = None
                return answer
        self._retire(worker)
        if ready:
            return Finding("unknown", "is undecided: its worker died before it answered")
        return Finding("unknown", f"is undecided after {self._seconds:g} s; see --claim-seconds")

    def _retire(self, worker: _Worker) -> None:
        self._workers.remove(worker)
        worker.end()
