"""What a fork does with a script from gpu/script.py: compile it, audit it, interpret it or launch it."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib.util
import itertools
import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
import triton

from ..shared import compat
from ..shared.expression_types import TypeRecorder
from . import parts, reference

if TYPE_CHECKING:
    from ..protocol.gpu import AuditJob, CompileJob, GpuJob, GpuReport, InterpretJob, LaunchJob, Phase

Results = dict[str, torch.Tensor]  # what a script's `launch` and `control` return: each buffer, by name

_FILLS = ("zeros", "full", "ramp", "noise", "integers", "recorded", "embedded")
_script_numbers = itertools.count()


def warm_up() -> None:
    """Import what every job needs, before the first fork."""
    for name in ("triton.compiler.code_generator", "triton.runtime.interpreter", "triton.language.extra.libdevice"):
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    importlib.import_module(".audit", __package__)
    sys.dont_write_bytecode = True  # two scripts can have one name, size and second
    compat.skip_hashing_the_library()
    gc.freeze()


def serve(pipe: Any, scratch: str, *, on_gpu: bool) -> None:
    """Take jobs from the server, until that ends this fork. One on the GPU takes only launches."""
    torch.set_num_threads(1)
    os.chdir(scratch)
    send: Callable[[GpuReport], None] = pipe.send
    launcher = _Launcher(lambda phase: send({"phase": phase})) if on_gpu else None
    while True:
        job: GpuJob = pipe.recv()
        report = _run(job, scratch, launcher)
        if launcher:
            launcher.clean_up_after(job["script"])
        report["done"] = True
        report["reusable"] = on_gpu and _context_is_sound()
        send(report)


def _run(job: GpuJob, scratch: str, launcher: _Launcher | None) -> GpuReport:
    compat.use_environment(job["environment"])
    os.environ["TRITON_CACHE_DIR"] = job["cache"]
    path = os.path.join(scratch, f"repro{next(_script_numbers)}.py")  # Python remembers a file's lines by its name
    with open(path, "w", encoding="utf-8") as file:
        file.write(job["script"])
    try:
        if job["do"] == "launch":
            assert launcher is not None
            return launcher.run(job, path)
        torch.cuda.synchronize = lambda: None
        if job["do"] == "compile":
            return _compile(job, path)
        if job["do"] == "audit":
            return _audit(job, path)
        return _interpret(job, path)
    except Exception as error:
        return {"error": f"{type(error).__name__}: {getattr(error, 'error_message', None) or error}"}
    finally:
        os.remove(path)


def _load(path: str) -> Any:
    spec = importlib.util.spec_from_file_location("repro", path)
    assert spec is not None and spec.loader is not None
    script = sys.modules["repro"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    return script


def _load_for_the_cpu(path: str) -> Any:
    script = _load(path)
    script.DEVICE = "cpu"
    return script


def _audit(job: AuditJob, path: str) -> GpuReport:
    """Audit a launch. For `results`, a fork runs it a second time, shaken as reference.py describes."""
    from .audit import Audit

    audit = Audit(job, path)
    script = _load_for_the_cpu(path)
    for name in (*_FILLS, "addresses"):
        setattr(script, name, audit.allocating(getattr(parts, name)))
    results = job["results"]
    if not results:
        return {"audit": audit.run(script)}
    second_run = os.fork()
    if second_run == 0:
        try:
            audit.shake()
            audit.run(script)
            reference.save(audit.results(), results)
        finally:
            os._exit(0)
    report = audit.run(script)
    os.waitpid(second_run, 0)
    if os.path.exists(results):
        agreement = reference.agreed(
            audit.results(), reference.load(results), job["tolerance"], a_float_decides=report["decides"]
        )
        report["steady"] = agreement.is_steady
        reference.save(agreement.expected, results)
    return {"audit": report}


def _interpret(job: InterpretJob, path: str) -> GpuReport:
    """Run a control that is the interpreter. It would spoil the process that holds the GPU."""
    script = _load_for_the_cpu(path)
    results = list(script.control().values())
    reference.save([reference.Expected(values) for values in results], job["results"])
    if job["against"] and reference.contradicts(results, reference.load(job["against"]), job["tolerance"]):
        return {"wrong": ["interpreter"]}
    return {"wrong": []}


def _compile(job: CompileJob, path: str) -> GpuReport:
    """Fill the cache for the process that launches, and learn the type of every expression."""
    target = compat.gpu_target(job["target"])
    compiled: list[Any] = []
    building = threading.Thread(target=lambda: compat.build_launcher(compiled[0], target))
    function = compat.jit_module().JITFunction
    real_run = function.run

    class NoGPU:
        get_current_device = get_current_stream = staticmethod(lambda *_: 0)
        get_current_target = staticmethod(lambda: target)

    def compile_only(self: Any, *args: Any, **kwargs: Any) -> None:
        compiled.append(real_run(self, *args, **{**kwargs, "warmup": True}))
        if len(compiled) == 1:  # the control has the same launcher, and compiles meanwhile
            building.start()

    function.run = compile_only
    triton.runtime.driver.set_active(NoGPU())
    recorder = TypeRecorder()
    recorder.install()
    recorder.watch(path)
    script = _load_for_the_cpu(path)
    for name in (*_FILLS, "addresses"):
        setattr(script, name, lambda dtype, count, *_, **__: torch.empty(count, dtype=dtype))
    os.environ["TRITON_ALWAYS_COMPILE"] = "1"  # a hit in the cache would skip the front end
    script.launch()
    types = recorder.types()
    if hasattr(script, "control") and not hasattr(script, "interpret"):
        del os.environ["TRITON_ALWAYS_COMPILE"]
        script.control()
    if compiled:
        building.join()
    return {"types": types, "ptx": compiled[0].asm.get("ptx") if job["ptx"] else None}


class _Launcher:
    """Runs scripts on the GPU. It announces when a kernel starts and ends, so that the server can time it."""

    def __init__(self, announce: Callable[[Phase | None], None]) -> None:
        self._announce = announce
        self._phase: Phase = "launch"
        self._is_timing = False
        self._seconds = 0.0
        self._fills: dict[str, Callable[..., Any]] = {
            name: functools.lru_cache(maxsize=16)(getattr(parts, name)) for name in _FILLS
        }
        self._fills["zeros"] = lambda dtype, count: torch.zeros(count, dtype=dtype, device="cuda")
        function = compat.jit_module().JITFunction
        real_run = function.run

        def run_and_announce(*args: Any, **kwargs: Any) -> None:
            real_run(*args, **kwargs)
            announce(self._phase)  # from here on, the time is the kernel's own
            if self._is_timing:
                self._seconds = _seconds_of(functools.partial(real_run, *args, **kwargs))

        function.run = run_and_announce
        _context_is_sound()  # makes the context now, before the first job
        self._passes = [(binding, getattr(binding.module, binding.name)) for binding in compat.pass_bindings()]

    def run(self, job: LaunchJob, path: str) -> GpuReport:
        wanted = compat.gpu_target(job["target"])
        present = triton.runtime.driver.active.get_current_target()
        if (wanted.backend, wanted.arch) != (present.backend, present.arch):
            return {"error": f"it needs a {job['target']['name']} GPU, not {present.backend}:{present.arch}"}
        script = _load(path)
        vars(script).update(self._fills)
        self._is_timing = job["timed"]
        runs = [self._in_phase("launch", script.launch) for _ in range(job["runs"])]
        if job["timed"]:
            return {**_all_right(), "launch_seconds": self._seconds}
        if job["against"]:
            return _compare_with_file(runs, job["against"], job["tolerance"])
        if hasattr(script, "control"):
            return self._compare_with_control(runs, script.control, job["tolerance"])
        return _all_right()

    def clean_up_after(self, script: str) -> None:
        """Put back a pass that the script has left out, and forget a ptxas that it has chosen."""
        for binding, add_pass in self._passes:
            setattr(binding.module, binding.name, add_pass)
        if "use_ptxas(" in script:
            compat.use_environment({name: "" for name in os.environ if name.startswith("TRITON_PTXAS")})

    def _compare_with_control(
        self, runs: list[Results], control: Callable[[], Results], tolerance: float | None
    ) -> GpuReport:
        want = self._in_phase("control", control)
        wrong_runs = [got for got in runs if parts.differences(got, want, tolerance)]
        if not wrong_runs:
            return _all_right()
        counts = reference.wrong_counts(list(wrong_runs[0].values()), list(want.values()), tolerance)
        return {
            "wrong": parts.differences(wrong_runs[0], want, tolerance),
            "buffers": sorted({name for got in wrong_runs for name, *_ in parts.wrong_elements(got, want, tolerance)}),
            "rate": len(wrong_runs) / len(runs),
            "share": max(count / max(1, len(buffer)) for count, buffer in zip(counts, want.values())),
            "unsteady": bool(parts.differences(self._in_phase("control", control), want, tolerance)),
        }

    def _in_phase(self, phase: Phase, launch: Callable[[], Results]) -> Results:
        self._phase = phase
        results = launch()
        self._announce(None)
        return results


def _compare_with_file(runs: list[Results], path: str, tolerance: float | None) -> GpuReport:
    expected = reference.load(path)
    wrong_runs = sum(reference.contradicts(list(got.values()), expected, tolerance) for got in runs)
    if not wrong_runs:
        return _all_right()
    return {"wrong": ["interpreter"], "rate": wrong_runs / len(runs), "unsteady": False}


def _seconds_of(launch: Callable[[], object]) -> float:
    """Time a launch as an autotuner does. A low quantile suffers least from others who use the GPU."""
    get_benchmarker = getattr(triton.runtime.driver.active, "get_benchmarker", lambda: triton.testing.do_bench)
    return float(get_benchmarker()(launch, quantiles=(0.2, 0.5))[0]) / 1000


def _all_right() -> GpuReport:
    return {"wrong": [], "rate": 0.0, "unsteady": False}


def _context_is_sound() -> bool:
    try:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # whether a stray access faults depends on what else is mapped
    except Exception:
        return False
    return True
