"""A torch that was installed without bytecode takes three times as long to import, and a run on a GPU imports it
many times over. So those processes share bytecode in a scratch folder; the installation stays as it is."""

import functools
import os
from pathlib import Path

from triton_repro.model.toolchain import Toolchain
from triton_repro.system.files import new_scratch_folder


class SharingBytecode(Toolchain):
    def environment(self, scratch: Path) -> dict[str, str]:
        return {**super().environment(scratch), **bytecode_variables(self.python)}


@functools.cache
def bytecode_variables(python: str) -> dict[str, str]:
    """Empty where torch has bytecode of its own, which Python would no longer look at."""
    torches = Path(python).parent.parent.glob("lib/python3*/*-packages/torch")
    if os.environ.get("PYTHONPYCACHEPREFIX") or all((torch / "__pycache__").exists() for torch in torches):
        return {}
    return {"PYTHONPYCACHEPREFIX": str(new_scratch_folder()), "PYTHONDONTWRITEBYTECODE": ""}
