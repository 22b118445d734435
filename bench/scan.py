"""What a scan costs.

    python bench/scan.py time SUITE PLAIN_RUNNER    beside running the suite once for each target and release
    python bench/scan.py memory                     for 500 and for 5,000 compiles

SUITE is a folder of pytest tests. Its failing-tests.json names the targets and releases, and for each the tests that
fail. `python PLAIN_RUNNER TARGET script.py` must run a script with no GPU.

`memory` scans tiny kernels for cuda:80 and cuda:90 with Triton 3.6.0 and 3.9.0, on one core. Every compile is real, and
every fifth kernel has a problem. It gives the peak proportional set size of all processes, and the peak resident size
of the scan's own.
"""

import argparse
import json
import os
import resource
import sys
import tempfile
from pathlib import Path

from measure import measure
from triton_repro.system.cache import cache_root
from triton_repro.toolchains.releases import Releases

_PYTEST = ["pytest", "-q", "-p", "no:cacheprovider", "--tb=no"]
# A crash ends pytest, so each run leaves out the tests that have begun.
_RESUMING = """
import pathlib, sys, pytest
begun = pathlib.Path(sys.argv[1])
class Resume:
    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if item.nodeid not in begun.read_text().splitlines()]
    def pytest_runtest_logstart(self, nodeid):
        with begun.open("a") as file:
            print(nodeid, file=file)
pytest.main(sys.argv[2:], [Resume()])
print("ALL HAVE RUN")
"""
_KERNEL = """
@triton.jit
def op_{number}(p, N: tl.constexpr):
    tl.store(p + tl.arange(0, 16), tl.load(p + tl.arange(0, 16)) * N + {number})

@pytest.mark.parametrize("n", range(25))
def test_op_{number}(n):
    op_{number}[(1,)](Pointer(), n, num_warps=64 if {number} == 5 * n else 1)  # every fifth kernel has a problem
"""
_HEADER = """
import sys, types, pytest, triton, triton.language as tl
sys.modules["torch"] = types.SimpleNamespace(Tensor=type("Tensor", (), {}))
class Pointer:
    dtype, data_ptr, ptr_range = "float32", int, int
"""
_SCAN = """
import atexit, resource, sys
from triton_repro.cli.main import main
atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10, file=sys.stderr))
main()
"""


def timed(command, env):
    """The measurement, and the CPU seconds of all its processes."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run = measure(command, {**os.environ, **env})
    return run, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def scan(folder, targets, releases, start=("-m", "triton_repro")):
    if not (folder / "releases").exists():
        (folder / "releases").symlink_to(cache_root() / "releases")
    flags = [*(f"--target={target}" for target in targets), *(f"--triton={release}" for release in releases)]
    command = [sys.executable, *start, "scan", *flags, "--json", "-o", folder / "scan", "--", *_PYTEST]
    run, cpu = timed(command, {"REPRO_CACHE_DIR": str(folder)})
    if run.exit_code not in (0, 1):
        sys.exit(run.stderr)
    return run, cpu, json.loads(run.stdout)


def failing_tests(found, target, release):
    seen = (seen for problem in found["problems"] for seen in problem["seen"])
    here = (each for each in seen if (each["target"], each["triton"]) == (target, release))
    return {test.partition("::")[2] for each in here for test in each["tests"]}


def compare_times(suite, plain_runner, folder):
    truth, seconds, cpu_seconds, runs = json.loads((suite / "failing-tests.json").read_text()), 0.0, 0.0, 0
    columns = [(target, release) for target in truth for release in truth[target]]
    releases = list(dict.fromkeys(release for _, release in columns))
    toolchains = {release: Releases().toolchain(release) for release in releases}
    os.chdir(suite)
    for name in ("scan", "second scan"):
        run, cpu, found = scan(folder, truth, releases)
        is_right = all(failing_tests(found, *column) == set(truth[column[0]][column[1]]) for column in columns)
        facts = f"{found['compiled']} of {found['compiles']} compiled; failing tests {'right' if is_right else 'WRONG'}"
        print(f"{name:12} {run.seconds:6.1f} s {cpu:6.1f} CPU s  {facts}", flush=True)
    (script := folder / "resuming.py").write_text(_RESUMING)
    for target, release in columns:
        (begun := folder / "begun").write_text("")
        env, is_done = {**toolchains[release].environment(folder), "TMPDIR": str(folder)}, False
        while not is_done:
            before = begun.read_text()
            run, cpu = timed([sys.executable, plain_runner, target, script, begun, *_PYTEST[1:]], env)
            seconds, cpu_seconds, runs = seconds + run.seconds, cpu_seconds + cpu, runs + 1
            if not (is_done := "ALL HAVE RUN" in run.stdout) and begun.read_text() == before:
                sys.exit(run.stdout + run.stderr)
    print(f"{'plain runs':12} {seconds:6.1f} s {cpu_seconds:6.1f} CPU s  {runs} runs for {len(columns)} columns")


def compare_memory(folder):
    for kernels in (5, 50):
        ((place := folder / str(100 * kernels)) / "suite").mkdir(parents=True)
        os.chdir(place / "suite")
        Path("test_ops.py").write_text(_HEADER + "".join(_KERNEL.format(number=number) for number in range(kernels)))
        run, _, found = scan(place, ["cuda:80", "cuda:90"], ["3.6.0", "3.9.0"], ("-c", _SCAN))
        peaks = f"{run.peak_mib:.0f} MiB in all, {run.stderr.split()[-1]} MiB for the scan's own process"
        print(f"{found['compiles']:5} compiles {run.seconds:6.1f} s  {peaks}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path, help="a new folder, in which the reports stay")
    modes = parser.add_subparsers(dest="mode", required=True)
    timing = modes.add_parser("time")
    timing.add_argument("suite", type=Path)
    timing.add_argument("plain_runner", type=Path)
    modes.add_parser("memory")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (work := (given.keep or Path(temporary) / "work").absolute()).mkdir()
        if given.mode == "time":
            compare_times(given.suite.absolute(), given.plain_runner.absolute(), work)
        else:
            compare_memory(work)
