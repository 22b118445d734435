"""How a user's own program runs: its Triton, the hook that records compiles or plays a GPU, and what it may write."""

from __future__ import annotations

import importlib.util
import json
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from triton_repro import worker
from triton_repro.model.case import Target
from triton_repro.model.toolchain import Toolchain
from triton_repro.runners.messages import device_spec, target_spec
from triton_repro.system.protection.program import Program, ProtectedProgram
from triton_repro.worker.protocol import HOOK_VARIABLE
from triton_repro.worker.protocol.settings import HookSettings
from triton_repro.worker.shared.origins import HOOK_FOLDER

_SMI = Path(worker.__file__).with_name("fake_gpu") / "smi.py"
_VENDORS_TOOLS = {"cuda": ("nvidia-smi",), "hip": ("rocm-smi", "amd-smi", "rocminfo"), "xpu": ("xpu-smi",)}


def program_for(target: Target | None, own_folders: Sequence[Path], *, allow_writes: bool) -> Program:
    """Prepare a run of the user's program. With a target its kernels are skipped, so it must not change their files.

    `own_folders` are ours, and it may always write there.
    """
    return Program() if target is None or allow_writes else ProtectedProgram(own_folders)


def program_environment(
    toolchain: Toolchain,
    target: Target | None,
    scratch: Path,
    records: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """Return the variables under which the user's program finds this Triton and our hook.

    With `records`, each compile is noted there, and checks of results that no GPU wrote are passed over.
    """
    env = {**toolchain.environment(scratch), "PATH": _search_path(toolchain), **(variables or {})}
    if target or records:
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [HOOK_FOLDER, env.get("PYTHONPATH")]))
        settings: HookSettings = {
            "folder": str(records) if records else None,
            "cache": env["TRITON_CACHE_DIR"],
            "target": target_spec(target) if target else None,
            "device": device_spec(target) if target else None,
        }
        env[HOOK_VARIABLE] = json.dumps(settings)
    if target:
        env["PATH"] = os.pathsep.join([str(_write_vendors_tools(toolchain, target, scratch)), env["PATH"]])
    return env


def _write_vendors_tools(toolchain: Toolchain, target: Target, scratch: Path) -> Path:
    """Write stand-ins for the programs that describe the target's GPUs, and return their folder."""
    folder = scratch / "gpu-tools"
    folder.mkdir(parents=True, exist_ok=True)
    facts = [target.name.partition(":")[2], json.dumps(device_spec(target))]
    for name in _VENDORS_TOOLS.get(target.backend, ()):
        command = shlex.join([toolchain.python, "-I", "-S", str(_SMI), name, *facts])
        (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / name).chmod(0o700)
    return folder


def _search_path(toolchain: Toolchain) -> str:
    """Return a PATH that finds the toolchain's `python`, unless the user's own environment is the likelier one."""
    path = os.environ.get("PATH", os.defpath)
    ours = os.path.dirname(toolchain.python)
    chosen = toolchain.python != Toolchain().python
    activated = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    equipped = any(map(importlib.util.find_spec, ("torch", "triton")))
    return os.pathsep.join([ours, path] if chosen or (equipped and not activated) else [path, ours])
