"""What reaches a bundle, and what does not. Each private thing here holds the word `acme`."""

import functools
import pickle
from dataclasses import replace

import pytest
from packaging.version import Version

from support import FROZEN_BUNDLES, kernel_case
from support.fakes import CRASH, TRITON, FakeRunner, idle_context
from triton_repro.cli.summary import Summary
from triton_repro.cli.terminal import Terminal
from triton_repro.commands.parts import ShrinkResult
from triton_repro.commands.saving import save_releases
from triton_repro.model.case import IrCase
from triton_repro.model.evidence import release_row
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.finding import Finding, Suspect
from triton_repro.model.manifest import ConditionRow, ConfigRow, WorkaroundRow
from triton_repro.model.outcome import Answer, Evidence, Outcome, Subject
from triton_repro.model.problem import Problem
from triton_repro.model.reduced_ir import ReducedIr
from triton_repro.model.shrunk import Explanation, Shrunk, SideFind
from triton_repro.model.toolchain import Toolchain
from triton_repro.oracle.goals.table import goal_of
from triton_repro.oracle.survey import Question
from triton_repro.report.bundle.archive import Bundle, read_bundle, write_bundle
from triton_repro.report.bundle.previous import PreviousBundle
from triton_repro.report.contents import contents_of
from triton_repro.report.files import bundle_files, files_with
from triton_repro.report.redact import Privacy, redact
from triton_repro.runners.compile import CompileRunner
from triton_repro.runners.runner import Limits

ORIGINAL = kernel_case("@triton.jit\ndef k():\n    acme = 1\n")
REDUCED = kernel_case("@triton.jit\ndef k():\n    x = 1\n")
SMALLER = kernel_case("@triton.jit\ndef k():\n    pass\n")
IR = IrCase("", "llir", (), (), REDUCED.target)
REFUSAL = Failure(
    Kind.FRONTEND, "frontend", "acme is not allowed", blames_kernel=True, reason="acme", further_lines="acme"
)
PASSED = Answer(Verdict.OK, Outcome())
ANOTHER_FAILURE = Answer(Verdict.OTHER, Outcome(Failure(Kind.VERIFIER, "ttir", "no")))
# The reduced kernel fails in another way, so the row has the message of the original.
ORIGINAL_ANSWERS = Evidence(
    Subject.REDUCED, ANOTHER_FAILURE, Answer(Verdict.SAME, Outcome(replace(CRASH, message="acme is wrong")))
)
BISECT = {
    "culprit": "3.1.0",
    "summary": ["3.1.0 is the first release with the failure.", "Any wording at all: acme"],
    "steps": [{"name": "3.1.0", "outcome": "other", "detail": "acme"}],
    "first_difference": {"diff": "+acme"},
}


def shrunk(start=ORIGINAL, case=REDUCED, **fields):
    finding = Finding(Suspect(start, "k"), CRASH, Toolchain(), TRITON, 60)
    plain = Shrunk(
        finding=finding,
        original=ORIGINAL,
        case=case,
        failure=CRASH,
        script=case.source,
        verified=True,
        control=None,
        ir=None,
        explanation=Explanation(),
        problems=(),
        old_names=None,
        probes=1,
        seconds=1.0,
        seconds_to_script=1.0,
        complete=True,
        interrupted=False,
        original_script=ORIGINAL.source,
    )
    return replace(plain, **fields)


def on_release(evidence):
    return Explanation(releases={Version("3.9.0"): evidence})


def bundle_of(result, earlier=None, **privacy):
    contents = contents_of(result, PreviousBundle(earlier) if earlier else None)
    return Bundle.of(bundle_files(redact(contents, Privacy(**privacy))))


def leaks(bundle):
    return [name for name, data in bundle.files.items() if b"acme" in data]


