"""Compare what commands print and write with the files in tests/commands/golden/.

After a change that is meant, run `UPDATE_GOLDEN=1 pytest tests/commands`, and read the diff before you commit it.
"""

import difflib
import itertools
import json
import os
import platform
import re
import zipfile
from pathlib import Path

from triton_repro import __version__

_FOLDER = Path(__file__).parents[1] / "commands/golden"
_TIMES = ("", "_to_script", "_to_workaround", "_explaining", "_by_stage", "_in_rounds")
_VARYING_KEYS = ("machine", "probes", *(f"seconds{name}" for name in _TIMES))


def assert_golden(name, runs, bundle="repro.zip"):
    """Check the text of `runs`, and the manifest, the script and the list of files of the bundle that they left."""
    text = "".join(map(_transcript, runs))
    with zipfile.ZipFile(bundle) as files:
        manifest = json.loads(files.read("manifest.json"))
        text += "--- files\n" + "\n".join(sorted(files.namelist())) + "\n--- repro.py\n"
        text += files.read("repro.py").decode()
    manifest |= {key: "varies" for key in _VARYING_KEYS if manifest.get(key) is not None}
    _compare(f"{name}.txt", text)
    _compare(f"{name}.json", json.dumps(manifest, indent=1, sort_keys=True) + "\n")


def assert_printed(name, *runs):
    """Check what `runs` printed on stdout, and their exit codes."""
    _compare(f"{name}.txt", "".join(f"$ repro {ran.command}\n{ran.out}--- exit code {ran.code}\n" for ran in runs))


def assert_told(name, *runs):
    """Check stderr too. That suits commands that print no counts there, since those come by the clock."""
    _compare(f"{name}.txt", "".join(map(_transcript, runs)))


def _transcript(ran):
    # A step reports its counts again whenever a few seconds have passed.
    lines = [re.sub(r"^(Reducing [\w ]+): .*\d tries, \d+ s$", r"\1", line) for line in ran.err.splitlines()]
    err = "".join(f"{line}\n" for line, _ in itertools.groupby(lines))
    return f"$ repro {ran.command}\n--- stderr\n{err}--- stdout\n{ran.out}--- exit code {ran.code}\n"


def _compare(name, text):
    text = text.replace(f"triton-repro {__version__}", "triton-repro VERSION")
    text = text.replace(os.environ["REPRO_CACHE_DIR"], "CACHE").replace(os.getcwd(), "FOLDER")
    text = text.replace(f"{platform.system()} {platform.machine()}", "PLATFORM")
    text = re.sub(r"[\d,]+ tries and [\d.]+ s", "N tries and T s", text)
    if os.environ.get("UPDATE_GOLDEN"):
        (_FOLDER / name).write_text(text)
    expected = (_FOLDER / name).read_text()
    diff = "".join(difflib.unified_diff(expected.splitlines(keepends=True), text.splitlines(keepends=True), n=2))
    assert text == expected, f"{name} differs. If that is meant, run again with UPDATE_GOLDEN=1.\n{diff}"
