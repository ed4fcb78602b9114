"""A command's annotated parameters, as Click wants them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import click

from pipeproof.core.options import Declared, Flag, all_options, alternatives, gathered, options_of
from pipeproof.sources.subjects import KINDS


@dataclass(frozen=True)
class Operand:
    """Marks a parameter that is given by its position."""

    help: str


SUBJECT_HELP = f"One of: {'; '.join(kind.noun for kind in KINDS)}."

Subject = Annotated[str, Operand(SUBJECT_HELP)]
Json = Annotated[bool, Flag("Print one JSON object and nothing else.", spelt="--json")]
Html = Annotated[Path | None, Flag("Also write a self-contained page here.")]

_LAST = ("html", "as_json")


def flags_of(
    function: Callable[..., Any] = lambda: None, *, gather: bool = True
) -> Callable[[Callable[..., None]], click.Command]:
    """Makes a command that also has the flags of this function, and gets those as `**options`.

    A flag that the command declares itself is left to it. Without `gather`, so is `gathered`.
    """

    def decorate(command: Callable[..., None]) -> click.Command:
        operands, own = _operands(command), options_of(command)
        names = {*(operand.name for operand in operands), *(option.keyword for option in own)}
        meanings = (f"{operand.human_readable_name}: {text}" for operand, text in operands.items())
        about = "\n\n".join([inspect.getdoc(command) or "", *meanings])
        taken = [
            option
            for option in all_options(function)
            if option.flag.applies_to(function.__name__) and option.keyword not in names
        ]

        def called(**given: Any) -> None:
            given = {k: (list(v) or None) if isinstance(v, tuple) else v for k, v in given.items()}
            chosen = {k: v for k, v in given.items() if k not in names and v is not None}
            arguments = gathered(function, chosen) if gather else chosen
            command(**{name: given[name] for name in given.keys() & names}, **arguments)

        options = sorted([*own, *taken], key=lambda option: option.keyword in _LAST)
        parameters = [*operands, *map(_option, options)]
        return click.Command(None, callback=called, params=parameters, help=about)

    return decorate


def _operands(command: Callable[..., None]) -> dict[click.Argument, str]:
    found = {}
    for name, parameter in inspect.signature(command).parameters.items():
        hint, *marks = get_args(parameter.annotation) or (None,)
        for operand in (mark for mark in marks if isinstance(mark, Operand)):
            (kind,) = alternatives(hint)
            is_many = get_origin(kind) is list
            argument = click.Argument(
                [name],
                required=parameter.default is parameter.empty,
                nargs=-1 if is_many else 1,
                type=_type(get_args(kind)[0] if is_many else kind),
            )
            found[argument] = operand.help
    return found


def _option(option: Declared) -> click.Parameter:
    flag, default = option.flag, option.default
    kind = alternatives(option.type)[0]
    if flag.repeated:
        kind, default = str, None
    elif flag.read or kind not in (bool, int, float, Path):
        kind = str  # whoever gets it says what is wrong with it
        default = ",".join(f"{n:g}" for n in default) if isinstance(default, tuple) else default
    return click.Option(
        [*option.spelt, option.keyword],
        type=_type(kind),
        is_flag=kind is bool,
        multiple=flag.repeated,
        default=default,
        show_default=kind is not bool,
        help=flag.help,
    )


def _type(kind: Any) -> Any:
    return click.Path(path_type=Path, readable=False) if kind is Path else kind
