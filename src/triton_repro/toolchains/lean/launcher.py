"""Runs each compile and the link of a lean build: `launcher.py SETTINGS [CCACHE] -- COMPILER ARGUMENTS`.

Ninja starts it for every file, so it imports only the standard library.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HEADER = "common.h"
OTHER_COMPILER_WORKS = "other-compiler-works"  # a file in the settings' folder
HEADER_FAILED = "failed"  # a file beside the header
_CANNOT_TELL = 125
_OUTPUT_OPTIONS = ("-o", "-MF", "-MT", "-c")  # each is followed by a file
_MACRO_OF_THE_LIBRARY = re.compile(r"-D(?:TRITON_BACKENDS_TUPLE=|triton_EXPORTS$)")  # no header reads these
_USES_DIALECTS = re.compile(rb'^#include "(?!llvm/).*(?:Dialect|Passes)\.h"', re.MULTILINE)
_VTABLE_SLOTS = 256

Finished = subprocess.CompletedProcess[bytes]


@dataclass(frozen=True)
class Settings:
    folder: str  # for the precompiled header
    tree: str
    flags: list[str]  # added to each compile
    link_flags: list[str]
    left_out: str | None  # a pattern for the sources that are not compiled
    left_out_notice: str  # what the library prints if it gets to their code
    is_clang: bool
    other_compiler: str | None  # the one that the build would use, if we chose another


def main(arguments: list[str]) -> int:
    settings = Settings(**json.loads(Path(arguments[0]).read_text()))
    divider = arguments.index("--")
    wrapper = arguments[1:divider]
    command = arguments[divider + 1 :]
    finished = _compile(settings, wrapper, command) if "-c" in command else _link(settings, [*wrapper, *command])
    sys.stdout.buffer.write(finished.stdout)
    return finished.returncode if finished.returncode >= 0 else 128 - finished.returncode


def _run(command: list[str]) -> Finished:
    finished = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if finished.returncode < 0:
        finished.stdout += f"{command[0]} terminated with signal {-finished.returncode}\n".encode()
    return finished


def _value_of(option: str, command: list[str]) -> str:
    return command[command.index(option) + 1]


def _without_outputs(command: list[str]) -> list[str]:
    """Return the compiler and its options, without the source and all that it writes."""
    pairs = zip(["", *command], command, strict=False)
    return [word for before, word in pairs if before not in _OUTPUT_OPTIONS and word not in (*_OUTPUT_OPTIONS, "-MD")]


def _compile(settings: Settings, wrapper: list[str], command: list[str]) -> Finished:
    """Compile one file, with the precompiled header if that suits it."""
    source = _value_of("-c", command)
    place = os.path.relpath(os.path.realpath(source), settings.tree)
    command = [*command, *settings.flags]
    if settings.left_out and re.match(settings.left_out, place):
        return _run([*(word for word in command if word != source), "-x", "c++", os.devnull])
    if _gains_by_the_header(place, source) and (options := _header_options(settings, command)):
        finished = _run([*wrapper, *command, *options])
        if finished.returncode == 0:
            return finished
    finished = _run([*wrapper, *command])
    if finished.returncode > 0 and settings.other_compiler:
        options = _without_outputs(command)[1:]
        if _run([settings.other_compiler, *options, "-fsyntax-only", source]).returncode == 0:
            Path(settings.folder, OTHER_COMPILER_WORKS).touch()
    return finished


def _gains_by_the_header(place: str, source: str) -> bool:
    """Leave out the bindings that use no dialect. The header would have them compiled again whenever one changes."""
    return "lib" in Path(place).parts or bool(_USES_DIALECTS.search(Path(source).read_bytes()))


def _header_options(settings: Settings, command: list[str]) -> list[str]:
    """Return the options that use the precompiled header, or none if it does not compile. Make it if it is stale."""
    compiler = [word for word in _without_outputs(command) if not _MACRO_OF_THE_LIBRARY.match(word)]
    flags = list(dict.fromkeys(word for word in compiler if not word.startswith("-I")))
    folder = Path(settings.folder, _digest(json.dumps(flags).encode()))
    folder.mkdir(exist_ok=True)
    header = folder / HEADER
    compiled = folder / (f"{HEADER}.pch" if settings.is_clang else f"{HEADER}.gch")
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / HEADER_FAILED).exists() and not _is_fresh(compiled):
            _precompile(settings, compiler, header, compiled)
    if not compiled.exists():
        return []
    if settings.is_clang:
        return ["-include-pch", str(compiled)]
    return ["-include", str(header), "-fpch-preprocess", "-fpch-deps"]


def _precompile(settings: Settings, compiler: list[str], header: Path, compiled: Path) -> None:
    folder = compiled.parent
    (folder / "inputs.json").unlink(missing_ok=True)
    text = Path(settings.folder, HEADER).read_text()
    if not header.exists() or header.read_text() != text:  # every object depends on its time
        header.write_text(text)
    options = ["-x", "c++-header", str(header), "-o", str(compiled), "-MD", "-MT", "inputs", "-MF", str(folder / "d")]
    if settings.is_clang:
        options += ["-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp"]
    if _run([*compiler, *options]).returncode != 0:
        compiled.unlink(missing_ok=True)
        (folder / HEADER_FAILED).touch()
        return
    rule = (folder / "d").read_text().replace("\\\n", " ")
    inputs = [os.path.abspath(word.replace("\\ ", " ")) for word in re.findall(r"(?:\\ |\S)+", rule)[1:]]
    # ccache reads this in place of the compiled header, which has the checkout's path in it.
    Path(f"{compiled}.sum").write_text(_digest(b"".join(Path(path).read_bytes() for path in inputs)))
    (folder / "inputs.json").write_text(json.dumps(_times_of(inputs)))


def _is_fresh(compiled: Path) -> bool:
    try:
        times = json.loads((compiled.parent / "inputs.json").read_text())
        return compiled.exists() and bool(times == _times_of(list(times)))
    except (OSError, ValueError):
        return False


def _times_of(paths: list[str]) -> dict[str, int]:
    return {path: os.stat(path).st_mtime_ns for path in paths}


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _link(settings: Settings, command: list[str]) -> Finished:
    """Link the library. Each symbol of the sources that were left out becomes a function that says so and exits."""
    faster = [*command, *settings.link_flags]
    finished = _run(faster)
    if finished.returncode == 0:
        command = faster
    elif settings.link_flags:
        finished = _run(command)
    if finished.returncode != 0 or not settings.left_out:
        return finished
    library = os.path.abspath(_value_of("-o", command))
    missing = re.findall(r"^undefined symbol: (_Z\w+)", _run(["ldd", "-r", library]).stdout.decode(), re.MULTILINE)
    if not missing:
        return finished
    traps = Path(settings.folder, "traps.cpp")
    traps.write_text(_traps_for(sorted(set(missing)), settings.left_out_notice))
    return _run([*command, str(traps)])


def _traps_for(symbols: list[str], notice: str) -> str:
    """Return a source that defines these symbols. It exits, since Triton would report a signal as a crash."""
    lines = [
        "#include <stdio.h>",
        "#include <unistd.h>",
        f'static void trap() {{ fputs("\\n{notice}\\n", stderr); _exit({_CANNOT_TELL}); }}',
        'extern "C" {',
    ]
    for symbol in symbols:
        if symbol.startswith("_ZTV"):  # a table of virtual functions
            lines.append(f"void (*{symbol}[])() = {{{', '.join(['trap'] * _VTABLE_SLOTS)}}};")
        else:
            lines.append(f"void {symbol}() {{ trap(); }}")
    return "\n".join([*lines, "}", ""])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
