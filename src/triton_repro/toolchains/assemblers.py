"""The copies of ptxas that this machine has, any of which Triton can be told to use."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from triton_repro.model.toolchain import Toolchain, TritonInfo
from triton_repro.system import processes
from triton_repro.system.text import last_line
from triton_repro.toolchains.releases import Releases

VARIABLES = ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH")  # some releases read the second for newer GPUs

_SECONDS = 20
_IN_A_WHEEL = "backends/nvidia/bin/ptxas*"
_PRINT_TORCHS_FOLDER = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"


@dataclass(frozen=True)
class Assembler:
    path: str
    version: str
    source: str  # where a reader can get it: `the wheel of Triton 3.6.0`

    def __str__(self) -> str:
        return f"ptxas {self.version}"


@functools.cache
def version_of(program: str) -> str | None:
    """Return the version of one of CUDA's programs, or of any that answers `--version` with a number."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        said = processes.run([program, "--version"], timeout=_SECONDS).stdout
        if found := re.search(r"\bV(\d+(?:\.\d+)+)", said) or re.search(r"\b(\d+(?:\.\d+)+)", said):
            return found[1]
    return None


def assemblers(toolchain: Toolchain, triton: TritonInfo) -> list[Assembler]:
    """Return one ptxas of each version that this machine has, the newest first."""
    found: dict[Version, Assembler] = {}
    for source, paths in _places(toolchain, triton):
        for path in map(str, sorted(paths)):
            if version := version_of(path):
                found.setdefault(Version(version), Assembler(path, version, source))
    return [found[version] for version in sorted(found, reverse=True)]


def _places(toolchain: Toolchain, triton: TritonInfo) -> Iterator[tuple[str, Iterable[Path]]]:
    """Yield the name of each place that may have a ptxas, with those that it has. The nearest place comes first."""
    yield f"the wheel of Triton {triton.version}", triton.folder.glob(_IN_A_WHEEL)

    if torch := last_line(processes.run([toolchain.python, "-I", "-c", _PRINT_TORCHS_FOLDER]).stdout):
        yield "torch", Path(torch).glob("bin/ptxas")

    in_the_toolkit = list(_cuda_home().glob("bin/ptxas"))
    if on_the_path := shutil.which("ptxas"):
        in_the_toolkit.append(Path(on_the_path))
    yield "the CUDA toolkit", in_the_toolkit

    releases = Releases(toolchain.python)
    for release in releases.cached():
        folder = releases.toolchain(release).folders[0]
        yield f"the wheel of Triton {release}", folder.glob(f"triton/{_IN_A_WHEEL}")


def _cuda_home() -> Path:
    return Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))


def public_version(path: str) -> str | None:
    """Return the version of a ptxas that lies where the script for a launch looks for one.

    Return None for any other, since it may differ from the public ptxas of its version.
    """
    in_a_wheel = re.search(r"/(?:torch|triton/backends/nvidia)/bin/ptxas[\w-]*$", path)
    in_the_toolkit = os.path.realpath(path) == os.path.realpath(_cuda_home() / "bin" / "ptxas")
    return version_of(path) if in_a_wheel or in_the_toolkit else None


def chosen_programs(toolchain: Toolchain) -> dict[str, str]:
    """Name the program that each variable chooses, such as `ptxas 12.4.99`, for a reader on another machine."""
    names = {}
    for variable, path in toolchain.programs:
        if path:
            name = os.path.basename(path)
            version = version_of(path)
            names[variable] = f"{name} {version}" if version else name
    return names
