"""The tricks of a lean build, how each is set up, and which of them a failed build can be blamed on.

A lean build makes only libtriton.so, with warnings off, a precompiled header, and no passes of the other vendor or the
profiler. It keeps assertions and line tables, and edits no file of the tree. A compile that reaches a pass that was
left out is `unknown`.

A failure in setup.py, in CMake or at the link may be ours, so that commit is built again with fewer tricks. The commits
of May to August 2024 need the profiler, for example. An error in a source file is the commit's own.
"""

from __future__ import annotations

import enum
import functools
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from triton_repro.model.outcome import LEFT_OUT_NOTICE
from triton_repro.system import processes
from triton_repro.system.files import scratch_folder
from triton_repro.toolchains.build_errors import status_of_lost_download
from triton_repro.toolchains.lean import launcher
from triton_repro.toolchains.lean.headers import header_text

# Each is set where setup.py reads it. All keep assertions.
_SWITCHES = {
    "TRITON_BUILD_PROTON": "OFF",
    "TRITON_BUILD_WITH_O1": "1",
    "TRITON_APPEND_CMAKE_ARGS": "-DTRITON_BUILD_UT=OFF",
}
_BUILD_TYPES = ("DEBUG", "REL_WITH_DEB_INFO", "TRITON_REL_BUILD_WITH_ASSERTS")
# The passes that a compile for each back end never runs. Dialects stay, since the bindings load all of them.
_PROFILERS_PASSES = r"third_party/proton/Dialect/lib/\w*To\w+/"
_LEFT_OUT = {
    "cuda": rf"third_party/amd/lib/(?!Dialect/)|{_PROFILERS_PASSES}",
    "hip": rf"third_party/nvidia/(?:hopper/)?lib/(?!Dialect/)|{_PROFILERS_PASSES}",
}
_CCACHE_WITH_HEADER = {
    "CCACHE_DEPEND": "1",
    "CCACHE_PCH_EXTSUM": "1",
    "CCACHE_SLOPPINESS": "pch_defines,time_macros,include_file_mtime,include_file_ctime",
}
_FAILED_STEP = re.compile(r"^ *FAILED: (?:\[code=\d+\] )?(\S+)", re.MULTILINE)  # Ninja's
_TRIAL_PROGRAM = "#include <string>\nint main() { return std::string().size(); }\n"
_TRIAL_SECONDS = 60


class Trick(enum.Enum):
    NO_PROFILER = enum.auto()
    CLANG = enum.auto()
    THE_REST = enum.auto()  # the other switches of setup.py, and all that the hook and the launcher do


@dataclass(frozen=True)
class Needs:
    """What a lean build must be good for."""

    backend: str | None = None  # the only one that it compiles for, if that is known
    speed: bool = False  # its compiles may be timed, so it must be optimised


def lean_variables(setup_script: str) -> dict[str, str]:
    """Return the variables of a lean build that this setup.py offers, and that the user has not set."""
    offered = {name: value for name, value in _SWITCHES.items() if name in setup_script and name not in os.environ}
    if user_chose_a_build_type():
        offered.pop("TRITON_BUILD_WITH_O1", None)
    if "TRITON_BUILD_WITH_O1" in offered:  # it drops all debug information, and a stack needs the line tables
        offered |= {name: "-g1" for name in ("CFLAGS", "CXXFLAGS") if name not in os.environ}
    return offered


def user_chose_a_build_type() -> bool:
    return "TRITON_BUILD_WITH_O1" in os.environ or any(map(os.environ.get, _BUILD_TYPES))


