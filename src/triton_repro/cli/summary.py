"""What `shrink` tells the user: the failure as soon as it is known, and the result at the end."""

from __future__ import annotations

import linecache
import os
import shlex

from triton_repro.api import ShrinkResult
from triton_repro.case import KernelCase
from triton_repro.cli.terminal import Terminal
from triton_repro.describe import blame, headline
from triton_repro.failure import Kind
from triton_repro.inputs.finding import Finding


def print_failure(finding: Finding, terminal: Terminal) -> None:
    failure, suspect, case = finding.failure, finding.suspect, finding.case
    if isinstance(case, KernelCase) and (place := case.origins.get(failure.line or 0)):
        terminal.result(f"{_short_path(place.file)}, line {place.line}:", "bold")
        terminal.result(f"    {linecache.getline(place.file, place.line).strip()}")
    terminal.result(headline(failure), "bold red")
    if failure.kind is Kind.HANG:
        terminal.result(f"  The compile was still going after {finding.timeout:g} s of CPU time.")
    if failure.message:
        terminal.result(f"  {failure.message}")
    if failure.frame:
        location = next((frame.location for frame in failure.stack if frame.function == failure.frame), None)
        terminal.result(f"  in {failure.frame}" + (f" ({location})" if location else ""))
    kernel = f"kernel {suspect.kernel}, " if suspect.kernel else ""
    terminal.result(f"  {kernel}target {case.target}, Triton {finding.triton.version}")
    if suspect.config:
        terminal.result("  autotune config: " + ", ".join(f"{name}={value}" for name, value in suspect.config.items()))
    if finding.rate < 1:
        terminal.result(f"  It is flaky: about {finding.rate:.0%} of compiles fail.")
    for note in filter(None, [blame(failure), *suspect.notes]):
        terminal.result(note, "yellow")
    if finding.others:
        terminal.result("The program has other failures. Choose one with --pick N:")
        for number, other, its_failure in finding.others:
            terminal.result(f"  {number}. {other.kernel}: {headline(its_failure)}")


def print_summary(result: ShrinkResult, terminal: Terminal) -> None:
    shrunk, sizes = result.shrunk, result.bundle.manifest["size"]
    terminal.result()
    if isinstance(shrunk.case, KernelCase):
        source = shrunk.case.source
        terminal.code(source[max(source.find("\n\n\n"), 0) :].strip("\n"))
    elif shrunk.ir:
        terminal.code(shrunk.ir.text, "text")
    terminal.result()
    units = {"source_tokens": "tokens", "ir_ops": "operations of IR"}
    steps = [f"{sizes[key][0]:,} to {sizes[key][1]:,} {unit}" for key, unit in units.items() if sizes[key]]
    terminal.result(f"Reduced from {' and '.join(steps)}, in {shrunk.probes:,} probes and {shrunk.seconds:.1f} s.")
    if not shrunk.complete:
        cause = "was interrupted" if shrunk.interrupted else "ran out of budget"
        terminal.result(f"The reduction {cause}: the bundle may hold your original kernel, or much of it.", "yellow")
    checked = "verified in a fresh process" if shrunk.verified else "not verified"
    terminal.result(f"Wrote {result.path} ({checked}).", "bold green" if shrunk.verified else "bold yellow")
    terminal.result(f"Next: {_next_step(result)}")


def _next_step(result: ShrinkResult) -> str:
    bundle = shlex.quote(str(result.path))
    if not result.shrunk.complete:
        return f"go on with `repro shrink {bundle}`, on any machine."
    if result.shrunk.failure.kind is Kind.FRONTEND:
        return "mend the line shown above. Report it only if you think that the kernel is valid, or the message poor."
    return f"attach it to an issue, and see which releases have the bug with `repro versions {bundle}`."


def _short_path(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith("..") else relative
