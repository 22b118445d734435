"""What `versions` and `bisect` share: ranges, and the words of the command that goes on from them."""

from __future__ import annotations

import click

from triton_repro.cli import options
from triton_repro.model.errors import ReproError

package = click.option("--package", default="triton", metavar="NAME", help="A fork's distribution. Default: triton.")

_ABOUT_THE_CASE = ("target", "python", "timeout", "when", "baseline", "test", "repeat", "allow_writes")


def split(text: str, *, open_ends: bool = False) -> tuple[str, str]:
    """Return the two ends of `OLD..NEW`. With `open_ends`, either may be empty."""
    old, dots, new = (part.strip() for part in text.partition(".."))
    has_two_dots = dots and ".." not in new and not new.startswith(".")
    if not has_two_dots or not (open_ends or (old and new)):
        raise ReproError(f"{text!r} is not a range. Give the older end, two dots and the newer end: 3.2.0..3.6.0.")
    return old, new


def joined(old: str, new: str, *, fixed: bool) -> list[str]:
    """Return the words that give `repro bisect` a range."""
    return [f"{old}..{new}", "--fixed"] if fixed else [f"{old}..{new}"]


def same_input(path: str | None, *more_flags: str) -> list[str]:
    """Return the words that give another command the case that this one had."""
    words = [path] if path else []
    words += options.typed_flags(*_ABOUT_THE_CASE, *more_flags)
    if arguments := click.get_current_context().meta["after_dashes"]:
        words += ["--", *arguments]
    return words
