"""The terms on which a subject is judged, as far as it chooses them itself.

A subject that picks easier terms is `ok` as before, while less is known about it.
"""

from collections.abc import Iterator, Mapping

from pipeproof.commands.points import Change
from pipeproof.commands.script_terms import SCRIPT_TERMS, changes_of_script_terms
from pipeproof.core.program import Program
from pipeproof.core.settings import Settings

Terms = Mapping[str, str | int | bool]

# Each of these orders allows every launch that those before it allow.
_ORDERS = ("listed", "chained", "any")


def own_terms(settings: Settings, **terms: str | int | None) -> Terms:
    """Those that the settings leave to the subject."""
    return {
        name: value
        for name, value in terms.items()
        if value is not None and getattr(settings, name, None) is None
    }


def terms_of_program(program: Program, settings: Settings) -> Terms:
    unsized = set(program.accesses.names) - set(program.variable_bytes)
    return own_terms(
        settings,
        order=program.order,
        buffer=program.buffer,
        ranks=program.ranks,
        unsized=len(unsized) if program.variable_bytes else None,
    )


def changes_of_terms(old: Terms, new: Terms) -> Iterator[Change]:
    yield from changes_of_script_terms(dict(old), dict(new))
    for name in dict.fromkeys((*old, *new)):
        was, now = old.get(name), new.get(name)
        if was == now or name in SCRIPT_TERMS:
            continue
        if name == "failure":
            if was and now:
                yield Change("worse", f"fails differently: {now}, was {was}")
        elif name == "unsized":
            if was is not None and now is None:
                yield Change("worse", "its variables no longer have sizes")
            elif isinstance(was, int) and isinstance(now, int):
                words = f"variables with no size {was} -> {now}"
                yield Change("worse" if now > was else "better", words)
        elif was is not None and now is not None:
            words = f"the subject's own {name} changed from {was} to {now}"
            yield Change("other" if _is_stricter(name, was, now) else "worse", words)


def _is_stricter(name: str, was: str | int, now: str | int) -> bool:
    if name == "order" and was in _ORDERS and now in _ORDERS:
        return _ORDERS.index(str(now)) > _ORDERS.index(str(was))
    return name == "buffer" and isinstance(was, int) and isinstance(now, int) and now < was
