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
    for name, value in sorted(os.environ.items()):
        role = role_of(name)
        if not value or role in (None, Role.PLACE) or _ONLY_FOR_BUILDS.fullmatch(name):
            continue
        if role is Role.PROGRAM:
            if _exists(value) or all(map(_exists, filter(None, value.split(os.pathsep)))):
                continue
            what = f"{name} names a file that does not exist."
        elif value.lower() in _OFF and (role is not Role.SWITCH or _is_off_by_default(name, installation)):
            continue
        else:
            effect = _EFFECTS.get(name) if value == "1" or name in _TAKE_TEXT else None
            what = f"{name} is set, so {effect or 'Triton may not behave as it does for others'}."
        is_read = installation.python_mentions(f'"{name}"') or installation.library_mentions(f"\0{name}\0")
        # Other products use the same prefixes.
        yield Problem(what, f"Unless you mean it, run `unset {name}`.", private=not is_read)


def _exists(program: str) -> bool:
    return any(os.path.exists(path) or shutil.which(path) for path in (program, *program.split()[:1]))


def _is_off_by_default(name: str, installation: Installation) -> bool:
    """0 is a change for some, such as TRITON_DEFAULT_FP_FUSION."""
    readings = (f'env_bool("{name}")', f'env_bool("{name}", False)', f'"{name}", "0")')
    return "DISABLE" in name or any(map(installation.python_mentions, readings))
