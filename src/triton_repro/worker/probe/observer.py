"""Hooks inside Triton's own `compile` that journal where it is, and stop it when the answer is known.

Going through the real function keeps forks and future releases working. Its cost is in the cache,
which is switched off here.

A job is a Request of runners/runner.py, and the journal gets the Facts of model/outcome.py.
"""

from __future__ import annotations

import collections
import hashlib
import itertools
import os
from collections.abc import Callable
from typing import Any

from ..shared import compat
from ..shared.expression_types import TypeRecorder
from ..shared.journal import Journal
from ..shared.measures import measure
from .dumper import Dumper
from .passes import Pass, PassRecorder, PassRunner

_MATRIX = ("wgmma", "tcgen05.mma", "mma.sync", "v_mfma", "v_wmma")


class Ended(BaseException):
    """Unwinds the compile. Not an Exception, so that Triton does not wrap it."""


class _NoCache:
    def __getattr__(self, _: str) -> Callable[..., None]:
        return lambda *_, **__: None


class Observer:
    job: dict[str, Any]
    journal: Journal

    def __init__(self) -> None:
        self.types = TypeRecorder()
        self._folder = ""
        self._stage = ""
        self.has_run_passes = False
        self._dumper: Dumper | None = None
        self._runs: collections.Counter[str] = collections.Counter()

    def install(self) -> None:
        compiler = compat.compiler_module()
        make_backend = compiler.make_backend
        compiler.make_backend = lambda *arguments: self._watched(make_backend(*arguments))
        compiler.get_cache_manager = lambda *_: _NoCache()
        compat.skip_hashing_the_library()
        PassRecorder(self._run_passes).install()
        self.types.install()

    def begin(self, job: dict[str, Any], journal: Journal, folder: str) -> None:
        self.job, self.journal, self._folder, self._stage = job, journal, folder, ""
        self.has_run_passes = False
        self._outputs: dict[str, Any] = {}
        self._started = sum(os.times()[:4])
        self._dumper = Dumper(journal, folder, job["dump"]) if job.get("dump") else None
        if self._dumper:
            self._flags: dict[str, list[str]] = {}
            compat.watch_tool_flags(self._note_flags)
        at_front_end = job.get("detail") or (job.get("stop_after") or {}).get("stage") == "frontend"
        self.types.journal, self.types.wanted = journal if at_front_end else None, bool(job.get("types"))
        if job.get("stage"):  # its script calls no back end, and all its passes count as this stage
            journal.note(stages=[job["stage"]])
            self.enter("frontend")

    def enter(self, stage: str) -> None:
        if self._stage == "frontend":
            self.note_types()
        self._stage = stage
        self._runs.clear()
        self.journal.note(stage=stage, step=None)
        self._begin_lap()

    def _begin_lap(self, binding: str | None = None, occurrence: int = 0) -> None:
        began = sum(os.times()[:4]) - self._started
        self.journal.append(
            "laps", {"stage": self._stage, "binding": binding, "occurrence": occurrence, "began": began}
        )

    def note_types(self) -> None:
        if self.types.wanted and self._stage == "frontend":
            self.journal.note(types=self.types.types())

    def _note_flags(self, flags: list[str]) -> None:
        self._flags[self._stage] = flags
        self.journal.note(tool_flags=self._flags)

    def _end(self, how: str) -> None:
        self.journal.note(ended=how)
        raise Ended

    def _watched(self, backend: Any) -> Any:
        add_stages = backend.add_stages

        def add_watched_stages(stages: dict[str, Any], *rest: Any) -> None:
            add_stages(stages, *rest)
            names = list(stages)
            for name in names:
                stages[name] = self._watched_stage(name, stages[name], names)
            self.journal.note(stages=names, language=compat.language_name(rest))
            self.enter("frontend")

        backend.add_stages = add_watched_stages
        backend.hash = lambda: ""  # it starts ptxas to ask for its version
        return backend

    def _watched_stage(self, name: str, run: Callable[..., Any], names: list[str]) -> Callable[..., Any]:
        def watched(module: Any, metadata: dict[str, Any]) -> Any:
            last_stage = (self.job.get("stop_after") or {}).get("stage")
            self._start_stage(name, module)
            result = run(module, metadata)
            self._note_measures(name, result, metadata, is_last=name in (names[-1], last_stage))
            if name == names[-1]:
                self._end("compiled")
            if name == names[0] and self.job.get("known_ir") is not None and last_stage != name:
                self._skip_known(result)
            return result

        return watched

    def _note_measures(self, stage: str, result: Any, metadata: dict[str, Any], is_last: bool) -> None:
        wanted = self.job.get("measure") or ()
        if stage in wanted or isinstance(result, (str, bytes)):  # the next stage changes a module in place
            self._outputs[stage] = result if isinstance(result, bytes) else str(result)
        if is_last:
            seconds = sum(os.times()[:4]) - self._started
            measures = {name: measure(name, self._outputs, metadata, seconds) for name in wanted}
            resources = compat.resources_in(metadata)
            if isinstance(code := self._outputs.get("ptx") or self._outputs.get("amdgcn"), str):
                used = [word for word in _MATRIX if f"\t{word}" in code or f" {word}" in code]
                resources = {**(resources or {}), "matrix_instructions": used}
            self.journal.note(resources=resources, measures=measures)

    def _start_stage(self, name: str, module: Any) -> None:
        if (self.job.get("stop_after") or {}).get("stage") == self._stage:
            self.note_types()
            self._end("stopped")
        if form := self.job.get("show"):
            self.journal.note(ir=compat.printed(module, form))
            self._end("stopped")
        self.enter(name)
        if self._dumper and isinstance(module, str):
            self._dumper.note(name, None, module)

    def _skip_known(self, module: Any) -> None:
        """Many edits of the source leave the IR as it was, and the later stages are the slow ones."""
        digest = hashlib.sha1(compat.text_without_locations(module).encode()).hexdigest()[:16]
        self.journal.note(ir_digest=digest)
        if digest in self.job["known_ir"]:
            self._end("known")

    def _run_passes(self, passes: list[Pass], runner: PassRunner) -> None:
        if self.job.get("stage"):
            self._start_stage(self.job["stage"], runner.module)
        self.has_run_passes = True
        stop = self.job.get("stop_after")
        wanted = stop["binding"] if stop and stop["stage"] == self._stage else None
        for alone, group in itertools.groupby(passes, lambda step: not stop or step.binding == wanted):
            if not alone:  # nobody asks which of these fails, and one run is cheaper than many
                runner.run(runner.manager_of(list(group)))
                continue
            for each in group:
                occurrence = self._run_alone(each, runner)
                if stop and occurrence == stop["occurrence"]:
                    self._end("stopped")
        if self._dumper and passes:
            self._dumper.note(self._stage, None, runner.module)

    def _run_alone(self, each: Pass, runner: PassRunner) -> int:
        occurrence = self._runs[each.binding]
        self._runs[each.binding] += 1
        manager = runner.manager_of([each])
        step: dict[str, Any] = {"stage": self._stage, "binding": each.binding, "occurrence": occurrence}
        if self.job.get("detail"):
            step["reproducer"] = os.path.join(self._folder, f"{self._stage}-{each.binding}-{occurrence}")
            step["pipeline"] = compat.pipeline_text(manager, step["reproducer"])
            self.journal.append("steps", step)
        if self._dumper:
            self._dumper.note(self._stage, each.binding, runner.module)
        self.journal.note(step=step)
        self._begin_lap(each.binding, occurrence)
        runner.run(manager)
        self.journal.note(step=None)
        self._begin_lap()
        return occurrence
