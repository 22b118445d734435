"""Variables that were set for an earlier debugging session, and forgotten. Their values are never shown."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator

from triton_repro.doctor.installation import Installation
from triton_repro.model.problem import Problem
from triton_repro.worker.shared.variables import Role, role_of

_EFFECTS = {
    "TRITON_INTERPRET": "kernels are interpreted, not compiled",
    "TRITON_KERNEL_OVERRIDE": "IR from files replaces what is compiled",
    "TRITON_OVERRIDE_ARCH": "kernels are compiled for another GPU",
    "TRITON_ALWAYS_COMPILE": "the cache is not used",
    "MLIR_ENABLE_DUMP": "every pass prints its IR",
}
_TAKE_TEXT = ("TRITON_OVERRIDE_ARCH", "MLIR_ENABLE_DUMP")  # the others have their effect in every release only at 1
_OFF = ("0", "false", "off")
_ONLY_FOR_BUILDS = re.compile(
    r"TRITON_(?:(?=\w*BUILD)\w+|APPEND_CMAKE_ARGS|CODEGEN_BACKENDS|EXT_ENABLED|LLVM_SYSTEM_SUFFIX|PARALLEL_LINK_JOBS"
    r"|PLUGIN_DIRS|WHEEL_\w+|\w+_INCLUDE_PATH)"
)


def stray_variables(installation: Installation) -> Iterator[Problem]:
    """Report each variable in the environment that changes what Triton does."""
    for name, value in sorted(os.environ.items()):
        if what := _complaint(name, value, installation):
            # Other products use the same prefixes, so a name that Triton does not read is private.
            is_read = installation.python_mentions(f'"{name}"') or installation.library_mentions(f"\0{name}\0")
            yield Problem(what, f"Unless you mean it, run `unset {name}`.", private=not is_read)


def _complaint(name: str, value: str, installation: Installation) -> str | None:
    """Say what is wrong with one variable. Return None if it does no harm."""
    role = role_of(name)
    if not value or role in (None, Role.PLACE) or _ONLY_FOR_BUILDS.fullmatch(name):
        return None
    if role is Role.PROGRAM:
        paths = [path for path in value.split(os.pathsep) if path]
        if _exists(value) or all(map(_exists, paths)):
            return None
        return f"{name} names a file that does not exist."
    if value.lower() in _OFF and (role is not Role.SWITCH or _is_off_by_default(name, installation)):
        return None
    if name in _EFFECTS and (value == "1" or name in _TAKE_TEXT):
        return f"{name} is set, so {_EFFECTS[name]}."
    return f"{name} is set, so Triton may not behave as it does for others."


def _exists(program: str) -> bool:
    """Return whether a path or a command exists. Its arguments may follow it."""
    return any(os.path.exists(path) or shutil.which(path) for path in (program, *program.split()[:1]))


def _is_off_by_default(name: str, installation: Installation) -> bool:
    """Return whether 0 leaves a switch as it is. It changes some, such as TRITON_DEFAULT_FP_FUSION."""
    readings = (f'env_bool("{name}")', f'env_bool("{name}", False)', f'"{name}", "0")')
    return "DISABLE" in name or any(map(installation.python_mentions, readings))
