"""The kernel compiles, and needs more shared memory, tensor memory, threads or registers than its GPU has."""

from dataclasses import replace

from triton_repro.model.case import Case, Target
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.outcome import Outcome
from triton_repro.model.targets import device_for
from triton_repro.model.variation import Pairs
from triton_repro.oracle.goal import Goal, ScriptCheck, ScriptRun
from triton_repro.oracle.goals.condition_script import readers_for
from triton_repro.runners.runner import Request, Runner, StopPoint
from triton_repro.worker.shared.limits import REGISTER_STEP, REGISTERS_PER_BLOCK, Excess, allocated

# For each resource: its unit, and the expression that gives the need in `repro.py`.
_USES = {
    "shared memory": ("bytes of shared memory", 'metadata["shared"]'),
    "tensor memory": ("columns of tensor memory", 'metadata["tmem_size"] or 0'),
    "threads": ("threads", 'metadata["num_warps"] * {warp_size}'),
    "registers": ("registers", '-(-read_registers(asm) // {step}) * {step} * metadata["num_warps"] * {warp_size}'),
}
_ENDING = """\
needed = {needed}
print(f"It needs {{needed:,}} {unit}, and " + {limit_text!r})
if needed > {limit}:
    raise SystemExit(1)
"""


class OutOfResources(Goal):
    @property
    def stop_after(self) -> StopPoint | None:
        if dict(self.failure.particulars).get("resource") == "registers":  # ptxas decides those
            return None
        return StopPoint("llir", once_allocated=True)

    def observe(self, runner: Runner, case: Case, request: Request) -> Outcome:
        """Compile to the end only a kernel that fits, or a script that ships. The allocation decides all else."""
        if self.stop_after and request.stop_after is None and request.script is None:
            allocated = runner.run(case, replace(request, stop_after=self.stop_after))
            if allocated.passed and (failure := passed_limit(case, allocated)):
                return replace(allocated, failure=failure)
        return held_to_limits(case, runner.run(case, request))

    def script_check(self, case: Case) -> ScriptCheck:
        known = dict(self.failure.particulars)
        unit, needed = _USES[known["resource"]]
        limit = int(known["limit"])
        ending = _ENDING.format(
            needed=needed.format(warp_size=case.target.warp_size, step=REGISTER_STEP),
            unit=unit,
            limit=limit,
            limit_text=f"{case.target} has {limit:,}.",
        )
        return ScriptCheck(lambda run: _printed_the_limit(limit, run), "\n".join([*readers_for(ending), ending]))


def held_to_limits(case: Case, outcome: Outcome) -> Outcome:
    """Return an outcome that has passed only if the kernel is known to fit."""
    resources = outcome.facts.resources
    if outcome.passed and resources and (doubt := resources.doubt_about_fit(case.target)):
        return replace(outcome, unknown=doubt, bare_reason="it compiles, but the limits of its GPU are not known")
    return first_problem(case, outcome)


def first_problem(case: Case, outcome: Outcome) -> Outcome:
    """Keep the failure of a run that failed. Give one to a run that compiled a kernel that does not fit."""
    return replace(outcome, failure=passed_limit(case, outcome)) if outcome.passed else outcome


def passed_limit(case: Case, outcome: Outcome) -> Failure | None:
    """Return the failure of a compiled kernel that needs more than its GPU has."""
    resources = outcome.facts.resources
    if resources is None or not device_for(case.target).is_known:
        return None
    over = resources.excess(case.target)
    if over is None:
        return None
    if over.name == "threads" and resources.registers and over.required <= device_for(case.target).max_threads:
        registers = Excess(over.required * allocated(resources.registers), REGISTERS_PER_BLOCK, "registers")
        cause = (
            f"Each of its {over.required:,} threads has {resources.registers} registers, "
            f"so only {over.limit:,} threads fit in a block. Lower `maxnreg` or `num_warps`."
        )
        return replace(_failure_of(registers, "cubin", case.target), further_lines=cause)
    return _failure_of(over, "llir", case.target)


def _failure_of(over: Excess, stage: str, target: Target) -> Failure:
    particulars = (("resource", over.name), ("limit", str(over.limit)), ("needed", str(over.required)))
    return Failure(Kind.RESOURCES, stage, describe_need("It", particulars, target), particulars=particulars)


def describe_need(who: str, particulars: Pairs, target: Target) -> str:
    """Say how much of a resource `who` needs, and how much the GPU has."""
    known = dict(particulars)
    unit, _ = _USES[known["resource"]]
    return f"{who} needs {int(known['needed']):,} {unit}, and {target} has {int(known['limit']):,}."


def _printed_the_limit(limit: int, run: ScriptRun) -> bool:
    """Return whether the script got to its last lines. Otherwise it failed for another reason."""
    return f"{limit:,}" in run.stdout and "Traceback" not in run.stderr
