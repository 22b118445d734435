"""The two ways to build a checkout: Triton's own, and a command of the user's."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import NoReturn

import psutil

from triton_repro.model.errors import Inconclusive
from triton_repro.model.settings import Listener, usable_cores
from triton_repro.system import processes
from triton_repro.system.cache import cache_root, digest
from triton_repro.system.files import read_tail, scratch_folder
from triton_repro.system.network import is_offline
from triton_repro.toolchains.borrowed import downloads_nothing, lend, programs_to_borrow
from triton_repro.toolchains.build_errors import first_error, status_of_lost_download, what_is_lacking
from triton_repro.toolchains.checkout import Checkout, without_repository
from triton_repro.toolchains.lean.tricks import (
    LeanBuild,
    Needs,
    Trick,
    compiler_of,
    find_clang,
    is_clang,
    wants_clang_and_lld,
)
from triton_repro.toolchains.objects import KeptObjects
from triton_repro.toolchains.pip import describe_interpreter, pip_command, pip_environment

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# What Triton's setup.py and CMake read, and that changes the build.
_BUILD_VARIABLES = re.compile(
    r"DEBUG|REL_WITH_DEB_INFO|CC|CXX|(C|CXX|LD)FLAGS|LLVM_(INCLUDE_DIRS|LIBRARY_DIR|BUILD_SHARED_LIBS)"
    r"|(LLVM|JSON|PYBIND11)_SYSPATH|TRITON_LLVM_SYSTEM_SUFFIX|CMAKE_TOOLCHAIN_FILE"
    r"|TRITON_(REL_BUILD_WITH_ASSERTS|BUILD_(?!DIR|WITH_CCACHE).*|APPEND_CMAKE_ARGS|PLUGIN_DIRS|EXT_ENABLED|CODEGEN_BACKENDS)"
    # With these, a build leaves out what it would download, such as ptxas.
    r"|TRITON_OFFLINE_BUILD|TRITON_(PTXAS|CUOBJDUMP|NVDISASM|CUDACRT|CUDART|CUPTI|ROCTRACER|AMD_CODEGEN)\w*_PATH"
)
_COMPILERS = [("CXX", "C++", ["clang++", "c++", "g++"]), ("CC", "C", ["clang", "cc", "gcc"])]
_CLANG_MEMORY = 2 << 30  # bytes for one file
_GCC_MEMORY = 3 << 30
_MEMORY_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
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
class Job:
    """One commit's build."""

    checkout: Checkout
    site: Path  # where it leaves an importable `triton`
    log: Path
    listener: Listener
    name: str  # of the commit
    wanted_tool: str = ""  # an executable that is needed too

    def run(self, command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
        """Run one step, with its output in the log. Raise BuildFailed if it fails."""
        with self.log.open("ab") as file:
            guard = processes.start(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        shown = ""
        with guard:
            while guard.process.returncode is None:
                try:
                    guard.process.wait(_POLL_SECONDS)
                except subprocess.TimeoutExpired:
                    count = _last_count(self.log)
                    if count and count != shown:
                        self.listener.working(f"Building {self.name}", count)
                        shown = count
        if guard.process.returncode != 0:
            _raise_failure(guard.process.returncode, cwd, self.log)


@dataclass(frozen=True)
class Recipe:
    python: str
    command: str | None  # None for Triton's own build
    lean: bool = False  # of that build: without what we never load, and less optimised
    needs: Needs = field(default_factory=Needs)

    @property
    def key(self) -> str:
        """Return a digest of all that shapes a build. Builds with one key can stand in for each other."""
        switches = sorted(item for item in os.environ.items() if _BUILD_VARIABLES.fullmatch(item[0]))
        lean = self.lean and astuple(self.needs)
        return digest(describe_interpreter(self.python).abi, self.command, switches, lean)

    def check_machine(self) -> None:
        """Raise if Triton's own build is sure to fail here. What a command needs is not ours to know."""
        if self.command:
            return
        if is_offline() and not downloads_nothing():
            raise Inconclusive(
                "Triton's build downloads its LLVM, and you are offline.\n"
                "Set TRITON_OFFLINE_BUILD=1 and LLVM_SYSPATH, or run this without --offline and REPRO_OFFLINE."
            )
        for variable, language, usual in _COMPILERS:
            names = _compilers_to_try(variable, usual)
            if not any(map(shutil.which, names)) and not (self.lean and find_clang()):
                raise Inconclusive(
                    f"Building Triton needs a {language} compiler, and this machine has no {' or '.join(names)}.\n"
                    f"Install one, or set {variable} to its path."
                )
        if (free := shutil.disk_usage(cache_root()).free) < _LEAST_DISK:
            raise OSError(f"only {free >> 20} MiB are free, and a build needs more than {_LEAST_DISK >> 30} GiB")

    def build(self, job: Job) -> None:
        """Leave an importable `triton` in the job's site, or raise BuildFailed."""
        checkout = job.checkout
        with scratch_folder() as scratch:
            env = without_repository(dict(os.environ) if self.command else pip_environment())
            env["TMPDIR"] = str(scratch)
            env["HOME"] = str(_stand_in_home(checkout.folder))
            env["TRITON_HOME"] = str(checkout.folder)
            if self.command is None:
                self._own_build(job, env)
            else:
                env |= {"REPRO_INSTALL_DIR": str(job.site), "REPRO_PYTHON": self.python}
                job.run(["sh", "-c", self.command], checkout.tree, env)
            _replace_links(job.site, (checkout.folder.resolve(), scratch.resolve()))
        if not (job.site / "triton" / "__init__.py").is_file():
            raise BuildFailed("the build left no `triton` package in $REPRO_INSTALL_DIR", lasting=True)

    def _own_build(self, job: Job, env: dict[str, str]) -> None:
        """Run Triton's own build, and give it the programs that it did not download."""
        project = _project_in(job.checkout.tree)
        programs = None
        if self.needs.backend in (None, "cuda"):
            programs = programs_to_borrow(job.checkout.tree, self.python, job.listener.say)
        env = _ccache_variables(job.checkout) | _with_build_tools(env, self._build_tools(job, project, env))
        if self.lean:
            self._lean_build(job, project, env)
        else:
            self._install(job, project, env)
        if programs:
            lend(programs, job.site)

    def _lean_build(self, job: Job, project: Path, env: dict[str, str]) -> None:
        """Build with every trick. While that fails and a trick may be the cause, drop it and build again."""
        setup_script = (project / "setup.py").read_text(errors="replace")
        lean = LeanBuild(job.checkout.tree, job.checkout.folder / "lean", setup_script, self.needs, job.wanted_tool)
        tricks = lean.tricks()
        while True:
            try:
                return self._install(job, project, env | lean.variables(tricks))
            except BuildFailed as failed:
                error = first_error(job.log)
                fewer = lean.without_the_cause(tricks, error, read_tail(job.log, _LOG_READ))
                if fewer is None or not failed.lasting:
                    raise
            job.listener.say(f"The lean build of {job.name} fails: {error}\n{_going_on(tricks, fewer)}")
            job.log.replace(job.log.with_name("lean-build.log"))
            tricks = fewer

    def _build_tools(self, job: Job, project: Path, env: Mapping[str, str]) -> Path:
        """Return a folder with the project's build requirements.

        pip's own isolation puts them in a new place each time, which makes every file that includes them stale.
        """
        requirements = _build_requirements(project)
        tools = job.checkout.folder / f"tools-{digest(requirements)}"
        if not (tools / ".complete").exists():
            shutil.rmtree(tools, ignore_errors=True)
            try:
                job.run([*self._pip_install(tools), "--", *requirements], job.checkout.folder, env)
            except BuildFailed:
                raise BuildFailed("pip could not fetch its build requirements", lasting=False) from None
            (tools / ".complete").touch()
        return tools

    def _install(self, job: Job, project: Path, env: dict[str, str]) -> None:
        """Build through pip, with the object files of the last build."""
        KeptObjects(job.checkout).prepare()
        env = {"MAX_JOBS": str(_jobs_for(compiler_of(env)))} | env
        job.run([*self._pip_install(job.site), "-v", "--no-deps", "--no-build-isolation", "."], project, env)

    def _pip_install(self, target: Path) -> list[str]:
        command = [*pip_command(self.python), "install", "--no-user", "--no-compile", "--target", str(target)]
        return [*command, "--no-index"] if is_offline() else command


def _going_on(tricks: frozenset[Trick], fewer: frozenset[Trick]) -> str:
    if not fewer:
        return "Our options may be the cause. Trying a full build of this commit."
    if Trick.CLANG in tricks - fewer:
        return "The usual compiler accepts that file. Going on without clang."
    return "Trying again with the profiler."


def _jobs_for(compiler: str) -> int:
    """Return how many files can be compiled at once, within the cores and the memory that are ours."""
    each = _CLANG_MEMORY if is_clang(compiler) else _GCC_MEMORY
    return max(1, min(usable_cores(), _available_memory() // each))


def _available_memory() -> int:
    """Return the bytes that are free, within a container's limit, which psutil does not read."""
    limits = [int(psutil.virtual_memory().available)]
    for path in _MEMORY_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(path.read_text()))
    return min(limits)


def _ccache_variables(checkout: Checkout) -> dict[str, str]:
    """Return the variables that use any ccache, and let it serve one checkout with the objects of another."""
    if not shutil.which("ccache"):
        return {}
    variables = {
        "CMAKE_C_COMPILER_LAUNCHER": "ccache",
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CCACHE_BASEDIR": os.path.realpath(checkout.folder),
        "CCACHE_NOHASHDIR": "1",
    }
    # Under the build's own HOME, it would start a cache for each checkout unless the user has one already.
    if folder := processes.answer_of("ccache", "--get-config", "cache_dir").strip():
        variables["CCACHE_DIR"] = folder
    return variables


def _compilers_to_try(variable: str, usual: list[str]) -> list[str]:
    """Return the names under which the build looks for a compiler. The first of the `usual` ones is clang's."""
    if wants_clang_and_lld(os.environ):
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
    """Return an environment that finds the build requirements in `tools`."""
    env = dict(env)
    env["PYTHONPATH"] = str(tools)
    env["PATH"] = os.pathsep.join([str(tools / "bin"), env.get("PATH", os.defpath)])
    env.pop("TRITON_BUILD_DIR", None)
    return env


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


def _last_count(log: Path) -> str:
    """Return how far Ninja is, such as `[12/200]`."""
    counts: list[str] = re.findall(r"\[\d+/\d+\]", read_tail(log))
    return counts[-1] if counts else ""


def _raise_failure(code: int, cwd: Path, log: Path) -> NoReturn:
    """Raise the error that tells a fault of the commit from one of the machine."""
    if code in _KILLED:
        raise BuildFailed("the build was killed", lasting=False)
    if any(shutil.disk_usage(folder).free < _FULL_DISK for folder in (cwd, log.parent)):
        raise OSError("the build ran out of disk")  # so would the next, which makes it no use to go on
    if found := _NOT_THE_COMMITS_FAULT.search(read_tail(log, _LOG_READ)):
        raise BuildFailed(f"the build was stopped by the machine ({found[0]})", lasting=False)
    error = first_error(log)
    if status := status_of_lost_download(error):
        advice = "if that is LLVM, set LLVM_SYSPATH to your own build of it"
        raise BuildFailed(f"a file that the build downloads is gone (HTTP {status}); {advice}", lasting=True)
    raise BuildFailed(f"the build failed with exit code {code}", lasting=not what_is_lacking(error))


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
