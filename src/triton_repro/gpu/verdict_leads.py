"""Chooses and orders the leads of a verdict: the audit's, a kernel's flaws, and what the program's runs point at."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from triton_repro.gpu.causes import Cause, Findings, is_strong, rounds_too_much, varies_with_its_atomics
from triton_repro.gpu.compare import Checked
from triton_repro.gpu.flaws import Flaw
from triton_repro.gpu.leads import strongest_first
from triton_repro.gpu.leads_wording import describe_lead
from triton_repro.gpu.reruns import CheckResult
from triton_repro.gpu.sources import line_that_writes
from triton_repro.gpu.wording import describe_flaw, describe_undefined
from triton_repro.model.case import SourceLine, kernel_of
from triton_repro.model.finding import Suspect
from triton_repro.model.lead import Lead, LeadKind
from triton_repro.model.manifest import LeadRow


@dataclass(frozen=True)
class WordedLead:
    kernel: str
    place: SourceLine | None  # in the user's files
    what: str
    is_generated: bool = False  # Inductor wrote the kernel, and `place` is in the model

    def __str__(self) -> str:
        kernel = f"Inductor's `{self.kernel}`" if self.is_generated else f"`{self.kernel}`"
        if self.place is None:
            return f"In {kernel}: {self.what}."
        return f"{os.path.basename(self.place.file)}, line {self.place.line}, in {kernel}: {self.what}."

    @property
    def row(self) -> LeadRow:
        return LeadRow(self.kernel, self.place.line if self.place else None, self.what)


def leads_for(findings: Findings) -> list[WordedLead]:
    """List the leads of a verdict, the likeliest first."""
    launches = findings.relevant
    cause = findings.cause
    if cause is Cause.NO_SYNCHRONISATION:
        return list(_unawaited(findings))
    strong = _distinct([*leads_in(launches), *_flaws_in(launches, sure=True)])
    weak = [*_weak_leads(findings), *_undefined_values(launches), *_flaws_in(launches, sure=False)]
    if cause in (Cause.TF32, Cause.NARROW_SUM, Cause.ORDER_OF_ATOMICS):
        return _distinct([*weak, *strong])
    if cause is Cause.LAST_BITS:
        return _distinct([*_most_changed(findings.changed[0], weak), *strong])
    if strong:
        return strong
    writer = _last_writer(findings)
    of_the_writer = [lead for lead in weak if writer and lead.kernel == writer.kernel]
    return _distinct([*of_the_writer, *filter(None, [writer]), *weak])


def leads_in(launches: Sequence[Checked]) -> list[WordedLead]:
    """List the strong leads that the audit has found in these launches, which come in the order of time."""
    return _worded([lead for each in launches for lead in each.leads if is_strong(lead)], launches)


def lead_of_a_flaw(suspect: Suspect, flaw: Flaw) -> WordedLead:
    return _in_launch(suspect, kernel_of(suspect.case).origins.get(flaw.line), describe_flaw(flaw))


def _worded(leads: Iterable[Lead], launches: Sequence[Checked]) -> list[WordedLead]:
    suspects = {lead: each.suspect for each in launches for lead in each.leads}
    worded = []
    for lead in strongest_first(leads):
        place = SourceLine(lead.file, lead.line) if lead.file and lead.line else None
        worded.append(_in_launch(suspects[lead], place, describe_lead(lead)))
    return worded


def _in_launch(suspect: Suspect, place: SourceLine | None, what: str) -> WordedLead:
    """Place a lead. Nobody can edit a kernel of Inductor's, so there it is at the model's last line for that kernel."""
    kernel = suspect.kernel or ""
    if suspect.sighting and suspect.sighting.model_lines:
        return WordedLead(kernel, SourceLine(*suspect.sighting.model_lines[-1]), what, is_generated=True)
    return WordedLead(kernel, place, what)


def _distinct(leads: Iterable[WordedLead]) -> list[WordedLead]:
    """Keep the first lead for each line. A stray access is both a lead and a flaw, and the lead says more."""
    first: dict[object, WordedLead] = {}
    for lead in leads:
        first.setdefault((lead.kernel, lead.place or lead.what), lead)
    return list(first.values())


def _flaws_in(launches: Sequence[Checked], *, sure: bool) -> list[WordedLead]:
    return [lead_of_a_flaw(each.suspect, flaw) for each in launches for flaw in each.audit.flaws if flaw.sure == sure]


def _weak_leads(findings: Findings) -> list[WordedLead]:
    """List what sound kernels do too. Where a run has tested TF32, its answer counts."""
    launches = findings.relevant
    if findings.cause is Cause.NARROW_SUM:
        launches = list(filter(rounds_too_much, launches))
    elif findings.cause is Cause.ORDER_OF_ATOMICS:
        launches = list(filter(varies_with_its_atomics, launches))
    leads = []
    for each in launches:
        is_cleared = findings.without_tf32 is CheckResult.FAILS and "tf32" not in each.case.source.lower()
        leads += [
            lead for lead in each.leads if not is_strong(lead) and not (is_cleared and lead.kind is LeadKind.TF32)
        ]
    if findings.cause is Cause.TF32:
        leads = [lead for lead in leads if lead.kind is LeadKind.TF32]
    return _worded(leads, launches)


def _undefined_values(launches: Sequence[Checked]) -> Iterator[WordedLead]:
    for each in launches:
        if undefined := each.audit.undefined:
            yield _in_launch(each.suspect, None, describe_undefined(undefined))


def _most_changed(launch: Checked, weak: Sequence[WordedLead]) -> list[WordedLead]:
    own = [lead for lead in weak if lead.kernel == launch.kernel]
    what = f"its results change by up to {launch.sighting.gap:.0e} of their size with the way that it is compiled"
    return own or [_in_launch(launch.suspect, _line_of_the_last_store(launch), what)]


def _last_writer(findings: Findings) -> WordedLead | None:
    """Point at the launch that has written what the check compares, or else at the last one before the check."""
    latest = {each.kernel: each for each in findings.checked}
    for kernel, parameter in findings.compared:
        launch = latest.get(kernel)
        if launch and (line := line_that_writes(launch.case, parameter)):
            what = f"this writes `{parameter}`, which the check compares"
            return _in_launch(launch.suspect, launch.case.origins.get(line), what)
    launches = [each for each in findings.checked if each.kernel not in findings.bystanders]
    if not launches:
        return None
    last = launches[-1]
    return _in_launch(last.suspect, _line_of_the_last_store(last), "this is the last kernel to run before the check")


def _line_of_the_last_store(launch: Checked) -> SourceLine | None:
    lines = [line_that_writes(launch.case, parameter) for parameter, _ in launch.case.arguments]
    return launch.case.origins.get(max(filter(None, lines), default=0))


def _unawaited(findings: Findings) -> Iterator[WordedLead]:
    on_side_streams = {each.kernel: each for each in findings.checked if each.sighting.on_side_stream}
    for launch in reversed(on_side_streams.values()):
        what = "it is launched on a side stream; wait for that stream before its output is used"
        yield _in_launch(launch.suspect, _line_of_the_last_store(launch), what)
    if not on_side_streams:
        last = findings.checked[-1]
        what = "this is the last kernel to run before the check; look for a stream or a copy that it does not wait for"
        yield _in_launch(last.suspect, _line_of_the_last_store(last), what)
