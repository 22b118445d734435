"""The `repro` command, and how errors become exit codes."""

from __future__ import annotations

import contextlib
import errno
import gc
import importlib
import io
import json
import shlex
import signal
import sys
import traceback
from collections.abc import Mapping
from typing import Any, NoReturn, TextIO

import click

from triton_repro import __version__
from triton_repro.cli.terminal import printable
from triton_repro.cli.verbose import VERBOSE
from triton_repro.model.errors import Inconclusive, ReproError

INTERNAL_ERROR = 128
INTERRUPTED = 130

_OBJECTS_PER_COLLECTION = 50_000  # a reduction makes many syntax trees, and few of them have cycles

# Each is the `command` of the module with its name. They load on demand, so that one never needs another's libraries.
_COMMANDS = ("shrink", "run", "dump", "versions", "bisect", "scan", "doctor", "cache", "show")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        gc.disable()  # imports leave no garbage, and looking for it takes a tenth of a second
        command: click.Command = importlib.import_module(f"triton_repro.cli.{cmd_name}").command
        gc.freeze()
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        gc.enable()
        if VERBOSE not in command.params:
            command.params.append(VERBOSE)
        return command


@click.group(
    cls=_Commands, params=[VERBOSE], context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="triton-repro")
def repro() -> None:
    """Turn a bug of the Triton GPU compiler into a small, verified reproducer.

    The bug may be a crash, a hang, a wrong result, or a kernel that does not fit the GPU.
    The reproducer is a zip file, called a bundle. Start with `repro shrink`.

    \b
    My program fails in Triton. Find a workaround, and write a bug report:
      repro shrink train.py
    The same, on a machine with no GPU (cuda:90 is an H100):
      repro shrink train.py --target cuda:90
    Does another release of Triton still have the bug?
      repro run repro.zip --triton 3.9.0
    It worked before an upgrade. Which release broke it?
      repro bisect 3.2.0..3.6.0
    Will my tests still compile after an upgrade?
      repro scan --target cuda:90 --triton 3.5.0 --triton 3.6.0 -- pytest tests
    """


class _Output(io.FileIO):
    """Drops what is written after the reader has gone, as in `| head`, so that the command can still finish."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            return len(data)


def _outlasting_its_reader(stream: TextIO) -> TextIO:
    buffer = io.BufferedWriter(_Output(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True)


def main() -> NoReturn:
    """Run the command line, and exit with its code."""
    sys.stdout, sys.stderr = (stream and _outlasting_its_reader(stream) for stream in (sys.stdout, sys.stderr))
    for number in (signal.SIGINT, signal.SIGTERM):  # a job in the background starts with SIGINT ignored
        signal.signal(number, signal.default_int_handler)
    try:
        sys.exit(repro.main(prog_name="repro", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        _suggest_a_command()
        sys.exit(ReproError.exit_code)
    except (click.Abort, KeyboardInterrupt):
        _fail("Interrupted.", INTERRUPTED)
    except ReproError as error:
        _fail(str(error), error.exit_code, error.facts)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            _fail(
                f"{error}.\nFree some space, or point TMPDIR and REPRO_CACHE_DIR at another disk.",
                Inconclusive.exit_code,
            )
        traceback.print_exc()
        advice = "Please open an issue in the repository that you got it from, with the traceback above."
        _fail(f"This is a bug in triton-repro.\n{advice}", INTERNAL_ERROR)


def _suggest_a_command() -> None:
    """Print the command that was probably meant, if there is a good guess."""
    from triton_repro.cli.misuse import probably_meant  # it loads much that `--help` does not need

    if words := probably_meant(sys.argv[1:], repro):
        click.echo(printable(f"You may have meant: repro {shlex.join(words)}"), err=True)


def _fail(message: str, code: int, facts: Mapping[str, object] | None = None) -> NoReturn:
    """Print the message, also as JSON if that was asked for, and exit."""
    with contextlib.suppress(OSError):
        click.echo(printable(message), err=True)
        if code == ReproError.exit_code:
            _suggest_a_command()
        own_arguments = sys.argv[: sys.argv.index("--")] if "--" in sys.argv else sys.argv
        if "--json" in own_arguments:
            click.echo(json.dumps({"error": message, **(facts or {})}))
    sys.exit(code)
