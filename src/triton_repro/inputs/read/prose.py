"""The Triton release and the GPU that a report names, in its environment dump or else in its sentences."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from triton_repro.model.case import Target
from triton_repro.model.targets import GFX, parse_target

_LINE_LIMIT = 2000
_GPUS = {
    "cuda:70": r"V100S?|Titan V",
    "cuda:75": r"T4|RTX ?20[678]0\w*|GTX ?16[56]0\w*|Quadro RTX ?\d000|Titan RTX",
    "cuda:80": r"A100|A800|A30",
    "cuda:86": r"A10G?|A16|A40|(?:RTX ?)?A[2-6][05]00|RTX ?30[5-9]0\w*|3090",
    "cuda:87": r"Orin",
    "cuda:89": r"L4|L20|L40S?|RTX ?40[5-9]0\w*|4090D?|RTX ?\d{4} Ada",
    "cuda:90": r"G?H100|G?H200|H800|H20",
    "cuda:100": r"G?B[12]00",
    "cuda:103": r"G?B300",
    "cuda:120": r"RTX ?50[5-9]0\w*|5090D?|RTX PRO ?\d000",
    "cuda:121": r"GB10|DGX Spark",
    "hip:gfx908": r"MI100",
    "hip:gfx90a": r"MI2[15]0X?",
    "hip:gfx942": r"MI3(?:00|08|25)[AX]?",
    "hip:gfx950": r"MI35[05]X?",
    "hip:gfx1100": r"(?:RX ?|W)7900\w*|7900 ?XTX?",
    "hip:gfx1201": r"RX ?9070\w*|9070 ?XT",
}
_NAMES = {target: re.compile(rf"(?<![\w./%#])(?:{names})(?!\w|\.\d)", re.IGNORECASE) for target, names in _GPUS.items()}
_ARCH = re.compile(
    rf"\b(?:(?P<gfx>{GFX})|(?:sm_?|cuda:)(?P<sm>[789]\d|1[0-2]\d)[af]?"
    r"|compute capability\W{1,4}(?P<major>[7-9]|1[0-2])(?:\.|, ?)(?P<minor>\d))\b",
    re.IGNORECASE,
)
_VERSION = (
    r"(?:[\s:=*`'\"|(-]|version|__version__|is|\.(?=_)){1,24}"
    r"v?(\d\.\d{1,2})(\.\d{1,2})?(?!\d|\.\d)([+.]?[a-z][\w.]*\w)?"
)
_TRITON = re.compile(rf"(?<![\w/])(?:pytorch[-_])?triton(?:[-_]rocm)?{_VERSION}", re.IGNORECASE)
_TORCH = re.compile(rf"(?<![\w/-])(?:py)?torch{_VERSION}", re.IGNORECASE)
# The Triton that each release of torch pins.
_PINS = {"2.4": "3.0.0", "2.5": "3.1.0", "2.6": "3.2.0", "2.7.0": "3.3.0", "2.7": "3.3.1", "2.8": "3.4.0"}
_PINS |= {"2.9.0": "3.5.0", "2.9": "3.5.1", "2.10": "3.6.0", "2.11": "3.6.0"}
_LABEL = re.compile(
    r"^\W{0,8}(?:(?:pip3?|conda)\] |GPU\b[\w ()]{0,30}[*`]*[:|]|(?:device|hardware|card|accelerator)\W{0,3}[:|]"
    r"|\d+ +NVIDIA |(?:pytorch[-_])?(?:triton|(?:py)?torch)[\w -]{0,12}[*`]*(?::|==|\s*\||\s+v?\d\S*$))",
    re.IGNORECASE,
)
_CLAUSE = re.compile(r"(?<=[a-z0-9)])[.;!?,] |\b(?:but|while|whereas|although|however)\b", re.IGNORECASE)
_WORKS = re.compile(
    r"(?<!not )(?<!n't )(?<!no longer )\b(?:work(?:s|ed|ing)?|fine|pass(?:es|ed)|ok(?:ay)?|good|fixed|succeeds)\b"
    r"|\b(?:no|without) (?:such )?(?:problem|issue|crash|error)|(?:not|n't) (?:crash|fail|happen|occur|reproduc)"
    r"|(?:upgrad|updat|regress)\w{0,8} from",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Mention:
    value: str
    words: str  # as written


@dataclass(frozen=True)
class Stated:
    """Each distinct value once. With several, the text does not tell which one is meant."""

    releases: Sequence[Mention] = ()
    gpus: Sequence[Mention] = ()

    @property
    def target(self) -> Target | None:
        return parse_target(self.gpus[0].value) if len(self.gpus) == 1 else None


def stated_in(lines: Sequence[str]) -> Stated:
    return Stated(_best(lines, _releases) or _best(lines, _pinned_releases), _best(lines, _gpus))


def _best(lines: Sequence[str], find: Callable[[str], Iterator[tuple[str, str]]]) -> list[Mention]:
    """A labelled line outranks a sentence. A clause that says where all is well does not count."""
    labelled: dict[str, Mention] = {}
    others: dict[str, Mention] = {}
    for line in dict.fromkeys(lines):
        line = line[:_LINE_LIMIT]
        for clause in _CLAUSE.split(line) if any(find(line)) else ():
            for value, words in () if _WORKS.search(clause) else find(clause):
                (labelled if _LABEL.match(line) else others).setdefault(value, Mention(value, words))
    return list((labelled or others).values())


def _releases(text: str) -> Iterator[tuple[str, str]]:
    return ((found[1] + (found[2] or ".0"), found[0]) for found in _TRITON.finditer(text))


def _pinned_releases(text: str) -> Iterator[tuple[str, str]]:
    for found in _TORCH.finditer(text):
        if release := _PINS.get(found[1] + (found[2] or "")) or _PINS.get(found[1]):
            yield release, found[0]


def _gpus(text: str) -> Iterator[tuple[str, str]]:
    for target, names in _NAMES.items():
        if named := names.search(text):
            yield target, named[0]
    for found in _ARCH.finditer(text):
        sm = found["sm"] or f"{found['major']}{found['minor']}"
        yield f"hip:{found['gfx'].lower()}" if found["gfx"] else f"cuda:{sm}", found[0]
