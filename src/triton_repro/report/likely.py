"""The likely commits of a range, in words. None of them is ever called the culprit."""

from __future__ import annotations

from collections.abc import Iterator

from triton_repro.model.bisect import (
    BisectResult,
    Clue,
    ContentsMissing,
    LikelyCommit,
    RankedCommit,
    RankingNote,
    Sign,
)

_MOST_REASONS = 2
_REASONS = {
    Sign.TEST: "Its new test in {path} fails as the kernel does, on a Triton that has the bug.",
    Sign.FUNCTION: "It touches `{function}`, which is on the stack.",
    Sign.MESSAGE: "A line that it changes in {path} has words of the error.",
    Sign.OPERATION: "A line that it changes in {path} names an operation like the one in the error.",
    Sign.FRAME_FILE: "It changes {path}, which is on the stack.",
    Sign.LLVM: "It changes {path}, and the failure is in the stage that LLVM compiles.",
    Sign.PASS_FILE: "It changes {path}, whose name is like the failing pass's.",
    Sign.PASS_IN_SUBJECT: "Its subject has words of the failing pass's name.",
    Sign.PASS_FOLDER: "It changes {path}, in a folder whose name is like the failing pass's.",
}


def worded(commit: RankedCommit) -> LikelyCommit:
    """Give the strongest clues as the reason, and only one of each kind."""
    strongest: dict[Sign, Clue] = {}
    on_the_stack = {clue.path for clue in commit.clues if clue.sign is Sign.FRAME_FILE}
    for clue in sorted(commit.clues, key=lambda clue: (clue.sign.value, clue.depth)):
        adds_little = clue.sign in (Sign.PASS_FILE, Sign.PASS_FOLDER) and clue.path in on_the_stack
        if not adds_little:
            strongest.setdefault(clue.sign, clue)
    reasons = [_REASONS[sign].format(path=clue.path, function=clue.function) for sign, clue in strongest.items()]
    return LikelyCommit(commit.hash, commit.subject, " ".join(reasons[:_MOST_REASONS]))


def likely_sentences(result: BisectResult) -> Iterator[str]:
    if result.url:
        yield f"The commits: {result.url}"
    if result.likely:
        yield "These are guesses, the most likely first. It may be none of them."
    for commit in result.likely:
        yield f"Likely: {commit.hash[:10]} ({commit.subject}). {commit.why}"


def ranking_note(note: RankingNote) -> str:
    if isinstance(note, ContentsMissing):
        return "The clone lacks some files that these commits change, so their diffs and tests were not all read."
    tried = f"New lit tests for the failing pass: {note.tried} of {note.found} tried on {note.point[:10]}"
    return f"{tried} (the limit is {note.most_tests} tests or {note.most_seconds} s)."
