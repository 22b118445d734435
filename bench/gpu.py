"""Times `repro shrink` on failures that need a GPU, and what watching a program adds to its run.

python bench/gpu.py [--watch] [NAME...]     on a Hopper GPU with Triton 3.6.0; the names are of tests/device/cases/
"""

import argparse
import functools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from triton_repro.gpu.find_launch import with_bytecode
from triton_repro.gpu.watch import LaunchWatch
from triton_repro.inputs.capture.run_input import run_input
from triton_repro.inputs.source import Script
from triton_repro.model.toolchain import Toolchain
from triton_repro.toolchains.bytecode import bytecode_variables

CASES = Path(__file__).parents[1] / "tests" / "device" / "cases"
FAILING = """misaligned compiled_misaligned graph_stale_page narrow_tile compiled_narrow_tile sum_over_last_axis
one_wrong_config""".split()  # noqa: SIM905
SOUND = ["grouped_gemm", "sound/compiled_model"]
NEEDS_CHECK = {"one_wrong_config"}


def timed(function, *arguments, **keywords):
    started = time.monotonic()
    return function(*arguments, **keywords), time.monotonic() - started


def repro(*arguments):
    return subprocess.run([sys.executable, "-m", "triton_repro", *arguments], stdout=subprocess.PIPE, text=True).stdout


def shrink(name, folder):
    bundle, flags = folder / f"{name}.zip", ["--check"] * (name in NEEDS_CHECK)
    said, seconds = timed(repro, "shrink", CASES / f"{name}.py", "--json", "-o", bundle, *flags)
    manifest = json.loads(said)
    launch, tokens = manifest["launch"], "{} → {}".format(*manifest["size"]["source_tokens"])
    facts = [manifest["failure"]["kind"], manifest["kernel"], launch["blame"], launch["pass"] or launch["stage"] or ""]
    verdict = repro("run", bundle).partition(":")[0]
    return f"| `{name}.py` | {' | '.join(facts)} | {tokens} | {verdict} | {seconds:.0f} |"


def watch(name, folder, turns=3):
    """Both runs have empty caches, since a watched one always has."""
    script, plain, watched = CASES / f"{name}.py", [], []
    run_it = functools.partial(run_input, Script(script), Toolchain(), None, 60)
    for turn in range(turns):
        env = Toolchain().environment(folder / f"{name}-{turn}")
        plain.append(timed(subprocess.run, [sys.executable, script], env=env, capture_output=True, check=True)[1])
        bytecode_variables.cache_clear()  # as in a new command
        run, seconds = timed(with_bytecode, run_it, Toolchain(), LaunchWatch(10))
        assert run.exit_code == 0, run.output
        watched.append(seconds)
    before, after = map(statistics.median, (plain, watched))
    return f"| `{name}.py` | {before:.2f} | {after:.2f} | {after / before - 1:+.0%} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--watch", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder for the bundles")
    parser.add_argument("names", nargs="*")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.names or (SOUND if given.watch else FAILING):
            print((watch if given.watch else shrink)(name, given.keep or Path(scratch)), flush=True)