@pytest.mark.parametrize(
    ("fields", "file"),
    [
        ({}, "original/repro.py"),
        ({"ir": ReducedIr("crash.mlir", "", (), (2, 1), (), {"in.mlir": "acme"}, IR)}, "original/in.mlir"),
        ({"explanation": Explanation(side_finds=[SideFind(CRASH, "acme", reduced=False)])}, "side-finds/1.py"),
        ({"explanation": on_release(ORIGINAL_ANSWERS)}, "manifest.json"),
    ],
)
def test_what_shows_the_original_needs_include_original(fields, file):
    assert leaks(bundle_of(shrunk(**fields))) == []
    assert file in leaks(bundle_of(shrunk(**fields), include_original=True))


@pytest.mark.parametrize("outcome", [Outcome(REFUSAL), Outcome(unknown="no: acme"), Outcome(unknown="acme")])
def test_no_word_of_an_answer_of_the_original_is_kept(outcome):
    evidence = Evidence(Subject.REDUCED, PASSED, Answer(Verdict.OTHER, outcome))
    assert "acme" not in repr(redact(evidence, Privacy()))
    assert redact(evidence, Privacy(include_original=True)) == evidence


@pytest.mark.parametrize("outcome", [Outcome(REFUSAL), Outcome.no_answer("it is too large", "acme")])
def test_a_question_redacts_the_original_also_where_that_is_its_case(outcome):
    runner = FakeRunner(lambda case: outcome if case == ORIGINAL else False)
    question = Question(REDUCED, goal_of(CRASH), CompileRunner, Limits(1), original=ORIGINAL, is_reduced=True)
    alone = replace(question, case=ORIGINAL, original=None, case_is_original=True)
    for each in (question, alone):
        assert "acme" in repr(each.examine(runner, tuple(Verdict)))
        private = pickle.loads(pickle.dumps(replace(each, redact=functools.partial(redact, privacy=Privacy()))))
        assert "acme" not in repr(private.examine(runner, tuple(Verdict)))


def test_a_refusal_of_the_original_is_in_the_bundle_and_its_reason_on_the_terminal(capsys):
    result = shrunk(explanation=on_release(Evidence(Subject.REDUCED, PASSED, Answer(Verdict.OTHER, Outcome(REFUSAL)))))
    bundle = bundle_of(result)
    assert leaks(bundle) == []
    assert b"3.9.0 refuses the original kernel on purpose." in bundle.files["issue.md"]
    Summary(Terminal()).written(ShrinkResult("repro.zip", bundle, result))
    assert (
        "With Triton 3.9.0, your original kernel fails with: Error in the front end: acme; acme is not allowed\n"
        "  This message is not saved in repro.zip.\n"
    ) in capsys.readouterr().out


def test_no_path_and_no_private_problem_reaches_a_bundle():
    failure = replace(CRASH, message='loc("/srv/acme/k.py") is wrong')
    explanation = Explanation(
        releases={Version("3.9.0"): Evidence(Subject.REDUCED, Answer(Verdict.OTHER, Outcome(failure)))},
        side_finds=[SideFind(failure, "", reduced=True)],
    )
    result = shrunk(
        failure=failure,
        explanation=explanation,
        ir=ReducedIr("crash.mlir", 'loc("/srv/acme/k.py")', (), (2, 1), (), {}, IR),
        files={"first-difference.diff": "at /srv/acme/k.py"},
        problems=[Problem("acme is set.", "Unset it.", private=True), Problem("Old.", "Run /srv/acme/pip.")],
    )
    bundle = bundle_of(result)
    assert leaks(bundle) == []
    assert bundle.failure.message == 'loc("k.py") is wrong'
    assert bundle.manifest["problems"] == [{"what": "Old.", "fix": "Run pip."}]


def test_anonymize_leaves_only_the_version_of_a_chosen_program():
    result = shrunk(programs={"TRITON_PTXAS_PATH": "acme-ptxas 12.4"}, problems=[Problem("acme is old.", "")])
    named = bundle_of(result)
    assert b"It needs TRITON_PTXAS_PATH set to acme-ptxas 12.4, which" in named.files["issue.md"]
    for bundle in (bundle_of(result, anonymize=True), bundle_of(shrunk(REDUCED), named, anonymize=True)):
        assert leaks(bundle) == []
        assert b"It needs TRITON_PTXAS_PATH set to ptxas 12.4, which" in bundle.files["issue.md"]


