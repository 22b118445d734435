"""Runs a program under the capture hook alone, and reads the records that it leaves."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from support import release
from triton_repro import worker

H100 = {"backend": "cuda", "arch": "90", "warp_size": 32, "name": "cuda:90"}
MI300 = {"backend": "hip", "arch": "'gfx942'", "warp_size": 64, "name": "hip:gfx942"}
DEVICE = {
    "name": "GPU",
    "capability": [9, 0],
    "processors": 132,
    "shared_memory": 1 << 16,
    "memory_gib": 80,
    "max_threads": 1024,
    "is_known": False,
}
HEADER = """
import os, sys, triton, triton.language as tl
class Pointer:
    def __init__(self, dtype="float32", address=0, size=0):
        self.dtype, self.data_ptr, self.ptr_range = dtype, lambda: address, lambda: size
"""


def run_hooked(folder, text, triton="3.6.0", target=H100, env=None, command=("script.py",)):
    records = folder / "records"
    for state in ("open", "failed", "done", "ir"):
        (records / state).mkdir(parents=True)
    (folder / "script.py").write_text(text)
    settings = {"folder": str(records), "cache": str(folder / "cache"), "target": target, "device": DEVICE}
    path = [Path(worker.__file__).with_name("site"), *release(triton).folders, folder / "site-packages"]
    variables = {"REPRO_CAPTURE": json.dumps(settings), "PYTHONPATH": os.pathsep.join(map(str, path)), **(env or {})}
    result = subprocess.run(
        [sys.executable, "-B", *command], cwd=folder, env={**os.environ, **variables}, capture_output=True, text=True
    )
    found = {
        state: [json.loads(file.read_text()) for file in sorted((records / state).iterdir())]
        for state in ("open", "failed", "done")
    }
    return SimpleNamespace(code=result.returncode, output=result.stdout + result.stderr, **found)
