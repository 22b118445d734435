"""Released wheels, fetched with pip and the user's own index settings into a cache that runs can share."""

from __future__ import annotations

import contextlib
import platform
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from triton_repro.model.errors import ReproError
from triton_repro.model.toolchain import Toolchain, TritonInfo
from triton_repro.system import processes
from triton_repro.system.cache import being_made, cache_root, lock
from triton_repro.system.network import Offline, is_offline, note_download
from triton_repro.system.text import last_line
from triton_repro.toolchains.back_ends import hide_foreign_back_ends
from triton_repro.toolchains.pip import (
    describe_interpreter,
    is_out_of_reach,
    listed_versions,
    pip_command,
    pip_environment,
)

OLDEST_SUPPORTED = Version("3.0.0.dev0")

_OTHER_TAGS = re.compile(r"none of the wheel's tags|requires a different Python")  # why pip passes over a wheel


class Releases:
    """The releases of one distribution, for one interpreter."""

    def __init__(
        self, python: str = sys.executable, package: str = "triton", announce: Callable[[str], None] = lambda _: None
    ) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", package):
            raise ReproError(f"{package!r} is not the name of a distribution. Give one such as triton or fbtriton.")
        self.python = python
        self.package = canonicalize_name(package)
        self._announce = announce
        self._interpreter = describe_interpreter(python)
        self._folder = cache_root() / "releases" / self._interpreter.abi

    @classmethod
    def of(cls, toolchain: Toolchain, triton: TritonInfo, announce: Callable[[str], None] = lambda _: None) -> Releases:
        """Return the releases that this Triton can be compared with."""
        return cls(toolchain.python, package_of(triton.distribution), announce)

    def offered(self) -> list[Version]:
        """Return the supported releases that pip offers, oldest first. Pre-releases count if there are no others."""
        if is_offline():
            raise ReproError(
                f"You are offline, so the releases of {self.package} are not listed.\nRun this without --offline."
            )
        for flags in ((), ("--pre",)):
            result = self._pip("index", "versions", "--only-binary=:all:", *flags, self.package)
            listed = listed_versions(result.stdout)
            if supported := _supported(listed):
                return supported
            if is_out_of_reach(result.stderr):  # asking again would take as long
                break
        if not listed:
            self._require_a_wheel_for_this_machine(result.stderr)
        reason = f"the newest is {listed[0]}" if listed else last_line(result.stderr)
        raise ReproError(
            f"pip lists no supported release of {self.package} for this Python: {reason}\n"
            "Check the name, the network and pip's index settings."
        )

    def cached(self) -> list[Version]:
        """Return the releases that need no fetching, oldest first."""
        folders = filter(Path.is_dir, self._folder.glob(f"{self.package}==*"))
        return _in_order([Version(folder.name.partition("==")[2]) for folder in folders])

    def toolchain(self, version: str | Version) -> Toolchain:
        """Return the toolchain of a release, which is fetched unless the cache has it."""
        wanted = parse_version(str(version))
        wanted = next((known for known in self.cached() if known == wanted), wanted)  # 3.6 is also 3.6.0
        return self.toolchain_in(self._fetch(f"{self.package}=={wanted}"), is_fetched=True)

    def toolchain_in(self, folder: Path, *, is_fetched: bool = False) -> Toolchain:
        """Return the toolchain of the Triton in `folder`, with what it needs and the interpreter lacks."""
        lacks_setuptools = not self._interpreter.has_setuptools and _imports_setuptools(folder)
        needed = [self._fetch("setuptools")] if lacks_setuptools else []
        # A plugin may have been built for the user's folder, but not for a release that we fetched.
        is_ours = is_fetched or folder.parent == self._folder
        stubs = hide_foreign_back_ends(folder, self._interpreter.path, plugins_too=is_ours)
        return Toolchain(self.python, (folder, *needed, *stubs))

    def _fetch(self, requirement: str) -> Path:
        folder = self._folder / requirement
        if folder.is_dir():
            return folder
        if is_offline():
            raise Offline(requirement)
        try:
            with lock(folder):
                if not folder.is_dir():  # another run may have fetched it while we waited
                    self._announce(f"Fetching {requirement} (once; it is kept in {cache_root()})")
                    with being_made(folder) as site:
                        self._install(requirement, site)
                    if requirement != "setuptools":
                        note_download(requirement)
        except OSError as error:
            raise ReproError(
                f"Cannot keep {requirement} in {cache_root()}: {error.strerror}.\n"
                "Set REPRO_CACHE_DIR to a writable folder with 1 GB free for each release."
            ) from None
        return folder

    def _install(self, requirement: str, site: Path) -> None:
        flags = ("--no-deps", "--no-user", "--only-binary=:all:", "--target", str(site))
        exact = requirement.replace("==", "===")  # ==3.6.0 also matches the nightly 3.6.0+git9844da95, and prefers it
        result = self._pip("install", *flags, exact, tmp=site.parent)
        if result.returncode == 0:
            return
        listed = re.search(r"\(from versions: (\d[^()\n]*)\)", result.stderr)
        if not listed:
            if requirement.startswith(f"{self.package}=="):
                self._require_a_wheel_for_this_machine(result.stderr)
            raise ReproError(
                f"pip could not fetch {requirement}: {last_line(result.stderr)}\n"
                "Check the network, pip's index settings, and the free space in the cache, which REPRO_CACHE_DIR moves."
            )
        offered = _supported(listed[1].split(", "))
        name, _, wanted = requirement.partition("==")
        spellings = [str(known) for known in offered if wanted and known == Version(wanted)]
        if not spellings or wanted in spellings:
            usable = ", ".join(map(str, offered))
            raise ReproError(f"pip has no {requirement} for this Python. Choose one of: {usable}.")
        self._install(f"{name}=={spellings[0]}", site)  # === tells 3.6 from 3.6.0

    def _require_a_wheel_for_this_machine(self, complaint: str) -> None:
        """Raise if pip has found no version because every wheel is for another platform or Python."""
        if is_out_of_reach(complaint) or "No matching distribution" not in complaint:
            return
        log = self._pip("index", "versions", "-vv", "--pre", "--only-binary=:all:", self.package).stdout
        if _OTHER_TAGS.search(log) and "Found link" not in log:
            raise ReproError(
                f"pip's index has {self.package}, but no wheel of it for Python {self._interpreter.version} "
                f"on {platform.system()} {platform.machine()}.\n"
                "Choose another Python with --python, or build Triton and give its folder with --triton."
            )

    def _pip(self, *arguments: str, tmp: Path | None = None) -> subprocess.CompletedProcess[str]:
        env = pip_environment()
        if tmp:
            env["TMPDIR"] = str(tmp)
        return processes.run([*pip_command(self.python), *arguments], env=env)


