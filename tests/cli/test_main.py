"""The version, the help, shell completion and colours, as a terminal gets them."""

import contextlib
import os
import pty
import re
import subprocess

import pytest

from support import FROZEN_BUNDLES, repro, repro_command
from triton_repro import __version__
from triton_repro.cli.main import repro as commands

pytestmark = pytest.mark.heavy


def test_version():
    assert repro("--version").stdout == f"triton-repro, version {__version__}\n"


@pytest.mark.parametrize("name", commands.list_commands(None))
def test_every_help_has_examples(name):
    assert f"repro {name}" in repro(name, "--help").stdout.partition("Examples:")[2]


@pytest.mark.parametrize(("typed", "offered"), [("repro sh", ["shrink", "show"]), ("repro run --tri", ["--triton"])])
def test_shell_completion(typed, offered):
    position = str(typed.count(" "))
    result = repro(env={"_REPRO_COMPLETE": "bash_complete", "COMP_WORDS": typed, "COMP_CWORD": position})
    assert result.stdout.split() == [f"plain,{word}" for word in offered]


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_no_color(variables, coloured):
    reader, terminal = pty.openpty()
    env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm", **variables}
    command = repro_command("show", FROZEN_BUNDLES / "format-1-kernel.zip")
    shown = ""
    with subprocess.Popen(command, stdout=terminal, stderr=subprocess.DEVNULL, env=env), contextlib.suppress(OSError):
        os.close(terminal)
        while chunk := os.read(reader, 1 << 16):  # the end of a terminal is an error
            shown += chunk.decode(errors="replace")
    os.close(reader)
    assert "tl." in shown
    assert bool(re.search(r"\x1b\[(\d+;)*[39]\dm", shown)) is coloured
