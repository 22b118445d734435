"""Checks that this Triton can compile for the GPU."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from triton_repro.doctor.installation import Installation
from triton_repro.model.case import NO_TARGET, KernelCase, Target
from triton_repro.model.errors import BrokenToolchain
from triton_repro.model.kinds import words_for
from triton_repro.model.outcome import Outcome
from triton_repro.model.problem import Problem
from triton_repro.model.targets import parse_target
from triton_repro.runners.compile import CompileRunner
from triton_repro.runners.runner import Limits, Request
from triton_repro.system import processes

_PTXAS_VARIABLE = re.compile("TRITON_PTXAS(.BLACKWELL)?_PATH")
_MISSING_PTXAS = re.compile(r"(?:Cannot find \S*|Permission denied.{0,1000})(ptxas(?:-blackwell)?)")
_SIMPLEST_KERNEL = """\
import triton
import triton.language as tl


@triton.jit
def fill(p):
    tl.store(p, 1.0)
"""


def present_targets() -> list[Target]:
    """Return the GPUs of this machine, as their drivers report them."""
    names = []
    if shutil.which("nvidia-smi"):
        listed = processes.answer_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
        names += [f"cuda:{capability}" for capability in re.findall(r"(?m)^[1-9]\d?\.\d$", listed)]
    for node in sorted(Path("/sys/class/kfd/kfd/topology/nodes").glob("*/properties")):
        with contextlib.suppress(OSError):
            if found := re.search(r"gfx_target_version (\d{1,2})(0\d)(0\d|1[0-5])\b", node.read_text()):
                names.append(f"hip:gfx{found[1]}{int(found[2])}{int(found[3]):x}")
    return [parse_target(name) for name in dict.fromkeys(names)]


def older_than_gpu(installation: Installation, target: Target) -> Iterator[Problem]:
    """Report a Triton that does not know the GPU. Its own tools are asked, so that no table can go stale."""
    release = str(installation.owners[0]) if len(installation.owners) == 1 else "This Triton"
    upgrade = "Upgrade Triton, together with the torch that pins it."
    arch = target.arch.strip("'")
    if target.backend == "cuda" and _is_too_new_for_ptxas(installation, int(arch)):
        yield Problem(f"{release} is older than the GPU: its ptxas does not know sm_{arch}.", upgrade)
    elif target.backend == "hip" and installation.library_mentions(arch) is False:
        yield Problem(f"{release} is older than the GPU: its LLVM does not know {arch}.", upgrade)


def _is_too_new_for_ptxas(installation: Installation, capability: int) -> bool:
    if installation.triton is None:
        return False
    tools = [str(path) for path in installation.triton.glob("backends/nvidia/bin/ptxas*")]
    tools += [path for name, path in os.environ.items() if path and _PTXAS_VARIABLE.fullmatch(name)]
    known = {int(sm) for tool in tools for sm in re.findall(r"'sm_(\d+)", processes.answer_of(tool, "--help"))}
    if not known or capability in known or capability < min(known):
        return False
    # The ptxas that would know this GPU may be missing, which is another problem.
    newer = installation.triton / "backends/nvidia/bin/ptxas-blackwell"
    return os.access(newer, os.X_OK) or not installation.python_mentions(newer.name)


def cannot_compile(installation: Installation, target: Target | None) -> Iterator[Problem]:
    """Compile a one-line kernel. That finds a missing ptxas or linker, wherever this Triton looks for it."""
    if target is None and installation.triton and (installation.triton / "backends" / "nvidia").is_dir():
        target = parse_target("cuda:80")
    try:
        case = KernelCase(_SIMPLEST_KERNEL, "fill", (("p", "Pointer('float32')"),), (), (), target or NO_TARGET)
        with CompileRunner(case, installation.toolchain, Limits(CompileRunner.default_timeout)) as runner:
            runner.triton  # noqa: B018 - raises if it does not import
            if target is None:
                return
            outcome = runner.run(case, Request(detail=True))
    except BrokenToolchain as error:
        yield Problem(error.cause, _reinstall(installation))
        return
    if not outcome.passed:
        yield _problem_behind(outcome, installation, target)


def _problem_behind(outcome: Outcome, installation: Installation, target: Target) -> Problem:
    """Say why the one-line kernel did not compile."""
    error = " ".join(outcome.failure.message.split()) if outcome.failure else str(outcome.unknown)
    reinstall = _reinstall(installation)
    if "ld.lld" in error:
        return Problem(
            f"The linker ld.lld is missing, and this Triton needs it for {target}.",
            "Install ROCm or your system's lld package, and set TRITON_HIP_LLD_PATH to its ld.lld.",
        )
    if missing := _MISSING_PTXAS.search(error):
        variable = f"TRITON_{missing[1].upper()}_PATH"
        if installation.python_mentions("ptxas_blackwell"):  # the first releases that had it keep the hyphen
            variable = variable.replace("-", "_")
        return Problem(
            f"{missing[1]} is missing or cannot be run, and Triton needs it for {target}.",
            f"{reinstall} Or set {variable} to the ptxas of a CUDA toolkit.",
        )
    reason = words_for(outcome.failure).in_one_line if outcome.failure else error
    return Problem(f"A one-line kernel does not compile for {target}: {reason}", f"Check --target. {reinstall}")


def _reinstall(installation: Installation) -> str:
    return f"Reinstall Triton with `{installation.pip} install --force-reinstall --no-deps`, and its name and version."


def no_c_compiler() -> Iterator[Problem]:
    """Report a missing C compiler. It matters only with a GPU, where Triton builds its launchers with it."""
    chosen = os.environ.get("CC", "").split()[:1]
    if not any(map(shutil.which, chosen or ("gcc", "clang"))):
        yield Problem(
            "There is no C compiler, and Triton needs one to launch a kernel.",
            "Install gcc or clang, or set CC to one that exists.",
        )
