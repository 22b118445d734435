"""A Toolchain is an interpreter, a Triton, and the programs that it calls."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from triton_repro.model.manifest import TritonRow
from triton_repro.model.variation import Pairs
from triton_repro.worker import boot
from triton_repro.worker.shared.variables import steers_the_compile


def without_working_folder(env: Mapping[str, str]) -> dict[str, str]:
    """Take the working folder out of PYTHONPATH, and make the other entries absolute.

    A `json.py` of the user's would break our own processes, and they may run in another folder.
    """
    search_path = env.get("PYTHONPATH", "")
    if search_path:
        entries = [entry for entry in search_path.split(os.pathsep) if not boot.is_working_folder(entry)]
        search_path = os.pathsep.join(map(os.path.abspath, entries))
    return {**env, "PYTHONPATH": search_path}


@dataclass(frozen=True)
class Toolchain:
    python: str = sys.executable
    folders: tuple[Path, ...] = ()  # searched before the interpreter's own packages; the first holds `triton/`
    programs: Pairs = ()  # in place of Triton's own, by variable, such as TRITON_PTXAS_PATH; an empty path unsets it

    def environment(self, scratch: Path) -> dict[str, str]:
        """Return the environment for a child that uses this Triton and writes only under `scratch`."""
        env = dict(os.environ)
        search_path = [str(folder) for folder in self.folders]
        if env.get("PYTHONPATH"):
            search_path.append(env["PYTHONPATH"])
        if search_path:
            env["PYTHONPATH"] = os.pathsep.join(search_path)
        env["PYTHONDONTWRITEBYTECODE"] = "1"
        env.update(self.programs)
        for name, path in self.programs:
            if not path:
                env.pop(name, None)
        # Empty caches also keep an earlier success from hiding the failure.
        for name in ("TRITON_CACHE_DIR", "TRITON_DUMP_DIR", "TORCHINDUCTOR_CACHE_DIR", "HELION_CACHE_DIR"):
            env[name] = str(scratch / name.lower())
        for name in ("TRITON_CACHE_MANAGER", "TRITON_REPRODUCER_PATH", "MLIR_DUMP_PATH"):
            env.pop(name, None)
        return env

    def plain_environment(self, scratch: Path) -> dict[str, str]:
        """Return that environment without the compiler's switches, as the reader of a bundle has it."""
        env = {name: value for name, value in self.environment(scratch).items() if not steers_the_compile(name)}
        return {**without_working_folder(env), "TMPDIR": str(scratch)}


@dataclass(frozen=True)
class MainCommit:
    """The commit of Triton's main branch from which a nightly was built."""

    nightly: str  # the wheel's version
    hash: str  # only its start, where no clone was to be had
    date: str | None = None


@dataclass(frozen=True)
class TritonInfo:
    """What a toolchain's Triton says about itself."""

    version: str
    distribution: str | None
    commit: str | None
    python: str  # the interpreter's version
    folder: Path
    library: Path  # libtriton.so

    def to_json(self) -> dict[str, str | None]:
        return asdict(self.stored)

    @property
    def stored(self) -> TritonRow:
        return TritonRow(self.version, self.distribution, self.commit)
