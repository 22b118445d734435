"""One compile that the program has asked for. It is made here only if the program needs it, or no copy would do."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..record.describe import describe_or_explain, triton_folder
from ..shared import compat, settings
from ..shared.exceptions import describe_chain
from . import definitions, forked, identity, log

if TYPE_CHECKING:
    from ..protocol.probe import CompileReport
    from ..protocol.records import CompileRecord

_SIGNALS_OF_BUGS = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)
_ERRORS_OF_THE_MACHINE = {"OSError", "MemoryError"}
_OPTIONS_WITH_FILES = ("ir_override", "extern_libs")
_lock = threading.RLock()


class _CacheFolder(os.PathLike):  # type: ignore[type-arg]
    """Each compile has a Triton cache of its own, since Triton's key leaves out some of what ours holds."""

    path = ""

    def __fspath__(self) -> str:
        return self.path or log.path_in_run("cache")


CACHE = _CacheFolder()


class Compile:
    def __init__(self, record: CompileRecord, key: str, label: str, compile_it: Callable[[], Any]) -> None:
        self.key = key
        self._compile_it = compile_it
        self._environment = record.get("ir_case", {}).get("environment", {})
        self._report: CompileReport | None = None
        self._kernel: Any = None
        gap = _why_no_copy_will_do(record)
        # What no copy holds is not in the key either, so such a compile is not kept for the next scan.
        root = settings.for_scan()["folder"] if gap else settings.for_scan()["store"]
        self._folder = os.path.join(root, "program", key)
        # It must be made in the program. The scan asks for that by making the folder.
        self.is_due = bool(gap) or os.path.isdir(self._folder)
        self._announce(record, label, gap)

    @classmethod
    def of(cls, source: Any, target: Any, options: Any, compile_it: Callable[[], Any], *, is_launch: bool) -> Compile:
        """Note a call of Triton's `compile`, which `compile_it` would carry out."""
        record = describe_or_explain(source, target, options)
        for name, path in record.get("programs", {}).items():
            if path not in settings.for_scan()["programs"]:
                record["gaps"].append(f"the program sets {name}")
        if is_launch:  # the file may be one that only the program sees, and what it holds is not in the key
            given = record["case"]["options"] if "case" in record else {}
            record["gaps"] += [f"its option {name} names a file" for name in _OPTIONS_WITH_FILES if name in given]
        if "module" in record:
            record["home"] = identity.home_of(source.fn)
            definitions.note_compile(source)
        key = identity.key_of(record, source, target, options, is_launch=is_launch)
        return cls(record, key, identity.label_of(source, options or {}), compile_it)

    @classmethod
    def refused(cls, function: Any, error: Exception, handled: BaseException | None) -> Compile:
        """Note a launch whose options or arguments Triton does not take, so that it never comes to a compile."""
        record: CompileRecord = {
            "kernel": function.fn.__name__,
            "home": identity.home_of(function),
            "gaps": ["its launch is refused"],
        }
        refused = cls(record, identity.digest([record, str(error)]), "", lambda: None)
        refused._publish({"facts": {"stage": "frontend", "exception": describe_chain(error, handled)}}, is_fresh=False)
        return refused

    def report(self) -> CompileReport:
        """Return how the compile ends. It runs in a fork, unless this scan or an earlier one has done that."""
        with _lock:
            if self._report is not None:
                return self._report
            if (stored := self._stored_report()) is not None:
                return self._publish(stored, is_fresh=False)
            os.makedirs(self._folder, exist_ok=True)
            report = forked.compile_in_a_fork(self._compile_in_its_cache, self._environment, self._error_file)
            if _is_lasting(report):
                log.save(self._report_file, json.dumps(report).encode())
            return self._publish(report, is_fresh=True)

    def error(self) -> BaseException | None:
        """Return what the compile raises, or None if it succeeds or would end the process."""
        report = self.report()
        if not report["facts"].get("exception"):
            return None
        if report["facts"].get("stage") == "frontend" and (error := self._error_of_the_front_end()):
            return error
        with contextlib.suppress(OSError):
            os.write(2, report.get("output", "").encode())  # tests read the compiler's diagnostics
        return forked.load_error(self._error_file, report)

    def kernel(self) -> Any:
        """Return the compiled kernel, or None if it does not compile."""
        with _lock:
            if self._kernel is None and self.report()["facts"].get("ended"):
                self._kernel = self._compile_in_its_cache()  # where the fork has left it
        return self._kernel

    def compile_in_view(self) -> None:
        """Compile here and from scratch, for a program that reads the warnings or the output. A fork goes first."""
        with _lock:
            if self.report()["facts"].get("ended"):
                self._kernel = self._compile_with_cache(tempfile.mkdtemp(dir=log.path_in_run()))

    def _error_of_the_front_end(self) -> Exception | None:
        """Compile here, which the fork has shown to do no harm. A copy of the error would lack its traceback."""
        if compat.case_environment() != self._environment:
            return None
        try:
            with _lock:
                self._compile_in_its_cache()
        except Exception as error:
            return error
        return None

    @property
    def _report_file(self) -> str:
        return os.path.join(self._folder, "report")

    @property
    def _error_file(self) -> str:
        return os.path.join(self._folder, "report.error")

    def _stored_report(self) -> CompileReport | None:
        with contextlib.suppress(OSError, ValueError), open(self._report_file, "rb") as file:
            report: CompileReport = json.load(file)
            return report
        return None

    def _compile_in_its_cache(self) -> Any:
        return self._compile_with_cache(self._folder)

    def _compile_with_cache(self, folder: str) -> Any:
        CACHE.path = folder
        try:
            return self._compile_it()
        finally:
            CACHE.path = ""

    def _announce(self, record: CompileRecord, label: str, gap: str | None) -> None:
        record["python"] = sys.executable
        record["triton"] = triton_folder()
        log.save(log.path_in_run("records", self.key), json.dumps(record).encode())
        log.write(
            {
                "type": "Compile",
                "key": self.key,
                "kernel": record["kernel"],
                "module": record.get("home"),
                "label": label,
                "gap": gap,
                "target": record.get("ir_case", {}).get("target"),
                "triton": record["triton"],
            }
        )

    def _publish(self, report: CompileReport, *, is_fresh: bool) -> CompileReport:
        self._report = report
        log.save(log.path_in_run("reports", self.key), json.dumps(report).encode())
        log.write({"type": "Made", "key": self.key, "is_fresh": is_fresh})
        return report


def _why_no_copy_will_do(record: CompileRecord) -> str | None:
    if record["gaps"]:
        return record["gaps"][0]
    return None if "case" in record else "it is compiled from IR"


def _is_lasting(report: CompileReport) -> bool:
    """Tell whether a later scan may use this report. What the machine did to a compile may not happen again."""
    if report["stopped"]:
        return report["stopped"] == "timeout"
    if report["signal"] and report["signal"] not in _SIGNALS_OF_BUGS:
        return False
    raised = {name for error in report["facts"].get("exception", ()) for name in error["types"]}
    return not raised & _ERRORS_OF_THE_MACHINE
