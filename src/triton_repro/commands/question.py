"""The question that `versions` and `bisect` put to each compiler: from a bundle, or from a failure just found."""

from dataclasses import replace

from triton_repro.commands.capture import case_in
from triton_repro.model.errors import ReproError
from triton_repro.oracle.goal import AnyProblem
from triton_repro.oracle.goals import sought
from triton_repro.oracle.job import Job
from triton_repro.oracle.survey import Question
from triton_repro.report.bundle.archive import Bundle
from triton_repro.runners.workspace import Workspace, runner_type


def question_in(bundle: Bundle, workspace: Workspace) -> Question:
    case, original = case_in(bundle, workspace), bundle.find_original()
    original = None if original in (None, bundle.case) else original and replace(original, target=case.target)
    limits, is_reduced = workspace.limits(runner_type(case)), not bundle.known.holds_original
    question = _for_any_triton(Question(case, bundle.goal, limits, bundle.failure_rate, original, is_reduced))
    question = replace(question, original_is_private=bundle.original is None)
    asked = sought(workspace)
    return question if isinstance(asked, AnyProblem) else replace(question, goal=asked.portable(case), rate=1.0)


def question_asked(workspace: Workspace) -> Question | None:
    """The one that the settings put, if it needs no input."""
    goal = sought(workspace)
    case = goal.own_case(workspace)
    return Question(case, goal, workspace.limits(runner_type(case))) if case else None


def is_about(bundle: Bundle, question: Question) -> bool:
    """Whether the answer belongs in that bundle."""
    ours, theirs = question.goal.failure, bundle.goal.failure
    return (ours.kind, ours.message) == (theirs.kind, theirs.message)


def question_of(job: Job) -> Question:
    finding = job.finding
    return _for_any_triton(Question(finding.case, job.goal.portable(finding.case), job.runner.limits, finding.rate))


def _for_any_triton(question: Question) -> Question:
    if not runner_type(question.case).uses_triton:
        raise ReproError(
            "This bundle is compiled by a tool of its own, so the choice of Triton would change nothing.\n"
            "Use `git bisect run sh -c 'BUILD || exit 125; repro run repro.zip'` where that tool is built."
        )
    return question
