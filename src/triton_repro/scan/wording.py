"""The words for a scan, which the terminal, the page and junit.xml share."""

import collections

from triton_repro.model.kinds import words_for
from triton_repro.scan.summary import Change, Gap, Problem, Scan

GAPS = {
    "skipped": "Skipped",
    "died": "Ended early",
    "not-run": "Not run",
    "command": "Not finished",
    "not-tried": "Not tried",
}
_UNITS = {"shared": " bytes", "spills": " bytes", "seconds": " s"}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def headline(problem: Problem) -> str:
    return words_for(problem.failure.loaded).headline


def verdict(scan: Scan) -> str:
    """`3 problems in 252 compiles; 1 is new against Triton 3.6.0`"""
    new = sum(problem.new for problem in scan.problems)
    found = count(len(scan.problems), "problem") if scan.problems else "No problem" + " seen" * (not scan.complete)
    text = f"{found} in {count(scan.compiles, 'compile')}"
    if scan.problems and len(scan.tritons) > 1:
        text += f"; {new or 'none'} {'are' if new > 1 else 'is'} new against Triton {scan.tritons[0]}"
    if unsure := sum(problem.may_be_new for problem in scan.problems):
        text = f"{text.replace(' new against', ' known to be new against', 1)}, and {unsure} may be"
    if new_gaps := len({gap.name for gap in scan.gaps if gap.new}):
        text += f"; {count(new_gaps, 'new gap')}"
    if excused := sum(row.compiles for row in scan.excused):
        text += f"; {count(excused, 'failed compile')} not counted"
    return text


def where(problem: Problem) -> str:
    """`cuda:90 (3.6.0, 3.9.0), hip:gfx942 (3.9.0)`"""
    places: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for seen in problem.seen:
        places[seen.target][seen.triton] = None
    return ", ".join(f"{target} ({', '.join(tritons)})" for target, tritons in places.items())


def spread(problem: Problem, scan: Scan) -> str:
    """Say what is new of a bug that the first Triton has too, or that a problem may be old or new."""
    first = scan.tritons[0]
    if problem.may_be_new:
        return f"It may be new: Triton {first} gave no answer for these compiles."
    if not (problem.new and any(seen.triton == first for seen in problem.seen)):
        return ""
    names = {name: None for seen in problem.seen if not seen.old for name in seen.new_tests or [seen.kernel]}
    return f"Triton {first} has this bug elsewhere. It is new in {first_of(list(names))}."


def first_of(names: list[str]) -> str:
    return f"{names[0]} and {len(names) - 1:,} more" if len(names) > 1 else names[0]


def amounts(change: Change) -> str:
    ratio = f" ({change.after / change.before - 1:+.0%})" if change.before else ""
    return f"{change.before:,} to {change.after:,}{_UNITS.get(change.measure, '')}{ratio}"


def gaps_by_cause(scan: Scan) -> list[tuple[Gap, str, list[str]]]:
    """The first gap of each cause, where it is met, and the names of all. New ones come first."""
    causes: dict[tuple[str, str, bool], list[Gap]] = collections.defaultdict(list)
    for gap in scan.gaps:
        causes[gap.kind, gap.reason, gap.new].append(gap)
    rows = [
        (gaps[0], ", ".join({f"{gap.target} ({gap.triton})": 0 for gap in gaps}), list({gap.name: 0 for gap in gaps}))
        for gaps in causes.values()
    ]
    return sorted(rows, key=lambda row: (not row[0].new, -len(row[2])))


def gap_counts(scan: Scan) -> str:
    """`3 skipped, 1 ended early`"""
    counts = collections.Counter(kind for kind, _ in {(gap.kind, gap.name): None for gap in scan.gaps})
    return ", ".join(
        "the command did not run as it should" if kind == "command" else f"{number:,} {GAPS[kind].lower()}"
        for kind, number in counts.items()
    )
