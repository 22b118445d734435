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
    r"|Makefile|scripts/.*|python/(?:test-)?requirements\.txt"
)

LLVM_PINS = ("cmake/llvm-hash.txt", "cmake/llvm-info.json", "cmake/amd-llvm-info.json")


def is_native(path: str) -> bool:
    """Tell whether a change of this file calls for a new build."""
    return installed_path(path) is None and not _NEVER_INSTALLED.fullmatch(path)


def installed_path(path: str) -> str | None:
    """Return where a wheel has this file, or None unless the build only copies it."""
    for pattern, place in _INSTALLED:
        if found := pattern.fullmatch(path):
            return place.format(**found.groupdict())
    return None


def vendor_of(path: str) -> str | None:
    """Return the name of the back end that an installed file belongs to, if any."""
    for pattern, _ in _INSTALLED:
        if found := pattern.fullmatch(path):
            return found.groupdict().get("vendor")
    return None