@dataclass(frozen=True)
class LeanBuild:
    """The lean build of the commit that is checked out."""

    tree: Path
    folder: Path  # for our own files, which stay from one commit to the next
    setup_script: str
    needs: Needs
    wanted_tool: str = ""  # the one executable to build, if any

    def tricks(self) -> frozenset[Trick]:
        """Return the tricks to try first. Going back to clang after another compiler would compile everything again."""
        tricks = {Trick.NO_PROFILER, Trick.THE_REST}
        if not (self.folder / launcher.OTHER_COMPILER_WORKS).exists() and find_clang():
            tricks.add(Trick.CLANG)
        return frozenset(tricks)

    def variables(self, tricks: frozenset[Trick]) -> dict[str, str]:
        """Write the files that these tricks need, and return the variables that switch them on."""
        if not tricks:
            return {}
        variables = lean_variables(self.setup_script)
        if Trick.NO_PROFILER not in tricks:
            variables.pop("TRITON_BUILD_PROTON", None)
        if Trick.CLANG in tricks and (clang := find_clang()):
            variables |= {"CXX": clang, "CC": _c_compiler_beside(clang)}
        self.folder.mkdir(exist_ok=True)
        if "DIST_EXTRA_CONFIG" not in os.environ:  # pip unpacks the wheel at once
            (self.folder / "setup.cfg").write_text("[bdist_wheel]\ncompression = stored\n")
            variables["DIST_EXTRA_CONFIG"] = str(self.folder / "setup.cfg")
        if "CMAKE_TOOLCHAIN_FILE" not in os.environ:
            variables |= self._hook(compiler_of({**os.environ, **variables}), is_our_choice=Trick.CLANG in tricks)
        return variables

    def without_the_cause(self, tricks: frozenset[Trick], error: str, log: str) -> frozenset[Trick] | None:
        """Return the tricks to go on with after a failed build, or None if none of them can be its cause."""
        if not tricks or status_of_lost_download(log):
            return None
        if Trick.CLANG in tricks and (self.folder / launcher.OTHER_COMPILER_WORKS).exists():
            return tricks - {Trick.CLANG}
        # The launcher has tried a file that fails without the header too, so only a link is still in doubt.
        if (step := _FAILED_STEP.search(log)) and not step[1].endswith(".so"):
            return None
        if Trick.NO_PROFILER in tricks and re.search("profiler|proton", error, re.IGNORECASE):
            return tricks - {Trick.NO_PROFILER}
        return frozenset()

    def _hook(self, compiler: str, *, is_our_choice: bool) -> dict[str, str]:
        """Return the variables that make CMake read hook.cmake, and start the launcher."""
        flags = ["-w"]  # with -Werror, a warning of a newer compiler would stop the build
        if not user_chose_a_build_type():
            flags += ["-O1" if self.needs.speed else "-O0", "-g1"]
        settings = launcher.Settings(
            folder=str(self.folder),
            tree=os.path.realpath(self.tree),
            flags=flags,
            link_flags=["-fuse-ld=lld"] if _builds_a_program(compiler, "-fuse-ld=lld") else [],
            left_out=_LEFT_OUT.get(self.needs.backend or "") if shutil.which("ldd") else None,
            left_out_notice=LEFT_OUT_NOTICE,
            is_clang=is_clang(compiler),
            other_compiler=_usual_compiler() if is_our_choice else None,
        )
        settings_file = self.folder / "launcher.json"
        settings_file.write_text(json.dumps(asdict(settings)))
        (self.folder / launcher.HEADER).write_text(header_text())
        for mark in self.folder.glob(f"*/{launcher.HEADER_FAILED}"):  # it may suit this commit
            mark.unlink()
        variables = {name: value for name, value in _CCACHE_WITH_HEADER.items() if name not in os.environ}
        return variables | {
            "CMAKE_TOOLCHAIN_FILE": str(Path(__file__).with_name("hook.cmake")),
            "REPRO_LAUNCHER": ";".join([sys.executable, "-IS", launcher.__file__, str(settings_file)]),
            "REPRO_WANTED_TOOL": self.wanted_tool,
        }


def wants_clang_and_lld(env: Mapping[str, str]) -> bool:
    return env.get("TRITON_BUILD_WITH_CLANG_LLD", "").upper() in ("1", "ON", "YES", "TRUE", "Y")


def compiler_of(env: Mapping[str, str]) -> str:
    """Return the C++ compiler that a build with these variables uses."""
    if wants_clang_and_lld(env):
        return "clang++"
    return env.get("CXX", "").strip() or _usual_compiler() or "clang++"


def _usual_compiler() -> str | None:
    return shutil.which("c++") or shutil.which("g++")


def find_clang() -> str | None:
    """Return the newest clang++ on the PATH that works, unless the user has chosen a compiler."""
    if os.environ.get("CXX") or os.environ.get("CC") or wants_clang_and_lld(os.environ):
        return None
    names = {path.name for folder in os.get_exec_path() for path in Path(folder).glob("clang++-*")}
    versions = sorted((int(name[8:]) for name in names if name[8:].isdecimal()), reverse=True)
    paths = filter(None, map(shutil.which, [*(f"clang++-{version}" for version in versions), "clang++"]))
    return next((path for path in paths if shutil.which(_c_compiler_beside(path)) and _builds_a_program(path)), None)


def _c_compiler_beside(clang: str) -> str:
    path = Path(clang)
    return str(path.with_name(path.name.replace("++", "")))


@functools.cache
def is_clang(compiler: str) -> bool:
    return "clang" in processes.answer_of(*compiler.split(), "--version")


@functools.cache
def _builds_a_program(compiler: str, *flags: str) -> bool:
    """Try a compiler. A clang may lack the headers of the C++ library, or a linker."""
    with scratch_folder() as scratch:
        source = scratch / "trial.cpp"
        source.write_text(_TRIAL_PROGRAM)
        command = [*compiler.split(), *flags, str(source), "-o", str(scratch / "trial")]
        try:
            return processes.run(command, timeout=_TRIAL_SECONDS).returncode == 0
        except subprocess.TimeoutExpired:
            return False
