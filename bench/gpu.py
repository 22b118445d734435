"""Times `repro shrink` on failures that need a GPU, its verdict on a failed check, and what watching a program adds.

python bench/gpu.py [--watch | --verdicts] [NAME...]     on a Hopper GPU with Triton 3.6.0

The names are of tests/gpu/cases/.

--verdicts times a plain run with an empty Triton cache, and then `repro shrink` until it prints its verdict. --watch
runs a program in turns plainly and watched, with empty Triton caches, and compares the medians of three. The recorded
figures had torch's bytecode ready.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from triton_repro.gpu.watch import RunPlan, Watcher
from triton_repro.inputs.capture.program import RunOptions
from triton_repro.inputs.capture.run_input import run_input
from triton_repro.inputs.source import Script
from triton_repro.model.settings import COMPILE_TIMEOUT, LAUNCH_TIMEOUT, usable_cores
from triton_repro.model.toolchain import Toolchain
from triton_repro.toolchains.bytecode import bytecode_variables

CASES = Path(__file__).parents[1] / "tests" / "gpu" / "cases"
FAILING = [
    "misaligned",
    "compiled_misaligned",
    "graph_stale_page",
    "narrow_tile",
    "compiled_narrow_tile",
    "sum_over_last_axis",
    "one_wrong_config",
]
SOUND = ["grouped_gemm", "sound/compiled_model"]
NEEDS_CHECK = {"one_wrong_config", "verdicts/and_between_masks"}
VERDICTS = [f"verdicts/{path.stem}" for path in sorted(CASES.glob("verdicts/*.py"))]


def timed(function, *arguments, **keywords):
    """Call a function. Return its result, and the seconds that it took."""
    started = time.monotonic()
    result = function(*arguments, **keywords)
    return result, time.monotonic() - started


def repro(*arguments):
    return subprocess.run([sys.executable, "-m", "triton_repro", *arguments], stdout=subprocess.PIPE, text=True).stdout


def shrink(name, folder):
    """Shrink one case, and return its row of the table."""
    bundle = folder / f"{name}.zip"
    flags = ["--check"] if name in NEEDS_CHECK else []
    said, seconds = timed(repro, "shrink", CASES / f"{name}.py", "--json", "--no-fetch-newest", "-o", bundle, *flags)
    manifest = json.loads(said)
    launch = manifest["launch"]
    before, after = manifest["size"]["source_tokens"]
    facts = [manifest["failure"]["kind"], manifest["kernel"], launch["blame"], launch["pass"] or launch["stage"] or ""]
    verdict = repro("run", bundle).partition(":")[0]
    return f"| `{name}.py` | {' | '.join(facts)} | {before} → {after} | {verdict} | {seconds:.0f} |"


def watch(name, folder, turns=3):
    """Time a program alone and watched, and return its row. Caches are empty in both, as in any watched run."""
    script = CASES / f"{name}.py"

    def run_program(variables):
        return run_input(Script(script), Toolchain(), None, COMPILE_TIMEOUT, RunOptions(variables))

    alone = []
    watched = []
    for turn in range(turns):
        env = Toolchain().environment(folder / f"{name}-{turn}")
        _, seconds = timed(subprocess.run, [sys.executable, script], env=env, capture_output=True, check=True)
        alone.append(seconds)
        bytecode_variables.cache_clear()  # as in a new command
        result, seconds = timed(Watcher(run_program, Toolchain(), LAUNCH_TIMEOUT).run, RunPlan())
        assert result.run.exit_code == 0, result.run.output
        watched.append(seconds)
    before = statistics.median(alone)
    after = statistics.median(watched)
    return f"| `{name}.py` | {before:.2f} | {after:.2f} | {after / before - 1:+.0%} |"


def verdict(name, folder, jobs):
    """Time a plain run with an empty cache, and then `repro shrink` until it prints its verdict. Return both."""
    script = CASES / f"{name}.py"
    env = Toolchain().environment(folder / name)
    _, plain = timed(subprocess.run, [sys.executable, script], env=env, capture_output=True)
    flags = ["--check"] if name in NEEDS_CHECK else []
    command = [sys.executable, "-m", "triton_repro", "shrink", script, "-j", str(jobs), "-o", folder / "repro.zip"]
    started = time.monotonic()
    with subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()  # a verdict with no bundle is on stderr, and the command then ends
        seconds = time.monotonic() - started
        process.kill()
    return plain, seconds


def verdicts(names, folder, side_by_side):
    jobs = max(1, usable_cores() // side_by_side)
    ratios = []
    with ThreadPoolExecutor(side_by_side) as pool:
        for name, (plain, seconds) in zip(
            names, pool.map(lambda name: verdict(name, folder, jobs), names), strict=True
        ):
            ratios.append(seconds / plain)
            print(f"| `{name}.py` | {plain:.1f} | {seconds:.1f} | {ratios[-1]:.1f} |", flush=True)
    print(f"Median: {statistics.median(ratios):.1f} plain runs, with -j {jobs}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--watch", action="store_true")
    parser.add_argument("--verdicts", action="store_true")
    parser.add_argument("--side-by-side", type=int, default=1, help="for --verdicts: so many cases share the machine")
    parser.add_argument("--keep", type=Path, help="a folder for the bundles")
    parser.add_argument("names", nargs="*")
    given = parser.parse_args()
    measure = watch if given.watch else shrink
    usual_names = SOUND if given.watch else FAILING
    with tempfile.TemporaryDirectory() as scratch:
        if given.verdicts:
            verdicts(given.names or VERDICTS, Path(scratch), given.side_by_side)
            return
        for name in given.names or usual_names:
            print(measure(name, given.keep or Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
