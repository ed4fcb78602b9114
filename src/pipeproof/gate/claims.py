"""From a spec's tables to claims. A key that would have no effect is an error."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path

from msgspec.structs import asdict

from pipeproof.commands.sweep import MAX_SIZES
from pipeproof.core.costs import Costs
from pipeproof.core.errors import InputError, quoted
from pipeproof.core.findings import Place, Size
from pipeproof.core.limits import (
    MAX_SPEC_BYTES,
    require_at_most,
    require_size_within_limits,
)
from pipeproof.core.modes import Modes
from pipeproof.core.options import options_of
from pipeproof.core.ranges import parse_range
from pipeproof.core.running import Running
from pipeproof.core.settings import Settings
from pipeproof.core.units import parse_bytes
from pipeproof.formulas.formula import parse_formula, parse_where
from pipeproof.gate.question import Claim, Grid, Question
from pipeproof.gate.script_claims import SCRIPT_KEYS, is_script, launches, require_no_script_keys
from pipeproof.gate.spec import SETTINGS, ClaimTable, CostsTable, Counts, Property, SizesTable, Spec
from pipeproof.gate.spec_file import parse_spec, retyped
from pipeproof.gate.subjects import resolve, resolve_factory, resolve_rules
from pipeproof.gate.wording import claim_name, other_settings, statement
from pipeproof.run.training import Training
from pipeproof.sources.subjects import subject_of
from pipeproof.text.files import read_text
from pipeproof.text.strict import Locate
from pipeproof.text.toml_lines import Lines

MAX_CLAIMS = 10_000  # in one spec, counting each subject, comms style and machine
MAX_RANGES = 100  # in one list of sizes

_ALWAYS = {"holds", "fails", "name", "about", "fault", "smallest", "solver_seconds"}


def _taken_by(*commands: str) -> set[str]:
    settings = {name for name in SETTINGS if any(map(SETTINGS[name].flag.applies_to, commands))}
    return {"subject", "comms", "machines", "sizes", "options", "modes", "running", *settings}


_KEYS: dict[Property, set[str]] = {
    "deadlock-free": _taken_by("check", "prove") | {"costs"},
    "peak-activations": _taken_by("check", "prove") - {"order"} | {"costs", "equals", "at_most"},
    "memory": _taken_by("check") | {"costs", "at_most"},
    "bubble-share": _taken_by("check") - {"order"} | {"costs", "at_most"},
    "same-losses": _taken_by("run") - {"order"} | {"run"},
    "catches-faults": set(),
    "repairable": _taken_by("repair") | {"rules", "at_most"},
    "theorem": {"theorem"},
}


def read_claims(path: Path) -> list[Claim]:
    text = read_text(path, MAX_SPEC_BYTES)
    try:
        return claims_of(*parse_spec(text, str(path)))
    except InputError:
        # Only a text that is wrong as it stands is retyped, so no valid spec changes its meaning.
        if retyped(text) == text:
            raise
    return claims_of(*parse_spec(retyped(text), str(path)))


def claims_of(spec: Spec, lines: Lines) -> list[Claim]:
    if not spec.claim:
        raise InputError("this spec has no [[claim]], so it would check nothing", Place(lines.file))
    with _at(lines.place("costs")):
        _costs(spec.costs)
    claims: list[Claim] = []
    seen: Counter[str] = Counter()
    sizes = 0
    for index, table in enumerate(spec.claim):

        def place(*keys: str, index: int = index) -> Place:
            inherited = keys == ("subject",) and spec.claim[index].subject is None
            return lines.place(*keys) if inherited else lines.place("claim", index, *keys)

        with _at(place()):
            for claim in _expand(spec, table, Path(lines.file).parent, place):
                name = claim.name
                while seen[name]:
                    seen[claim.name] += 1
                    name = f"{claim.name} #{seen[claim.name]}"
                seen[name] += 1
                claims.append(replace(claim, name=name))
                sizes += _count(claim.question.sizes)
                require_at_most(len(claims), MAX_CLAIMS, "the number of claims")
                require_at_most(sizes, 10 * MAX_SIZES, "the number of sizes in all claims")
    return claims


@contextmanager
def _at(place: Place) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(error.cause, error.place or place) from None


def _expand(spec: Spec, table: ClaimTable, folder: Path, place: Locate) -> Iterator[Claim]:
    asked = _property(table, place)
    with _at(place("sizes")):
        sizes = _grid(table.sizes) if isinstance(table.sizes, SizesTable) else table.sizes
    with _at(place("costs")):
        costs = _costs(spec.costs, table.costs) if "costs" in _KEYS[asked] else Costs()
    with _at(place("equals")):
        equals = None if table.equals is None else _formula(table.equals)
    with _at(place("at_most")):
        at_most = _bound(asked, table.at_most)
    settings = Settings(modes=table.modes or Modes(), running=table.running or Running())
    for name, option in SETTINGS.items():
        if (given := getattr(table, name)) is not None:
            with _at(place(name)):
                settings = replace(settings, **{name: option.value_of(given, f"`{name}`")})
    training = table.run or Training()
    common = Question(
        asked, "", settings, sizes, costs, equals, at_most, table.rules, table.theorem, training
    )
    subjects = _listed(table.subject or spec.subject or []) if "subject" in _KEYS[asked] else [""]
    if not subjects:
        raise InputError("no `subject` is named, here or at the top of the spec")
    with _at(place("run" if table.run else "rules")):
        found_training = replace(training, model=resolve_factory(training.model, folder))
        found_rules = resolve_rules(table.rules, folder)
    for named, comms, machine in product(subjects, _listed(table.comms), _listed(table.machines)):
        question = replace(common, settings=replace(settings, comms=comms, machine=machine))
        for written, each in _questions(spec, table, named or "", question, folder, place):
            # Words use paths as they are written, so they do not depend on where the gate starts.
            yield Claim(
                claim_name(table.name, written, each),
                place(),
                written,
                statement(each),
                replace(each, training=found_training, rules=found_rules),
                table.about,
                spec.about,
                other_settings(each),
                table.fails is not None,
                table.fault,
                table.smallest,
            )


def _questions(
    spec: Spec, table: ClaimTable, written: str, question: Question, folder: Path, place: Locate
) -> Iterator[tuple[str, Question]]:
    """Each with its subject as the spec writes it."""
    if is_script(written):
        with _at(place("ranks")):
            ranks = _counts(table.ranks, "ranks")
        for each in launches(spec, table, replace(question, subject=written), ranks, folder, place):
            yield each.subject, each
        return
    require_no_script_keys(table, written, place)
    with _at(place("subject")):
        question = replace(question, subject=resolve(written, folder) if written else "")
    with _at(place("sizes")):
        _require_fitting_sizes(question, written)
    yield written, question


def _property(table: ClaimTable, place: Locate) -> Property:
    asked = table.holds or table.fails
    if asked is None or (table.holds and table.fails):
        raise InputError('a claim has either `holds` or `fails`, as in holds = "deadlock-free"')
    for key, value in asdict(table).items():
        if value is not None and key not in _ALWAYS | _KEYS[asked] | SCRIPT_KEYS.get(asked, set()):
            raise InputError(f"`{key}` has no meaning for {asked}", place(key))
        if value is not None and table.holds and key in ("fault", "smallest"):
            raise InputError(f"`{key}` describes a known failure, so it needs `fails`", place(key))
    if asked == "theorem" and table.theorem is None:
        raise InputError("this claim needs `theorem`, the theorem's name")
    if asked in ("memory", "bubble-share") and table.at_most is None:
        raise InputError(f"a claim on {asked} needs its budget, `at_most`")
    if table.equals is not None and table.at_most is not None:
        raise InputError("a claim has `equals` or `at_most`, not both", place("at_most"))
    unbounded = table.equals is None and table.at_most is None
    if asked == "peak-activations" and unbounded and table.sizes != "all":
        raise InputError("a claim on peak-activations at listed sizes needs `equals` or `at_most`")
    return asked


def _require_fitting_sizes(question: Question, written: str) -> None:
    if not question.subject:
        return
    kind = subject_of(question.subject).kind
    if question.sizes is None and kind.needs_size:
        raise InputError(
            f'{written} needs `sizes`, such as {{ pp = "2..4", microbatches = [4, 8] }}'
            + (' or "all"' if kind.is_provable else "")
        )
    if question.settings.where is not None:
        parse_where(question.settings.where)
        if question.sizes != "all":
            raise InputError('`where` narrows sizes = "all"; list only the sizes that are meant')
    if question.sizes != "all":
        return
    if not kind.is_provable:
        advice = "list its sizes" if kind.needs_size else "it has one size: leave `sizes` out"
        raise InputError(
            f"only a model or a schedule's source can be proved for all sizes, "
            f"not {written}; {advice}"
        )
    if question.property not in ("deadlock-free", "peak-activations"):
        raise InputError(f"{question.property} cannot be proved for all sizes; list the sizes")
    if question.settings.modes != Modes() or question.settings.order not in (None, "listed"):
        raise InputError("a proof for all sizes takes no `modes` or `order`; list the sizes")
    if question.settings.first_step or question.settings.memory_limit is not None:
        raise InputError(
            "a proof for all sizes takes no `first_step` or `memory_limit`; list the sizes"
        )


def _listed(value: str | list[str] | None) -> Sequence[str | None]:
    return list(dict.fromkeys(value)) if isinstance(value, list) else [value]


def _grid(table: SizesTable) -> Grid:
    grid = Grid(**{name: _counts(counts, name) for name, counts in asdict(table).items()})
    require_at_most(_count(grid), MAX_SIZES, "the number of sizes")
    require_size_within_limits(Size(grid.pp[-1], grid.microbatches[-1], max([1, *grid.chunks])))
    return grid


def _count(sizes: Grid | str | None) -> int:
    if not isinstance(sizes, Grid):
        return 1
    return len(sizes.pp) * len(sizes.microbatches) * max(1, len(sizes.chunks))


def _counts(counts: Counts | None, name: str) -> tuple[int, ...]:
    values: set[int] = set()
    parts = [] if counts is None else counts if isinstance(counts, list) else [counts]
    ranges = ",".join(part for part in parts if isinstance(part, str)).split(",")
    require_at_most(len(ranges), MAX_RANGES, f"the number of ranges in `{name}`")
    for part in parts:
        values.update(parse_range(part, f"`{name}`") if isinstance(part, str) else [part])
        require_at_most(len(values), MAX_SIZES, f"the number of values of `{name}`")
    return tuple(sorted(values))


def _costs(*tables: CostsTable | None) -> Costs:
    """Later tables override earlier ones, key by key."""
    given = {
        name: list(value) if isinstance(value, list) else [value]
        for table in filter(None, tables)
        for name, value in asdict(table).items()
        if value is not None
    }
    for option in options_of(Costs):
        for index, value in enumerate(given.get(option.name, ())):
            if isinstance(value, str):
                given[option.name][index] = parse_bytes(value, f"`{option.name}`")
    return Costs(**{name: tuple(values) for name, values in given.items()})


def _formula(written: str | float) -> str:
    parse_formula(str(written))
    return str(written)


def _bound(asked: Property, written: str | float | None) -> str | float | None:
    if written is None:
        return None
    if asked == "peak-activations":
        return _formula(written)
    if asked == "memory":
        return parse_bytes(str(written), "`at_most`")
    if asked == "repairable":
        if not isinstance(written, int) or not 0 <= written < 2**53:
            raise InputError("`at_most` takes the number of dependencies that a repair may add")
        return written
    text = str(written).strip()
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share < 1:
        raise InputError(
            f'`at_most` takes a share below 1, such as 0.25 or "25%", not {quoted(text)}'
        )
    return share
