"""A bisect's result in sentences that can be pasted into an issue."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from triton_repro.bisect.result import BisectResult, CommitFacts
from triton_repro.model.words import Verbs, Words
from triton_repro.oracle.survey import Question

Label = Callable[[str], str]


def summarise(result: BisectResult, question: Question, label: Label) -> Iterator[str]:
    noun = result.over.removesuffix("s")
    words = question.words
    what = "that compiles the kernel" if result.fixed else "with the failure"
    if result.fixed and words.verbs != Verbs():
        what = f"with which the kernel {words.verbs.good}"
    if words.success:
        what = words.on("which", has_problem=not result.fixed)
    if result.culprit:
        yield f"{result.culprit} is the first {noun} {what}."
        if result.commit:
            yield from _commit(result.commit)
        yield from _confirmation(result, result.culprit, words, label)
    elif len(result.candidates) > 1:
        first, last = label(result.candidates[0]), label(result.candidates[-1])
        yield f"The first {noun} {what} is hidden among {len(result.candidates)}, from {first} to {last}."
    else:
        yield f"No {noun} in the range could be named."
    if result.edges:
        yield _edges(result, result.edges, label)
    if result.confidence:
        yield (
            f"The failure is flaky (about {question.rate:.0%} of compiles), so a good {noun} had to compile "
            f"{question.tries} times in a row. Confidence: {result.confidence:.2%}."
        )
    if difference := result.first_difference:
        where = f"pass {difference.pass_name} (stage {difference.stage})" if difference.pass_name else None
        place = where or ("the front end" if difference.stage == "frontend" else f"stage {difference.stage}")
        yield f"The first output that differs from the parent's is that of {place}."


def _commit(commit: CommitFacts) -> Iterator[str]:
    yield f"Subject: {commit.subject} ({commit.date})"
    if commit.pull_request:
        yield f"Pull request: {commit.url or f'#{commit.pull_request}'}"
    if commit.first_release is None:
        yield "No release tag holds it." if commit.release_is_sure else "Probably no release tag holds it."
    else:
        pick = f", as the cherry-pick {commit.released_as[:10]}" if commit.released_as else ""
        yield f"{'First' if commit.release_is_sure else 'Probably first'} released in {commit.first_release}{pick}."
    for move in commit.llvm:
        yield f"It moves LLVM from {move.before} to {move.after} ({move.file}), so the cause may lie there."


def _confirmation(result: BisectResult, culprit: str, words: Words, label: Label) -> Iterator[str]:
    if not result.confirmed or result.parent is None:
        yield "It is not confirmed: a second run could not test both it and its parent."
        return
    bad, good = (result.parent, culprit) if result.fixed else (culprit, result.parent)
    original = ", with the original kernel too" if result.confirmed_with_original else ""
    with_it = words.on(label(bad), has_problem=True)
    without_it = words.on(label(good), has_problem=False)
    yield f"Confirmed in a second run{original}: {with_it}, and {without_it}."


def _edges(result: BisectResult, edges: dict[str, str | None], label: Label) -> str:
    if result.fixed:
        stops, compiles = edges["failure_stops"], edges["first_compiles"]
        ending = f"first compiles at {label(compiles)}" if compiles else "compiles nowhere in the range"
        return f"This failure is last seen before {label(stops or '')}. Another follows it, and the kernel {ending}."
    stops, starts = edges["stops_compiling"], edges["failure_starts"]
    opening = f"is last seen to compile before {label(stops)}" if stops else "compiles nowhere in the range"
    return f"The kernel {opening}. Another failure comes first, and this one is first seen at {label(starts or '')}."
