"""What a piece of IR says of itself: its kernel and its GPU."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from triton_repro.inputs.read.excerpts import Excerpt
from triton_repro.model.case import Target
from triton_repro.model.targets import GFX, parse_target

_TARGET = re.compile(
    rf'target"? ?= ?"?(?P<named>cuda:(?:sm_?)?[1-9]\d\d?|hip:{GFX})'
    r'|(?:compute-capability"? ?= ?|\.target sm_|"target-cpu"="sm_)(?P<sm>[1-9]\d\d?)'
    rf'|(?:(?:arch|generation-name)=|amdhsa-\w*-|"target-cpu"=")(?P<gfx>{GFX})'
    r'|triple = "amdgpu(?P<triple>\d+\.[0-9a-f]{2})(?P<strict>s)?-'  # amdgpu9.0a is gfx90a
)
_COMMON_TARGETS = ("cuda:80", "cuda:90", "cuda:100", "hip:gfx942", "hip:gfx950", "hip:gfx1100", "hip:gfx1201")
_KERNEL = re.compile(r'(?:\.func (?:public )?@|sym_name = "|^define .*?@|\.entry |\.globl\s+)([\w$.]+)', re.MULTILINE)


def kernel_in(text: str) -> str | None:
    """Return the name of the first function."""
    found = _KERNEL.search(text)
    return found[1] if found else None


def target_in(text: str) -> Target | None:
    """Return the first GPU that IR or the options of passes name."""
    found = _TARGET.search(text)
    if found is None:
        return None
    if found["named"]:
        return parse_target(found["named"])
    if found["sm"]:
        return parse_target(f"cuda:{found['sm']}")
    if found["gfx"]:
        return parse_target(f"hip:{found['gfx']}")
    suffix = "-strict" if found["strict"] else ""
    return parse_target(f"hip:gfx{found['triple'].replace('.', '')}{suffix}")


def target_of(excerpts: Sequence[Excerpt], quoted: Sequence[Sequence[str]] = ()) -> Target | None:
    """Return the first GPU that an input names. `quoted` are the pipelines of the commands in its prose."""
    for excerpt in excerpts:
        if excerpt.header.target:
            return parse_target(excerpt.header.target)
        has_own_passes = excerpt.reproduces or excerpt.history
        commands = "" if has_own_passes else " ".join(itertools.chain(*quoted))
        if target := target_in(commands) or target_in(excerpt.text) or target_in(" ".join(excerpt.passes)):
            return target
    return None


def suitable_target(pipeline: Sequence[str], text: str) -> Target:
    """Return a GPU that has the features which this IR and these passes use, for when they name none."""
    if "amd" in " ".join(pipeline) or re.search(r"\bamdg(?:pu)?\.|\.amd_|threads-per-warp\" = 64", text):
        return parse_target("hip:gfx1100" if "amd_wmma" in text else "hip:gfx942")
    if re.search(r"tensor_memory|tc_gen5", text):
        return parse_target("cuda:100")
    return parse_target("cuda:90" if re.search(r"\b(?:ttng|triton_nvidia_gpu|nvws)\.", text) else "cuda:80")


def other_likely_targets(guess: Target) -> list[Target]:
    """Return the GPUs that IR may as well be for, if it suits `guess`."""
    targets = map(parse_target, _COMMON_TARGETS)
    alike = [each for each in targets if (each.backend, each.warp_size) == (guess.backend, guess.warp_size)]
    return [each for each in alike if each != guess]
