"""The terms on which a claim was judged, as far as its subject chose them and not its spec."""

from pipeproof.commands.terms import Terms, own_terms, terms_of_program
from pipeproof.commands.terms import changes_of_terms as changes_of_terms
from pipeproof.core.errors import InputError, quoted, unknown_name
from pipeproof.core.findings import Place
from pipeproof.gate.question import Question
from pipeproof.gate.result import Finding
from pipeproof.sources.subject import Subject

# What a claim is there to check, and code that is recorded can put out of its reach.
_AT_STAKE = {"deadlock-free": "pairing", "same-losses": "numbers"}


def terms_of(question: Question, subject: Subject, finding: Finding) -> Terms:
    terms = own_terms(question.settings, comms=finding.comms, machine=finding.machine)
    if subject.kind.is_program:
        return {**terms, **terms_of_program(subject.source, question.settings)}
    word = _AT_STAKE.get(question.property)
    if word and finding.outcome == "ok" and subject.kind.has_numbers:
        return {**terms, word: word not in finding.not_checked}
    return terms


def require_sizes_used(subject: Subject) -> None:
    """A size under a name that no operation uses is in no peak, so a budget would leave it out."""
    if not subject.kind.is_program:
        return
    program = subject.source
    used = set(program.accesses.names)
    for name in program.variable_bytes:
        if name not in used:
            meant = unknown_name("variable", name, sorted(used - set(program.variable_bytes)))
            advice = meant.cause.partition("; ")[2]
            raise InputError(
                f"`sizes` has {quoted(name)}, which no operation reads or writes, so a budget "
                f"would leave it out{'; ' * bool(advice)}{advice}",
                Place(subject.name),
            )
