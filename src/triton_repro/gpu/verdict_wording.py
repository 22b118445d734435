"""Words a verdict that comes with no bundle, for the terminal and as JSON."""

from collections.abc import Iterator, Mapping, Sequence

from triton_repro.gpu.blame import Blame
from triton_repro.gpu.causes import Cause, Findings, has_a_strong_lead
from triton_repro.gpu.compare import Checked
from triton_repro.gpu.flaws import depends_on_order
from triton_repro.gpu.recorded import Recording, recording_of
from triton_repro.gpu.verdict_leads import WordedLead, lead_of_a_flaw, leads_for, leads_in
from triton_repro.gpu.wording import CANNOT_TELL, describe_doubt
from triton_repro.model.codec import Json, encode
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.failure import Verdict

_LEADS_SHOWN = 3
_REASONS_SHOWN = 2
_NOT_THE_COMPILER = "It is not the compiler"
_NO_CONTROL_HELPS = "the check fails with other ways to compile too"
_REASONS: Mapping[Cause, str] = {
    Cause.NO_SYNCHRONISATION: "the check passes when we wait for each launch. That points at a missing synchronisation",
    Cause.TF32: "rounding to TF32 explains it. The check passes with TRITON_F32_DEFAULT=ieee",
    Cause.LAST_BITS: "rounding explains it. The check passes with {control}, which changes only the rounding",
    Cause.NARROW_SUM: f"rounding alone changes the results of `{{kernel}}` a lot, and {_NO_CONTROL_HELPS}",
    Cause.ORDER_OF_ATOMICS: f"the results of `{{kernel}}` vary with the order of its atomics, and {_NO_CONTROL_HELPS}",
    Cause.LEFT_OPEN: "`{kernel}` relies on something that the language leaves open",
    Cause.FLAW: "`{kernel}` has a flaw of its own",
    Cause.THE_SOURCE: f"the kernels do what their source says, and {_NO_CONTROL_HELPS}",
    Cause.A_LEAD: "no launch is found to be compiled wrongly, and the program has a likely mistake",
    Cause.A_LAUNCH_DIFFERS: "a launch of `{kernel}` differs from its references, but {why}",
    Cause.A_CONTROL_HIDES_IT: "the check passes with {control}, but no launch is found to be compiled wrongly",
    Cause.NO_RUN_ENDED_ALIKE: "when the program runs again, it ends in another way than with that check",
    Cause.FLAKY_CHECK: "the check does not fail in every run, and no launch is found to be wrong",
    Cause.UNCHECKED_LAUNCHES: f"{_NO_CONTROL_HELPS}, but Triton's interpreter could not confirm {{unconfirmed}}",
}
_NOT_ABOUT_ONE_KERNEL = (
    Cause.NO_RUN_ENDED_ALIKE,
    Cause.NO_SYNCHRONISATION,
    Cause.LAST_BITS,
    Cause.A_CONTROL_HIDES_IT,
    Cause.FLAKY_CHECK,
)
_ADVICE: Mapping[Cause, str] = {
    Cause.NO_SYNCHRONISATION: "add the missing wait, such as `torch.cuda.current_stream().wait_stream(side)`.",
    Cause.TF32: "ask for full precision, or allow for TF32 in the check's tolerance.",
    Cause.LAST_BITS: "allow for rounding in the check's tolerance.",
    Cause.NARROW_SUM: "add up in float32, or allow for rounding in the check's tolerance.",
    Cause.A_CONTROL_HIDES_IT: "rule out a race, and memory that is read before it is written.",
    Cause.NO_RUN_ENDED_ALIKE: "make sure that the program can run twice, or try a script with only this check.",
    Cause.FLAKY_CHECK: "seed all of the program's random numbers, and run the same command again.",
    Cause.UNCHECKED_LAUNCHES: "look for a mistake in the program first.",
}


