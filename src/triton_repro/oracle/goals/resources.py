"""The kernel compiles, and needs more shared memory, tensor memory or threads than its GPU has."""

import math
import re
import subprocess
from collections.abc import Sequence
from dataclasses import replace

from triton_repro.model.case import Case
from triton_repro.model.failure import Failure, Kind, Verdict
from triton_repro.model.finding import Finding
from triton_repro.model.outcome import Outcome
from triton_repro.model.targets import device_for
from triton_repro.oracle.goal import Conclusion
from triton_repro.oracle.goals.contrast import ContrastGoal, buffers_in
from triton_repro.runners.runner import PLAIN, Request, Runner, StopPoint
from triton_repro.runners.workspace import Workspace
from triton_repro.toolchains.releases import release_order

_USES = {
    "shared memory": ("bytes of shared memory", 'metadata["shared"]'),
    "tensor memory": ("columns of tensor memory", 'metadata["tmem_size"] or 0'),
    "threads": ("threads", 'metadata["num_warps"] * {warp_size}'),
}
_ENDING = """\
needed = {needed}
print(f"It needs {{needed:,}} {unit}, and " + {limit_text!r})
if needed > {limit}:
    raise SystemExit(1)
"""


class OutOfResources(ContrastGoal):
    kinds = (Kind.RESOURCES,)
    headline = "The kernel does not fit the GPU"
    success = "it compiles and fits"
    verbs = ("fits", "does not fit")
    stop_after = StopPoint("llir")

    _runner: Runner
    _original_needs: str = ""

    @classmethod
    def spot(cls, case: Case, outcome: Outcome) -> Failure | None:
        resources = outcome.facts.resources
        if not (resources and device_for(case.target).is_known and (over := resources.excess(case.target))):
            return None
        message = f"It needs {over.required:,} {_USES[over.name][0]}, and {case.target} has {over.limit:,}."
        return Failure(
            Kind.RESOURCES, "llir", message, particulars=(("resource", over.name), ("limit", str(over.limit)))
        )

    def prepare(self, finding: Finding, runner: Runner, workspace: Workspace) -> Finding:
        self._runner, self._original_needs = runner, finding.failure.message
        baseline = workspace.baseline()
        if baseline and self.probe(other := workspace.runner(finding.case, baseline), finding.case, PLAIN).passed:
            self.contrast = other
        elif baseline:
            workspace.listener.say("It does not fit with the baseline either, or does not compile there.")
        self.contrast = self.contrast or self.find_contrast(finding.case, runner, workspace)
        notes = [*finding.suspect.notes, *self._space(finding.case, runner, "the")]
        return replace(finding, suspect=replace(finding.suspect, notes=notes))

    def compare(self, seen: Failure) -> Verdict:
        same = seen.kind is Kind.RESOURCES and seen.particulars[:1] == self.failure.particulars[:1]
        return Verdict.SAME if same else Verdict.OTHER

    def ending(self, case: Case) -> str:
        known = dict(self.failure.particulars)
        (unit, needed), limit = _USES[known["resource"]], int(known["limit"])
        needed, limit_text = needed.format(warp_size=case.target.warp_size), f"{case.target} has {limit:,}."
        return _ENDING.format(needed=needed, unit=unit, limit=limit, limit_text=limit_text)

    def shows_in(self, result: subprocess.CompletedProcess[str]) -> bool:
        return "It needs" in result.stdout and "Traceback" not in result.stderr

    def values_to_try(self, name: str, value: object, usual: Sequence[object]) -> Sequence[object]:
        """As many stages as fit. Triton's default is at most three."""
        return range((value if isinstance(value, int) else 3) - 1, 0, -1) if name == "num_stages" else usual

    def conclude(self, chain: Sequence[Case], finding: Finding, workspace: Workspace, complete: bool) -> Conclusion:
        best, summary = chain[-1], [self._original_needs.replace("It needs", "The unreduced kernel needs")]
        summary += self._space(best, self._runner, "the reduced kernel's")
        if self.contrast is None:
            return Conclusion(best, chain[0], summary=summary)
        sides = self.both_sides(best, self._runner, self.contrast)
        there = self.contrast.run(best, Request(stop_after=self.stop_after)).facts.resources
        if there and not there.excess(best.target):
            summary.append(f"With {sides.control} the reduced kernel fits, in {there.shared:,} bytes of shared memory.")
        return replace(sides, original=chain[0], summary=[*summary, *sides.summary])

    @property
    def advice(self) -> str:
        if self.contrast is None:
            return "choose a config that fits. No release that was tried fits this one, so it does not look like a bug."
        here, there = (side.triton.version for side in (self._runner, self.contrast))
        if release_order(there) > release_order(here):
            return f"upgrade to Triton {there}, where the kernel fits, or choose a config that fits."
        return f"it fits with Triton {there}, so find what changed with `repro bisect {there}..{here}`."

    def _space(self, case: Case, runner: Runner, whose: str) -> list[str]:
        """Buffers may share their place, and conversions of layouts take some too, so these need not add up."""
        if dict(self.failure.particulars).get("resource") != "shared memory":
            return []
        ttgir = runner.run(case, Request(stop_after=StopPoint("ttgir"), measure=["ttgir"])).facts.measures.get("ttgir")
        sizes = sorted(((_bytes(shape), shape) for shape in buffers_in(str(ttgir))), reverse=True)[:6]
        if not sizes:
            return [f"None of {whose} shared memory is in a buffer: it is scratch space, as for converting a layout."]
        return [
            f"Of {whose} buffers, the largest are {', '.join(f'`{shape}` ({size:,} bytes)' for size, shape in sizes)}."
        ]


def _bytes(shape: str) -> int:
    *extents, element = shape.split("x")
    bits = re.search(r"\d+", element)
    return math.prod(map(int, extents)) * max(1, int(bits[0]) // 8 if bits else 1)
