"""Which Triton a release of torch requires: a stored table, and the reading of torch's own metadata.

The table serves offline, behind mirrors that give no metadata, and in inputs/read/, which asks nobody.
toolchains/torch_pins.py asks the installed torch and pip's index too.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

# Oldest first. No rule gives these: two series may share a Triton, and a patch release may move to another.
_PINS = {
    "2.4.0": "==3.0.0",
    "2.4.1": "==3.0.0",
    "2.5.0": "==3.1.0",
    "2.5.1": "==3.1.0",
    "2.6.0": "==3.2.0",
    "2.7.0": "==3.3.0",
    "2.7.1": "==3.3.1",
    "2.8.0": "==3.4.0",
    "2.9.0": "==3.5.0",
    "2.9.1": "==3.5.1",
    "2.10.0": "==3.6.0",
    "2.11.0": "==3.6.0",
    "2.12.0": "==3.7.0",
    "2.12.1": "==3.7.1",
    "2.13.0": "==3.7.1",
    "2.14.0": "~=3.8.0",
    "2.14.1": "~=3.8.0",
}
OLDEST_TORCH = Version(next(iter(_PINS)))  # the first with Triton 3

_NAMES_OF_TRITON = re.compile(r"(?:pytorch-)?triton(?:-rocm|-xpu)?")
_LOWER_BOUNDS = ("==", "===", "~=", ">=")


@dataclass(frozen=True)
class TorchPin:
    torch: str  # its version
    versions: SpecifierSet  # of Triton

    @property
    def is_exact(self) -> bool:
        return any(each.operator in ("==", "===") and "*" not in each.version for each in self.versions)

    @property
    def oldest(self) -> Version | None:
        """Return the version of Triton that the pin starts with. A nightly torch names one with a commit."""
        bounds = [each.version.removesuffix(".*") for each in self.versions if each.operator in _LOWER_BOUNDS]
        try:
            return max(map(Version, bounds), default=None)
        except InvalidVersion:
            return None

    def triton_among(self, releases: Iterable[Version]) -> Version | None:
        """Return the Triton that pip would install with this torch: of a range, the newest of `releases`."""
        if self.is_exact:
            return self.oldest
        return max(self.versions.filter(releases), default=self.oldest)


def means(asked: Version, torch: Version) -> bool:
    """Tell whether a version that someone wrote fits a torch. `2.9` fits 2.9.1, and `2.9.1` fits 2.9.1+cu128."""
    if len(asked.release) == 2 and not asked.is_prerelease:
        return torch.release[:2] == asked.release and not torch.is_prerelease
    return Version(torch.public) == Version(asked.public)


def stored_pin(asked: Version) -> TorchPin | None:
    """Return the table's pin. A series such as 2.9 stands for its last release."""
    for torch, versions in reversed(_PINS.items()):
        if means(asked, Version(torch)):
            return TorchPin(torch, SpecifierSet(versions))
    return None


def first_torch_with(triton: Version) -> str | None:
    """Return the oldest torch of the table that accepts this release of Triton."""
    return next((torch for torch, versions in _PINS.items() if triton in SpecifierSet(versions)), None)


def pinned_tritons() -> set[Version]:
    """Return the releases of Triton that the table names."""
    pins = (TorchPin(torch, SpecifierSet(versions)) for torch, versions in _PINS.items())
    return {pin.oldest for pin in pins if pin.oldest}


def triton_requirements(requires: Iterable[str]) -> Iterator[Requirement]:
    """Yield those of torch's `Requires-Dist` lines that name Triton."""
    for text in requires:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue
        if _NAMES_OF_TRITON.fullmatch(canonicalize_name(requirement.name)):
            yield requirement


def pin_in(torch: str, requires: Iterable[str]) -> TorchPin | None:
    """Return the pin in torch's `Requires-Dist` lines. A marker only says where Triton runs, so it is ignored."""
    pins = (TorchPin(torch, requirement.specifier) for requirement in triton_requirements(requires))
    return next((pin for pin in pins if pin.oldest), None)
