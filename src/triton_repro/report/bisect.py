"""A bisect's result in sentences that can be pasted into an issue."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from triton_repro.model.bisect import (
    AfterTheTurn,
    BecameAMessage,
    Bisected,
    BisectResult,
    BranchTurn,
    BuildsLeft,
    BuildsStopped,
    CommitFacts,
    Difference,
    FullBuilds,
    LeftUntested,
    MayBeLater,
    MayBeOlder,
    NotNarrowedByBuilds,
    OriginalNotBisected,
    OriginalNote,
    OriginalOverrules,
    OriginalUnclear,
    ParentBeforeRange,
    RangeNote,
    RankingNote,
    ReleaseWithoutTag,
    RestsOnLeanBuilds,
    TestingNote,
    Untested,
    WheelDisagrees,
    WheelNote,
    WheelsAnswered,
    WheelTried,
)
from triton_repro.model.codec import Json, convert
from triton_repro.model.failure import Verdict
from triton_repro.model.words import Verbs, Words
from triton_repro.report.likely import likely_sentences, ranking_note, worded


def with_summary(bisected: Bisected) -> BisectResult:
    """Return the result with its sentences."""
    result = replace(bisected.result, likely=[worded(commit) for commit in bisected.ranked])
    return replace(result, summary=list(_Summary(replace(bisected, result=result)).sentences()))


def summary_of_stored(stored: Json, words: Words) -> list[str]:
    """Word the main result of a bisect anew from a manifest. Return no sentence if that lacks some of its facts."""
    try:
        result = convert({**stored, "steps": [], "first_difference": None, "confidence": None}, BisectResult)
        return list(_Summary(Bisected(result, (), words, rate=1.0, tries=1, on_original=False)).sentences())
    except (ValueError, KeyError):
        return []


class _Summary:
    def __init__(self, bisected: Bisected) -> None:
        self._bisected = bisected
        self._result = bisected.result
        self._words = bisected.words
        self._noun = "commit" if self._result.is_over_commits else "release"
        self._is_a_refusal = any(isinstance(note, BecameAMessage) for note in bisected.notes)

    def sentences(self) -> Iterator[str]:
        result = self._result
        yield self._headline()
        if result.commit:
            yield from _describe_commit(result.commit)
        if result.culprit:
            yield self._confirmation(result.culprit)
        if result.edges:
            yield self._edges_of_a_fix(result.edges) if result.fixed else self._edges_of_a_bug(result.edges)
        if result.confidence:
            yield (
                f"The failure is flaky (about {self._bisected.rate:.0%} of compiles), so a good {self._noun} had to "
                f"compile {self._bisected.tries} times in a row. Confidence: {result.confidence:.2%}."
            )
        notes = self._bisected.notes
        yield from (self._note(note) for note in notes if not isinstance(note, RankingNote))
        yield from likely_sentences(result)
        yield from (ranking_note(note) for note in notes if isinstance(note, RankingNote))
        if result.first_difference:  # last, since the terminal shows the difference below it
            yield f"The first output that differs from the parent's is that of {_place_of(result.first_difference)}."

    def _label(self, point: str) -> str:
        return point[:10] if self._result.is_over_commits else point

    def _headline(self) -> str:
        candidates = self._result.candidates
        sought = f"first {self._noun} {self._new_outcome()}"
        if self._result.culprit:
            return f"{self._result.culprit} is the {sought}."
        if len(candidates) > 1:
            span = f"from {self._label(candidates[0])} to {self._label(candidates[-1])}"
            return f"The {sought} is one of {len(candidates)}, {span}."
        if candidates and self._result.parent and self._stops_before_builds():
            return f"The {sought} is probably {self._label(candidates[0])}, the only one left. It is not confirmed."
        return f"No {self._noun} in the range could be named."

    def _stops_before_builds(self) -> bool:
        notes = self._bisected.notes
        is_open = any(isinstance(note, MayBeLater | WheelDisagrees) for note in notes)
        return not is_open and any(isinstance(note, BuildsLeft | NotNarrowedByBuilds) for note in notes)

    def _new_outcome(self) -> str:
        """Return what follows `the first commit`."""
        if self._words.success:
            return self._words.on("which", has_problem=not self._result.fixed)
        if not self._result.fixed:
            return "with the failure"
        if self._is_a_refusal:
            return "without the crash"
        if self._words.verbs == Verbs():
            return "that compiles the kernel"
        return f"with which the kernel {self._words.verbs.good}"

    def _confirmation(self, culprit: str) -> str:
        result = self._result
        unclear = [note.step for note in self._bisected.notes if isinstance(note, OriginalUnclear)]
        if not result.confirmed and any(step.of_original and step.verdict is Verdict.OTHER for step in unclear):
            return "That holds only for the reduced kernel."
        if not result.confirmed or result.parent is None:
            return "It is not confirmed: a second run could not test both it and its parent."
        bad, good = (result.parent, culprit) if result.fixed else (culprit, result.parent)
        original = ", with the original kernel too" if result.confirmed_with_original else ""
        with_it = self._words.on(self._label(bad), has_problem=True)
        without_it = self._words.on(self._label(good), has_problem=False)
        if self._is_a_refusal:
            without_it = f"{self._label(good)} does not crash"
        return f"Confirmed in a second run{original}: {with_it}, and {without_it}."

    def _edges_of_a_fix(self, edges: Mapping[str, str | None]) -> str:
        stops = self._label(edges["failure_stops"] or "")
        compiles = edges["first_compiles"]
        ending = f"first compiles at {self._label(compiles)}" if compiles else "compiles nowhere in the range"
        return f"This failure is last seen before {stops}. Another follows it, and the kernel {ending}."

    def _edges_of_a_bug(self, edges: Mapping[str, str | None]) -> str:
        stops = edges["stops_compiling"]
        starts = self._label(edges["failure_starts"] or "")
        opening = f"is last seen to compile before {self._label(stops)}" if stops else "compiles nowhere in the range"
        return f"The kernel {opening}. Another failure comes first, and this one is first seen at {starts}."

    def _note(self, note: RangeNote | OriginalNote | TestingNote | WheelNote) -> str:
        if isinstance(note, RangeNote):
            return self._range_note(note)
        if isinstance(note, OriginalNote):
            return self._original_note(note)
        if isinstance(note, WheelNote):
            return self._wheel_note(note)
        return self._testing_note(note)

    def _wheel_note(self, note: WheelNote) -> str:
        match note:
            case Untested(point, is_old):
                outcome = "old" if is_old else "new"
                return (
                    f"{self._label(point)} was not tested. The range is right only if that has the {outcome} outcome."
                )
            case ReleaseWithoutTag(release, commit, has_its_files):
                why = "which has the wheel's Python files" if has_its_files else "the last of its release branch"
                return f"The clone has no tag for {release}. It is taken to be commit {self._label(commit)}, {why}."
            case WheelsAnswered():
                return self._wheel_answers(note)
            case WheelDisagrees(point, version, of_wheel):
                seen = self._what_a_wheel_does(of_wheel)
                return f"The wheel {version} {seen}, but the build of its commit {self._label(point)} disagrees."
            case NotNarrowedByBuilds():
                return "The builds on this machine could not narrow it down, so their results are not used."
            case BuildsLeft(count):
                return f"Going on to the commit takes about {count} {'build' if count == 1 else 'builds'}."

    def _wheel_answers(self, note: WheelsAnswered) -> str:
        commits = "1 commit was" if note.count == 1 else f"{note.count} commits were"
        opening = f"{commits} tested with upstream's wheels"
        if self._result.culprit and not (note.before or note.last):
            return f"{opening}. This commit and its parent were built."
        sides = [
            f"{wheel} has the {side} outcome" for wheel, side in ((note.before, "old"), (note.last, "new")) if wheel
        ]
        return f"{opening}: {', and '.join(sides)}." if sides else f"{opening}."

    def _range_note(self, note: RangeNote) -> str:
        match note:
            case BecameAMessage(culprit):
                return f"{self._label(culprit)} refuses the kernel with an error message. That is a fix."
            case MayBeOlder(first):
                return f"Nothing from {self._label(first)} on shows the old outcome, so the change may be older still."
            case MayBeLater(last):
                return f"Nothing up to {self._label(last)} shows the new outcome, so the change may be later still."
            case ParentBeforeRange(parent, child):
                return (
                    f"{self._label(parent)}, a parent of {self._label(child)}, is older than the range and already "
                    "has the new outcome. Start the range at an older commit."
                )
            case BranchTurn():
                return f"{self._turn(note)} {self._after_the_turn(note)}"

    def _turn(self, turn: BranchTurn) -> str:
        state, change = ("compiles", "breaks") if self._result.fixed else ("has the failure", "fixes")
        cause = f"{self._label(turn.commit)} ({turn.subject})" if turn.commit else "a commit"
        split = f"The two branches split at {self._label(turn.base)}, which {state}"
        return f"{split}; {cause} {change} it on the older end's branch."

    def _after_the_turn(self, turn: BranchTurn) -> str:
        match turn.then:
            case AfterTheTurn.FROM_THE_COPY:
                return f"The newer end's branch has it as {self._label(turn.copy or '')}."
            case AfterTheTurn.NO_FIX:
                return "No commit on the way to the newer end was seen to fail, so no fix was found."
            case AfterTheTurn.FURTHER_BACK:
                return "So the search went further back."
            case AfterTheTurn.NO_GOOD_START:
                return "The failure is at least that old: bisect again from an older good revision."

    def _original_note(self, note: OriginalNote) -> str:
        match note:
            case OriginalOverrules():
                return f"{self._disagreement(note)} This result is the original's."
            case OriginalNotBisected(_, reason, step):
                if step:
                    reason += ": " + step.detail.partition("\n")[0]
                return f"{self._disagreement(note)} It cannot be bisected in this range: {reason}"
            case OriginalUnclear(step):
                return f"The original kernel does not confirm it. On {self._label(step.name)}: {step.detail}"

    def _disagreement(self, note: OriginalOverrules | OriginalNotBisected) -> str:
        place = self._label(note.reduced_culprit)
        if note.is_a_window:
            place = f"the commits up to {place}"
        return f"The reduced kernel points at {place}, and the original kernel disagrees."

    def _testing_note(self, note: TestingNote) -> str:
        match note:
            case FullBuilds(commit, disputed=str()):
                return f"Full builds are used, since the lean build of {commit} disagrees with its wheel."
            case FullBuilds(end):
                return f"Full builds are used, since {end} does not show the failure in a lean build."
            case RestsOnLeanBuilds():
                return (
                    "This rests on lean builds, which are not optimised. Some crashes show only in an optimised "
                    "build. To be sure, run this again with TRITON_BUILD_WITH_O1=0."
                )
            case WheelTried(tag, version, verdict):
                seen = self._what_a_wheel_does(verdict)
                return f"The history does not show whether {tag} includes it. The wheel of Triton {version} {seen}."
            case LeftUntested(count):
                return f"{count} of them were left out, since they lie between others that cannot be tested."
            case BuildsStopped(count):
                return f"The machine stopped {count} of their builds. Another run tries those again."

    def _what_a_wheel_does(self, verdict: Verdict) -> str:
        if verdict not in (Verdict.SAME, Verdict.OK):
            return "gave no answer"
        if self._words.success:
            return "is one " + self._words.on("which", has_problem=verdict is Verdict.SAME)
        return "has the failure" if verdict is Verdict.SAME else "compiles the kernel"


def _describe_commit(commit: CommitFacts) -> Iterator[str]:
    yield f"Subject: {commit.subject} ({commit.date})"
    if commit.pull_request:
        yield f"Pull request: {commit.url or f'#{commit.pull_request}'}"
    if commit.first_release is None:
        yield "No release tag includes it." if commit.release_is_sure else "Probably no release tag includes it."
    else:
        first = "First" if commit.release_is_sure else "Probably first"
        pick = f", as the cherry-pick {commit.released_as[:10]}" if commit.released_as else ""
        yield f"{first} released in {commit.first_release}{pick}."
    for move in commit.llvm:
        yield f"It moves LLVM from {move.before} to {move.after} ({move.file}), so the cause may lie there."


def _place_of(difference: Difference) -> str:
    if difference.pass_name:
        return f"pass {difference.pass_name} (stage {difference.stage})"
    return "the front end" if difference.stage == "frontend" else f"stage {difference.stage}"
