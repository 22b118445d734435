"""All checks for `repro doctor`, and the quick ones for `repro shrink`."""

from __future__ import annotations

import contextlib

from triton_repro.doctor import hardware, packages
from triton_repro.doctor.installation import Installation
from triton_repro.doctor.variables import stray_variables
from triton_repro.model.case import Target
from triton_repro.model.errors import ReproError
from triton_repro.model.problem import Problem
from triton_repro.model.toolchain import Toolchain
from triton_repro.runners.context import Context


def all_checks(installation: Installation, target: Target | None) -> list[Problem]:
    """Run every check: for `target`, or else for the GPUs that are present."""
    if installation.triton is None:
        missing = Problem(
            f"{installation.toolchain.python} has no Triton.",
            f"Name the interpreter that has it with --python EXE, or run `{installation.pip} install triton`.",
        )
        return [missing, *stray_variables(installation)]
    present = hardware.present_targets()
    problems = _of_packages(installation, quick=False)
    targets = [target] if target else present
    for gpu in targets:
        too_old = list(hardware.older_than_gpu(installation, gpu))
        problems += too_old or hardware.cannot_compile(installation, gpu)
    if not targets:
        problems += hardware.cannot_compile(installation, None)
    if present:
        problems += hardware.no_c_compiler()
    return list(dict.fromkeys([*problems, *stray_variables(installation)]))


def quick_checks(toolchain: Toolchain, target: Target, context: Context) -> list[Problem]:
    """Run the checks that compile nothing and hash no large file. An error in them never stops a shrink."""
    with contextlib.suppress(ReproError, OSError):
        installation = context.tritons.ask_once(Installation.of, toolchain)
        too_old = hardware.older_than_gpu(installation, target)
        return [*_of_packages(installation, quick=True), *too_old, *stray_variables(installation)]
    return []


def _of_packages(installation: Installation, *, quick: bool) -> list[Problem]:
    return [
        *packages.overwritten(installation),
        *packages.changed_files(installation, quick=quick),
        *packages.not_pinned_by_torch(installation),
    ]
