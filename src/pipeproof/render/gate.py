"""A gate's result in the terminal."""

from collections import Counter
from itertools import groupby

from pipeproof.check.wording import counted
from pipeproof.core.findings import Basis, Verdict
from pipeproof.gate.result import ClaimResult, GateResult
from pipeproof.render.faults import aligned, fault_text, printable

MOST_FAULTS = 5  # explained in full; one change to a schedule often breaks many claims alike
STATUS: dict[Verdict, str] = {"ok": "ok", "fault": "FAIL", "unknown": "UNKNOWN"}


def gate_text(result: GateResult, *, verbose: bool = False) -> str:
    blocks = [_every_claim(result) if verbose else _by_spec(result)]
    explained = witnesses(result)
    blocks += [
        claim_text(claim, explain=claim in explained)
        for claim in result.claims
        if claim.verdict != "ok"
    ]
    moved = [
        f"{claim.name}: {change.message}"
        for claim in result.claims
        if claim.verdict == "ok"
        for change in claim.changes
    ]
    lines = [
        *(f"changed: {line}" for line in moved),
        *(f"FAIL {problem}" for problem in result.problems),
        *(f"note: {note}" for note in result.notes),
        *(f"wrote {path}" for path in result.written),
    ]
    blocks += ["\n".join(map(printable, lines)), f"{result.verdict}: {tally(result)}"]
    return "\n\n".join(filter(None, blocks))


def witnesses(result: GateResult) -> list[ClaimResult]:
    """The first few failed claims whose faults differ."""
    firsts: dict[object, ClaimResult] = {}
    for claim in result.claims:
        for fault in claim.finding.faults[:1] if claim.verdict != "ok" else ():
            firsts.setdefault((claim.subject, fault.size, fault.message), claim)
    return list(firsts.values())[:MOST_FAULTS]


def claim_text(claim: ClaimResult, *, explain: bool = True) -> str:
    """A claim that is not met: where it stands, what was found, and the witness."""
    where = f"{claim.subject_place}: " if claim.subject_place else ""
    lines = [
        f"{STATUS[claim.verdict]} {claim.place}: {claim.name}",
        f"  claim: {claimed(claim)}",
        f"  found: {where}{claim.message}",
        *(f"  {note}" for note in claim.finding.notes),
    ]
    blocks = ["\n".join(map(printable, lines))]
    if explain and claim.finding.faults:
        fault, finding = claim.finding.faults[0], claim.finding
        setting = [
            claim.subject or claim.name,
            fault.size,
            finding.comms and f"comms={finding.comms}",
            finding.machine and f"machine={finding.machine}",
        ]
        explanation = fault_text(fault, ", ".join(str(part) for part in setting if part))
        blocks.append("\n".join(f"  {line}".rstrip() for line in explanation.split("\n")))
    return "\n\n".join(blocks)


def claimed(claim: ClaimResult) -> str:
    return f"it is not so that {claim.statement}" if claim.known_failure else claim.statement


def rests_on(claim: ClaimResult) -> str:
    finding = claim.finding
    if finding.basis is None:
        return "nothing"
    if finding.basis == Basis.NCCL:
        devices = [run.device for result in finding.runs for run in result.runs]
        devices += [finding.injected.device] if finding.injected else []
        return f"{finding.basis} on {', '.join(dict.fromkeys(devices))}"
    return f"{finding.basis}, from {finding.release}" if finding.release else str(finding.basis)


def tally(result: GateResult) -> str:
    verdicts = Counter(claim.verdict for claim in result.claims)
    known = sum(claim.known_failure and claim.verdict == "ok" for claim in result.claims)
    cached = sum(claim.cached for claim in result.claims)
    parts = [
        f"{verdicts['ok']:,} of {counted(len(result.claims), 'claim')} met",
        known and counted(known, "known failure"),
        verdicts["fault"] and f"{verdicts['fault']:,} failed",
        verdicts["unknown"] and f"{verdicts['unknown']:,} unknown",
        result.problems and counted(len(result.problems), "other problem"),
        cached and f"{cached:,} from the cache",
    ]
    return ", ".join(str(part) for part in parts if part)


def _by_spec(result: GateResult) -> str:
    rows = []
    for file, group in groupby(result.claims, key=lambda claim: claim.place.file):
        claims = list(group)
        verdicts = {claim.verdict for claim in claims}
        status = next(STATUS[v] for v in ("fault", "unknown", "ok") if v in verdicts)
        bases = Counter(rests_on(claim) for claim in claims if claim.finding.basis)
        counts = ", ".join(f"{count} {basis}" for basis, count in bases.items())
        rows.append((status, printable(file), printable(counts)))
    return "\n".join(aligned(rows, gap=2))


def _every_claim(result: GateResult) -> str:
    rows = [
        (STATUS[c.verdict], str(c.place), c.name, f"{c.finding.message} [{rests_on(c)}]")
        for c in result.claims
    ]
    return "\n".join(aligned([list(map(printable, row)) for row in rows], gap=2))
