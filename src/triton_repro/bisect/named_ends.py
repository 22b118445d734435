"""Turns the ends that the user names into releases or revisions: a torch, a date, `nightly`, or nothing at all."""

from __future__ import annotations

import contextlib
import datetime
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from triton_repro.bisect.missing_ends import Known
from triton_repro.bisect.release_tags import release_of
from triton_repro.bisect.releases import ReleaseHistory
from triton_repro.model.errors import NoFailure, ReproError
from triton_repro.model.settings import Listener
from triton_repro.model.torch_pins import OLDEST_TORCH
from triton_repro.toolchains.named_nightly import NEWEST
from triton_repro.toolchains.nightlies import NoNightlies, newest_nightly, require_index
from triton_repro.toolchains.repository import Repository
from triton_repro.toolchains.torch_pins import find_pin, unknown_pin
from triton_repro.toolchains.upstream import main_of

_TORCH = re.compile(r"(?:py)?torch[-=@ ]{0,2}v?(?P<version>\d\S*)", re.IGNORECASE)
_DATE = re.compile(r"(\d{4})-(\d\d?)-(\d\d?)")
_HASH_DIGITS = 12


class Range(NamedTuple):
    """Two ends. Each is as the user gave it, and later a release or a revision that git knows."""

    old: str  # empty where it is left out
    new: str
    fixed: bool


