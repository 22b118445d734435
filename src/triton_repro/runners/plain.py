"""Runs a script as its reader will: in plain Python, with none of the compiler's switches set."""

import contextlib
import re
import subprocess
from collections.abc import Mapping, Sequence

from triton_repro.model.toolchain import Toolchain
from triton_repro.system import processes
from triton_repro.system.files import scratch_folder

_NO_TORCH = "No module named 'torch'"


def run_script(
    script: str, toolchain: Toolchain, seconds: float, wrapper: Sequence[str] = (), **variables: str
) -> subprocess.CompletedProcess[str] | None:
    """Run the script, under `wrapper` if one is given. Return None if it does not end in time."""
    return _run({"repro.py": script}, toolchain, seconds, wrapper, variables)


def run_without_torch(script: str, toolchain: Toolchain, seconds: float) -> subprocess.CompletedProcess[str] | None:
    """Run a script with torch hidden, where it can do without. Triton imports torch if it can, which takes seconds."""
    if not re.search(r"(?m)^[ \t]*(?:import|from) torch", script):
        files = {"repro.py": script, "torch.py": f"raise ModuleNotFoundError({_NO_TORCH!r}, name='torch')"}
        result = _run(files, toolchain, seconds, (), {})
        if result is None or _NO_TORCH not in result.stderr:
            return result
    return run_script(script, toolchain, seconds)  # some forks cannot do without


def _run(
    files: Mapping[str, str], toolchain: Toolchain, seconds: float, wrapper: Sequence[str], variables: Mapping[str, str]
) -> subprocess.CompletedProcess[str] | None:
    with scratch_folder() as folder, contextlib.suppress(subprocess.TimeoutExpired):
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
        env = {**toolchain.plain_environment(folder), **variables}
        return processes.run([*wrapper, toolchain.python, "repro.py"], env=env, cwd=folder, timeout=seconds)
    return None
