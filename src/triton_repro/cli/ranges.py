"""What `versions` and `bisect` share: ranges, and the words of the command that goes on from them."""

from __future__ import annotations

import os

import click

from triton_repro.cli import options
from triton_repro.model.errors import ReproError

package = click.option(
    "--package", default="triton", metavar="NAME", help="The pip package of a fork of Triton. Default: triton."
)

_ABOUT_THE_CASE = ("target", "python", "timeout", "when", "baseline", "test", "repeat", "allow_writes")


def split(text: str) -> tuple[str, str]:
    """Return the two ends of `OLD..NEW`. Either may be empty."""
    old, dots, new = (part.strip() for part in text.partition(".."))
    if not dots or ".." in new or new.startswith("."):
        raise ReproError(f"{text!r} is not a range. Give the older end, two dots and the newer end: 3.2.0..3.6.0.")
    return old, new


def is_a_path(text: str) -> bool:
    """Tell whether a word that stands in the place of a range is the input. That may have two dots too."""
    if ".." in text:
        return os.path.isfile(text) or "../" in text
    return os.path.isfile(text) or os.path.splitext(text)[1] in (".zip", ".py")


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
