"""Which Triton the processes of a command imported.

A command can set its own PYTHONPATH, which drops our Triton and any hook of ours. The dynamic loader's log does not
depend on Python, and every import of Triton loads libtriton.so.
"""

import os
import re
from pathlib import Path

_LOG = "loaded"
_LIBRARY = re.compile(r"libtriton\.[\w.-]*so")
# `env` counts too, since it can start a Python that keeps no log.
_MAY_IMPORT = re.compile(r"python[\w.]*|env")


def logged_shell(command: str, scratch: Path) -> list[str]:
    """Return the words that run a shell command so that its processes note, under `scratch`, what they load.

    The shell sets the variables itself. Otherwise the Pythons that start it, which are ours, would be logged too.
    """
    script = 'export LD_DEBUG=files LD_DEBUG_OUTPUT="$1"; exec sh -c "$2"'
    return ["sh", "-c", script, "sh", str(scratch / _LOG), command]


def why_not_about(library: Path, scratch: Path, folder: str) -> str | None:
    """Say why the command's result is not about the Triton with this library, or return None if it is.

    A command that starts no Python, such as a call of `triton-opt`, is taken at its word.
    """
    loaded = set()
    may_import = False
    for log in scratch.glob(f"{_LOG}.*"):
        for line in os.fsdecode(log.read_bytes()).splitlines():
            opened = line.partition("calling init: ")[2]
            if _LIBRARY.fullmatch(os.path.basename(opened)) and os.path.dirname(opened).endswith("/_C"):
                loaded.add(Path(folder, opened).resolve())
            started = line.partition("transferring control: ")[2]
            if _MAY_IMPORT.fullmatch(os.path.basename(started)):
                may_import = True
    advice = "If it sets PYTHONPATH, add to it instead: PYTHONPATH=src:$PYTHONPATH"
    if others := sorted(loaded - {library.resolve()}):
        return f"the test imported another Triton, from {others[0].parents[1]}. {advice}"
    if may_import and not loaded:
        return f"the test was not seen to import Triton. {advice}"
    return None
