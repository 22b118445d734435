"""The Python API. The commands are thin layers over it."""

from triton_repro.commands.bisect import bisect
from triton_repro.commands.capture import open_job
from triton_repro.commands.context import open_context
from triton_repro.commands.flags import name_idle_flags
from triton_repro.commands.parts import ShrinkResult
from triton_repro.commands.run import Rerun, run
from triton_repro.commands.scan import scan
from triton_repro.commands.shrink import shrink
from triton_repro.commands.versions import versions
from triton_repro.doctor.checks import all_checks
from triton_repro.doctor.installation import Installation
from triton_repro.inputs.source import Command, InputLike, Script, as_input
from triton_repro.model.bisect import BisectResult
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.finding import Finding
from triton_repro.model.problem import Problem
from triton_repro.model.release_table import ReleaseTable
from triton_repro.model.settings import Listener, Settings
from triton_repro.model.targets import parse_target
from triton_repro.report.bundle.archive import Bundle, read_bundle
from triton_repro.scan.summary import Scan
from triton_repro.system.network import offline_if
from triton_repro.toolchains.choose import choose_toolchain

__all__ = [
    "BisectResult",
    "Bundle",
    "Command",
    "Finding",
    "Inconclusive",
    "Listener",
    "NoFailure",
    "Problem",
    "ReleaseTable",
    "ReproError",
    "Rerun",
    "Scan",
    "Script",
    "Settings",
    "ShrinkResult",
    "bisect",
    "capture",
    "doctor",
    "parse_target",
    "read_bundle",
    "run",
    "scan",
    "shrink",
    "versions",
]


def capture(source: InputLike, settings: Settings | None = None, listener: Listener | None = None) -> Finding:
    """Find the failure in `source`, and confirm it in a process of its own. Raise ReproError if there is none."""
    with open_context(settings, listener) as context:
        source = as_input(source)
        finding = open_job(source, context).finding
        name_idle_flags(context, source, finding.case, finding.failure)
    return finding


def doctor(settings: Settings | None = None, listener: Listener | None = None) -> list[Problem]:
    """Return what is wrong with the installation that `settings` name, each with its fix."""
    settings = settings or Settings()
    listener = listener or Listener()
    with offline_if(wanted=settings.offline):
        installation = Installation.of(choose_toolchain(settings.python, settings.triton, listener))
    listener.working(f"Checking {installation.triton or installation.toolchain.python}")
    return all_checks(installation, settings.target)
