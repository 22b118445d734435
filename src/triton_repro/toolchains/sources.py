"""What each file of Triton's repository is for. A path that is not known here counts as native."""

from __future__ import annotations

import re

# A .py file in one of these folders is installed as it is. So is driver.c, which is compiled at launch.
_INSTALLED = [
    (re.compile(folder + r"/(?P<rest>.*\.py|driver\.c)"), place)
    for folder, place in [
        (r"python/triton(?!/_C/)", "triton/{rest}"),
        (r"third_party/(?P<vendor>[^/]+)/backend", "triton/backends/{vendor}/{rest}"),
        (r"third_party/(?P<vendor>[^/]+)/language", "triton/language/extra/{rest}"),
        (r"third_party/(?P<vendor>[^/]+)/tools", "triton/tools/extra/{rest}"),
        (r"third_party/proton/proton", "triton/profiler/{rest}"),
    ]
]
_NEVER_INSTALLED = re.compile(
    r"(?:docs|\.github|(?:third_party/[^/]+/)?(?:python/)?(?:test|unittest|tutorials|examples)|python/triton_kernels)/.*"
    r"|.*\.(?:md|rst)|LICENSE|\.gitignore|\.pre-commit-config\.yaml|\.clang-format|\.git-blame-ignore-revs"
)

LLVM_PINS = ("cmake/llvm-hash.txt", "cmake/llvm-info.json", "cmake/amd-llvm-info.json")


def is_native(path: str) -> bool:
    """Whether a change of this file calls for a new build."""
    return installed_path(path) is None and not _NEVER_INSTALLED.fullmatch(path)


def installed_path(path: str) -> str | None:
    """Where a wheel has this file, if it is one that the build only copies."""
    for pattern, place in _INSTALLED:
        if found := pattern.fullmatch(path):
            return place.format(**found.groupdict())
    return None


def vendor_of(path: str) -> str | None:
    """The back end that an installed file belongs to."""
    found = (pattern.fullmatch(path) for pattern, _ in _INSTALLED)
    return next((match.groupdict().get("vendor") for match in found if match), None)
