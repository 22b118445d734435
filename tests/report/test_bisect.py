"""The words of a result, and what a bundle keeps of it."""

from dataclasses import replace

import pytest

from triton_repro.model.bisect import (
    Bisected,
    BisectResult,
    BuildsStopped,
    Difference,
    FullBuilds,
    LeftUntested,
    MayBeLater,
    OriginalNotBisected,
    OriginalUnclear,
    Purpose,
    Step,
)
from triton_repro.model.failure import Verdict
from triton_repro.model.words import Words
from triton_repro.report.bisect import with_summary
from triton_repro.report.redact import Privacy, redact

FIRST = "a" * 40
LAST = "b" * 40
A_RANGE = BisectResult(
    over="commits",
    fixed=False,
    old="v1",
    new="main",
    culprit=None,
    candidates=[FIRST, LAST],
    parent=None,
    confirmed=False,
    confirmed_with_original=None,
    confidence=None,
    edges=None,
    commit=None,
    first_difference=None,
    steps=[],
    probes=0,
    builds=0,
    rounds=0,
)


def bisected(result, *notes):
    return Bisected(result, notes, Words("", "", ""), rate=1.0, tries=1, on_original=False)


def test_a_range_comes_with_its_notes_in_order():
    found = bisected(A_RANGE, FullBuilds("main"), MayBeLater(LAST), LeftUntested(3), BuildsStopped(2))
    assert with_summary(found).summary == [
        "The first commit with the failure is one of 2, from aaaaaaaaaa to bbbbbbbbbb.",
        "Full builds are used, since main does not show the failure in a lean build.",
        "Nothing up to bbbbbbbbbb shows the new outcome, so the change may be later still.",
        "3 of them were left out, since they lie between others that cannot be tested.",
        "The machine stopped 2 of their builds. Another run tries those again.",
    ]


def test_only_what_the_original_said_is_left_out():
    of_original = Step(LAST, Verdict.OTHER, "commit", Purpose.END, of_original=True)  # a word of our own sentences too
    of_reduced = Step(FIRST, Verdict.OTHER, "Invalid IR", Purpose.END)
    found = bisected(
        replace(A_RANGE, steps=[of_reduced, of_original]),
        OriginalNotBisected(FIRST, "main fails in another way", of_original),
        OriginalUnclear(of_original),
    )
    assert with_summary(found).summary[1].endswith("in this range: main fails in another way: commit")

    stored = with_summary(redact(found, Privacy()))

    left_out = "another failure, whose words are left out with the original kernel"
    assert [step.detail for step in stored.steps] == ["Invalid IR", left_out]
    assert stored.summary[0] == with_summary(found).summary[0]
    assert stored.summary[1].endswith(f"main fails in another way: {left_out}")
    assert stored.summary[2] == f"The original kernel does not confirm it. On bbbbbbbbbb: {left_out}"


def test_the_sentence_about_the_difference_comes_just_before_it():
    result = replace(A_RANGE, culprit=LAST, first_difference=Difference("ttgir", "tritongpu-pipeline", "-a\n+b"))
    summary = with_summary(bisected(result, FullBuilds("main"))).summary
    assert summary[-1].startswith("The first output that differs")


@pytest.mark.parametrize(
    ("verdict", "of_original", "said"),
    [
        (Verdict.OTHER, True, "That holds only for the reduced kernel."),
        (Verdict.OTHER, False, "It is not confirmed: a second run could not test both it and its parent."),
        (Verdict.UNKNOWN, True, "It is not confirmed: a second run could not test both it and its parent."),
    ],
)
def test_only_another_failure_of_the_original_limits_a_culprit_to_the_reduced_kernel(verdict, of_original, said):
    result = replace(A_RANGE, culprit=LAST, candidates=[LAST], parent=FIRST)
    step = Step(LAST, verdict, "why", Purpose.ORIGINAL, of_original=of_original)
    assert said in with_summary(bisected(result, OriginalUnclear(step))).summary
