"""How many of the kernels that real test suites launch on a GPU a scan sees without one.

    python bench/suites.py draw FOLDER SUITE IDS         choose tests at random                    (on a GPU)
    python bench/suites.py record FOLDER SUITE IDS OUT   note each test's outcome and kernels      (on a GPU)
    python bench/suites.py split OUT FIRST SECOND        keep the usable tests, in two halves
    python bench/suites.py compare ROOT RECORDED...      scan the same tests, and count            (with no GPU)

FOLDER is a checkout of a library, and IDS a JSON list of test ids. ROOT has a checkout for each RECORDED file, in a
folder that is named as its `library`. Nothing is fetched: install what the tests import. SUITE is a JSON file, and
every RECORDED file will do as one:

    library, version    for the report
    import_from         the folders of the checkout that go on PYTHONPATH
    env                 variables for the tests
    collect             the arguments of pytest that name the tests to draw from
    first_config        whether, on the GPU, an autotuner takes the first config that runs

For `compare`, install torch 2.11, since the names of Inductor's kernels depend on torch, and give
--flags='--max-configs 1'. The half in suites_recorded/open/ is for development, and the half in held/ for measuring.

The tests were drawn at random over files and functions, without those for several GPUs, other back ends or downloads,
and those whose ids change with the clock. Of those that passed within 100 s and 4 GiB of GPU memory, each library keeps
the first 32 that launch a kernel and the first 4 that launch none. They were recorded on an H100, and
flash-linear-attention partly on an H200. Where `first_config` is set, the other configs are not known to compile.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import suites_record

# Inductor numbers and fuses its kernels by the version of torch, so these are also counted apart.
_INDUCTORS = re.compile(r"triton_(poi|red|per|tem|for|spl)_")
_COLUMNS = [
    "tests",
    "pairs",
    "seen",
    "Inductor's",
    "of those seen",
    "silent misses",
    "gaps",
    "false problems",
    "seconds",
]


def scan(folder, suite, output, work, given):
    """Return the scan.json of the suite's tests."""
    chosen = work / "chosen.json"
    chosen.write_text(json.dumps(list(suite["tests"])))
    env = suites_record.environment(folder, suite, work, SUITES_CHOSEN=str(chosen))
    flags = ["--target", "cuda:90", "--triton", suite["recorded_with"]["triton"], *shlex.split(given.flags)]
    command = [*given.repro, "scan", *flags, "--json", "-o", output, "--", *suites_record.pytest_on(suite["tests"])]
    run = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True)
    if not run.stdout:
        sys.exit(f"The scan of {suite['library']} exited with {run.returncode}.")
    found = json.loads(run.stdout)
    if "error" in found:  # it has seen nothing, and has said so
        gap = {"kind": "command", "name": "the command", "reason": f"the scan exited with {run.returncode}"}
        return {"coverage": {"tests": {}}, "gaps": [gap], "problems": []}
    return found


def gap_of(test, found):
    """Return the test's own gap, or that of its file or class. The command's gap stands for a test that never ran."""
    for gap in found["gaps"]:
        if test in (gap["name"], *gap.get("tests", [])) or test.startswith(gap["name"] + "::"):
            return gap
    if test in found["coverage"]["tests"]:
        return None
    return next((gap for gap in found["gaps"] if gap["kind"] == "command"), None)


def false_problems(tests, found):
    """Yield each problem with its tests, unless all of them fail on the GPU too."""
    failing = {test for test, result in tests.items() if result["outcome"] != "passed"}
    for problem in found["problems"]:
        named = {test for seen in problem["seen"] for test in seen["tests"]}
        if not named or named - failing:
            yield problem, sorted(named - failing)


