"""Chooses the failure that a table of releases follows, where the input does not settle that."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from triton_repro.model.failure import Failure, Kind
from triton_repro.model.outcome import Outcome

# What Python says of a program that is newer than its Triton.
_MISSING_FEATURE = re.compile(
    r"unexpected keyword argument|module '[\w.]*' has no attribute|cannot import name|No module named 'triton\."
)
# What LLVM and ptxas say of a GPU that is newer than they are.
_UNKNOWN_TARGET = re.compile(r"unsupported target|is not defined for option 'gpu-name'")


class Followed(NamedTuple):
    release: int  # an index, as is `case`
    case: int
    failure: Failure


def choose_failure(outcomes: Sequence[Sequence[Outcome]]) -> Followed | None:
    """Choose from the outcome of each case on each release, oldest release first.

    A bug that the newest release still has is the one to report. Failing that it is the earliest, since what
    follows a crash is often its incomplete fix. A refusal counts only where nothing else fails.
    """
    newest = len(outcomes) - 1
    found = [
        Followed(release, case, outcome.failure)
        for release, of_release in enumerate(outcomes)
        for case, outcome in enumerate(of_release)
        if outcome.failure and not _is_missing_feature(outcome.failure)
    ]
    return min(found, key=lambda each: (_is_refusal(each.failure), each.release != newest), default=None)


def shows_a_missing_feature(output: str) -> bool:
    """Tell whether Python's own words show that a program needs another release of Triton."""
    return _MISSING_FEATURE.search(output) is not None


def _is_refusal(failure: Failure) -> bool:
    """Tell whether it is an error in the front end, or of a release that is older than the GPU."""
    return failure.kind is Kind.FRONTEND or _UNKNOWN_TARGET.search(failure.message) is not None


def _is_missing_feature(failure: Failure) -> bool:
    return failure.kind is Kind.FRONTEND and (failure.blames_kernel or shows_a_missing_feature(failure.message))