@pytest.fixture
def with_original():
    """Return a bundle that was made with --include-original, and then bisected."""
    releases = {
        Version("3.1.0"): ORIGINAL_ANSWERS,
        Version("3.8.0"): Evidence(Subject.REDUCED, PASSED),
        Version("3.9.0"): Evidence(Subject.REDUCED, PASSED, Answer(Verdict.SAME, Outcome(CRASH))),
    }
    bundle = bundle_of(shrunk(explanation=Explanation(releases=releases)), include_original=True)
    return Bundle.of(files_with(bundle, {"bisect": BISECT}))


def test_a_second_shrink_keeps_only_what_the_original_showed_and_not_its_words(with_original):
    bundle = bundle_of(shrunk(REDUCED, SMALLER), with_original)
    assert leaks(bundle) == []
    rows = [(row["version"], row["outcome"], row["detail"]) for row in bundle.manifest["releases"]]
    assert rows == [("3.1.0", "same", ""), ("3.9.0", "same", "")]
    assert b"3.1.0 is the first one with the failure." in bundle.files["issue.md"]


def test_the_words_of_the_original_stay_only_as_long_as_it_does(with_original):
    second = bundle_of(shrunk(REDUCED, SMALLER), with_original, include_original=True)
    assert second.manifest["bisect"] == BISECT
    assert "acme" in second.manifest["releases"][0]["detail"]
    assert leaks(bundle_of(shrunk(SMALLER, SMALLER), second)) == []


def test_a_bisect_that_loses_its_sentences_is_worded_anew(with_original):
    stored = read_bundle(FROZEN_BUNDLES / "format-1-full.zip").manifest["bisect"]
    first = Bundle.of(files_with(with_original, {"bisect": {**stored, "summary": ["acme"]}}))
    assert bundle_of(shrunk(REDUCED, SMALLER), first).manifest["bisect"]["summary"] == stored["summary"]


def test_nothing_is_saved_in_a_bundle_that_has_lost_its_original_meanwhile(with_original, tmp_path):
    path = tmp_path / "repro.zip"
    rows = [release_row("3.1.0", ORIGINAL_ANSWERS)]
    write_bundle(path, with_original.files)
    assert save_releases(path, with_original, rows, idle_context()) == path
    write_bundle(path, bundle_of(shrunk()).files)
    assert save_releases(path, with_original, rows, idle_context()) is None
    assert leaks(read_bundle(path)) == []


def test_a_bisect_of_a_bundle_without_the_original_is_kept_whole():
    first = Bundle.of(files_with(bundle_of(shrunk()), {"bisect": BISECT}))
    assert bundle_of(shrunk(REDUCED, SMALLER), first).manifest["bisect"] == BISECT


def test_anonymize_drops_the_names_that_an_earlier_bundle_held():
    explanation = Explanation(
        conditions=[ConditionRow(name="acme", where="argument", tried=[], matters=False)],
        workarounds=[WorkaroundRow({"acme": 1}, "argument"), WorkaroundRow({"num_warps": 4})],
        side_finds=[SideFind(CRASH, "acme", reduced=True)],
    )
    first = bundle_of(shrunk(explanation=explanation))
    additions = {"bisect": BISECT, "autotune": [{"config": {"acme": "1"}, "outcome": "same"}]}
    first = Bundle.of(files_with(first, additions))

    named = bundle_of(shrunk(REDUCED), first).typed_manifest
    assert (named.conditions, named.workarounds) == (explanation.conditions, first.typed_manifest.workarounds)
    assert (named.autotune, len(named.side_finds)) == ([ConfigRow({"acme": "1"}, Verdict.SAME)], 1)

    renamed = bundle_of(shrunk(REDUCED), first, anonymize=True)
    assert leaks(renamed) == []
    assert [row["change"] for row in renamed.manifest["workarounds"]] == [{"num_warps": 4}]
