"""Makes a server small while it waits. A command keeps one for each core, and one for each release that it asks."""

from __future__ import annotations

import ctypes
import mmap

_libc = ctypes.CDLL(None)
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def release_unused_pages(library: str) -> None:
    """Give back the free part of the heap, and the pages of the library's code.

    Only forks run that code, and they do not inherit those pages: each maps them anew from the page cache.
    """
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)
    for span in _code_of(library):
        _libc.madvise(span.start, len(span), mmap.MADV_DONTNEED)


def _code_of(library: str) -> list[range]:
    """Return where the library is mapped, up to the end of its code. The loader has written to what follows."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        mappings = [line.split()[:2] for line in maps if line.rstrip("\n").endswith(library)]
    spans = []
    for addresses, permissions in mappings:
        if "w" in permissions:
            break
        start, end = addresses.split("-")
        spans.append(range(int(start, 16), int(end, 16)))
        if "x" in permissions:
            return spans
    return []