def no_launch_to_reduce(findings: Findings) -> Inconclusive:
    """Make the error that holds the verdict on a failed check. It has at most ten lines."""
    cause = findings.cause
    leads = leads_for(findings)
    culprits = [each.kernel for each in findings.culprits]
    kernel = next(iter([*culprits, *(lead.kernel for lead in leads)]), None)
    lines = [_headline(findings, kernel)]
    if leads:
        lines.append("Leads, which are not proven to be the cause:" if len(leads) > 1 else "A lead:")
    lines += [f"  {lead}" for lead in leads[:_LEADS_SHOWN]]
    lines += describe_bystanders(findings.checked, findings.bystanders)
    lines.append(describe_count(findings.checked, findings.recording) + _describe_parts(findings.checked))
    lines += describe_unchecked(findings.checked, findings.recording)
    lines.append(f"Next: {_advice(findings, leads)}")
    return Inconclusive(
        "\n".join(lines), facts=_facts(cause.blame, kernel, leads, findings.checked, findings.recording)
    )


def nothing_to_replay(recording: Recording) -> Inconclusive:
    """Make the error for a run of which no launch could be recorded."""
    lines = [
        f"{CANNOT_TELL}: no launch can be replayed.",
        describe_count((), recording),
        *describe_unchecked((), recording),
        "Next: try a script that launches one kernel, with plain tensors.",
    ]
    return Inconclusive("\n".join(lines), facts=_facts(Blame.UNKNOWN, None, (), (), recording))


def nothing_wrong(checked: Sequence[Checked]) -> ReproError:
    """Make the error for a program that has exited with 0, and whose launches are not found to be wrong."""
    recording = recording_of(checked[0].suspect)
    flaws = (lead_of_a_flaw(each.suspect, flaw) for each in checked for flaw in each.audit.flaws if flaw.sure)
    leads = list(dict.fromkeys([*flaws, *leads_in([each for each in checked if each.has_any_result])]))
    lines = [
        f"No wrong result was found. {describe_count(checked, recording)}",
        *_describe_references(checked),
        *describe_unchecked(checked, recording),
        *map(str, leads[:_LEADS_SHOWN]),
    ]
    facts = _facts(None, leads[0].kernel if leads else None, leads, checked, recording)
    if any(each.verdict is Verdict.OK for each in checked):
        advice = "It did no harm here, but you should fix it." if leads else "There is nothing to reduce."
        return NoFailure("\n".join([*lines, advice]), facts=facts)
    if leads:
        advice = "There is no difference to reduce. Look at that first."
    else:
        advice = "Compare the results with a reference of your own, and exit with an error."
    return Inconclusive("\n".join([*lines, advice]), facts=facts)


def no_script_shows_it(wrong: Checked, checked: Sequence[Checked]) -> Inconclusive:
    return Inconclusive(
        f"The results of `{wrong.kernel}` differ from the interpreter's, under every way to compile "
        "that was tried.\nWe cannot make a script that shows it: the launch is too large for the interpreter, "
        "rounding takes part, or the interpreter as Triton ships it cannot run the kernel. "
        "Try the program on smaller tensors.",
        facts=_facts(Blame.UNKNOWN, wrong.kernel, (), checked, recording_of(wrong.suspect)),
    )


def count_checked(checked: Sequence[Checked]) -> int:
    """Count the launches that were checked. One that two runs have recorded counts once."""
    return len({(each.kernel, each.sighting.number) for each in checked if each.is_checked})


def describe_count(checked: Sequence[Checked], recording: Recording) -> str:
    count = count_checked(checked)
    total = max(recording.total, count)
    launches = "1 launch" if total == 1 else f"{total:,} launches"
    return f"The program made {launches}, of which {count} {'was' if count == 1 else 'were'} checked."


def describe_bystanders(checked: Sequence[Checked], bystanders: frozenset[str]) -> list[str]:
    """Say in one line that some results are wrong, and do not reach the check."""
    launches = [each for each in checked if each.is_wrong and each.kernel in bystanders]
    if not launches:
        return []
    flaws = [lead_of_a_flaw(each.suspect, flaw) for each in launches for flaw in each.audit.flaws if flaw.sure]
    names = ", ".join(f"`{kernel}`" for kernel in sorted(bystanders))
    what = str(flaws[0]) if flaws else f"some results of {names} differ from their references."
    return [f"Side note, with no effect on the check: {what}"]


