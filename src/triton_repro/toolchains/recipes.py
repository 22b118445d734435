"""The two ways to build a checkout: Triton's own, and a command of the user's."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from triton_repro.model.errors import Inconclusive
from triton_repro.model.settings import usable_cores
from triton_repro.system import processes
from triton_repro.system.cache import cache_root, digest
from triton_repro.system.files import read_tail, scratch_folder
from triton_repro.toolchains.build_errors import first_error, what_is_lacking
from triton_repro.toolchains.checkout import Checkout, without_repository
from triton_repro.toolchains.objects import KeptObjects
from triton_repro.toolchains.pip import describe_interpreter, pip_command, pip_environment

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# What Triton's setup.py and CMake read, and that changes the build.
_BUILD_VARIABLES = re.compile(
    r"DEBUG|REL_WITH_DEB_INFO|CC|CXX|(C|CXX|LD)FLAGS|LLVM_(SYSPATH|INCLUDE_DIRS|LIBRARY_DIR)"
    r"|TRITON_(REL_BUILD_WITH_ASSERTS|BUILD_(?!DIR|WITH_CCACHE).*|APPEND_CMAKE_ARGS|PLUGIN_DIRS|EXT_ENABLED|CODEGEN_BACKENDS)"
    # With these, a build leaves out what it would download, such as ptxas.
    r"|TRITON_OFFLINE_BUILD|TRITON_(PTXAS|CUOBJDUMP|NVDISASM|CUDACRT|CUDART|CUPTI|AMD_CODEGEN)\w*_PATH"
)
# Each is set where setup.py reads it. All keep assertions.
_LEAN = {
    "TRITON_BUILD_PROTON": "OFF",
    "TRITON_BUILD_WITH_O1": "1",
    "TRITON_APPEND_CMAKE_ARGS": "-DTRITON_BUILD_UT=OFF",
}
_BUILD_TYPES = ("DEBUG", "REL_WITH_DEB_INFO", "TRITON_REL_BUILD_WITH_ASSERTS")
_COMPILERS = [("CXX", "C++", ["clang++", "c++", "g++"]), ("CC", "C", ["clang", "cc", "gcc"])]
_LEAST_DISK = 2 << 30  # no build of Triton fits in less; one that downloads its LLVM needs several times this
_NOT_THE_COMMITS_FAULT = re.compile(
    r"No space left on device|Disk quota exceeded|Killed signal terminated|unable to execute command: Killed|\bKilled$"
    r"|terminated with signal (?:9|15)|virtual memory exhausted|Cannot allocate memory|out of memory allocating"
    r"|interrupted by user"
    # A download, by Python, curl, git or CMake. A file that the server says it does not have is gone for good.
    r"|urlopen error|Temporary failure in name resolution"
    r"|Could(?: not|n't) (?:resolve|connect to) (?:host|proxy|server)"
    r"|Connection (?:reset|timed out|refused)|Network is unreachable|Failed to connect to|operation timed out"
    r"|(?:HTTP Error|returned error:) (?:5\d\d|40[1378]|429)|curl: \((?!22\))\d+\)"
    r"|'curl'.{0,2000} exit status (?!22)\d+"
    r"|RPC failed|early EOF|IncompleteRead|RemoteDisconnected|ContentTooShortError|ssl\.SSL\w*Error|^ *TimeoutError"
    r"|tarfile\.ReadError|BadZipFile|BadGzipFile|Compressed file ended before",
    re.MULTILINE,
)
# SIGXFSZ means that a file grew past its limit. A shell reports a signal as 128 more.
_KILLING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGXFSZ)
_KILLED = {code for number in _KILLING_SIGNALS for code in (-number, 128 + number)}
_FULL_DISK = 16 << 20  # with less than this, a build may have no room even to say so
_LOG_READ = 1 << 20
_POLL_SECONDS = 1.0


class BuildFailed(Exception):
    def __init__(self, reason: str, *, lasting: bool) -> None:
        super().__init__(reason)
        self.lasting = lasting  # another try would fail too


@dataclass(frozen=True)
class Recipe:
    python: str
    command: str | None  # None for Triton's own build
    lean: bool = False  # of that build: without what we never load, and less optimised

    @property
    def key(self) -> str:
        """Return a digest of all that shapes a build. Builds with one key can stand in for each other."""
        switches = sorted(item for item in os.environ.items() if _BUILD_VARIABLES.fullmatch(item[0]))
        return digest(describe_interpreter(self.python).abi, self.command, switches, self.lean)

    def check_machine(self) -> None:
        """Raise if Triton's own build is sure to fail here. What a command needs is not ours to know."""
        if self.command:
            return
        for variable, language, usual in _COMPILERS:
            names = _compilers_to_try(variable, usual)
            if not any(map(shutil.which, names)):
                raise Inconclusive(
                    f"Building Triton needs a {language} compiler, and this machine has no {' or '.join(names)}.\n"
                    f"Install one, or set {variable} to its path."
                )
        if (free := shutil.disk_usage(cache_root()).free) < _LEAST_DISK:
            raise OSError(f"only {free >> 20} MiB are free, and a build needs more than {_LEAST_DISK >> 30} GiB")

    def build(self, checkout: Checkout, site: Path, log: Path, progress: Callable[[str], None]) -> None:
        """Leave an importable `triton` in `site`, or raise BuildFailed."""
        with scratch_folder() as scratch:
            env = without_repository(dict(os.environ) if self.command else pip_environment())
            env["TMPDIR"] = str(scratch)
            env["HOME"] = str(_stand_in_home(checkout.folder))
            env["TRITON_HOME"] = str(checkout.folder)
            if self.command is None:
                self._own_build(checkout, site, env, log, progress)
            else:
                env |= {"REPRO_INSTALL_DIR": str(site), "REPRO_PYTHON": self.python}
                _run(["sh", "-c", self.command], checkout.tree, env, log, progress)
            _replace_links(site, (checkout.folder.resolve(), scratch.resolve()))
        if not (site / "triton" / "__init__.py").is_file():
            raise BuildFailed("the build left no `triton` package in $REPRO_INSTALL_DIR", lasting=True)

    def _own_build(
        self, checkout: Checkout, site: Path, env: dict[str, str], log: Path, progress: Callable[[str], None]
    ) -> None:
        """Run Triton's own build through pip, with the object files of the last one."""
        project = _project_in(checkout.tree)
        install = [*pip_command(self.python), "install", "--no-user", "--no-compile", "--target"]
        # pip's own isolation puts these in a new place each time, which makes every file that includes them stale.
        requirements = _build_requirements(project)
        tools = checkout.folder / f"tools-{digest(requirements)}"
        if not (tools / ".complete").exists():
            shutil.rmtree(tools, ignore_errors=True)
            try:
                _run([*install, str(tools), "--", *requirements], checkout.folder, env, log, progress)
            except BuildFailed:
                raise BuildFailed("pip could not fetch its build requirements", lasting=False) from None
            (tools / ".complete").touch()

        env = _with_build_tools(env, tools)
        if self.lean:
            env |= lean_variables((project / "setup.py").read_text(errors="replace"))
        objects = KeptObjects(checkout)
        objects.prepare()
        try:
            _run([*install, str(site), "-v", "--no-deps", "--no-build-isolation", "."], project, env, log, progress)
        except BuildFailed as failed:
            if failed.lasting:
                objects.finish()
            raise
        objects.finish()


