"""What the capture hook adds to each compile and each launch of a program that does not fail.

A softmax is compiled on Triton 3.6.0, in turns with and without the hook, 150 times each, and the medians are compared.
A launch is timed up to the launcher, which needs no GPU, and the fastest batch of 5,000 counts. The cost is close to a
machine's noise, so run it several times.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from measure import measure
from triton_repro.inputs.capture.program import run_program
from triton_repro.toolchains.releases import Releases

# With a driver of its own, the program takes the path that it would on a GPU, up to the launcher itself.
PROGRAM = """
import json, time
import torch, triton, triton.language as tl
from triton.backends.compiler import GPUTarget

class Driver:
    get_current_device = get_current_stream = staticmethod(lambda *_: 0)
    get_current_target = staticmethod(lambda: GPUTarget("cuda", 80, 32))

@triton.jit
def softmax(x, out, n, SALT: tl.constexpr):
    columns = tl.arange(0, 1024)
    row = tl.load(x + tl.program_id(0) * n + columns, mask=columns < n, other=-float("inf")) + SALT
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + tl.program_id(0) * n + columns, weights / tl.sum(weights, axis=0), mask=columns < n)

def seconds(salt, repeats):
    start = time.perf_counter()
    for _ in range(repeats):
        softmax.run(x, x, 1000, salt, grid=(1,), warmup=True)
    return (time.perf_counter() - start) / repeats

triton.runtime.driver.set_active(Driver())
x = torch.empty(8)
seconds(0, 1)
# Turns with and without the hook, in one process: two runs of a program differ by more than it costs.
hooked, compiles = softmax.compile, [[], []]
for salt in range(1, 101) if hasattr(hooked, "__wrapped__") else ():
    softmax.compile = hooked if salt % 2 else hooked.__wrapped__
    compiles[salt % 2].append(seconds(salt, 1))
print(json.dumps({"compiles": compiles, "launch": min(seconds(0, 5000) for _ in range(10))}))
"""


def one_run(toolchain, *, hooked):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "program.py").write_text(PROGRAM)
        command = [sys.executable, str(folder / "program.py")]
        if hooked:
            return json.loads(run_program(command, toolchain, None, 60, folder).output.splitlines()[-1])
        return json.loads(measure(command, toolchain.environment(folder)).stdout)


def main():
    toolchain = Releases().toolchain("3.6.0")
    without, under = zip(
        *[(one_run(toolchain, hooked=False), one_run(toolchain, hooked=True)) for _ in range(3)], strict=True
    )
    plain, hooked = (statistics.median(each for run in under for each in run["compiles"][turn]) for turn in (0, 1))
    print(f"compile: {plain * 1e3:.1f} ms plain, {hooked * 1e3:.1f} ms hooked ({hooked / plain - 1:+.1%})")
    # The fastest, since a slow moment of the machine can outlast all of one run's launches.
    plain, hooked = (min(run["launch"] for run in runs) for runs in (without, under))
    print(f"launch: {plain * 1e6:.2f} µs plain, {hooked * 1e6:.2f} µs hooked")


if __name__ == "__main__":
    main()
