"""Python's part in protecting the user's files from a program whose kernels are skipped.

Under an overlay there is little to do. Where writes must be refused, an audit hook refuses and notes those of Python
code. With Landlock, the kernel refuses the rest. With neither, the hook is alone, and also refuses what it cannot see
into: sqlite, and programs that are not Python.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
import stat
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from ..protocol import WRITES_VARIABLE
from . import settings
from .origins import HOOK_FOLDER, OUR_PACKAGE, module_of, package_of
from .python_commands import is_python, skips_site

if TYPE_CHECKING:  # this module loads at the start of every process
    from ..protocol.settings import WriteSettings

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_SHARED_MEMORY = "/dev/shm"
_SHELL_SYNTAX = re.compile(r"[<>|;&`$()\n]")
# They start compilers, which write into our folders, and tools that only describe the machine.
_MAY_START_PROGRAMS = ("triton", "torch", "platform", "ctypes", "uuid")
_RUNS_THE_DISASSEMBLER = f"{__package__}.measures"
_ONLY_PASS_IT_ON = ("subprocess", "os", OUR_PACKAGE)  # ours wraps Popen, so its frames lie between


def install() -> None:
    # A partial, unlike a function, does not become a method where pathlib keeps it in a class.
    os.rename = functools.partial(_rename_or_move, os.rename)
    os.replace = functools.partial(_rename_or_move, os.replace)
    if refuser := _refuser():
        sys.addaudithook(refuser.hear)


def install_in_torch() -> None:
    if refuser := _refuser():
        refuser.watch_torch()


@functools.cache
def _refuser() -> _Refuser | None:
    return _Refuser(settings.for_writes()) if settings.for_writes()["refuse"] else None


def _rename_or_move(rename: Callable[..., None], /, src: Any, dst: Any, **folders: int | None) -> None:
    """Rename, or else copy and remove.

    A plain user's overlay cannot rename a folder that was there before, or a file to another overlay. Landlock before
    Linux 5.19 cannot rename a file to another folder, as Triton's cache does.
    """
    try:
        return rename(src, dst, **folders)
    except OSError as error:
        if error.errno != errno.EXDEV or any(folders.values()):
            raise
    import shutil

    partial = os.path.join(os.path.dirname(os.fsdecode(dst).rstrip("/")), f".moving-{os.urandom(8).hex()}")
    is_folder = stat.S_ISDIR(os.lstat(src).st_mode)
    remove: Callable[[Any], None] = shutil.rmtree if is_folder else os.unlink
    if is_folder:
        shutil.copytree(os.fsdecode(src), partial, symlinks=True)
    else:
        shutil.copy2(os.fsdecode(src), partial, follow_symlinks=False)
    try:
        rename(partial, dst)
    except OSError:
        remove(partial)
        raise
    remove(src)


class _Refuser:
    def __init__(self, given: WriteSettings) -> None:
        self._settings = given
        self._shared_memory: set[str] = set()  # the temporary files that this process has made there
        # Each takes the arguments of its event: https://docs.python.org/3/library/audit_events.html
        self._checks: dict[str, Callable[..., None]] = {
            "open": self._check_open,
            "os.mkdir": lambda path, _, folder: self._check_new(path, folder),
            "os.symlink": lambda _, path, folder: self._check_new(path, folder),
            "os.remove": self._check_existing,
            "os.rmdir": self._check_existing,
            "os.rename": self._check_both,
            "os.link": self._check_both,
            "os.chmod": lambda path, _, folder: self._check_contents(path, folder),
            "os.chown": lambda path, _, __, folder: self._check_contents(path, folder),
            "os.utime": lambda path, _, __, folder: self._check_contents(path, folder),
            "os.truncate": lambda path, _: self._check_contents(path),
            "os.setxattr": lambda path, *_: self._check_contents(path),
            "os.removexattr": lambda path, _: self._check_contents(path),
            "tempfile.mkstemp": self._note_temporary_file,
        }
        if given["is_alone"]:
            self._checks |= {
                "sqlite3.connect": self._check_database,
                "subprocess.Popen": lambda program, words, _, env: self._check_command([program, *words[1:]], env),
                "os.exec": lambda program, words, env: self._check_command([program, *words[1:]], env),
                "os.posix_spawn": lambda program, words, env: self._check_command([program, *words[1:]], env),
                "os.system": lambda line: self._check_command(["sh", "-c", line], None),
            }

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in self._checks:
            self._checks[event](*arguments)

    def watch_torch(self) -> None:
        """Check the files that torch opens in C++, where there is no audit event."""
        torch = sys.modules["torch"]
        torch.save = torch.serialization.save = self._checking(torch.save)  # type: ignore[attr-defined]
        for owner in (torch.jit.ScriptModule, torch.jit.RecursiveScriptModule):
            if "save" in vars(owner):
                owner.save = self._checking(owner.save)

    def _checking(self, save: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(save)
        def checked_save(obj: Any, f: Any, *arguments: Any, **keywords: Any) -> Any:
            if isinstance(f, (str, bytes, os.PathLike)):
                self._check_open(f, "w", os.O_WRONLY | os.O_CREAT)
            return save(obj, f, *arguments, **keywords)

        return checked_save

    # What fails by itself, such as removing a missing file, is left to do so: programs expect that very error.

    def _check_open(self, path: Any, _: object, flags: int) -> None:
        if isinstance(path, int) or not flags & _WRITING:
            return
        if flags & os.O_CREAT and not os.path.exists(path):
            self._check(os.path.realpath(os.fsdecode(path)))
        elif not flags & os.O_EXCL:
            self._check_contents(path)

    def _check_contents(self, path: Any, folder: int | None = None) -> None:
        """Check a change to what `path` leads to. A device, a pipe and a file with no name hold nobody's data."""
        real = os.path.realpath(_absolute(path, folder))
        if (os.path.isfile(real) or os.path.isdir(real)) and not real.startswith("/proc/"):
            self._check(real)

    def _check_new(self, path: Any, folder: int | None) -> None:
        if not os.path.lexists(entry := _entry(path, folder)):
            self._check(entry)

    def _check_existing(self, path: Any, folder: int | None) -> None:
        if os.path.lexists(entry := _entry(path, folder)):
            self._check(entry)

    def _check_both(self, source: Any, target: Any, source_folder: int | None, target_folder: int | None) -> None:
        self._check(_entry(target, target_folder))
        self._check_existing(source, source_folder)

    def _note_temporary_file(self, path: Any) -> None:
        """Let `multiprocessing` share its arrays."""
        if os.path.dirname(os.fsdecode(path)) == _SHARED_MEMORY:
            self._shared_memory.add(os.fsdecode(path))

    def _check_database(self, database: Any) -> None:
        name = os.fsdecode(database)
        if name.startswith("file:"):
            import urllib.parse

            address = urllib.parse.urlsplit(name)
            if {"mode=ro", "mode=memory", "immutable=1"}.intersection(address.query.split("&")):
                return
            name = urllib.parse.unquote(address.path)
        if name not in ("", ":memory:"):
            self._check(os.path.realpath(name))

    def _check_command(self, command: Sequence[Any], env: Mapping[Any, Any] | None) -> None:
        words = [os.fsdecode(word) for word in command]
        variables = {
            os.fsdecode(name): os.fsdecode(text) for name, text in (os.environ if env is None else env).items()
        }
        if os.sep in words[0] and not os.path.exists(words[0]):  # `execvp` tries each folder of the PATH
            return
        if not keeps_the_hook(words, variables) and not _is_started_by_a_compiler():
            self._refuse(f"`{' '.join(words)}`")

    def _check(self, path: str) -> None:
        is_ours = any(f"{path}/".startswith(f"{folder}/") for folder in self._settings["own_folders"])
        if not is_ours and path not in self._shared_memory:
            self._refuse(path)

    def _refuse(self, what: str) -> NoReturn:
        with contextlib.suppress(OSError):
            log = os.open(self._settings["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            os.write(log, os.fsencode(what) + b"\0")
            os.close(log)
        raise PermissionError(errno.EACCES, "Refused by repro, since kernels do not run (see --allow-writes)", what)


def _absolute(path: Any, folder: int | None) -> str:
    """Spell out a path as `os` takes it: a descriptor, or a name that may be relative to the descriptor `folder`."""
    if isinstance(path, int):
        return f"/proc/self/fd/{path}"
    start = "." if folder is None or folder < 0 else f"/proc/self/fd/{folder}"
    return os.path.join(start, os.fsdecode(path))


def _entry(path: Any, folder: int | None) -> str:
    """Return the real path of a folder's entry. If that is a link, it is not followed."""
    parent, name = os.path.split(_absolute(path, folder).rstrip("/"))
    return os.path.normpath(os.path.join(os.path.realpath(parent or "/"), name))


def _is_started_by_a_compiler() -> bool:
    """Tell whether the code that starts a program, apart from the modules that do the starting, is trusted to."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = module_of(frame)
        if module == _RUNS_THE_DISASSEMBLER:
            return True
        if package_of(module) not in _ONLY_PASS_IT_ON:
            return package_of(module) in _MAY_START_PROGRAMS
        frame = frame.f_back
    return False


def keeps_the_hook(command: Sequence[str], env: Mapping[str, str]) -> bool:
    """Tell whether `command` is a Python program that will load this module."""
    import shlex
    import shutil

    if WRITES_VARIABLE not in env or HOOK_FOLDER not in env.get("PYTHONPATH", "").split(os.pathsep) or not command:
        return False
    name, *arguments = command
    if os.path.basename(name) in ("sh", "bash") and len(arguments) == 2 and arguments[0] == "-c":
        with contextlib.suppress(ValueError):  # a quote is not closed
            return not _SHELL_SYNTAX.search(arguments[1]) and keeps_the_hook(shlex.split(arguments[1]), env)
    if is_python(name):
        return not skips_site(arguments)
    with contextlib.suppress(OSError), open(shutil.which(name, path=env.get("PATH")) or name, "rb") as script:
        interpreter = re.match(rb"(?s)#!.*\bpython[\d.]*(\s.*)?$", script.readline(256).rstrip())
        return interpreter is not None and not skips_site(os.fsdecode(interpreter[1] or b"").split())
    return False
