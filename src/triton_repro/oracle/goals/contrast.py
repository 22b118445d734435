"""What the goals share that measure a compiled kernel: a second Triton to hold it against."""

import collections
import contextlib
import re
from dataclasses import replace

from triton_repro.model.case import Case, KernelCase
from triton_repro.model.errors import BrokenToolchain
from triton_repro.model.failure import Failure, Verdict
from triton_repro.model.outcome import Outcome
from triton_repro.oracle.goal import Conclusion, Goal, Stage
from triton_repro.oracle.variations.apply import runner_under
from triton_repro.oracle.variations.releases import NearbyReleases
from triton_repro.runners.difference import first_difference, pass_outputs
from triton_repro.runners.runner import Request, Runner
from triton_repro.runners.workspace import Workspace

_OPERATION = re.compile(r"(?m)^[ \t]*(?:%[^=\n]*= )?\"?(?:\w+\.)+(\w+)")
_LAYOUT = re.compile(r"#(?:ttg|triton_gpu)\.(\w*(?:mma|mfma))\b")
_BUFFER = re.compile(r"(?m)local_alloc\b(?:(?!local_alloc).)*memdesc<((?:\d+x)+\w+)")


class ContrastGoal(Goal):
    """A kernel that merely has a property is seldom of interest. One that has it here and not there is."""

    is_a_property = True
    stages = (Stage.SOURCE,)  # IR does not carry over to the other Triton
    contrast: Runner | None = None

    def is_same(self, seen: Failure) -> bool:
        return self.compare(seen) is Verdict.SAME

    def try_candidate(self, runner: Runner, case: Case, request: Request) -> Outcome:
        request = replace(request, known_ir=None)  # the same IR here may be other IR there
        outcome = self.probe(runner, case, request)
        if outcome.failure and not self.keeps_the_contrast(case, request):
            return Outcome(unknown="the other Triton does not treat it as it does the original")
        return outcome

    def keeps_the_contrast(self, case: Case, request: Request) -> bool:
        return self.contrast is None or self.probe(self.contrast, case, replace(request, types=False)).passed

    def find_contrast(self, case: Case, runner: Runner, workspace: Workspace) -> Runner | None:
        """The cached release on either side, the older first, under which `case` lacks the problem."""
        request = Request(stop_after=self.stop_after)
        for release in NearbyReleases(runner, workspace).nearest()[::-1] if isinstance(case, KernelCase) else ():
            with contextlib.suppress(BrokenToolchain):
                if self.probe(other := runner_under(release, runner, workspace), case, request).passed:
                    return other
        return None

    def both_sides(self, case: Case, runner: Runner, other: Runner) -> Conclusion:
        """Releases print IR differently, so their passes are compared by the operations and buffers that they leave."""
        outputs = [
            [replace(step, text=_contents(step.text)) for step in pass_outputs(case, side)] for side in (other, runner)
        ]
        names = [f"Triton {side.triton.version}" for side in (other, runner)]
        if (found := first_difference(*outputs)) is None:
            return Conclusion(case, case, names[0], summary=[f"{' and '.join(names)} make the same operations of it."])
        where = f"pass {found.pass_name} (stage {found.stage})" if found.pass_name else f"stage {found.stage}"
        sentence = f"The operations that {' and '.join(names)} make of the reduced kernel first differ after {where}."
        diff = found.diff.replace("--- parent\n+++ commit", f"--- {names[0]}\n+++ {names[1]}")
        return Conclusion(case, case, names[0], files={"first-difference.diff": diff}, summary=[sentence])


def buffers_in(ttgir: str) -> list[str]:
    """In shared memory: `4x64x128xf16`"""
    return _BUFFER.findall(ttgir)


def _contents(text: str | None) -> str | None:
    if text is None:
        return None
    operations = (name for name in _OPERATION.findall(text) if name != "constant")
    parts = [
        *operations,
        *map("buffer {}".format, buffers_in(text)),
        *map("layout {}".format, set(_LAYOUT.findall(text))),
    ]
    return "".join(f"{count} {part}\n" for part, count in sorted(collections.Counter(parts).items()))