def judge(tests, found):
    """Return the counts for one library, and a line for each miss, gap and false problem."""
    counts = Counter(tests=len(tests))
    details = []
    for test, result in tests.items():
        launched = set(result["kernels"])
        gap = gap_of(test, found)
        missed = launched - set(found["coverage"]["tests"].get(test, []))
        inductors = set(filter(_INDUCTORS.match, launched))
        counts.update({"pairs": len(launched), "seen": len(launched - missed)})
        counts.update({"Inductor's": len(inductors), "of those seen": len(inductors - missed)})
        if gap:
            counts["gaps"] += 1
            details.append(f"gap: {test}\n    {gap['kind']}: {gap['reason']}")
        elif missed:
            counts["silent misses"] += 1
            details.append(f"SILENT MISS: {test}")
        if missed:
            details.append(f"    missed {len(missed)} of {len(launched)}: {', '.join(sorted(missed))}")
    for problem, named in false_problems(tests, found):
        counts["false problems"] += 1
        details.append(f"FALSE PROBLEM: {', '.join(named) or 'outside any test'}\n    {problem['failure']}")
    return counts, details


def print_table(rows):
    print(f"\n| library | {' | '.join(_COLUMNS)} | share seen |\n{'|---' * (len(_COLUMNS) + 2)}|")
    for name, counts in [*rows, ("all", sum((counts for _, counts in rows), Counter()))]:
        share = f"{counts['seen'] / counts['pairs']:.1%}" if counts["pairs"] else ""
        print(f"| {name} | {' | '.join(str(counts[column]) for column in _COLUMNS)} | {share} |")


def compare(given, work):
    rows = []
    for path in given.recorded:
        suite = read(path)
        suite["tests"] = {test: result for test, result in suite["tests"].items() if re.search(given.match, test)}
        if not suite["tests"]:
            continue
        name = f"{suite['library']} {suite['version']}"
        started = time.monotonic()
        output = (given.keep or work) / f"{path.parent.name}-{path.stem}"
        found = scan(given.root / suite["library"], suite, output, work, given)
        counts, details = judge(suite["tests"], found)
        counts["seconds"] = round(time.monotonic() - started)
        print(f"\n{name}", *details, sep="\n", flush=True)
        rows.append((name, counts))
    print_table(rows)


def draw(given, work):
    tests = suites_record.collect(given.folder, read(given.suite), work)
    write(given.ids, suites_record.draw(tests, given.count, given.seed))


def record(given, work):
    limits = suites_record.Limits(given.jobs, given.timeout, given.seconds)
    write(given.out, suites_record.record(given.folder, read(given.suite), read(given.ids), work, limits))


def split(given, _work):
    limits = {"launching": given.launching, "others": given.others, "max_mib": given.max_mib}
    first, second = suites_record.split(read(given.out), given.seed, **limits)
    write(given.first, first)
    write(given.second, second)


def read(path):
    return json.loads(path.read_text())


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=1) + "\n")


def absolute(text):
    return Path(text).absolute()


def make_parser():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    modes = parser.add_subparsers(required=True)

    def add_mode(action, *paths):
        mode = modes.add_parser(action.__name__)
        mode.set_defaults(action=action)
        for path in paths:
            mode.add_argument(path, type=absolute)
        return mode

    drawing = add_mode(draw, "folder", "suite", "ids")
    drawing.add_argument("--count", type=int, default=64)
    drawing.add_argument("--seed", type=int, default=0)
    recording = add_mode(record, "folder", "suite", "ids", "out")
    recording.add_argument("--jobs", type=int, default=4)
    recording.add_argument("--timeout", type=float, default=100, help="seconds for each test")
    recording.add_argument("--seconds", type=float, default=3600, help="for all tests")
    splitting = add_mode(split, "out", "first", "second")
    splitting.add_argument("--launching", type=int, default=32, help="how many tests that launch a kernel to keep")
    splitting.add_argument("--others", type=int, default=4, help="how many that launch none")
    splitting.add_argument("--max-mib", type=int, default=4096, help="of GPU memory for a test")
    splitting.add_argument("--seed", type=int, default=0)
    comparing = add_mode(compare, "root")
    comparing.add_argument("recorded", type=absolute, nargs="+")
    comparing.add_argument("--match", default="", help="only the tests whose id has this regular expression")
    comparing.add_argument("--flags", default="", help="more options of the scan, as in --flags='--max-configs 1'")
    comparing.add_argument("--keep", type=absolute, help="a folder in which the scans' reports stay")
    comparing.add_argument("--repro", type=shlex.split, default=[sys.executable, "-m", "triton_repro"])
    return parser


if __name__ == "__main__":
    arguments = make_parser().parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        arguments.action(arguments, Path(temporary))
