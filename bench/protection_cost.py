"""What the protection of files adds to one run of a program, with the best method that this machine allows.

The program runs under --target, in turns with and without --allow-writes. Each run is timed from before its start until
all is cleaned up. The figure is the median difference of a pair.
"""

import statistics
import sys
import time

from triton_repro.inputs.capture.program import RunOptions, run_program
from triton_repro.model.targets import parse_target
from triton_repro.model.toolchain import Toolchain
from triton_repro.system.files import scratch_folder

PROGRAMS = {"pass": 21, "import torch": 7}  # and how often each runs


def one_run(code, *, allow_writes):
    """Return the seconds from before the start until all is cleaned up, and the method."""
    started = time.perf_counter()
    with scratch_folder() as scratch:
        command = [sys.executable, "-c", code]
        run = run_program(
            command, Toolchain(), parse_target("cuda:80"), 60, scratch, RunOptions(allow_writes=allow_writes)
        )
    assert run.exit_code == 0, run.output
    return time.perf_counter() - started, run.writes.method


def main():
    for code, times in PROGRAMS.items():
        plain, added = [], []
        for _ in range(times):
            without, _ = one_run(code, allow_writes=True)
            protected, method = one_run(code, allow_writes=False)
            plain.append(without)
            added.append(protected - without)
        print(f"{code}: {statistics.median(plain):.3f} s, and {method.name} adds {statistics.median(added):.3f} s")


if __name__ == "__main__":
    main()
