"""Shrinks each corpus case, and sets its time against one plain run of the same script."""

import argparse
import compileall
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import CORPUS, facts_of, flags_of, measure, seconds_to_script, shrink
from triton_repro.lang.python.size import source_tokens
from triton_repro.toolchains.releases import Releases

HANG_TIMEOUT = "10"
COLUMNS = "{:<30}{:>14}{:>7}{:>10}{:>7}{:>8}{:>9}{:>8}{:>8}{:>9}{:>8}{:>7}"
HEADINGS = "case tokens small IR passes probes script_s whole_s plain_s script_x whole_x MiB"


def plain_seconds(name, runner):
    facts = facts_of(name)
    with tempfile.TemporaryDirectory() as folder:
        env = {**Releases().toolchain(facts["triton"]).environment(Path(folder)), "TMPDIR": folder}
        command = [sys.executable, runner, facts["target"], CORPUS / name / "kernel.py"]
        return statistics.median(measure(command, env).seconds for _ in range(3))


def run_case(name, arguments, other, *, other_first):
    is_hang = facts_of(name)["kind"] == "hang"
    plain = None if is_hang else plain_seconds(name, arguments.runner)
    words = [CORPUS / name / "kernel.py", *flags_of(name), *["--timeout", HANG_TIMEOUT] * is_hang]
    if other and other_first:
        then, its = shrink(*words, source=other)
    run, manifest = shrink(*words, output=arguments.keep and arguments.keep / f"{name}.zip")
    assert manifest["verified"], name
    small_file, sizes = CORPUS / name / "small.py", manifest["size"]
    small = source_tokens(small_file.read_text()) if small_file.exists() else None
    to_script = seconds_to_script(run, manifest)
    row = {
        "size against small.py": small and sizes["source_tokens"][1] / small,
        "operations of IR, for MLIR passes": manifest["failure"]["pass"] and sizes["ir_ops"] and sizes["ir_ops"][1],
        "seconds": run.seconds,
        "plain runs to repro.py": plain and to_script / plain,
        "plain runs for the whole shrink": plain and run.seconds / plain,
        "explaining, against the rest": manifest["seconds_explaining"] / (run.seconds - manifest["seconds_explaining"]),
        "peak MiB": run.peak_mib,
    }
    cells = [
        name,
        "{} → {}".format(*sizes["source_tokens"]),
        small,
        sizes["ir_ops"] and "{} → {}".format(*sizes["ir_ops"]),
        len(manifest["pipeline"] or ()) or None,
        manifest["probes"],
        to_script,
        run.seconds,
        plain,
        row["plain runs to repro.py"],
        row["plain runs for the whole shrink"],
        round(run.peak_mib),
    ]
    print_row(cells)
    if other:
        if not other_first:
            then, its = shrink(*words, source=other)
        tokens, script = its["size"]["source_tokens"][1], seconds_to_script(then, its)
        ir = its["size"]["ir_ops"] and its["size"]["ir_ops"][1]
        print_row(
            [
                f"  at {arguments.against}",
                tokens,
                None,
                ir,
                None,
                its["probes"],
                script,
                then.seconds,
                None,
                None,
                None,
                round(then.peak_mib),
            ]
        )
        row[f"size against {arguments.against}"] = sizes["source_tokens"][1] / tokens
        row[f"seconds to repro.py against {arguments.against}"] = to_script / script
        row[f"seconds against {arguments.against}"] = run.seconds / then.seconds
    return {} if is_hang else row


def print_row(cells):
    print(COLUMNS.format(*("-" if c is None else f"{c:.1f}" if isinstance(c, float) else c for c in cells)), flush=True)


def unpack(revision, folder):
    """Gives the folder from which that commit's package is imported."""
    archive = subprocess.check_output(["git", "archive", revision, "src"], cwd=CORPUS.parent)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    compileall.compile_dir(folder, quiet=1)
    return f"{folder}/src"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=sorted(path.name for path in CORPUS.iterdir() if path.is_dir()))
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
    rows = [row for row in rows if row]
    print("\nMedians, without the hang:")
    for key in rows[0] if rows else ():
        if values := [row[key] for row in rows if row[key]]:
            print(f"  {key}: {statistics.median(values):.2f} (worst {max(values):.2f})")


if __name__ == "__main__":
    main()