def _compilers_to_try(variable: str, usual: list[str]) -> list[str]:
    """Return the names under which the build looks for a compiler. The first of the `usual` ones is clang's."""
    if os.environ.get("TRITON_BUILD_WITH_CLANG_LLD", "").upper() in ("1", "ON", "YES", "TRUE", "Y"):
        return usual[:1]
    chosen = os.environ.get(variable, "").split()
    return chosen[:1] or usual


def _project_in(tree: Path) -> Path:
    """Return the folder that has Triton's setup.py."""
    for folder in (tree, tree / "python"):
        if (folder / "setup.py").is_file():
            return folder
    raise BuildFailed("it has neither setup.py nor python/setup.py; give --build CMD", lasting=True)


def _with_build_tools(env: Mapping[str, str], tools: Path) -> dict[str, str]:
    """Return an environment that finds the build requirements in `tools`, and uses all cores and any ccache."""
    env = dict(env)
    env["PYTHONPATH"] = str(tools)
    env["PATH"] = os.pathsep.join([str(tools / "bin"), env.get("PATH", os.defpath)])
    env.pop("TRITON_BUILD_DIR", None)
    env.setdefault("MAX_JOBS", str(usable_cores()))
    if shutil.which("ccache"):
        env.setdefault("CMAKE_C_COMPILER_LAUNCHER", "ccache")
        env.setdefault("CMAKE_CXX_COMPILER_LAUNCHER", "ccache")
    return env


