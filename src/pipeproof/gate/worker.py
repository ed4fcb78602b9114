"""A worker process: answers questions until its gate hangs up or dies."""

import atexit
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from pipeproof.core.errors import InputError
from pipeproof.gate.judge import Judge
from pipeproof.gate.question import Question
from pipeproof.gate.result import Finding

GRACE_SECONDS = 2.0  # to put the executor's processes and temporary files away


def serve(questions: int, lifeline: int) -> None:
    """The arguments are file descriptors. The gate never writes to the lifeline, only holds it."""
    atexit.register(_end_group)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=_outlive_nobody, args=(lifeline,), daemon=True).start()
    os.set_inheritable(questions, False)
    connection = Connection(questions)

    with Judge() as judge, suppress(EOFError, ConnectionError):
        while True:
            connection.send(_answer(judge, connection.recv()))


def _answer(judge: Judge, question: Question) -> Finding | InputError:
    try:
        return judge.answer(question)
    except InputError as error:
        return error
    except MemoryError:
        return InputError("out of memory; the input is too large for this machine")
    except Exception as error:  # a bug in a judge must not hide what the other claims came to
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {error} ({frame.filename}:{frame.lineno})"
        return Finding("unknown", "is undecided, since its judge failed", notes=(cause,))


def _outlive_nobody(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    _end_group()


def _end_group() -> None:
    """Ends this process, and whatever a subject's code started and left behind."""
    if os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)
