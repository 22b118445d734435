"""Shrinks each corpus case, and sets its time against one plain run of the same script.

A case is a name in corpus/, or the absolute path of a folder like those. By default the kernels in too_large/ follow.

The critical path is an estimate of the time to a verified script with a core for every probe. It adds what cannot
overlap: Python's start and end, the program, confirming, the reduction's rounds, and verifying. Each counts as it was
measured here, except the rounds. A round counts as the CPU time of its slowest probe, and our own CPU time during the
reduction is added in full. The first workaround is left out, since with four cores it runs beside the reduction.

A plain run is the median of three runs of plain_run.py. Memory is the peak sum of proportional set sizes over all
processes, sampled once a second. A case's small.py is a model-written reduction. IR is counted in operations, or in
lines below MLIR. With --against, the two commits take turns to go first. The newest release is not fetched.

The cache matters: a reduced kernel must behave as the original does on other cached releases, which costs time and can
cost tokens. The result of a hang varies from run to run.
"""

import argparse
import compileall
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import CORPUS, facts_of, flags_of, measure, seconds_to, shrink
from triton_repro.lang.python.size import source_tokens
from triton_repro.toolchains.releases import Releases

TOO_LARGE = Path(__file__).resolve().with_name("too_large")
HANG_TIMEOUT = 10
COLUMNS = "{:<30}{:>14}{:>7}{:>12}{:>7}{:>8}{:>8}{:>9}{:>8}{:>8}{:>8}{:>9}{:>8}{:>7}{:>7}"
HEADINGS = "case tokens small IR passes probes way_s script_s whole_s plain_s way_x script_x whole_x path_x MiB"
SERIAL_STAGES = ("start and end", "capture", "confirm", "verify")
GROUPS = {"hang": "Hangs", "resources": "Kernels that do not fit"}


def plain_seconds(name, runner):
    facts = facts_of(name)
    with tempfile.TemporaryDirectory() as folder:
        env = {**Releases().toolchain(facts["triton"]).environment(Path(folder)), "TMPDIR": folder}
        command = [sys.executable, runner, facts["target"], CORPUS / name / "kernel.py"]
        return statistics.median(measure(command, env).seconds for _ in range(3))


def seconds_by_stage(run, manifest):
    stages = manifest.get("seconds_by_stage") or {}
    return {"start and end": run.seconds - sum(stages.values()), **stages}


def critical_path(run, manifest):
    if manifest.get("seconds_in_rounds") is None:
        return None
    stages = seconds_by_stage(run, manifest)
    return sum(stages.get(stage, 0) for stage in SERIAL_STAGES) + manifest["seconds_in_rounds"]


def ratio(value, unit):
    return value / unit if value and unit else None


def report(label, run, manifest, small, plain):
    """Print the row of one shrink, and return its figures. A hang has no `plain` run."""
    sizes = manifest["size"]
    # A commit that does not record this prints its workarounds last.
    to_workaround = seconds_to("workaround", run, manifest) or (run.seconds if manifest["workarounds"] else None)
    to_script = seconds_to("script", run, manifest)
    path = critical_path(run, manifest) if plain else None
    times = [to_workaround, to_script, run.seconds]
    print_row(
        [
            label,
            "{} → {}".format(*sizes["source_tokens"]),
            small,
            sizes["ir_ops"] and "{} → {}".format(*sizes["ir_ops"]),
            len(manifest["pipeline"] or ()) or None,
            manifest["probes"],
            *times,
            plain,
            *(ratio(seconds, plain) for seconds in (*times, path)),
            round(run.peak_mib),
        ]
    )
    return {
        "tokens": sizes["source_tokens"][1],
        "size against small.py": ratio(sizes["source_tokens"][1], small),
        "operations of IR, for MLIR passes": manifest["failure"]["pass"] and sizes["ir_ops"] and sizes["ir_ops"][1],
        "seconds": run.seconds,
        "timeouts": None if plain else run.seconds / HANG_TIMEOUT,
        "plain runs to a workaround, where there is one": ratio(to_workaround, plain),
        "plain runs to repro.py": ratio(to_script, plain),
        "plain runs for the whole shrink": ratio(run.seconds, plain),
        "plain runs on the critical path": ratio(path, plain),
        "plain runs of CPU time": ratio(run.cpu_seconds, plain),
        "cores busy": run.cpu_seconds / run.seconds,
        "peak MiB": run.peak_mib,
    }


def run_case(name, arguments, other, *, other_first):
    """Return the figures of one case, by the title of the summary that they count for."""
    kind = facts_of(name)["kind"]
    Releases().toolchain(facts_of(name)["triton"])  # a download is not timed
    plain = None if kind == "hang" else plain_seconds(name, arguments.runner)
    words = [CORPUS / name / "kernel.py", *flags_of(name)]
    if kind == "hang":
        words += ["--timeout", HANG_TIMEOUT]
    theirs = shrink(*words, source=other) if other and other_first else None
    label = Path(name).name
    run, manifest = shrink(*words, output=arguments.keep and arguments.keep / f"{label}.zip")
    assert manifest["verified"], name
    small_file = CORPUS / name / "small.py"
    small = source_tokens(small_file.read_text()) if small_file.exists() else None
    group = GROUPS.get(kind, "Crashes")
    figures = {
        group: report(label, run, manifest, small, plain),
        f"{group}, seconds by stage": seconds_by_stage(run, manifest),
    }
    if other:
        theirs = theirs or shrink(*words, source=other)
        figures[f"{group} at {arguments.against}"] = report(f"  at {arguments.against}", *theirs, small, plain)
    return figures


def print_medians(title, rows):
    print(f"\n{title}, medians of {len(rows)}:")
    for key in dict.fromkeys(key for row in rows for key in row):
        if values := [row[key] for row in rows if row.get(key) is not None]:
            count = f", of {len(values)}" if len(values) < len(rows) else ""
            print(f"  {key}: {statistics.median(values):.2f} (worst {max(values):.2f}{count})")


def print_row(cells):
    print(COLUMNS.format(*("-" if c is None else f"{c:.1f}" if isinstance(c, float) else c for c in cells)), flush=True)


def unpack(revision, folder):
    """Gives the folder from which that commit's package is imported."""
    archive = subprocess.check_output(["git", "archive", revision, "src"], cwd=CORPUS.parent)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    compileall.compile_dir(folder, quiet=1)
    return f"{folder}/src"


def all_cases():
    return [str(facts.parent) for folder in (CORPUS, TOO_LARGE) for facts in sorted(folder.glob("*/case.json"))]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=all_cases())
    parser.add_argument("--runner", default=Path(__file__).with_name("plain_run.py"), help="takes TARGET SCRIPT")
    parser.add_argument("--against", metavar="REVISION", help="also run this commit of the project, case by case")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the bundles")
    arguments = parser.parse_args()
    compileall.compile_dir(CORPUS.parent / "src", quiet=1)  # as an installed package is
    print(COLUMNS.format(*HEADINGS.split()))
    with tempfile.TemporaryDirectory() as folder:
        other = arguments.against and unpack(arguments.against, folder)
        # The two take turns to go first, since the second finds the releases' files in memory.
        rows = [run_case(name, arguments, other, other_first=at % 2 == 1) for at, name in enumerate(arguments.cases)]
    for title in sorted({title for figures in rows for title in figures}):
        print_medians(title, [figures[title] for figures in rows if title in figures])


if __name__ == "__main__":
    main()