def lean_variables(setup_script: str) -> dict[str, str]:
    """Return the variables of a lean build that this setup.py offers, and that the user has not set."""
    offered = {name: value for name, value in _LEAN.items() if name in setup_script and name not in os.environ}
    if any(map(os.environ.get, _BUILD_TYPES)):
        offered.pop("TRITON_BUILD_WITH_O1", None)
    if "TRITON_BUILD_WITH_O1" in offered:  # it drops all debug information, and a stack needs the line tables
        offered |= {name: "-g1" for name in ("CFLAGS", "CXXFLAGS") if name not in os.environ}
    return offered


def _stand_in_home(folder: Path) -> Path:
    """Make a home folder that links to all of the user's, such as pip's settings, but has `folder`'s own .triton.

    A build empties .triton/llvm before it downloads its LLVM, and older commits look for that only under $HOME.
    """
    home = folder / "home"
    own = folder / ".triton"
    for path in (home, own):
        path.mkdir(exist_ok=True)
    for link in filter(Path.is_symlink, list(home.iterdir())):
        link.unlink()
    for path in (own, *Path.home().absolute().glob("*")):
        if not os.path.lexists(home / path.name):
            (home / path.name).symlink_to(path)
    return home


def _build_requirements(project: Path) -> list[str]:
    try:
        return [*tomllib.loads((project / "pyproject.toml").read_text())["build-system"]["requires"]]
    except (FileNotFoundError, KeyError):
        return ["setuptools", "wheel"]
    except ValueError:
        raise BuildFailed("its pyproject.toml is not valid", lasting=True) from None


def _run(command: Sequence[str], cwd: Path, env: Mapping[str, str], log: Path, progress: Callable[[str], None]) -> None:
    """Run one step of a build, with its output in `log`. Raise BuildFailed if it fails."""
    with log.open("ab") as file:
        guard = processes.start(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    with guard:
        while guard.process.returncode is None:
            try:
                guard.process.wait(_POLL_SECONDS)
            except subprocess.TimeoutExpired:
                counts = re.findall(r"\[\d+/\d+\]", read_tail(log))  # Ninja's
                progress(counts[-1] if counts else "")
    if guard.process.returncode != 0:
        _raise_failure(guard.process.returncode, cwd, log)


def _raise_failure(code: int, cwd: Path, log: Path) -> NoReturn:
    """Raise the error that tells a fault of the commit from one of the machine."""
    if code in _KILLED:
        raise BuildFailed("the build was killed", lasting=False)
    if any(shutil.disk_usage(folder).free < _FULL_DISK for folder in (cwd, log.parent)):
        raise OSError("the build ran out of disk")  # so would the next, which makes it no use to go on
    if found := _NOT_THE_COMMITS_FAULT.search(read_tail(log, _LOG_READ)):
        raise BuildFailed(f"the build was stopped by the machine ({found[0]})", lasting=False)
    raise BuildFailed(f"the build failed with exit code {code}", lasting=not what_is_lacking(first_error(log)))


def _replace_links(path: Path, temporary: tuple[Path, ...], above: tuple[Path, ...] = ()) -> None:
    """Replace each link into a `temporary` folder with a copy. Otherwise a kept build would change with the checkout.

    `above` has the folders that are being copied, so that a circle of links ends.
    """
    if path.is_symlink():
        target = Path(os.path.realpath(path))
        path.unlink()
        if not any(map(target.is_relative_to, temporary)):
            path.symlink_to(target)  # it may have led there by way of the checkout
            return
        if target.is_file():
            shutil.copy2(target, path)
        elif target.is_dir() and target not in above:
            above = (*above, target)
            path.mkdir()
            for child in target.iterdir():
                (path / child.name).symlink_to(child)
    if path.is_dir():
        for child in list(path.iterdir()):
            _replace_links(child, temporary, above)
