"""Compares a failure that we see with those that the input quotes."""

from collections.abc import Sequence
from dataclasses import replace

from triton_repro.inputs.read.quotes import Quotes
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.finding import Suspect
from triton_repro.model.identity import is_memory_fault
from triton_repro.model.kinds import compare
from triton_repro.runners.diagnosis import failure_in

_SHOWN = 300


class QuotedFailures:
    def __init__(self, quotes: Quotes) -> None:
        self.failures: Sequence[Failure] = list(filter(None, map(failure_in, quotes.error_lines)))

    def agree_with(self, failure: Failure) -> bool:
        """Tell whether the input quotes this failure, or none at all."""
        return not self.failures or self.include(failure)

    def include(self, failure: Failure) -> bool:
        """Tell whether the input quotes this failure."""
        return any(_is_alike(quoted, failure) for quoted in self.failures)

    def warn_if_different(self, suspect: Suspect, failure: Failure) -> Suspect:
        """Return the suspect, with a warning if `failure` is not the one that the input reports."""
        if self.agree_with(failure):
            return suspect
        quoted = self.failures[0].message or "a segmentation fault"
        note = f"The input quotes: {' '.join(quoted.split())[:_SHOWN]}"
        caveat = "This is not the failure that the input reported, so it may be another bug."
        return replace(suspect, notes=[*suspect.notes, note], caveats=[*suspect.caveats, caveat])


def _is_alike(quoted: Failure, seen: Failure) -> bool:
    """Compare loosely: a quote has no stage or stack, may be cut off, and may be from another release."""
    if not quoted.message:
        return is_memory_fault(seen)
    if quoted.kind is Kind.VERIFIER and quoted.message in seen.reason:
        return True
    if compare(seen, replace(quoted, stage=seen.stage, pass_name=seen.pass_name)) is Verdict.SAME:
        return True
    ours = seen.signature
    theirs = quoted.signature
    if quoted.kind is seen.kind is Kind.ASSERTION and not quoted.generic:  # its file may have another name there
        ours = ours.partition(": ")[2]
        theirs = theirs.partition(": ")[2]
    return bool(ours) and ours.startswith(theirs.rstrip(".…").partition("<")[0])
