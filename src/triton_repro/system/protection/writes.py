"""What became of a protected program's writes: as data, read from what it left, and in words."""

from __future__ import annotations

import enum
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from triton_repro.system.protection.linux import is_within
from triton_repro.system.protection.overlay import CHANGES, PLACE

_NAMES_SHOWN = 5
_LINE_SHOWN = 200
_CACHES = re.compile(r"__pycache__|\.pytest_cache|pytest-cache-files-\w+|\.hypothesis")
_TEMPORARY = re.compile(r"tmp[\w.]{8}.*|pytest-of-.*|torchinductor_.*|pymp-.*|torch-shm-dir-.*")
# How programs word the errors that each method causes.
_OVERLAY_ERRORS = re.compile("Read-only file system|Value too large for defined data type|Invalid cross-device link")
_REFUSAL_ERRORS = re.compile("Permission denied|Invalid cross-device link|readonly database|unable to open database")


class Method(enum.Enum):
    """How the user's files were protected. The best comes first."""

    OVERLAY = enum.auto()  # writes are held back, and the program can read them
    LANDLOCK = enum.auto()  # the kernel refuses them
    AUDIT_HOOKS = enum.auto()  # Python refuses those that it sees


@dataclass(frozen=True)
class Writes:
    method: Method | None = None  # None if the files were not protected
    why_no_overlay: str = ""
    held_back: tuple[str, ...] = ()  # the paths that the program seemed to write or remove
    refused: tuple[str, ...] = ()  # the paths that it could not write, and the commands that it could not start
    error_line: str = ""  # of its output, if that reads like a refusal which Python did not see
    filled_memory: int = 0  # how many bytes were set aside for its writes, if it used them all

    @property
    def may_have_stopped_it(self) -> bool:
        """Tell whether a write failed. Even a program that catches the error may then leave kernels out."""
        return bool(self.refused or self.error_line or self.filled_memory)


def changed_paths(layers: Path) -> Iterator[str]:
    """Yield the real path of each file that differs in an overlay's layers, and of each new empty folder."""
    for link in layers.glob(f"*/{PLACE}"):
        place = os.readlink(link)
        changes = link.with_name(CHANGES)
        for parent, folders, files in os.walk(changes):
            real_parent = os.path.normpath(os.path.join(place, os.path.relpath(parent, changes)))
            links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
            for name in [*files, *links]:  # what was removed is a special file here
                if _stamp(os.path.join(parent, name)) != _stamp(os.path.join(real_parent, name)):
                    yield os.path.join(real_parent, name)
            if not folders and not files and not os.path.lexists(real_parent):
                yield real_parent


def _stamp(path: str) -> tuple[int, int, int, int] | None:
    """Return what a change alters. An overlay also copies a file that is only opened for writing, as sqlite does."""
    try:
        facts = os.lstat(path)
    except OSError:
        return None
    return stat.S_IFMT(facts.st_mode), stat.S_IMODE(facts.st_mode), facts.st_size, facts.st_mtime_ns


def worth_naming(paths: Iterable[str], working_folder: str) -> tuple[str, ...]:
    """Leave out caches and temporary files. Those in the working folder come first, and then the shallow ones."""
    temporary = os.path.realpath(tempfile.gettempdir())

    def is_noise(path: str) -> bool:
        if any(map(_CACHES.fullmatch, path.split("/"))):
            return True
        if not is_within(path, temporary):
            return False
        top = os.path.relpath(path, temporary).partition("/")[0]
        return bool(_TEMPORARY.fullmatch(top)) and not is_within(working_folder, os.path.join(temporary, top))

    kept = {path for path in paths if not is_noise(path)}
    return tuple(sorted(kept, key=lambda path: (not is_within(path, working_folder), path.count("/"), path)))


def error_line_in(output: str, method: Method) -> str:
    """Return the last line of `output` that reads like a write which `method` refused, if there is one."""
    errors = _OVERLAY_ERRORS if method is Method.OVERLAY else _REFUSAL_ERRORS
    lines = (line for line in reversed(output.splitlines()) if errors.search(line) and not _CACHES.search(line))
    return next(lines, "").strip()[:_LINE_SHOWN]


def listed(paths: Iterable[str]) -> str:
    """Name the first few paths as the user would, and count the rest."""
    names = list(dict.fromkeys(map(_short_name, paths)))
    shown = ", ".join(names[:_NAMES_SHOWN])
    return shown if len(names) <= _NAMES_SHOWN else f"{shown} and {len(names) - _NAMES_SHOWN:,} more"


def _short_name(path: str) -> str:
    for folder, prefix in ((os.getcwd(), ""), (os.path.realpath(os.path.expanduser("~")), "~/")):
        if folder != "/" and is_within(path, folder):
            path = prefix + os.path.relpath(path, folder)
            break
    return path if path.isprintable() else ascii(path)


def describe_refusal(writes: Writes) -> str:
    """Say in one line which write failed, for a program that one `may_have_stopped`."""
    if writes.filled_memory:
        return f"its writes filled the {writes.filled_memory >> 20:,} MiB of memory that were to hold them back"
    if writes.refused:
        return f"repro refused {listed(writes.refused)}, to protect your files"
    return f"repro may have refused a write, to protect your files ({writes.error_line})"


def notes_on(runs: Iterable[Writes]) -> list[str]:
    """Word what the user should know of these runs of one program."""
    runs = list(runs)
    notes = []
    if held_back := [path for writes in runs for path in writes.held_back]:
        notes.append(
            f"Kernels did not run, so the program's changes to these files were not kept: {listed(held_back)}. "
            "To keep them, add --allow-writes."
        )
    if refused := [what for writes in runs for what in writes.refused]:
        notes.append(
            f"Kernels did not run, so these were refused: {listed(refused)}. To allow them, add --allow-writes."
        )
    if any(writes.method is Method.AUDIT_HOOKS for writes in runs):
        notes.append(
            "This machine allows neither an overlay nor Landlock, so only Python protected your files. "
            "It does not see what a library writes from native code, but for torch.save and sqlite3."
        )
    return notes


def advice_on(writes: Writes) -> str:
    """Give the cause of a failed write, and the next step."""
    if writes.filled_memory:
        return "No local disk was found for them. Set TMPDIR to a folder on one, or add --allow-writes."
    cause = "Kernels do not run with --target, so what the program writes may be wrong."
    if writes.why_no_overlay:
        cause += f" This machine allows no overlay that could hold its writes back ({writes.why_no_overlay})."
    return f"{cause} To let it change your files, add --allow-writes."
