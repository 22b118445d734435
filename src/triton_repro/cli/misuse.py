"""Guesses which command was meant by one that `repro` refused."""

from __future__ import annotations

import contextlib
import difflib
import os
import re
import shutil
from collections.abc import Sequence

import click
from packaging.version import Version

from triton_repro.cli.options import InputCommand
from triton_repro.inputs.read.prose import stated_in
from triton_repro.model.errors import ReproError
from triton_repro.model.targets import parse_target

_OTHER_WORDS = {
    "reduce": "shrink",
    "minimize": "shrink",
    "minimise": "shrink",
    "minify": "shrink",
    "replay": "run",
    "releases": "versions",
    "view": "show",
    "env": "doctor",
    "--arch": "--target",
    "--gpu": "--target",
    "--device": "--target",
    "--release": "--triton",
    "--version": "--triton",
    "--triton-version": "--triton",
    "--out": "--output",
}
_ENDS = ("--good", "--bad")  # as `git bisect` names them
_LAUNCHERS = re.compile(r"python[\d.]*|pytest|torchrun")
_END = re.compile(r"(?:v|torch)?\d\.[\w.+]+|[0-9a-f]{7,40}|main|nightly|\d{4}-\d\d-\d\d")
_RELEASE = re.compile(r"v?[3-6]\.\d{1,2}(?:\.\d{1,2})?")
_RANGE = re.compile(r"([\w+-][\w.+-]{0,60}?)?\.{2,3}([\w+-][\w.+-]{0,60})?|(v?\d\.[\d.]{1,6})[-:,](v?\d\.[\d.]{1,6})")
_FILE_OF_A_BUNDLE = re.compile(
    r"issue\.md|report\.html|repro\.py|test_regression\.py|crash\.\w+|(?:manifest|case)\.json"
)
_SCRIPTS = (".py", ".ipynb", ".sh")
_TAKE_BUNDLES = ("run", "show")


def probably_meant(words: Sequence[str], commands: click.Group) -> list[str] | None:
    """Return the words after `repro` with their mistakes corrected, or None if there is no good guess."""
    context = click.Context(commands)
    meant = _with_the_command_first(list(words), commands.list_commands(context))
    command = commands.get_command(context, meant[0]) if meant else None
    # `cache` has commands of its own, and `scan` its own advice.
    if command and not isinstance(command, click.Group) and meant[0] != "scan":
        split = meant.index("--") if "--" in meant else len(meant)
        corrected = _Correction(meant[0], command).of(meant[1:split], meant[split + 1 :])
        meant = [meant[0], *corrected] if corrected is not None else []
    return meant if meant and meant != list(words) else None


def _with_the_command_first(words: list[str], names: Sequence[str]) -> list[str]:
    """Return the words with a command before them, or no words if none fits."""
    match words:
        case ["run", script, *rest] if script.endswith(_SCRIPTS) and os.path.isfile(script):
            return ["shrink", script, *rest]
        case ["help" | "version" as flag, *rest]:
            return [*rest[:1], f"--{flag}"]
        case [first, *_] if first.startswith("-"):
            return _with_the_options_last(words, names)
        case [first, *rest] if first not in names:
            if name := _command_for(first):
                return [name, *words]
            if close := _closest(first, names):
                return [close, *rest]
            return ["shrink", *words] if rest and _is_a_program(first) else []
    return words


def _with_the_options_last(words: list[str], names: Sequence[str]) -> list[str]:
    own = words[: words.index("--")] if "--" in words else words
    if name := next((word for word in own if word in names), None):
        at = words.index(name)
        return [name, *words[:at], *words[at + 1 :]]
    has_an_input = own != words or any(map(os.path.isfile, words))
    return ["shrink", *words] if has_an_input else []


def _command_for(word: str) -> str | None:
    """Return the command that takes this word as its input."""
    if word.endswith(".zip"):
        return "show"
    if os.path.isfile(word) or word.endswith(".py") or _LAUNCHERS.fullmatch(word):
        return "shrink"
    return "bisect" if _ends_in(word) else None


def _closest(word: str, names: Sequence[str]) -> str | None:
    if _OTHER_WORDS.get(word) in names:
        return _OTHER_WORDS[word]
    return next(iter(difflib.get_close_matches(word, names, 1, cutoff=0.8)), None)


def _ends_in(word: str) -> tuple[str, str] | None:
    """Return the two ends of a range, also of one that is written with a dash or three dots."""
    found = _RANGE.fullmatch(word)
    if not found or os.path.exists(word):
        return None
    return found[1] or found[3] or "", found[2] or found[4] or ""


def _target_for(word: str) -> str | None:
    """Return the target that is meant by a word such as `sm_90`, `90`, `H100` or `rocm:gfx942`."""
    arch = word.lower().rpartition(":")[2].removeprefix("cuda")
    for backend in ("cuda", "hip"):
        with contextlib.suppress(ReproError):
            return str(parse_target(f"{backend}:{arch}"))
    target = stated_in([f"GPU: {arch}"]).target
    return str(target) if target else None


