"""The yardstick: one run of a script with no GPU, and with nothing recorded or sped up.

usage: python plain_run.py TARGET SCRIPT
"""

import json
import os
import runpy
import sys
import tempfile

from triton_repro.model.targets import parse_target
from triton_repro.runners.messages import device_spec, target_spec
from triton_repro.worker.fake_gpu import for_torch, for_triton
from triton_repro.worker.protocol import HOOK_VARIABLE
from triton_repro.worker.shared import settings

target = parse_target(sys.argv[1])
with tempfile.TemporaryDirectory() as folder:
    os.environ["TRITON_CACHE_DIR"] = folder
    given = {"folder": None, "cache": folder, "target": target_spec(target), "device": device_spec(target)}
    os.environ[HOOK_VARIABLE] = json.dumps(given)
    settings.load()
    for_torch.install()
    for_triton.install()
    sys.argv = sys.argv[2:]
    runpy.run_path(sys.argv[0], run_name="__main__")
