"""What `versions` and `bisect` share: ranges, and the words of the command that goes on from them."""

from __future__ import annotations

import click

from triton_repro.cli import options
from triton_repro.model.errors import ReproError

package = click.option("--package", default="triton", metavar="NAME", help="A fork's distribution. Default: triton.")


def split(text: str, *, open_ends: bool = False) -> tuple[str, str]:
    old, dots, new = (part.strip() for part in text.partition(".."))
    if not dots or ".." in new or new.startswith(".") or not (open_ends or (old and new)):
        raise ReproError(f"{text!r} is not a range. Give the older end, two dots and the newer end: 3.2.0..3.6.0.")
    return old, new


def same_input(path: str | None, *, package: bool = True) -> list[str]:
    """The words that give another command the case that this one had."""
    words = [
        *filter(None, [path]),
        *options.typed_flags(
            "target", "python", "timeout", "when", "baseline", "test", "repeat", "allow_writes", *["package"] * package
        ),
    ]
    return [*words, "--", *rest] if (rest := click.get_current_context().meta["after_dashes"]) else words
