"""A real compile inside the program, in a fork, so that a crash or a hang takes nothing else with it."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import pickle
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

from ..shared import compat
from ..shared.exceptions import describe_chain
from ..shared.journal import Journal, read_journal
from ..shared.measures import measure
from ..shared.usage import LimitWatch
from . import log

_POLL_SECONDS = 0.02
_OUTPUT_KEPT = 64 * 1024  # from each end
_MEASURES = ("shared", "registers", "spills")  # its time would include imports, and cannot be compared


def compile_in_a_fork(compile_it: Callable[[], Any], environment: dict[str, str], error_file: str) -> dict[str, Any]:
    """Gives a Report of runners/runner.py. An exception is left in `error_file`."""
    with tempfile.TemporaryDirectory(dir=log.SETTINGS["folder"]) as folder:
        output, notes = os.path.join(folder, "output"), os.path.join(folder, "journal")
        journal, printed = Journal(notes), os.open(output, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of forking beside threads, none of which the child needs
            pid = os.fork()
        if pid == 0:
            try:
                faulthandler.disable()
                os.dup2(printed, 1)
                os.dup2(printed, 2)
                if compat.case_environment() != environment:  # the program has changed them since its launch
                    compat.use_environment(environment)
                _compile(compile_it, journal, error_file)
            finally:
                os._exit(0)
        journal.close()
        os.close(printed)
        report = _wait(pid, output)
        with open(output, "rb") as file:
            start = file.read(_OUTPUT_KEPT)
            file.seek(max(file.tell(), os.path.getsize(output) - _OUTPUT_KEPT))
            return {**report, "output": (start + file.read()).decode(errors="replace"), "facts": read_journal(notes)}


def load_error(error_file: str, report: dict[str, Any]) -> BaseException:
    """A new one each time, with its causes."""
    try:
        with open(error_file, "rb") as file:
            chain: list[BaseException] = pickle.load(file)
    except Exception:  # not every exception can be pickled
        return RuntimeError(report["facts"]["exception"][0]["text"])
    for error, cause in zip(chain, chain[1:]):
        error.__cause__ = cause
    return chain[0]


def causes(error: BaseException | None, until: BaseException | None = None) -> list[BaseException]:
    chain: list[BaseException] = []
    while error is not None and error is not until and len(chain) < 50:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def _compile(compile_it: Callable[[], Any], journal: Journal, error_file: str) -> None:
    handled = sys.exc_info()[1]
    _note_stages(journal)
    try:
        kernel = compile_it()
    except Exception as error:
        journal.note(exception=describe_chain(error, until=handled))
        log.save(error_file, pickle.dumps(causes(error, handled)))
        return
    metadata = compat.metadata_of(kernel)
    measures = {name: measure(name, kernel.asm, metadata, 0.0) for name in _MEASURES}
    journal.note(ended="compiled", resources=compat.resources_in(metadata), measures=measures)


def _note_stages(journal: Journal) -> None:
    compiler = compat.compiler_module()
    make_backend = compiler.make_backend

    def noting(name: str, run: Callable[..., Any]) -> Callable[..., Any]:
        def stage(*arguments: Any) -> Any:
            journal.note(stage=name)
            return run(*arguments)

        return stage

    def make(*arguments: Any) -> Any:
        backend = make_backend(*arguments)
        add_stages = backend.add_stages

        def add(stages: dict[str, Any], *rest: Any) -> None:
            add_stages(stages, *rest)
            stages.update({name: noting(name, run) for name, run in stages.items()})

        backend.add_stages = add
        return backend

    compiler.make_backend = make
    journal.note(stage="frontend")


def _wait(pid: int, output: str) -> dict[str, Any]:
    watch, stopped, status = LimitWatch(pid, log.SETTINGS, [output]), None, 0
    with contextlib.suppress(ChildProcessError):  # the program may reap children by itself
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            if stopped := stopped or watch.passed_limit():
                os.kill(pid, signal.SIGKILL)
            time.sleep(_POLL_SECONDS)
        status = ended[1]
    code = os.waitstatus_to_exitcode(status)
    return {"stopped": stopped, "signal": -code if code < 0 else None, "exit_code": code if code >= 0 else None}