def _is_a_target(word: str) -> bool:
    try:
        return parse_target(word).backend not in ("rocm", "amd", "nvidia")
    except ReproError:
        return False


class _Correction:
    """Goes once through the words of a command. It changes only what the command would refuse."""

    def __init__(self, name: str, command: click.Command) -> None:
        self._name = name
        self._takes_a_program = isinstance(command, InputCommand)
        options = [each for each in command.params if isinstance(each, click.Option)]
        self._takes_a_value = {flag: not each.is_flag for each in options for flag in each.opts + each.secondary_opts}
        self._takes_a_value |= {"-h": False, "--help": False}
        self._own: list[str] = []
        self._of_the_program: list[str] = []
        self._ends: list[str] = []  # of a bisect, where they were not given as its first word
        self._named_ends: dict[str, str] = {}  # by the flag that gave each
        self._input: str | None = None
        self._has_a_range = False

    def of(self, words: Sequence[str], after_dashes: Sequence[str]) -> list[str] | None:
        """Return the corrected words, or None if one of them fits nowhere."""
        pending = list(words)
        while pending:
            word = pending.pop(0)
            fits = self._take_option(word, pending) if word.startswith("-") else self._take_argument(word)
            if not fits:
                return None
        of_the_program = [*self._of_the_program, *after_dashes]
        corrected = [*self._range(), *self._own]
        return [*corrected, "--", *of_the_program] if of_the_program else corrected

    def _take_option(self, word: str, pending: list[str]) -> bool:
        flag, equals, value = word.partition("=")
        if self._of_the_program and not (flag.startswith("--") and flag in self._takes_a_value):
            self._of_the_program.append(word)
            return True
        if self._name == "bisect" and flag in _ENDS and (value or pending):
            self._named_ends[flag] = value or pending.pop(0)
            return True
        if not flag.startswith("--") and flag[:2] in self._takes_a_value and len(word) > 2:  # -j4
            self._own.append(word)
            return True
        known = flag if flag in self._takes_a_value else _closest(flag.replace("_", "-"), list(self._takes_a_value))
        if known is None:
            self._of_the_program.append(word)
            return self._has_a_script
        if self._takes_a_value[known] and not equals and pending:
            self._own += [known, self._value(known, pending.pop(0))]
        else:
            self._own.append(f"{known}{equals}{self._value(known, value)}")
        return True

    @staticmethod
    def _value(flag: str, value: str) -> str:
        if flag == "--target" and not _is_a_target(value):
            return _target_for(value) or value
        return value

    def _take_argument(self, word: str) -> bool:
        if self._of_the_program:
            self._of_the_program.append(word)
        elif not os.path.exists(word) and (self._take_an_end(word) or self._take_a_value(word)):
            pass
        elif self._input is None and self._takes_a_program and _is_a_program(word):
            self._of_the_program.append(word)
        elif self._input is None or self._name in _TAKE_BUNDLES:
            if self._input is None and self._name == "show" and _FILE_OF_A_BUNDLE.fullmatch(word):
                self._own.append("repro.zip")
            self._input = word
            self._own.append(word)
        else:
            self._of_the_program.append(word)
            return self._has_a_script
        return True

    def _take_an_end(self, word: str) -> bool:
        """Take the range of a bisect, or one end of it. Return whether the word was one."""
        if self._name != "bisect" or self._has_a_range:
            return False
        ends = _ends_in(word)
        if ends or ".." in word:
            self._has_a_range = True
            self._own.insert(0 if self._input else len(self._own), "..".join(ends) if ends else word)
            return True
        if len(self._ends) + len(self._named_ends) < 2 and _END.fullmatch(word):
            self._ends.append(word)
            return True
        return False

    def _take_a_value(self, word: str) -> bool:
        """Take a range, a release or a target that lacks its option. Return whether the word was one."""
        ends = _ends_in(word)
        values = {
            "--only": ends and "..".join(ends),
            "--triton": _RELEASE.fullmatch(word) and word,
            "--target": re.fullmatch(r"[A-Za-z][\w:]+", word) and _target_for(word),
        }
        for flag, value in values.items():
            if value and flag in self._takes_a_value:
                self._own += [flag, value]
                return True
        return False

    def _range(self) -> list[str]:
        if not self._ends and not self._named_ends:
            return []
        unnamed = iter(self._ends)
        good, bad = (self._named_ends.get(flag) or next(unnamed, "") for flag in _ENDS)
        if _RELEASE.fullmatch(good) and _RELEASE.fullmatch(bad) and Version(good) > Version(bad):
            return [f"{bad}..{good}", *({"--fixed"} - set(self._own))]
        return [f"{good}..{bad}"]

    @property
    def _has_a_script(self) -> bool:
        return self._takes_a_program and (self._input or "").endswith(_SCRIPTS)


def _is_a_program(word: str) -> bool:
    return not os.path.exists(word) and bool(_LAUNCHERS.fullmatch(word) or shutil.which(word))
