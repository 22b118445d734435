"""How a user's own program runs: its Triton, the hook that records compiles or plays a GPU, and what it may write."""

from __future__ import annotations

import importlib.util
import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from triton_repro import worker
from triton_repro.model.case import Target
from triton_repro.model.targets import device_for
from triton_repro.model.toolchain import Toolchain
from triton_repro.system.protection.program import Program, ProtectedProgram

_SITE = Path(worker.__file__).with_name("site")


def program_for(target: Target | None, own_folders: Sequence[Path], *, allow_writes: bool) -> Program:
    """Prepare a run of the user's program. With a target its kernels are skipped, so it must not change their files.

    `own_folders` are ours, and it may always write there.
    """
    return Program() if target is None or allow_writes else ProtectedProgram(own_folders)


def program_environment(
    toolchain: Toolchain, target: Target | None, scratch: Path, records: Path | None = None
) -> dict[str, str]:
    """With `records`, each compile is noted there, and checks of results that no GPU wrote are passed over."""
    env = {**toolchain.environment(scratch), "PATH": _search_path(toolchain)}
    if target or records:
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_SITE), env.get("PYTHONPATH")]))
        places = {"folder": records and str(records), "cache": env["TRITON_CACHE_DIR"]}
        device = target and asdict(device_for(target))
        env["REPRO_CAPTURE"] = json.dumps({**places, "target": target and vars(target), "device": device})
    return env


def _search_path(toolchain: Toolchain) -> str:
    """A command's `python` or `pytest` is the toolchain's, unless the user's own environment is the likelier one."""
    path, ours = os.environ.get("PATH", os.defpath), os.path.dirname(toolchain.python)
    chosen = toolchain.python != Toolchain().python
    activated = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    equipped = any(map(importlib.util.find_spec, ("torch", "triton")))
    return os.pathsep.join([ours, path] if chosen or (equipped and not activated) else [path, ours])
