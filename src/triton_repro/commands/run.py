"""Does a bundle still fail the same way?"""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path

from triton_repro.commands.capture import case_in, missing_program
from triton_repro.commands.context import open_context
from triton_repro.commands.flags import name_idle_flags
from triton_repro.commands.question import question_about
from triton_repro.commands.saving import save_nightly
from triton_repro.inputs.source import BundleFile
from triton_repro.model.case import Case
from triton_repro.model.codec import encode
from triton_repro.model.errors import BrokenToolchain
from triton_repro.model.evidence import nightly_row
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.kinds import words_for
from triton_repro.model.manifest import NightlyRow
from triton_repro.model.outcome import Answer
from triton_repro.model.settings import Listener, Settings
from triton_repro.oracle.goals.table import goal_of
from triton_repro.oracle.oracle import Oracle
from triton_repro.oracle.policy import ELSEWHERE, tries_for
from triton_repro.report.bundle.archive import Bundle, read_bundle
from triton_repro.runners.context import Context
from triton_repro.runners.runner import Runner

_MISS_CHANCE = 0.005  # a wrong "compiles" sends a `git bisect run` astray for good
_MOST_TRIES = 200


@dataclass(frozen=True)
class Rerun:
    """How a bundle's case ends now."""

    verdict: Verdict
    detail: str
    failure: Failure | None  # as it was seen now
    tries: int
    nightly: NightlyRow | None = None  # the answer of main, if a nightly gave one
    saved_in: Path | None = None

    def to_json(self) -> dict[str, object]:
        failure = self.failure and self.failure.to_json()
        data: dict[str, object] = {
            "outcome": self.verdict.value,
            "detail": self.detail,
            "failure": failure,
            "tries": self.tries,
        }
        if self.nightly:
            data["nightly"] = encode(self.nightly)
        return data


def run(
    bundle: Bundle | str | os.PathLike[str] = "repro.zip",
    settings: Settings | None = None,
    listener: Listener | None = None,
) -> Rerun:
    """Check whether the kernel in a bundle still fails in the same way. This runs its author's Python.

    A bundle that is given by its path keeps the answer of a nightly. Nothing else changes it.
    """
    path = None if isinstance(bundle, Bundle) else Path(bundle)
    bundle = bundle if isinstance(bundle, Bundle) else read_bundle(bundle)
    with open_context(settings, listener) as context:
        result = _rerun(bundle, context)
        if path and result.nightly:
            return replace(result, saved_in=save_nightly(path, bundle, result.nightly, context))
        return result


def _rerun(bundle: Bundle, context: Context) -> Rerun:
    case = case_in(bundle, context)
    runner = context.runners.get(case, context.toolchain_for(case), recorded_timeout=bundle.timeout)
    name_idle_flags(context, BundleFile(Path()), case, also=("when", "baseline", "test", "repeat", "pick"))
    tries = tries_for(bundle.failure_rate, _MISS_CHANCE, _MOST_TRIES)
    policy = ELSEWHERE.using(tries=tries, script=bundle.script if case == bundle.case else None)
    try:
        answer = Oracle(runner, goal_of(bundle.failure), policy).answer(case)
    except BrokenToolchain as error:
        return Rerun(Verdict.UNKNOWN, str(error), None, 1)
    if answer.verdict is Verdict.OK and (missing := missing_program(bundle)):
        return Rerun(Verdict.UNKNOWN, f"it passes here, but {missing}", None, answer.tries)
    failure = runner.with_symbols(answer.outcome).failure
    if failure:
        detail = words_for(failure).headline
    else:
        detail = answer.outcome.unknown or _describe_success(
            answer, words_for(bundle.failure).success or runner.success
        )
    return Rerun(answer.verdict, detail, failure, answer.tries, _answer_of_main(bundle, case, answer, runner, context))


def _answer_of_main(bundle: Bundle, case: Case, answer: Answer, runner: Runner, context: Context) -> NightlyRow | None:
    """Return the row of a nightly that has answered. Only the original kernel can show a fix, so that runs too."""
    commit = context.tritons.commit_on_main(context.settings.triton) if runner.uses_triton else None
    if commit is None or answer.verdict is Verdict.UNKNOWN:
        return None
    check_original = () if missing_program(bundle) else (Verdict.OK, Verdict.OTHER)
    evidence = question_about(bundle, context).examine(runner, check_original, known={case: answer.outcome})
    return nightly_row(commit, evidence)


def _describe_success(answer: Answer, success: str) -> str:
    if answer.tries > 1:
        success += f", {answer.tries} times"
    if answer.outcome.remark:
        success += f" ({answer.outcome.remark})"
    return success