@dataclass(frozen=True)
class EndFinder:
    """Finds what the ends mean. The releases are listed, and our clone is made, only if an end needs that."""

    python: str
    listener: Listener
    package: str
    releases: Callable[[], ReleaseHistory]
    clone: Callable[[], Repository]
    has_own_repo: bool  # whether the clone is the user's

    def find(self, given: Range, known: Known | None) -> Range:
        """Return the range that the user means. `known` is what a bundle knows, if the input is one."""
        found = Range(self._translate(given.old), self._translate(given.new), given.fixed)
        if found.old and found.new:
            if found != given:
                self._require_two_tritons(given, found)
            return found
        found = self._fill(found, known)
        sought = "the fix" if found.fixed else "what broke it"
        self.listener.say(f"Looking for {sought} in {found.old}..{found.new}.")
        return found

    def _translate(self, name: str) -> str:
        torch = _TORCH.fullmatch(name)
        date = _DATE.fullmatch(name)
        if not (torch or date or name == NEWEST) or self._is_a_ref(name):
            return name
        if self.package != "triton" and not self.has_own_repo:
            raise ReproError(f"{name} means one of upstream's Tritons. Give releases of {self.package} as the ends.")
        if torch:
            return self._pinned_by(torch["version"])
        return self._last_commit_of(_parse_date(date)) if date else self._newest_nightly()

    def _is_a_ref(self, name: str) -> bool:
        """Tell whether the user's repository has a branch or a tag of that name, which then comes first."""
        if self.has_own_repo:
            clone = self.clone()
            with contextlib.suppress(ReproError):
                return bool(clone.resolve(name))
        return False

    def _pinned_by(self, text: str) -> str:
        pin = find_pin(_parse_torch(text), self.python)
        if pin is None:
            raise ReproError(f"{unknown_pin(text)}\nGive the version of its Triton as that end; `pip list` shows it.")
        triton = pin.triton_among(() if pin.is_exact else self.releases().versions)
        reason = "" if pin.is_exact else f", the newest release that fits its {pin.versions}"
        self.listener.say(f"torch {pin.torch} uses Triton {triton}{reason}.")
        return str(triton)

    def _last_commit_of(self, day: datetime.date) -> str:
        """Return the commit at which main stood when that day ended."""
        clone = self.clone()
        date = None
        for line in clone.git("log", "--first-parent", "--format=%cs %H", main_of(clone), "--").splitlines():
            date, commit = line.split()
            if date <= day.isoformat():
                self.listener.say(f"{day} is commit {commit[:10]} of main, from {date}.")
                return str(commit[:_HASH_DIGITS])
        raise ReproError(f"main has no commit as old as {day}: its history here starts on {date}. Give a later date.")

    def _newest_nightly(self) -> str:
        require_index()  # with none, the clone may be of no use
        clone = self.clone()
        nightly = newest_nightly(clone, self.python, self.listener)
        self.listener.say(f"{NEWEST} is commit {nightly.commit[:10]} of main, from {clone.date(nightly.commit)}.")
        return nightly.version

    def _require_two_tritons(self, given: Range, found: Range) -> None:
        old = release_of(found.old)
        new = release_of(found.new)
        if old or new:
            is_the_same = old == new
        else:
            is_the_same = found.old == found.new or self.clone().resolve(found.old) == self.clone().resolve(found.new)
        if not is_the_same:
            return
        advice = "Choose ends that are further apart, or look for another change, such as one of torch."
        if _TORCH.fullmatch(given.old) and _TORCH.fullmatch(given.new):
            advice = "Look at what else differs: torch itself, whose Inductor writes kernels, or CUDA."
        raise NoFailure(
            f"{given.old} and {given.new} have the same Triton, {found.old}. "
            f"So it is not Triton's version that differs.\n{advice}"
        )

    def _fill(self, given: Range, known: Known | None) -> Range:
        """Choose each end that is left out."""
        if not (given.old or given.new):
            return self._from_the_bundle(known, fixed=given.fixed)
        end = given.old or given.new
        newer = not given.new  # which end is missing
        other = None
        if known and newer == given.fixed:
            other = known.good_release(end, newer=newer)
        elif known:
            other = known.failing_beyond(end, newer=newer)
        other = other or self._outermost(end, newer=newer)
        return Range(given.old or other, given.new or other, given.fixed)

    def _from_the_bundle(self, known: Known | None, *, fixed: bool) -> Range:
        if known is None:
            raise ReproError(
                "With no ends, the input must be a bundle.\n"
                "Run `repro shrink` on it first, or give the ends, as in 3.2.0..3.6.0."
            )
        if edge := known.edge(only_a_fix=fixed):
            return Range(edge.old, edge.new, edge.is_a_fix)
        failing = known.last_failing()
        if fixed:
            return Range(failing, self._tip(), fixed=True)
        raise NoFailure(
            f"The kernel works with none of the releases that were tried: {known.describe()}.\n"
            f"Try main with `repro run --triton {NEWEST}`. If it works there, `repro bisect --fixed` finds the fix."
        )

    def _outermost(self, other_end: str, *, newer: bool) -> str:
        """Return the oldest release, or the newest Triton that is after the other end."""
        versions = self.releases().versions
        release = release_of(other_end)
        if newer:
            return str(versions[-1]) if release and release < versions[-1] else self._tip()
        if release and release <= versions[0]:
            raise ReproError(f"No release is older than {other_end}. Give the older end, such as a date.")
        return str(versions[0])

    def _tip(self) -> str:
        """Return the newest nightly, which needs no build, or else the last commit of main."""
        if self.package != "triton" and not self.has_own_repo:
            raise ReproError(f"No later release of {self.package} can be the newer end. Give it, with --repo PATH.")
        if not self.has_own_repo:
            with contextlib.suppress(NoNightlies):
                return self._newest_nightly()
        return main_of(self.clone())[:_HASH_DIGITS]


def _parse_torch(text: str) -> Version:
    try:
        version = Version(text)
    except InvalidVersion:
        raise ReproError(f"{text!r} is not a version of torch. Give an end such as torch2.9 or torch2.9.1.") from None
    if version.release < OLDEST_TORCH.release[:2]:
        raise ReproError(f"torch {text} has no Triton 3, the first that is supported. Start at torch{OLDEST_TORCH}.")
    return version


def _parse_date(found: re.Match[str]) -> datetime.date:
    year, month, day = map(int, found.groups())
    try:
        return datetime.date(year, month, day)
    except ValueError:
        raise ReproError(f"{found[0]} is not a date. Give the year, the month and the day: 2026-03-01.") from None
