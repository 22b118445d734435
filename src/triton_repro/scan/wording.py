"""The words for a scan, which the terminal, the page and junit.xml share."""

import collections
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from triton_repro.model.kinds import words_for
from triton_repro.scan.stable_text import stable_reason
from triton_repro.scan.summary import Change, Gap, GapKind, Problem, Scan, distinct

GAPS: Mapping[GapKind, str] = {
    "skipped": "Skipped",
    "died": "Ended early",
    "unwritten": "Read uncomputed values",
    "fewer": "Launched less",
    "not-run": "Not run",
    "command": "Not finished",
    "not-tried": "Not tried",
    "stopped": "Stopped",
}
_UNITS = {"shared": " bytes", "spills": " bytes", "seconds": " s"}
_BAR_WIDTH = 20


class Cause(NamedTuple):
    """The gaps that have one reason and, if they have a traceback, one place."""

    first: Gap
    where: str  # their targets and Tritons
    names: list[str]


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def first_of(names: Sequence[str]) -> str:
    return f"{names[0]} and {len(names) - 1:,} more" if len(names) > 1 else names[0]


def progress_bar(done: int, total: int) -> str:
    filled = "#" * (_BAR_WIDTH * done // total)
    return f"[{filled.ljust(_BAR_WIDTH, '-')}] {done:,} of {total:,}"


def headline(problem: Problem) -> str:
    return words_for(problem.failure.loaded).headline


def verdict(scan: Scan) -> str:
    """Sum the scan up, as in "3 problems in 252 compiles; 1 is new against Triton 3.6.0"."""
    parts = [f"{_problems_found(scan)} in {count(scan.compiles, 'compile')}"]
    if scan.problems and len(scan.tritons) > 1:
        parts.append(_how_many_are_new(scan))
    if new_gaps := {gap.name for gap in scan.gaps if gap.new and not gap.accepted}:
        parts.append(count(len(new_gaps), "new gap"))
    if not_counted := sum(row.compiles for row in scan.excused):
        parts.append(f"{count(not_counted, 'failed compile')} not counted")
    if scan.accept and (scan.problems or scan.gaps):
        parts.append(_how_many_are_accepted(scan))
    return "; ".join(parts)


def _problems_found(scan: Scan) -> str:
    if scan.problems:
        return count(len(scan.problems), "problem")
    return "No problem" if scan.complete else "No problem seen"


def _how_many_are_accepted(scan: Scan) -> str:
    parts = []
    if scan.problems:
        known = sum(problem.accepted for problem in scan.problems)
        parts.append(f"{known:,} of {count(len(scan.problems), 'problem')}")
    if gaps := {gap.name for gap in scan.gaps}:
        accepted = gaps - {gap.name for gap in scan.gaps if not gap.accepted}
        parts.append(f"{len(accepted):,} of {count(len(gaps), 'gap')}")
    return f"{' and '.join(parts)} accepted"


def _how_many_are_new(scan: Scan) -> str:
    new = sum(problem.new for problem in scan.problems)
    subject = f"{new} are" if new > 1 else f"{new or 'none'} is"
    if unsure := sum(problem.may_be_new for problem in scan.problems):
        return f"{subject} known to be new against Triton {scan.tritons[0]}, and {unsure} may be"
    return f"{subject} new against Triton {scan.tritons[0]}"


def where(problem: Problem) -> str:
    """List the targets and Tritons that have it, as in "cuda:90 (3.6.0, 3.9.0), hip:gfx942 (3.9.0)"."""
    tritons_by_target = collections.defaultdict(list)
    for seen in problem.seen:
        tritons_by_target[seen.target].append(seen.triton)
    return ", ".join(f"{target} ({', '.join(distinct(tritons))})" for target, tritons in tritons_by_target.items())


def spread(problem: Problem, scan: Scan) -> str:
    """Say what is new of a bug that the first Triton has too, or that a problem may be old or new."""
    first = scan.tritons[0]
    if problem.may_be_new:
        return f"It may be new: Triton {first} gave no answer for these compiles."
    first_has_it = any(seen.triton == first for seen in problem.seen)
    if not (problem.new and first_has_it):
        return ""
    names = []
    for seen in problem.seen:
        if not seen.old:
            names += seen.new_tests or [seen.kernel]
    return f"Triton {first} has this bug elsewhere. It is new in {first_of(distinct(names))}."


def beyond_the_accepted(problem: Problem) -> str:
    """Say where a problem that is accepted in some places is not."""
    is_accepted_somewhere = any(seen.accepted or seen.accepted_tests for seen in problem.seen)
    if problem.accepted or not is_accepted_somewhere:
        return ""
    names = [
        f"{case.name} on {seen.target} ({seen.triton})"
        for seen in problem.seen
        for case in seen.cases
        if not case.is_accepted
    ]
    return f"It is accepted elsewhere, but not in {first_of(distinct(names))}."


def trimming(scan: Scan) -> str:
    """Say what --max-configs has left out."""
    largest_first = sorted(scan.trimmed, key=lambda tuner: -tuner.configs)
    names = first_of([f"{tuner.kernel} ({tuner.configs:,} configs)" for tuner in largest_first])
    return f"Because of --max-configs {scan.max_configs}, not all configs were compiled for {names}."


def not_covered(scan: Scan) -> list[str]:
    """Return a sentence for each thing that the scan has left out, and that is no gap."""
    lines = []
    if tests := scan.idle_tests:
        share = f"{len(tests):,} of {count(len(scan.tests), 'test')}"
        lines.append(f"{share} ran to the end and compiled no kernel: {first_of(tests)}.")
    if kernels := scan.coverage.kernels_never_compiled:
        lines.append(f"{count(len(kernels), 'kernel')} defined and never compiled: {first_of(kernels)}.")
    if scan.trimmed:
        lines.append(trimming(scan))
    return lines


def amounts(change: Change) -> str:
    """Word a change, as in "100 to 150 bytes (+50%)"."""
    text = f"{change.before:,} to {change.after:,}{_UNITS.get(change.measure, '')}"
    if change.before:
        text += f" ({change.after / change.before - 1:+.0%})"
    return text


def gaps_by_cause(scan: Scan) -> list[Cause]:
    """Group the gaps. New causes come first and accepted ones last. Among equals, those with more tests lead."""
    grouped: dict[Hashable, list[Gap]] = collections.defaultdict(list)
    for gap in scan.gaps:
        place = gap.place if gap.traceback else None
        reason = stable_reason(gap.reason) if place else gap.reason
        grouped[gap.kind, reason, place, gap.new, gap.accepted].append(gap)
    causes = []
    for gaps in grouped.values():
        places = distinct(f"{gap.target} ({gap.triton})" for gap in gaps)
        causes.append(Cause(gaps[0], ", ".join(places), distinct(gap.name for gap in gaps)))
    return sorted(causes, key=lambda cause: (cause.first.accepted, not cause.first.new, -len(cause.names)))


def gap_counts(scan: Scan) -> str:
    """Count the gaps of each kind, as in "3 skipped, 1 ended early"."""
    names_by_kind: dict[GapKind, set[str]] = collections.defaultdict(set)
    for gap in scan.gaps:
        names_by_kind[gap.kind].add(gap.name)
    parts = []
    for kind, names in names_by_kind.items():
        if kind == "command":
            parts.append("the command did not run as it should")
        elif kind == "stopped":
            parts.insert(0, "the scan was stopped")
        else:
            parts.append(f"{len(names):,} {GAPS[kind].lower()}")
    return ", ".join(parts)
