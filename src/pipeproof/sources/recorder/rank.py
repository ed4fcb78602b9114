"""The life of one rank's process. The fork server imports this module, and torch with it."""

import faulthandler
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from os import _exit
from typing import NoReturn

import torch._dynamo  # every optimizer needs it, and it must see torch unemulated

from pipeproof.core.calls import DEFAULT_STREAM, Ending
from pipeproof.core.errors import InputError
from pipeproof.processes.child_main import tell
from pipeproof.sources.recorder import capture, entry, stand_ins
from pipeproof.sources.recorder.capture import Capture, thread, unwatched, wrap
from pipeproof.sources.recorder.comms import sharding, world
from pipeproof.sources.recorder.cuda import device, generators, host_reads, streams, tensors
from pipeproof.sources.recorder.exchange import Answer, Reply
from pipeproof.sources.recorder.job import Command, Job, Raised, Report
from pipeproof.sources.recorder.lines import Lines
from pipeproof.sources.recorder.looks import Watcher
from pipeproof.sources.recorder.mail import REPORT, Mail, NoMail
from pipeproof.sources.recorder.watch import backward, placement, polling, steps, storages, threads
from pipeproof.sources.recorder.watch.operators import Operators
from pipeproof.text.inputs import files_read

# How a build of torch without CUDA answers a call that the emulation has let through.
_NO_CUDA = ("not compiled with CUDA", "'_cuda_", "'CUDA' backend", "support for cuda", "dummy base")


@cache
def _emulate() -> None:
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    for part in (storages, tensors, host_reads, streams, generators, device, world, sharding):
        part.install()
    for part in (backward, placement, polling, steps, threads):
        part.install()


def run_rank(pickled_job: bytes, rank: int, folder: str, variables: dict[str, str]) -> None:
    """The job is loaded only now, so that the functions which it names are the emulated ones."""
    os.environ.update(variables)
    _emulate()
    with files_read() as files:
        _Rank(pickle.loads(pickled_job), rank, folder, files).run()


def _watcher() -> Watcher:
    watcher = Watcher()
    capture.put(torch, from_file=watcher.noting(torch.from_file))
    storage = torch.UntypedStorage
    capture.put(storage, from_file=staticmethod(watcher.noting(storage.from_file)))
    return watcher


class _Rank:
    def __init__(self, job: Job, rank: int, folder: str, files: set[str]) -> None:
        self._job, self._files = job, files
        self._reporting = threading.Lock()
        self._process = os.getpid()
        gpus = entry.gpus_of(job)
        self._watcher = _watcher() if job.notes_looks else None
        self._now = capture.now = Capture(
            job,
            rank,
            folder,
            gpus,
            (NoMail if job.in_turn else Mail)(self._stop),
            Lines(job),
            backward.Graphs(),
            steps.Steps(job.steps),
        )
        generators.reset(gpus)
        thread.stream, thread.switches = DEFAULT_STREAM, []

    def run(self) -> None:
        now, raised = self._now, None
        now.mail.post()  # from now on the limits count
        if not self._job.reuse:
            wrap(os, "_exit", self._exit)
        if self._job.stand_ins:
            stand_ins.install(self._job.stand_ins)
        try:
            with Operators():
                entry.seed(now.rank)
                thread.watched = True
                if self._job.observer:
                    self._job.observer.install(now.rank)
                entry.run(self._job, now.rank)
        except BaseException as error:
            if os.getpid() != self._process:
                raise
            traceback.print_exception(type(error), error, now.lines.from_first_cited(error))
            if any(words in str(error) for words in _NO_CUDA):
                now.misled = True
            raised = now.lines.raised(now.objection or error)
        thread.watched = False
        if now.objection and not raised:
            raised = now.lines.raised(now.objection)
        if self._job.reuse:  # first, since a store hangs if its folder goes while it is closing
            world.leave()
        self._report("stopped" if raised else "finished", raised)

    def _exit(self, original: Callable[[int], NoReturn], status: int) -> NoReturn:
        if thread.watched:
            text, place = f"it exits with status {status}", self._now.lines.here()
            raised = Raised("SystemExit", text, place, place, False) if status else None
            self._report("stopped" if status else "finished", raised)
        original(status)

    def _stop(self, order: Reply) -> None:
        """The code's own clean-up is not run: it might communicate, or save a checkpoint."""
        if order.why:
            frame = sys._current_frames().get(threading.main_thread().ident or 0)
            self._now.writer.gap(order.why, self._now.lines.above(frame))
        if self._report("stuck" if order.answer == Answer.STUCK else "stopped"):
            _exit(0)

    def _report(self, ending: Ending, raised: Raised | None = None) -> bool:
        """False if the rank has made its report already."""
        now = self._now
        if not self._reporting.acquire(blocking=False):
            if threading.current_thread() is threading.main_thread():
                threading.Event().wait()  # the thread that makes it will end the process
            return False
        if now.launched and not now.communicated:
            what = "it communicates nothing itself, and the processes that it starts are not seen"
            now.writer.gap(what, now.launched)
        for begin, end in now.graphs.activations:
            now.writer.activation(begin, end)
        if ending == "finished" and isinstance(self._job.entry, Command):
            now.writer.exit()
        calls, observed = now.writer.finish(ending), None
        try:
            with unwatched():
                observed = self._job.observer.result() if self._job.observer else None
        except InputError as error:
            raised = raised or now.lines.raised(error)
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, RuntimeError):
                stream.flush()
        now.mail.post()
        files, looks = tuple(self._files), self._watcher.looks() if self._watcher else None
        tell(REPORT, Report(calls, raised, now.misled, now.steps.made, observed, files, looks))
        return True
