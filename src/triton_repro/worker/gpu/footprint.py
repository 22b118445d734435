"""Notes what would keep two runs of the program from going side by side: its memory, files, sockets and programs."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

from ..protocol import MEMORY_FILE, RUNS_ALONE_FILE
from ..shared import settings
from . import run_folder

_WRITING = os.O_WRONLY | os.O_RDWR
_CACHES = {"__pycache__", ".pytest_cache"}
_SHARED_THINGS = {"socket.bind", "socket.connect", "sqlite3.connect"}
_CHANGES_OF_A_FOLDER = {"os.remove", "os.rmdir", "os.rename", "os.mkdir"}
_STARTS = {"subprocess.Popen", "os.system", "os.exec"}
_ONLY_CARRY_OUT = ("subprocess", "os", __name__.partition(".")[0])
_MAY_START_PROGRAMS = ("triton", "torch", "platform", "ctypes", "uuid")  # compilers, and tools that only describe


def install() -> None:
    sys.addaudithook(_Listener().hear)


def install_in_torch() -> None:
    torch: Any = sys.modules["torch"]
    torch.save = torch.serialization.save = _noting(torch.save)  # it opens the file in C++, with no audit event
    torch.cuda._lazy_call(lambda: atexit.register(_note_the_memory, os.getpid()))


def install_in_distributed() -> None:
    module: Any = sys.modules["torch.distributed.distributed_c10d"]
    module.init_process_group = _noting(module.init_process_group)  # it opens a port in C++


@functools.cache
def _note_that_it_runs_alone() -> None:
    run_folder.append(RUNS_ALONE_FILE, b"")


def _noting(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def noted(*arguments: Any, **keywords: Any) -> Any:
        _note_that_it_runs_alone()
        return function(*arguments, **keywords)

    return noted


def _note_the_memory(pid: int) -> None:
    import resource

    cuda = sys.modules["torch"].cuda
    with contextlib.suppress(Exception):  # after a fault, for one. With no note, the program runs alone
        if pid == os.getpid():  # not in a fork
            free = cuda.mem_get_info()[0] + cuda.memory_reserved()
            host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
            run_folder.add_entry(MEMORY_FILE, {"gpu": cuda.max_memory_reserved(), "gpu_free": free, "host": host})


def _calling_package() -> str:
    """Name the package that has caused the event, apart from the modules that only carry it out."""
    frames = traceback.walk_stack(sys._getframe())
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames)
    return next((name for name in packages if name not in _ONLY_CARRY_OUT), "")


class _Listener:
    """Hears Python's audit events: https://docs.python.org/3/library/audit_events.html"""

    def __init__(self) -> None:
        scratch = os.path.dirname(settings.for_launches()["folder"])
        self._private = {scratch, sys.pycache_prefix or scratch}  # files and folders in which runs cannot clash

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self._on_open(*arguments)
        elif event in ("tempfile.mkstemp", "tempfile.mkdtemp"):
            self._private.add(os.fsdecode(arguments[0]))
        elif event in _CHANGES_OF_A_FOLDER:
            self._on_change_of_a_folder(event, arguments[0], arguments[-1])
        elif event in _SHARED_THINGS or (event in _STARTS and _calling_package() not in _MAY_START_PROGRAMS):
            _note_that_it_runs_alone()

    def _on_open(self, path: Any, _: object, flags: int) -> None:
        if isinstance(path, int) or not flags & _WRITING:
            return
        if flags & os.O_EXCL and flags & os.O_NOFOLLOW:  # as `tempfile` makes a file under a new name
            self._private.add(os.fsdecode(path))
        elif os.path.isfile(path) or not os.path.exists(path):  # a device is nobody's data
            self._on_write(path)

    def _on_change_of_a_folder(self, event: str, path: Any, folder: int) -> None:
        is_in_an_open_folder = folder >= 0  # as `shutil.rmtree` works, which ends with the top folder's own path
        has_no_effect = os.path.lexists(path) == (event == "os.mkdir")
        if not is_in_an_open_folder and not has_no_effect and _calling_package() != "triton":
            self._on_write(path)

    def _on_write(self, path: Any) -> None:
        whole = os.path.abspath(os.fsdecode(path))
        parts = whole.split(os.sep)
        folders = (os.sep.join(parts[:length]) for length in range(len(parts), 1, -1))
        if _CACHES.isdisjoint(parts) and self._private.isdisjoint(folders):
            _note_that_it_runs_alone()
