"""Hooks inside Triton's own `compile` that journal where it is, and stop it when the answer is known.

Going through the real function keeps forks and future releases working. Its cost is in the cache,
which is switched off here.
"""

from __future__ import annotations

import collections
import functools
import hashlib
import itertools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from ..shared import compat
from ..shared.expression_types import TypeRecorder
from ..shared.journal import Journal
from ..shared.measures import measure, tool_refusal
from ..shared.usage import own_cpu_seconds
from .dumper import Dumper
from .passes import Pass, PassRecorder, PassRunner

if TYPE_CHECKING:
    from ..protocol.probe import Ending, PassStep, ProbeJob

_MATRIX_INSTRUCTIONS = ("wgmma", "tcgen05.mma", "mma.sync", "v_mfma", "v_wmma")


class Ended(BaseException):
    """Unwinds the compile. Not an Exception, so that Triton does not wrap it."""


class _NoCache:
    def __getattr__(self, _: str) -> Callable[..., None]:
        return lambda *_, **__: None


class Observer:
    """Is installed once in a server. `begin` then starts each job."""

    def __init__(self) -> None:
        self.types = TypeRecorder()
        self.has_run_passes = False

    def install(self) -> None:
        _switch_off_the_cache()
        compat.watch_stages(self._watch_stages)
        PassRecorder(self._run_passes).install()
        self.types.install()

    def begin(self, job: ProbeJob, journal: Journal, folder: str) -> None:
        self.has_run_passes = False
        self._job = job
        self._journal = journal
        self._folder = folder
        self._started = own_cpu_seconds()
        self._stage = ""
        self._stage_names: list[str] = []
        self._stop_stage = job["stop_after"]["stage"] if job["stop_after"] else None
        self._runs: collections.Counter[str] = collections.Counter()  # of each binding in this stage
        self._metadata: dict[str, Any] = {}  # that the stages fill in
        self._outputs: dict[str, str | bytes] = {}  # by stage
        self._tool_flags: dict[str, list[str]] = {}  # by stage
        self._dumper = Dumper(journal, folder, job["dump"]) if job["dump"] else None
        if self._dumper:
            compat.watch_tool_flags(self._note_tool_flags)
        self.types.journal = journal if job["detail"] or self._stop_stage == "frontend" else None
        self.types.wanted = job["types"]
        if job["stage"]:  # its script calls no back end, and all its passes count as this stage
            journal.note(stages=[job["stage"]])
            self._enter("frontend")

    def note_types(self) -> None:
        """Journal the types of all expressions, if the job wants them and the front end is the current stage."""
        if self.types.wanted and self._stage == "frontend":
            self._journal.note(types=self.types.types())

    def _enter(self, stage: str) -> None:
        self.note_types()
        self._stage = stage
        self._runs.clear()
        self._journal.note(stage=stage, step=None)
        self._note_timing()

    def _end(self, how: Ending) -> NoReturn:
        self._journal.note(ended=how)
        raise Ended

    def _note_timing(self, binding: str | None = None, occurrence: int = 0) -> None:
        began = own_cpu_seconds() - self._started
        self._journal.add_timing({"stage": self._stage, "binding": binding, "occurrence": occurrence, "began": began})

    def _note_tool_flags(self, flags: list[str]) -> None:
        self._tool_flags[self._stage] = flags
        self._journal.note(tool_flags=self._tool_flags)

    def _watch_stages(self, stages: dict[str, Any], language: str) -> None:
        self._stage_names = list(stages)
        for name in self._stage_names:
            stages[name] = functools.partial(self._run_stage, name, stages[name])
        self._journal.note(stages=self._stage_names, language=language)
        self._enter("frontend")

    def _run_stage(self, name: str, run: Callable[..., Any], module: Any, metadata: dict[str, Any]) -> Any:
        self._start_stage(name, module)
        self._metadata = metadata
        result = run(module, metadata)
        self._keep_output(name, result)
        is_last = name == self._stage_names[-1]
        if is_last or name == self._stop_stage:
            self._note_measures(metadata)
        if is_last:
            self._end("compiled")
        if name == self._stage_names[0] and name != self._stop_stage:
            self._end_if_known(result)
        return result

    def _start_stage(self, name: str, module: Any) -> None:
        if self._stage == self._stop_stage:
            self.note_types()
            self._end("stopped")
        if form := self._job["show"]:
            self._journal.note(ir=compat.printed(module, form))
            self._end("stopped")
        self._enter(name)
        if self._dumper and isinstance(module, str):
            self._dumper.note(name, None, module)

    def _keep_output(self, stage: str, result: Any) -> None:
        if isinstance(result, (str, bytes)):
            self._outputs[stage] = result
        elif stage in self._job["measure"]:  # now, since the next stage changes a module in place
            self._outputs[stage] = str(result)

    def _note_measures(self, metadata: dict[str, Any]) -> None:
        seconds = own_cpu_seconds() - self._started
        measures = {name: measure(name, self._outputs, metadata, seconds) for name in self._job["measure"]}
        resources = compat.resources_in(metadata, self._outputs)
        assembly = self._outputs.get("ptx") or self._outputs.get("amdgcn")
        if isinstance(assembly, str):
            resources = resources or {}
            resources["matrix_instructions"] = [
                word for word in _MATRIX_INSTRUCTIONS if f"\t{word}" in assembly or f" {word}" in assembly
            ]
        refusals = {name: tool_refusal(name, self._outputs) for name, value in measures.items() if value is None}
        self._journal.note(resources=resources, measures=measures, tool_refusals=refusals)

    def _end_if_known(self, module: Any) -> None:
        """End the compile if this IR was seen before. Many edits leave it as it was, and later stages are slow."""
        known = self._job["known_ir"]
        if known is None:
            return
        digest = hashlib.sha1(compat.text_without_locations(module).encode()).hexdigest()[:16]
        self._journal.note(ir_digest=digest)
        if digest in known:
            self._end("known")

    def _run_passes(self, passes: list[Pass], runner: PassRunner) -> None:
        if self._job["stage"]:
            self._start_stage(self._job["stage"], runner.module)
        self.has_run_passes = True
        stop = self._job["stop_after"]
        if stop and stop["once_allocated"] and stop["stage"] == self._stage:
            passes = self._end_once_allocated(passes, runner)
        for alone, group in itertools.groupby(passes, self._must_run_alone):
            if alone:
                for each in group:
                    self._run_alone(each, runner)
            else:
                runner.run(runner.manager_of(list(group)))
        if self._dumper and passes:
            self._dumper.note(self._stage, None, runner.module)

    def _end_once_allocated(self, passes: list[Pass], runner: PassRunner) -> list[Pass]:
        """Run up to the last pass that allocates, and end the compile: lowering a large kernel takes far longer.

        Return the passes that are left, for a back end whose resources cannot be read at that point.
        """
        count = max((number for number, each in enumerate(passes, 1) if compat.allocates(each.binding)), default=0)
        if count:
            runner.run(runner.manager_of(passes[:count]))
            if resources := compat.resources_in_module(runner.module, self._metadata):
                self._journal.note(resources=resources)
                self._end("stopped")
        return passes[count:]

    def _must_run_alone(self, each: Pass) -> bool:
        """Tell whether the job asks about this very pass. One run of many passes is cheaper than many runs."""
        stop = self._job["stop_after"]
        return stop is None or (stop["stage"] == self._stage and stop["binding"] == each.binding)

    def _run_alone(self, each: Pass, runner: PassRunner) -> None:
        occurrence = self._runs[each.binding]
        self._runs[each.binding] += 1
        manager = runner.manager_of([each])
        step: PassStep = {"stage": self._stage, "binding": each.binding, "occurrence": occurrence}
        if self._job["detail"]:
            step["reproducer"] = os.path.join(self._folder, f"{self._stage}-{each.binding}-{occurrence}")
            step["pipeline"] = compat.pipeline_text(manager, step["reproducer"])
            self._journal.add_step(step)
        if self._dumper:
            self._dumper.note(self._stage, each.binding, runner.module)
        self._journal.note(step=step)
        self._note_timing(each.binding, occurrence)
        runner.run(manager)
        self._journal.note(step=None)
        self._note_timing()
        stop = self._job["stop_after"]
        if stop and stop["occurrence"] == occurrence:
            self._end("stopped")


def _switch_off_the_cache() -> None:
    """Make `compile` neither use the cache nor spend time on its key."""
    compiler = compat.compiler_module()
    real_make_backend = compiler.make_backend

    def make_backend(*arguments: Any) -> Any:
        backend = real_make_backend(*arguments)
        backend.hash = lambda: ""  # it starts ptxas to ask for its version
        return backend

    compiler.make_backend = make_backend
    compiler.get_cache_manager = lambda *_: _NoCache()
    compat.skip_hashing_the_library()
