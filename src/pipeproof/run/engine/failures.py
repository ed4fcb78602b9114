"""What is reported of an exception on a worker."""

import os
import re
import traceback

from pipeproof.core.errors import InputError, Refused
from pipeproof.run.engine.execution import WorkerError

Failure = InputError | Refused | WorkerError

_LOST_PEER = re.compile(r"gloo.*(Connection (closed|reset) by peer|Broken pipe)")


def failure_of(error: BaseException, rank: int) -> Failure:
    """An error that can be pickled and shown in one line, whatever was raised."""
    if isinstance(error, Failure):
        return error
    if os.environ.get("PIPEPROOF_TRACEBACK"):
        traceback.print_exception(error)
    if isinstance(error, RuntimeError) and _LOST_PEER.search(str(error)):
        return WorkerError(f"rank {rank} lost its connection to another rank, which may have died")
    cause = next(iter(str(error).strip().splitlines()), "")[:400]
    frames = traceback.extract_tb(error.__traceback__)
    # The innermost frame outside torch is the line that its author can mend.
    own = [frame for frame in frames if f"{os.sep}torch{os.sep}" not in frame.filename] or frames
    where = [*getattr(error, "__notes__", ()), *(f"at {f.filename}:{f.lineno}" for f in own[-1:])]
    return WorkerError(
        f"rank {rank} raised {type(error).__name__}{': ' if cause else ''}{cause} "
        f"({', '.join(where)}; PIPEPROOF_TRACEBACK=1 shows the traceback)"
    )
