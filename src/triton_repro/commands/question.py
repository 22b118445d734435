"""The question that `versions` and `bisect` put to each compiler: from a bundle, or from a failure just found."""

from dataclasses import replace

from triton_repro.commands.capture import case_in, missing_program
from triton_repro.model.errors import ReproError
from triton_repro.model.outcome import Evidence
from triton_repro.oracle.goals.command import case_of_test
from triton_repro.oracle.goals.condition import ConditionHolds, portable
from triton_repro.oracle.goals.table import goal_from_settings, goal_of
from triton_repro.oracle.job import Job
from triton_repro.oracle.survey import Question
from triton_repro.report.bundle.archive import Bundle
from triton_repro.report.redact import Privacy, redact
from triton_repro.runners.context import Context


def question_in(bundle: Bundle, context: Context) -> Question:
    """Ask for the bundle's failure in its case, or for the problem that the settings define."""
    question = question_about(bundle, context)
    _require_triton(question)
    asked = goal_from_settings(context)
    if not asked and (missing := missing_program(bundle)):
        raise ReproError(f"Every Triton could seem good: {missing}.\nSet it, then run the same command again.")
    return replace(question, goal=portable(asked, question.case), rate=1.0) if asked else question


def question_about(bundle: Bundle, context: Context) -> Question:
    """Ask for the bundle's failure in its case."""
    case = case_in(bundle, context)
    original = bundle.find_original()
    runner_type = context.runners.type_for(case)
    return Question(
        case,
        goal_of(bundle.failure),
        runner_type,
        context.runners.limits(runner_type, bundle.timeout),
        rate=bundle.failure_rate,
        original=replace(original, target=case.target) if original and original != bundle.case else None,
        is_reduced=not bundle.typed_manifest.holds_original,
        redact=_without_words_of_original if original and not bundle.original else None,
    )


def _without_words_of_original(evidence: Evidence) -> Evidence:
    """Redact an answer as soon as it is given, since the printed table or summary is meant to be shared too."""
    return redact(evidence, Privacy(include_original=False))


def question_asked(context: Context) -> Question | None:
    """Return the question of --test, which needs no input."""
    goal = goal_from_settings(context)
    if context.settings.test is None:
        return None
    case = case_of_test(context.settings.test, context.settings)
    runner_type = context.runners.type_for(case)
    return Question(case, goal, runner_type, context.runners.limits(runner_type))


def question_of(job: Job) -> Question:
    """Ask for a problem that has just been confirmed."""
    case = job.finding.case
    # Only a condition's goal knows more than its failure does.
    goal = portable(job.goal, case) if isinstance(job.goal, ConditionHolds) else goal_of(job.finding.failure)
    question = Question(case, goal, type(job.runner), job.runner.limits, job.finding.rate)
    _require_triton(question)
    return question


def is_about(bundle: Bundle, question: Question) -> bool:
    """Return whether the answer belongs in that bundle."""
    asked = question.failure
    return asked is not None and (asked.kind, asked.message) == (bundle.failure.kind, bundle.failure.message)


def _require_triton(question: Question) -> None:
    if not question.runner_type.uses_triton:
        raise ReproError(
            "This bundle is compiled by a tool of its own, so the choice of Triton would change nothing.\n"
            "Use `git bisect run sh -c 'BUILD || exit 125; repro run repro.zip'` where that tool is built."
        )