def _headline(findings: Findings, kernel: str | None) -> str:
    cause = findings.cause
    if doubt := findings.doubts.get(kernel or ""):
        why = describe_doubt(doubt)
    else:
        why = "no way to compile it is found to make the check pass"
    unconfirmed = _describe_unconfirmed(findings)
    reason = _REASONS[cause].format(kernel=kernel, control=findings.passing_control, why=why, unconfirmed=unconfirmed)
    if cause is Cause.A_LEAD:
        return f"The compiler is unlikely to be the cause: {reason}."
    return f"{_NOT_THE_COMPILER if cause.blame is Blame.KERNEL else CANNOT_TELL}: {reason}."


def _describe_unconfirmed(findings: Findings) -> str:
    """Name those kernels. A launch that was not checked at all has its reason in a line of its own."""
    names = {kernel: f"`{kernel}`" for kernel in findings.recording.not_recorded}
    for each in findings.unconfirmed:
        reason = f" ({_why_no_reference(each)})" if each.is_checked else ""
        names.setdefault(each.kernel, f"`{each.kernel}`{reason}")
    return ", ".join(names.values())


def _advice(findings: Findings, leads: Sequence[WordedLead]) -> str:
    cause = findings.cause
    has_a_strong_one = any(map(has_a_strong_lead, findings.relevant))
    if leads and leads[0].is_generated and cause not in _NOT_ABOUT_ONE_KERNEL:
        return (
            "that kernel is Inductor's. Check the data that reaches that line of your model, and try it in eager mode."
        )
    if cause is Cause.THE_SOURCE and not has_a_strong_one:
        return "compare that kernel and its arguments with what the check expects, and look at the check's tolerance."
    return _ADVICE.get(cause, "start at the first lead.")


def _describe_parts(checked: Sequence[Checked]) -> str:
    count = sum(each.by_the_interpreter and not each.audit.is_complete for each in checked)
    return f" In {count} of those, the interpreter had time for only a part of the grid." if count else ""


def _describe_references(checked: Sequence[Checked]) -> Iterator[str]:
    agreeing = [each for each in checked if each.verdict is Verdict.OK]
    by_the_interpreter = sum(each.by_the_interpreter for each in agreeing)
    if by_the_interpreter:
        yield f"{by_the_interpreter} gave the same result as Triton's interpreter."
    if by_controls := len(agreeing) - by_the_interpreter:
        yield f"{by_controls} gave the same result with other ways to compile. The interpreter could not check it all."


def describe_unchecked(checked: Sequence[Checked], recording: Recording) -> list[str]:
    """Give the reasons why launches could not be checked, in a few lines."""
    reasons = [*recording.not_recorded.items()]
    reasons += [(each.kernel, _why_not_checked(each)) for each in checked if not each.is_checked]
    kernels: dict[str, dict[str, None]] = {}  # by reason
    for kernel, reason in reasons:
        kernels.setdefault(reason, {})[f"`{kernel}`"] = None
    lines = [f"A launch of {', '.join(names)} could not be checked: {reason}." for reason, names in kernels.items()]
    first_lines = lines[: _REASONS_SHOWN - 1]
    return [*first_lines, " ".join(lines[len(first_lines) :])] if len(lines) > _REASONS_SHOWN else lines


def _why_not_checked(launch: Checked) -> str:
    return " ".join((launch.trouble or _why_no_reference(launch)).split())


def _why_no_reference(launch: Checked) -> str:
    """Say why the interpreter's results cannot be held against the GPU's."""
    audit = launch.audit
    if depends_on_order(launch.case):
        return "its results may depend on the order of its atomics"
    if audit.gave_up:
        return f"the interpreter stops with {' '.join(audit.gave_up.split())}"
    if audit.inexact:
        return f"it uses {audit.inexact}"
    if audit.flaws:
        return "it may have a flaw"
    if audit.undefined or audit.steady is False:
        return "rounding or undefined values change its results"
    return "the interpreter cannot follow its arithmetic" if audit.misled else "it is too large for the interpreter"


def _facts(
    blame: Blame | None,
    kernel: str | None,
    leads: Sequence[WordedLead],
    checked: Sequence[Checked],
    recording: Recording,
) -> Json:
    count = count_checked(checked)
    launch = {
        "blame": blame.value if blame else None,
        "leads": encode([lead.row for lead in leads]),
        "checked": count,
        "total": max(recording.total, count),
    }
    return {"kernel": kernel, "launch": launch}
