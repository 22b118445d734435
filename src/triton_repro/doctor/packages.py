"""Checks of the installed files, and of what torch expects."""

from __future__ import annotations

import base64
import hashlib
import shlex
from collections.abc import Iterator
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from triton_repro.doctor.installation import Distribution, Installation
from triton_repro.model.problem import Problem
from triton_repro.model.torch_pins import triton_requirements

_QUICK_HASH_LIMIT = 1 << 20  # a quick check compares only the size of a larger file
_FILES_NAMED = 3


def overwritten(installation: Installation) -> Iterator[Problem]:
    """Report several distributions that have unpacked into one `triton/`."""
    owners = installation.owners
    if len(owners) > 1:
        names = " ".join(dict.fromkeys(owner.name for owner in owners))
        yield Problem(
            f"{' and '.join(map(str, owners))} are installed over each other: each unpacks to triton/, "
            "so its files are a mixture.",
            f"Run `{installation.pip} uninstall -y {names}` until none is left, delete what remains of "
            f"{installation.triton}, and install only the one that you need.",
        )


def changed_files(installation: Installation, *, quick: bool) -> Iterator[Problem]:
    """Report files that differ from what pip installed."""
    if len(installation.owners) != 1:
        return  # with several, the differences follow from the overlap
    (owner,) = installation.owners
    site = owner.folder.parent
    states = {name: _state(site / name, *recorded, quick=quick) for name, recorded in owner.triton_files.items()}
    wrong = [f"{name} ({state})" for name, state in states.items() if state]
    if wrong:
        more = f" and {len(wrong) - _FILES_NAMED} more" if len(wrong) > _FILES_NAMED else ""
        yield Problem(
            f"Files of {owner} differ from its RECORD: {', '.join(wrong[:_FILES_NAMED])}{more}.",
            _reinstall(installation, owner),
        )


def not_pinned_by_torch(installation: Installation) -> Iterator[Problem]:
    """Report a Triton that is not the one that the installed torch asks for."""
    torch = installation.torch
    if torch is None or len(installation.owners) != 1:
        return
    (owner,) = installation.owners
    if installation.toolchain.folders and owner.folder.parent != torch.folder.parent:
        return  # --triton put it before the installed one, on purpose
    pins = list(_triton_pins(torch, installation.python_version))
    if pins and not any(_meets(owner, pin) for pin in pins):
        pinned = f"{pins[0].name}{pins[0].specifier}"
        wanted = shlex.quote(pinned)
        yield Problem(
            f"{torch} pins {pinned}, but {owner} is installed. torch.compile is tested only with its own pin.",
            f"Run `{installation.pip} uninstall -y {owner.name}` and `{installation.pip} install {wanted}` "
            "from the index that torch came from, or install the torch that pins this Triton.",
        )


def _meets(owner: Distribution, pin: Requirement) -> bool:
    # A nightly's version ends in its commit, which a pin without one accepts.
    return canonicalize_name(pin.name) == owner.name and pin.specifier.contains(owner.version, prereleases=True)


def _triton_pins(torch: Distribution, python_version: str) -> Iterator[Requirement]:
    """Yield what torch requires of Triton under this version of Python."""
    python = {"python_full_version": python_version, "python_version": ".".join(python_version.split(".")[:2])}
    for pin in triton_requirements(PathDistribution(torch.folder).requires or ()):
        if pin.marker is None or pin.marker.evaluate({**python, "extra": ""}):
            yield pin


def _state(path: Path, recorded_hash: str, recorded_size: str, *, quick: bool) -> str | None:
    """Say in one word what is wrong with a file. Return None if it matches its record."""
    algorithm, _, expected = recorded_hash.partition("=")
    if algorithm not in hashlib.algorithms_guaranteed:
        return None  # compiled files are listed with no hash, and may come and go
    try:
        size = path.stat().st_size
        if recorded_size.isdigit() and size != int(recorded_size):
            return "changed"
        if quick and size > _QUICK_HASH_LIMIT:
            return None
        digest = hashlib.new(algorithm)
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except FileNotFoundError:
        return "missing"
    except OSError:
        return "unreadable"
    spellings = (base64.urlsafe_b64encode(digest.digest()).decode().rstrip("="), digest.hexdigest())
    return None if expected.rstrip("=") in spellings else "changed"


def _reinstall(installation: Installation, owner: Distribution) -> str:
    if installation.is_fetched:
        return f"Delete {owner.folder.parent}; the release is fetched again when it is next needed."
    command = f"{installation.pip} install --force-reinstall --no-deps {owner.name}=={owner.version}"
    return f"Unless you changed them on purpose, run `{command}`."
