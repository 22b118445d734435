"""The half of suites.py that runs on a GPU: it draws tests, runs them, and divides the results."""

import contextlib
import json
import math
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

_HERE = Path(__file__).parent
_PYTEST = ["pytest", "-q", "--rootdir=.", "-oaddopts=", "-olog_cli=false", "-pno:cacheprovider", "-psuites_plugin"]


def pytest_on(tests):
    """Return the command that collects the files of these tests."""
    files = sorted({test.partition("::")[0] for test in tests})
    return [*_PYTEST, "--continue-on-collection-errors", "--tb=short", *files]


def environment(folder, suite, work, **variables):
    """Return the environment of a suite's pytest, which is the same with a GPU and without one."""
    shutil.copy(_HERE / "suites_plugin.py", work)
    paths = [work, *(folder / path for path in suite["import_from"]), os.environ.get("PYTHONPATH")]
    path = os.pathsep.join(str(each) for each in paths if each)
    return {**os.environ, "PYTHONHASHSEED": "0", **suite["env"], "PYTHONPATH": path, **variables}


def collect(folder, suite, work):
    """Return the ids of all tests of the suite."""
    listing = work / "collected.json"
    command = [sys.executable, "-m", *_PYTEST, "--collect-only", "-qq", "--tb=short", *suite["collect"]]
    subprocess.run(command, cwd=folder, env=environment(folder, suite, work, SUITES_COLLECTED=str(listing)))
    return json.loads(listing.read_text())


def draw(tests, count, seed):
    """Return up to `count` tests. A file's chance goes with the square root of its number of test functions.

    Within a file, no function comes again until each has come once.
    """
    chance = random.Random(seed)
    files = defaultdict(lambda: defaultdict(list))
    for test in sorted(tests):
        files[test.partition("::")[0]][test.partition("[")[0]].append(test)
    weights = {file: math.sqrt(len(functions)) for file, functions in files.items()}
    queues = {file: _in_turns(list(functions.values()), chance) for file, functions in files.items()}
    drawn = []
    while weights and len(drawn) < count:
        [file] = chance.choices(list(weights), list(weights.values()))
        drawn.append(queues[file].pop(0))
        if not queues[file]:
            del weights[file]
    return drawn


def _in_turns(groups, chance):
    chance.shuffle(groups)
    for group in groups:
        chance.shuffle(group)
    return [group[turn] for turn in range(max(map(len, groups))) for group in groups if turn < len(group)]


class Limits(NamedTuple):
    jobs: int
    timeout: float  # seconds for each test
    seconds: float  # for all tests


def record(folder, suite, tests, work, limits):
    """Run the tests on the GPU, and return the suite with the outcome and the kernels of each."""
    deadline = time.monotonic() + limits.seconds
    log = work / "log.jsonl"
    log.touch()
    shutil.copy(_HERE / "suites_launches.py", work / "sitecustomize.py")
    env = environment(folder, suite, work, SUITES_LOG=str(log), SUITES_TIMEOUT=str(limits.timeout))
    env["TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER"] = "0"  # Inductor's own launcher would go around Triton's
    if suite["first_config"]:
        env["SUITES_FIRST_CONFIG"] = "1"

    def run_share(number):
        """Start pytest again after a test has ended it."""
        left = tests[number :: limits.jobs]
        chosen = work / f"chosen-{number}.json"
        while left and time.monotonic() < deadline:
            chosen.write_text(json.dumps(left))
            _run_until(deadline, pytest_on(left), folder, {**env, "SUITES_CHOSEN": str(chosen)})
            results = read_log(log, left)
            before = left
            left = [test for test in left if results[test]["outcome"] == "not run"]
            if left == before:
                return

    with ThreadPoolExecutor(limits.jobs) as pool:
        list(pool.map(run_share, range(limits.jobs)))
    return {**suite, "recorded_with": _machine(), "tests": read_log(log, tests)}


def _run_until(deadline, command, folder, env):
    command = [sys.executable, "-m", *command]
    process = subprocess.Popen(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, start_new_session=True)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(deadline - time.monotonic())
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def read_log(log, tests):
    results = {test: {"outcome": "not run", "kernels": []} for test in tests}
    *whole_lines, _ = log.read_text().split("\n")
    for event in map(json.loads, whole_lines):
        result = results.get(event.pop("test"))
        if result and "kernel" in event:
            result["kernels"] = sorted({*result["kernels"], event["kernel"]})
        elif result:
            result.update(event)
    return results


def _machine():
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    gpu = subprocess.run(query, capture_output=True, text=True).stdout.strip()
    return {"gpu": gpu, "python": sys.version.split()[0], "torch": version("torch"), "triton": version("triton")}


def split(recorded, seed, *, launching, others, max_mib):
    """Return two halves of the first tests that passed within `max_mib` of GPU memory.

    `launching` of them launch a kernel. The `others` launch none, and can still get a false problem.
    """
    results = recorded["tests"]
    usable = [test for test, result in results.items() if _is_usable(result, max_mib)]
    with_kernels = [test for test in usable if results[test]["kernels"]][:launching]
    without = [test for test in usable if not results[test]["kernels"]][:others]
    chance = random.Random(seed)
    chance.shuffle(with_kernels)
    chance.shuffle(without)
    kept = with_kernels + without
    return [{**recorded, "tests": {test: results[test] for test in sorted(half)}} for half in (kept[::2], kept[1::2])]


def _is_usable(result, max_mib):
    return result["outcome"] == "passed" and result.get("peak_mib", math.inf) <= max_mib
