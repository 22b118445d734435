"""Does a bundle still fail the same way? And which of many bundles are the same bug?"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_repro.commands.capture import case_in
from triton_repro.model.errors import BrokenToolchain, ReproError
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.settings import Listener, Settings
from triton_repro.oracle.goals import goal_of
from triton_repro.oracle.oracle import Oracle, Purpose, tries_for
from triton_repro.report.bundle.archive import Bundle, read_bundle
from triton_repro.runners.runner import Request
from triton_repro.runners.workspace import Workspace

_MISS_CHANCE = 0.005  # a wrong "compiles" sends a `git bisect run` astray for good
_MOST_TRIES = 200


@dataclass(frozen=True)
class Rerun:
    verdict: Verdict
    detail: str
    failure: Failure | None  # as it was seen now
    tries: int

    def to_json(self) -> dict[str, object]:
        failure = self.failure and self.failure.to_json()
        return {"outcome": self.verdict.value, "detail": self.detail, "failure": failure, "tries": self.tries}


def run(
    bundle: Bundle | str | os.PathLike[str] = "repro.zip",
    settings: Settings | None = None,
    listener: Listener | None = None,
) -> Rerun:
    """Compiles a bundle's case, and compares the outcome with its recorded failure. This runs its author's Python."""
    bundle = bundle if isinstance(bundle, Bundle) else read_bundle(bundle)
    with Workspace(settings, listener) as workspace:
        case = case_in(bundle, workspace)
        runner = workspace.runner(case, workspace.toolchain(case))
        request = Request(script=bundle.script if case == bundle.case else None)
        tries = tries_for(bundle.failure_rate, _MISS_CHANCE, _MOST_TRIES)
        try:
            answer = Oracle(runner, bundle.goal, Purpose.ELSEWHERE, tries, request).answer(case)
        except BrokenToolchain as error:
            return Rerun(Verdict.UNKNOWN, str(error), None, 1)
        failure = runner.with_symbols(answer.outcome).failure
    passed = bundle.goal.success_with(type(runner)) + (f", {answer.tries} times" if answer.tries > 1 else "")
    passed += f" ({answer.outcome.remark})" * bool(answer.outcome.remark)
    detail = goal_of(failure).headline if failure else answer.outcome.unknown or passed
    return Rerun(answer.verdict, detail, failure, answer.tries)


def bundles_in(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        found = (
            sorted(each for each in path.rglob("*") if each.suffix.lower() == ".zip" and each.is_file())
            if path.is_dir()
            else [path]
        )
        if not found:
            raise ReproError(f"{path} holds no .zip file. Give bundles, or a folder of them.")
        yield from found


def group_by_failure(failures: Sequence[Sequence[Failure]]) -> list[list[int]]:
    """Each item has its failure as recorded, and as seen now if that is the same one. The largest group is first."""
    groups: list[list[int]] = []
    for index, own in enumerate(failures):
        for group in groups:
            if any(goal_of(theirs).compare(ours) is Verdict.SAME for theirs in failures[group[0]] for ours in own):
                group.append(index)
                break
        else:
            groups.append([index])
    return sorted(groups, key=len, reverse=True)
