"""Runs of a program on a GPU, as data, and the stand-in for a GPU."""

import os
from pathlib import Path

from triton_repro.gpu.watch import Ending, WatchedRun
from triton_repro.inputs.capture.program import ProgramRun
from triton_repro.inputs.capture.records import Record

FAILED = Ending(None, "AssertionError", place=("/project/model.py", 30))


def watched(exit_code, *endings, output="", kept=()):
    run = ProgramRun(exit_code, output, unfinished=[], compiled=[Record("kernel")], skipped_launches=False)
    return WatchedRun(run, stuck=False, error="", failed=None, kept=kept, endings=endings)


def pretend_to_have_a_gpu(patch):
    patch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "gpu" / "pretend_gpu"))
    patch.setattr("triton_repro.model.targets.GPU_DEVICE_FILES", [os.devnull])
