"""The errors that reach a user as one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

from pipeproof.core.findings import Fault, Place


class InputError(Exception):
    """The input or the call is wrong. The command line exits with status 2."""

    def __init__(self, cause: str, place: Place | None = None) -> None:
        super().__init__(cause, place)
        self.cause = cause
        self.place = place

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}" if self.place else self.cause


class Refused(Exception):
    """A schedule does not accept a size. This is a finding, not a wrong call."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault

    def __str__(self) -> str:
        return self.fault.message


class Undecided(Exception):
    """Why there is no answer, as the end of a sentence. The verdict is `unknown`."""


class Unconfirmed(Exception):
    """A second check rejected pipeproof's own answer. The verdict is `unknown`."""

    def __str__(self) -> str:
        return f"{self.args[0]}; this is a bug in pipeproof"


class WorkerError(Exception):
    """A worker died, raised or stalled. That says nothing about the subject: it is `unknown`."""


class InDoubt(Unconfirmed):
    """No fault was found, yet one is not ruled out. The arguments are sentences on why."""

    def __str__(self) -> str:
        return " ".join(self.args)


def quoted(text: str, longest: int = 60) -> str:
    """A user's text, short and printable enough for a message."""
    return repr(text if len(text) <= longest else text[:longest] + "...")


def unknown_name(
    what: str, name: str, known: Iterable[str], place: Place | None = None
) -> InputError:
    """The error for a misspelt name, with the likeliest right one."""
    choices = list(known)
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(name.lower()[:100], by_lower_case, n=1)
    if close:
        advice = f"; did you mean {by_lower_case[close[0]]!r}?"
    else:
        more = ", ..." if len(choices) > 20 else ""
        advice = f"; choose from {', '.join(choices[:20])}{more}" if choices else ""
    return InputError(f"unknown {what} {quoted(name)}{advice}", place)
