"""Runs a command as `--target` does, and prints as JSON how it ended and what became of its writes."""

import json
import sys

from triton_repro.inputs.capture.program import run_program
from triton_repro.model.targets import parse_target
from triton_repro.model.toolchain import Toolchain
from triton_repro.system.files import scratch_folder

if __name__ == "__main__":
    with scratch_folder() as scratch:
        run = run_program(sys.argv[1:], Toolchain(), parse_target("cuda:80"), 60, scratch)
    facts = {**vars(run.writes), "method": run.writes.method.name}
    print(json.dumps({"exit_code": run.exit_code, "output": run.output, **facts}))
