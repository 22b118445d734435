"""The option -v, which every command has. It prints the debug log on stderr."""

import logging
import sys

import click

from triton_repro.cli.terminal import printable


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, since the live progress line replaces it to keep its place.
        sys.stderr.write(f"[{record.relativeCreated / 1000:7.2f} s] {printable(record.getMessage())}\n")


def _show_the_log(context: click.Context, _: click.Parameter, is_wanted: object) -> None:
    """Print our log until the command ends."""
    logger = logging.getLogger("triton_repro")
    if not is_wanted or any(isinstance(handler, _ToStderr) for handler in logger.handlers):
        return
    handler = _ToStderr()
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    context.call_on_close(lambda: logger.removeHandler(handler))
    context.call_on_close(lambda: logger.setLevel(logging.NOTSET))


VERBOSE = click.Option(
    ["-v", "--verbose"],
    is_flag=True,
    expose_value=False,
    callback=_show_the_log,
    help="Print each compile, and why a smaller kernel was not taken, on stderr.",
)
