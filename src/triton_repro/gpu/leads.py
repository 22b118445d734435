"""Gathers the leads of a recorded launch, places them in the user's files, and ranks them."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import replace

from triton_repro.gpu.audit import audit_with_leads, audit_with_reruns
from triton_repro.gpu.flaws import Audit, depends_on_order, order_dependent_lines
from triton_repro.gpu.leads_layout import layout_leads
from triton_repro.gpu.runner import GpuRunner
from triton_repro.lang.python.editing import statement_line
from triton_repro.model.case import KernelCase, SourceLine, kernel_of
from triton_repro.model.finding import Suspect
from triton_repro.model.launch import RecordedLaunch
from triton_repro.model.lead import Lead, LeadKind
from triton_repro.model.python_text import parse_module

_SECONDS_WITHOUT_DATA = 1.0  # the first and the last program are what counts
_NEED_NO_DATA = (LeadKind.WRAPS, LeadKind.NO_STRIDE)
_STRENGTH = {kind: position for position, kind in enumerate(LeadKind)}


def leads_of(suspect: Suspect, audit: Audit, runner: GpuRunner) -> list[Lead]:
    """Return the leads of a launch, the strongest first. `audit` is from `audit_with_leads`."""
    case = kernel_of(suspect.case)
    sighting = _sighting_of(suspect)
    found = [
        *audit.leads,
        *layout_leads(case, sighting, audit),
        *(Lead(LeadKind.ATOMIC_ORDER, line) for line in order_dependent_lines(case)[:1]),
        *_trial_runs(case, sighting, audit, runner),
    ]
    if sighting.passed:
        found = [lead for lead in found if not lead.kind.is_weak]
    return strongest_first(_placed(lead, suspect) for lead in found)


def leads_without_data(suspect: Suspect, runner: GpuRunner) -> list[Lead]:
    """Return the leads of a launch whose tensors were too large to copy, and so hold zeros."""
    case = kernel_of(suspect.case)
    sighting = _sighting_of(suspect)
    audit = audit_with_leads(case, sighting.tensors, runner, _SECONDS_WITHOUT_DATA)
    found = [*audit.leads, *layout_leads(case, sighting, audit)]
    return strongest_first(_placed(lead, suspect) for lead in found if lead.kind in _NEED_NO_DATA)


def strongest_first(leads: Iterable[Lead]) -> list[Lead]:
    """Rank leads that come in the order of their launches. Keep one of each, and only the first NaN or infinity."""
    distinct: dict[object, Lead] = {}
    for lead in leads:
        is_not_finite = lead.kind is LeadKind.NOT_FINITE
        distinct.setdefault(lead.kind if is_not_finite else (lead.kind, lead.kernel, lead.line, lead.tensor), lead)
    return sorted(distinct.values(), key=lambda lead: _STRENGTH[lead.kind])


def _sighting_of(suspect: Suspect) -> RecordedLaunch:
    assert suspect.sighting is not None
    return suspect.sighting


def _trial_runs(case: KernelCase, sighting: RecordedLaunch, audit: Audit, runner: GpuRunner) -> Iterator[Lead]:
    """Find the tensors that each trial run of the autotuner changes further."""
    trial_runs = sighting.trial_runs
    if trial_runs is None or not audit.updates_in_place(case):
        return
    if not audit.is_complete and depends_on_order(case):  # a later program may put a counter back
        return
    rerun = audit_with_reruns(case, sighting.tensors, trial_runs.restored, audit, runner)
    yield from (lead for lead in rerun.leads if lead.kind is LeadKind.TRIAL_RUNS)


def _placed(lead: Lead, suspect: Suspect) -> Lead:
    case = kernel_of(suspect.case)
    file, line = _place_of(lead, case, _sighting_of(suspect)) or (None, None)
    return replace(lead, kernel=suspect.kernel or case.kernel, file=file, line=line)


def _place_of(lead: Lead, case: KernelCase, sighting: RecordedLaunch) -> SourceLine | None:
    """Return the line of the user's that is to be changed."""
    functions = {node.name: node for node in parse_module(case.source).body if isinstance(node, ast.FunctionDef)}
    if lead.kind is LeadKind.TRIAL_RUNS and sighting.trial_runs:
        definition = case.origins.get(functions[case.kernel].lineno)
        return definition and definition._replace(line=definition.line - sighting.trial_runs.lines_above)
    if lead.kind.is_about_combining and lead.name in functions:
        return case.origins.get(functions[lead.name].body[-1].lineno)
    return case.origins.get(statement_line(case.source, lead.line)) if lead.line else None
