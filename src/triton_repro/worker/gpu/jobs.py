"""What a fork does with a script from gpu/script.py: compile it, audit it, or launch it."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib.util
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import torch
import triton

from ..shared import compat
from ..shared.expression_types import TypeRecorder
from . import parts, reference

Job = dict[str, Any]

_FILLS = ("zeros", "full", "ramp", "noise", "integers", "recorded", "embedded")
_scripts = itertools.count()


def serve(pipe: Any, scratch: str, on_gpu: bool) -> None:
    torch.set_num_threads(1)
    os.chdir(scratch)
    work = _Launches(lambda phase: pipe.send({"phase": phase})) if on_gpu else _on_the_cpu
    bindings = [(module, name, getattr(module, name)) for _, module, name in compat.pass_bindings()] if on_gpu else []
    while True:
        job = pipe.recv()
        compat.use_environment(job["environment"])
        os.environ["TRITON_CACHE_DIR"] = job["cache"]
        path = os.path.join(scratch, f"repro{next(_scripts)}.py")  # Python remembers a file's lines by its name
        with open(path, "w", encoding="utf-8") as file:
            file.write(job["script"])
        try:
            report = work(job, path)
        except Exception as error:
            report = {"error": f"{type(error).__name__}: {getattr(error, 'error_message', None) or error}"}
        os.remove(path)
        for module, name, add in bindings:  # the script may have left out a pass, or chosen a ptxas
            setattr(module, name, add)
        if on_gpu and "use_ptxas(" in job["script"]:
            compat.use_environment({name: "" for name in os.environ if name.startswith("TRITON_PTXAS")})
        pipe.send({**report, "done": True, "reusable": on_gpu and _context_is_sound()})


def warm_up() -> None:
    """Imports what every job needs, before the first fork."""
    for name in ("triton.compiler.code_generator", "triton.runtime.interpreter", "triton.language.extra.libdevice"):
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    importlib.import_module(".audit", __package__)
    sys.dont_write_bytecode = True  # two scripts can have one name, size and second
    compat.skip_hashing_the_library()
    gc.freeze()


def _load(path: str) -> Any:
    spec = importlib.util.spec_from_file_location("repro", path)
    assert spec is not None and spec.loader is not None
    script = sys.modules["repro"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    return script


def _on_the_cpu(job: Job, path: str) -> dict[str, Any]:
    torch.cuda.synchronize = lambda: None
    if job["do"] == "compile":
        return _compile(job, path)
    return _audit(job, path) if job["do"] == "audit" else _interpret(job, path)


def _audit(job: Job, path: str) -> dict[str, Any]:
    """With `results`, the launch runs a second time, shaken, and what can be expected of the GPU goes to that file."""
    from .audit import Audit

    audit = Audit(path, job["source"], job["offset"], job["seconds"], job["first"])
    script = _load(path)
    script.DEVICE = "cpu"
    for name in (*_FILLS, "addresses"):
        setattr(script, name, audit.allocating(getattr(parts, name)))
    if not (results := job["results"]):
        return {"audit": audit.run(script)}
    if (second := os.fork()) == 0:
        try:
            audit.shake()
            audit.run(script)
            reference.save(audit.results(), results)
        finally:
            os._exit(0)
    report = audit.run(script)
    os.waitpid(second, 0)
    if os.path.exists(results):
        expected, report["steady"] = reference.agreed(audit.results(), reference.load(results), report["decides"])
        reference.save(expected, results)
    return {"audit": report}


def _interpret(job: Job, path: str) -> dict[str, Any]:
    """A control that is the interpreter would spoil the process that holds the GPU."""
    script = _load(path)
    script.DEVICE = "cpu"
    want = list(script.control().values())
    reference.save([*map(reference.Expected, want)], job["results"])
    return {
        "wrong": ["interpreter"] * bool(job["against"] and reference.contradicts(want, reference.load(job["against"])))
    }


def _compile(job: Job, path: str) -> dict[str, Any]:
    """Fills the cache for the process that launches, and learns the type of every expression."""
    target = compat.gpu_target(job["target"])

    compiled: list[Any] = []
    building = threading.Thread(target=lambda: _build_launcher(compiled[0], target))

    class NoGPU:
        get_current_device = get_current_stream = staticmethod(lambda *_: 0)
        get_current_target = staticmethod(lambda: target)

    def compile_only(self: Any, *args: Any, **kwargs: Any) -> None:
        compiled.append(run(self, *args, **{**kwargs, "warmup": True}))
        if len(compiled) == 1:  # the control's is the same, and compiles meanwhile
            building.start()

    function = compat.jit_module().JITFunction
    run, function.run = function.run, compile_only
    triton.runtime.driver.set_active(NoGPU())
    recorder = TypeRecorder()
    recorder.install()
    recorder.watch(path)
    script = _load(path)
    script.DEVICE = "cpu"
    for name in (*_FILLS, "addresses"):
        setattr(script, name, lambda dtype, count, *_, **__: torch.empty(count, dtype=dtype))
    os.environ["TRITON_ALWAYS_COMPILE"] = "1"  # a hit would skip the front end
    script.launch()
    types = recorder.types()
    if hasattr(script, "control") and not hasattr(script, "interpret"):
        del os.environ["TRITON_ALWAYS_COMPILE"]
        script.control()
    if compiled:
        building.join()
    return {"types": types, "ptx": compiled[0].asm.get("ptx") if job.get("ptx") else None}


def _build_launcher(kernel: Any, target: Any) -> None:
    """Many releases compile a C stub for each signature. Where this fails, the launch builds it."""
    with contextlib.suppress(Exception):
        vendor = {"cuda": "nvidia", "hip": "amd"}[target.backend]
        members = triton.backends.backends[vendor].driver.__init__.__globals__
        next(value for name, value in members.items() if name.endswith("Launcher"))(kernel.src, kernel.metadata)


class _Launches:
    def __init__(self, announce: Callable[[str | None], None]) -> None:
        self._announce, self._phase = announce, "launch"
        self._fills: dict[str, Any] = {name: functools.lru_cache(maxsize=16)(getattr(parts, name)) for name in _FILLS}
        self._fills["zeros"] = lambda dtype, count: torch.zeros(count, dtype=dtype, device="cuda")
        function = compat.jit_module().JITFunction
        run = function.run

        def announced(*args: Any, **kwargs: Any) -> None:
            run(*args, **kwargs)
            announce(self._phase)  # from here on, the time is the kernel's own
            self._started = time.monotonic()

        function.run = announced
        self._started = 0.0
        _context_is_sound()

    def __call__(self, job: Job, path: str) -> dict[str, Any]:
        wanted, present = compat.gpu_target(job["target"]), triton.runtime.driver.active.get_current_target()
        if (wanted.backend, wanted.arch) != (present.backend, present.arch):
            return {"error": f"it needs a {job['target']['name']} GPU, not {present.backend}:{present.arch}"}
        script = _load(path)
        vars(script).update(self._fills)
        runs = [self._timed("launch", script.launch) for _ in range(job["runs"])]
        report = {"seconds": max(seconds for _, seconds in runs), "wrong": [], "rate": 0.0, "unsteady": False}
        if job["against"]:
            expected = reference.load(job["against"])
            wrong = sum(reference.contradicts(list(got.values()), expected) for got, _ in runs)
            report.update(wrong=["interpreter"] * bool(wrong), rate=wrong / len(runs))
        elif hasattr(script, "control"):
            want, _ = self._timed("control", script.control)
            if found := [(got, wrong) for got, _ in runs if (wrong := parts.differences(got, want))]:
                counts = reference.wrong_counts(list(found[0][0].values()), list(want.values()))
                report["share"] = max(count / max(1, len(each)) for count, each in zip(counts, want.values()))
                unsteady = bool(parts.differences(self._timed("control", script.control)[0], want))
                report.update(wrong=found[0][1], rate=len(found) / len(runs), unsteady=unsteady)
        return report

    def _timed(self, phase: str, launch: Callable[[], Any]) -> tuple[Any, float]:
        self._phase = phase
        results = launch()
        self._announce(None)
        return results, time.monotonic() - self._started


def _context_is_sound() -> bool:
    try:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # whether a stray access faults depends on what else is mapped
    except Exception:
        return False
    return True
