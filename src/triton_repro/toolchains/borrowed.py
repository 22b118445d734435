"""NVIDIA's programs, such as ptxas, for a build that does not download them. They come from a release's wheel."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from packaging.version import Version

from triton_repro.model.errors import Inconclusive, ReproError
from triton_repro.system.files import link_or_copy
from triton_repro.toolchains.releases import Releases

_PROGRAMS = "triton/backends/nvidia/bin"
_VERSION = re.compile(r"""^__version__ = ['"](\d+\.\d+)""", re.MULTILINE)


def downloads_nothing() -> bool:
    """Tell whether the user has asked Triton's build to fetch nothing."""
    return os.environ.get("TRITON_OFFLINE_BUILD", "").upper() in ("1", "ON", "YES", "TRUE", "Y")


def programs_to_borrow(tree: Path, python: str, announce: Callable[[str], None]) -> Path | None:
    """Return a wheel's folder of programs if the build of `tree` would have no ptxas. Raise if no wheel has one."""
    has_ptxas = not downloads_nothing() or os.environ.get("TRITON_PTXAS_PATH")
    if has_ptxas or not (tree / "third_party" / "nvidia").is_dir():
        return None
    releases = Releases(python, announce=announce)
    try:
        release = _nearest(releases, _series_of(tree))
        folder = releases.toolchain(release).folders[0] / _PROGRAMS
    except ReproError as error:
        reason = error.cause
    else:
        if (folder / "ptxas").is_file():
            return folder
        reason = f"the wheel of Triton {release} has none"
    raise Inconclusive(
        f"With TRITON_OFFLINE_BUILD, a build has no ptxas, and none can be borrowed: {reason}\n"
        "Set TRITON_PTXAS_PATH to the ptxas of a CUDA toolkit."
    )


def lend(programs: Path, site: Path) -> None:
    """Give the Triton in `site` each of the programs that it lacks."""
    (site / _PROGRAMS).mkdir(parents=True, exist_ok=True)
    for program in filter(Path.is_file, programs.iterdir()):
        if not (site / _PROGRAMS / program.name).exists():
            link_or_copy(program, site / _PROGRAMS / program.name)


def _series_of(tree: Path) -> tuple[int, ...]:
    """Return the first two numbers of the version that a checkout gives itself, or none."""
    with contextlib.suppress(OSError):
        if found := _VERSION.search((tree / "python/triton/__init__.py").read_text(errors="replace")):
            return Version(found[1]).release
    return ()


def _nearest(releases: Releases, series: tuple[int, ...]) -> Version:
    """Return the last release up to `series`. Triton asks LLVM for the PTX of its ptxas, so a later one may not do."""
    known = releases.cached()
    if not any(release.release[:2] == series for release in known):
        try:
            known = releases.offered()
        except ReproError:
            if not known:
                raise
    return max((release for release in known if release.release[:2] <= series), default=known[0])
