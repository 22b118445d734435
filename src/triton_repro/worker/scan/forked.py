"""A real compile inside the program, in a fork, so that a crash or a hang takes nothing else with it."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..shared import compat, settings
from ..shared.exceptions import causes, describe_chain
from ..shared.forks import Fork, Waiter
from ..shared.journal import Journal, read_journal
from ..shared.measures import measure
from . import log

if TYPE_CHECKING:
    from ..protocol.probe import CompileReport

_OUTPUT_KEPT = 64 * 1024  # from each end
_MEASURES = ("shared", "registers", "spills")  # its time would include imports, and cannot be compared


def compile_in_a_fork(compile_it: Callable[[], Any], environment: dict[str, str], error_file: str) -> CompileReport:
    """Call `compile_it` under the switches in `environment`. An exception is also pickled into `error_file`."""
    with tempfile.TemporaryDirectory(dir=log.path_in_run()) as folder:
        journal_file = os.path.join(folder, "journal")
        journal = Journal(journal_file)

        def work() -> None:
            with contextlib.suppress(BaseException):  # a traceback of ours would be taken for the compiler's output
                faulthandler.disable()
                if compat.case_environment() != environment:  # the program has changed them since its launch
                    compat.use_environment(environment)
                _compile(compile_it, journal, error_file)

        fork = Fork(work, os.path.join(folder, "output"), own_group=False)
        journal.close()
        ended = fork.follow(settings.for_scan(), Waiter())
        return {
            "stopped": ended.stopped,
            "signal": ended.signal,
            "exit_code": ended.code,
            "output": fork.read_output(first=_OUTPUT_KEPT, last=_OUTPUT_KEPT),
            "facts": read_journal(journal_file),
        }


def save_error(error_file: str, error: BaseException, handled: BaseException | None) -> None:
    """Pickle an exception and its causes, with how each was raised from the next. `pickle` alone drops that."""
    links = [(each, each.__cause__ is not None, each.__suppress_context__) for each in causes(error, until=handled)]
    log.save(error_file, pickle.dumps(links))


def load_error(error_file: str, report: CompileReport) -> BaseException:
    """Return a new copy of the exception that a fork's compile raised, with its causes."""
    try:
        with open(error_file, "rb") as file:
            links: list[tuple[BaseException, bool, bool]] = pickle.load(file)
    except Exception:  # not every exception can be pickled
        return RuntimeError(report["facts"]["exception"][0]["text"])
    chain = [error for error, *_ in links]
    for (error, has_a_cause, hides_its_context), following in zip(links, [*chain[1:], None]):
        error.__context__ = following
        error.__cause__ = following if has_a_cause else None
        error.__suppress_context__ = hides_its_context
    return chain[0]


def _compile(compile_it: Callable[[], Any], journal: Journal, error_file: str) -> None:
    handled = sys.exc_info()[1]  # a compile inside an `except` block does not fail because of it
    _note_stages(journal)
    try:
        kernel = compile_it()
    except Exception as error:
        journal.note(exception=describe_chain(error, until=handled))
        save_error(error_file, error, handled)
        return
    metadata = compat.metadata_of(kernel)
    measures = {name: measure(name, kernel.asm, metadata, 0.0) for name in _MEASURES}
    journal.note(ended="compiled", resources=compat.resources_in(metadata, kernel.asm), measures=measures)


def _note_stages(journal: Journal) -> None:
    def run_stage(name: str, run: Callable[..., Any], *arguments: Any) -> Any:
        journal.note(stage=name)
        return run(*arguments)

    def watch(stages: dict[str, Any], _language: str) -> None:
        stages.update({name: functools.partial(run_stage, name, run) for name, run in stages.items()})

    compat.watch_stages(watch)
    journal.note(stage="frontend")