def package_of(distribution: str | None) -> str:
    """Return the package whose releases a distribution is compared with. Nightlies and torch's builds are no forks."""
    name = re.sub(r"^pytorch-(?=triton)", "", canonicalize_name(distribution or "triton"))
    return "triton" if name in ("triton-rocm", "triton-nightly") else name


def parse_version(text: str) -> Version:
    try:
        version = Version(text)
    except InvalidVersion:
        raise ReproError(f"{text!r} is not a Triton release. Give a version such as 3.6.0.") from None
    if version < OLDEST_SUPPORTED:
        raise ReproError(f"Triton {text} is older than 3.0.0, the first supported release. Choose a later one.")
    return version


def _supported(listed: list[str]) -> list[Version]:
    """Return the supported versions in one of pip's lists, oldest first."""
    found = []
    for text in listed:
        with contextlib.suppress(InvalidVersion):
            found.append(Version(text))
    return _in_order([version for version in found if version >= OLDEST_SUPPORTED])


def _in_order(versions: list[Version]) -> list[Version]:
    """Sort versions, and leave out nightlies that cannot be placed.

    Hashes have no order, so a nightly counts only where there are no releases, and no other nightly of its number.
    """
    if releases := [version for version in versions if not version.local]:
        return sorted(releases)
    numbers = [version.public for version in set(versions)]
    return sorted(version for version in versions if numbers.count(version.public) == 1)


def _imports_setuptools(folder: Path) -> bool:
    """Tell whether the Triton in `folder` imports setuptools, as older releases do without declaring it."""
    build = folder / "triton" / "runtime" / "build.py"
    return build.is_file() and b"import setuptools" in build.read_bytes()


def release_order(version: str) -> Version:
    """Return a sort key for the version that a Triton gives itself, which may be any text."""
    try:
        return Version(version)
    except InvalidVersion:
        return Version("0")
