"""What the baseline keeps of a claim on all sizes: which are accepted, one to follow, the peak."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from pipeproof.commands.points import Change
from pipeproof.core.errors import InputError, Undecided
from pipeproof.core.findings import Size
from pipeproof.core.limits import SOLVER_SECONDS
from pipeproof.formulas.expr import Expr, all_of, evaluate, substitute
from pipeproof.formulas.formula import formula_text, parse_formula
from pipeproof.formulas.model import CHUNKS, MICROBATCHES, PP, RANK, Model, Rule
from pipeproof.gate.question import Question
from pipeproof.sources.subject import Outline

USUAL_SAMPLES = ((4, 8), (4, 16), (2, 4), (8, 32))
_LARGEST_SAMPLE = 250_000  # activations


def rules_of(model: Model) -> tuple[str, ...]:
    chunks = [CHUNKS.equals(model.chunks)] if model.chunks and model.chunks > 1 else []
    return tuple(map(formula_text, [*(rule.holds for rule in model.rules), *chunks]))


def peak_text(proved: str, chunks: int | None) -> str:
    """The formula without `chunks`, if that is fixed: `rules_of` does not always say so."""
    if chunks is None or "chunks" not in proved:
        return proved
    with suppress(InputError):  # a traced formula may be longer than one that can be read
        return formula_text(substitute(parse_formula(proved).expr, {"chunks": chunks}))
    return proved


def samples(rules: Sequence[Rule], outline: Outline, question: Question) -> Iterator[Size]:
    """Sizes to try in turn. A proof has no figures, so the first that is accepted lends its own."""
    from pipeproof.formulas.deadline import Deadline
    from pipeproof.prove.sizes import Sizes
    from pipeproof.prove.solver import Solver

    chunks = outline.chunks
    sizes = Sizes.asked(question.settings, None).within(
        "chunks", chunks, None if outline.any_chunks else chunks
    )
    usual = (Size(pp, microbatches, chunks) for pp, microbatches in USUAL_SAMPLES)
    yield from (size for size in (question.sample, *usual) if size and size in sizes)
    past_warmup = Rule("", (PP >= 2) & (MICROBATCHES >= 2 * PP))
    for wanted in ([*rules, past_warmup], rules):
        with suppress(Undecided):
            solver = Solver(wanted, Deadline.after(SOLVER_SECONDS))
            size = solver.smallest_accepted(sizes)
            if size and size.pp * size.microbatches * size.chunks <= _LARGEST_SAMPLE:
                yield size


def change_of_rules(old: Sequence[str], new: Sequence[str]) -> Change | None:
    """A proof for all sizes says less once fewer are accepted."""
    if set(old) == set(new):
        return None

    try:
        lost = _first_exception(old, all_of(map(_condition, new)))
    except (InputError, Undecided):
        return Change("worse", "its rules changed, and may now refuse more sizes")
    if lost:
        return Change("worse", f"now refused at {lost[0]}")
    return Change("other", "its rules changed, and refuse no size that they accepted")


def change_of_peak(old: str, new: str | None, rules: Sequence[str]) -> Change | None:
    """Both formulas are exact at the sizes that meet these rules."""
    if old == new:
        return None
    if new is None:
        return Change("worse", f"its peak was proved to be {old}, and no longer has a formula")

    try:
        was, now = parse_formula(old).expr, parse_formula(new).expr
        higher = _first_exception(rules, now <= was)
        moved = higher or _first_exception(rules, was <= now)
    except (InputError, Undecided):
        return Change("worse", f"its peak was {old}, and may now be higher")
    if moved is None:
        return None
    size, rank = moved
    before, after = (evaluate(peak, {**vars(size), "rank": rank}) for peak in (was, now))
    return Change(
        "worse" if higher else "better", f"rank {rank} peak {before} -> {after} at {size}"
    )


def _condition(text: str) -> Expr:
    return parse_formula(text, is_condition=True).expr


def rules_from(texts: Sequence[str]) -> list[Rule]:
    return [Rule(text, _condition(text)) for text in texts]


def _first_exception(rules: Sequence[str], holds: Expr) -> tuple[Size, int] | None:
    """The smallest size that meets the rules, with a rank on which this does not hold."""
    from pipeproof.formulas.deadline import Deadline
    from pipeproof.prove.sizes import Sizes
    from pipeproof.prove.solver import Obligation, Solver

    solver = Solver(rules_from(rules), Deadline.after(SOLVER_SECONDS))
    everywhere = Obligation("", (RANK >= 0) & (RANK < PP), holds)
    size = solver.smallest_violation([everywhere], Sizes())
    values = size and solver.ask(everywhere, Sizes.only(size)).counterexample
    return (size, values["rank"]) if size and values else None
