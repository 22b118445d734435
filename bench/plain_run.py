"""The yardstick: one run of a script with no GPU, and with nothing recorded or sped up.

usage: python plain_run.py TARGET SCRIPT
"""

import os
import runpy
import sys
import tempfile
from dataclasses import asdict

from triton_repro.model.targets import device_for, parse_target
from triton_repro.worker.fake_gpu import for_torch, for_triton

target = parse_target(sys.argv[1])
with tempfile.TemporaryDirectory() as folder:
    os.environ["TRITON_CACHE_DIR"] = folder
    settings = {"folder": folder, "target": vars(target), "device": asdict(device_for(target))}
    for_torch.install(settings)
    for_triton.install(settings)
    sys.argv = sys.argv[2:]
    runpy.run_path(sys.argv[0], run_name="__main__")
