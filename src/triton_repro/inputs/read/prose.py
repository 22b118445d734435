"""The Triton release and the GPU that a report names, in its environment dump or else in its sentences."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from packaging.version import Version

from triton_repro.model.case import Target
from triton_repro.model.targets import GFX, parse_target
from triton_repro.model.torch_pins import OLDEST_TORCH, stored_pin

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
_NAMES = {
    target: re.compile(rf"(?<![\w./%#])(?P<count>(?:[1-8]|16)x)?(?P<name>{names})(?!\w|\.\d)", re.IGNORECASE)
    for target, names in _GPUS.items()
}
# A number, or one letter and a number, may as well be a step, a layer or a variable. The words around it decide.
_SHORT_NAME = re.compile(r"\d+|[A-Za-z]\d+")
_BEFORE_A_GPU = re.compile(
    r"\b(?:an?|my|our|on|one|two|dual|single|nvidia|geforce|tesla|gpus?|device|hardware|card|accelerator|\d ?x)"
    r"[\s:=|*`'\"(-]{0,6}(?:\d[:|] ?)?$",
    re.IGNORECASE,
)
_AFTER_A_GPU = re.compile(r" ?(?:ti|gpus?|cards?|\(?\d+ ?GB)\b", re.IGNORECASE)
_BEFORE_A_COUNT = re.compile(r"\b(?:step|layer|level|line|block|epoch|iter|iteration|batch|run|job)[\s:=#]{0,3}$", re.I)
_AFTER_A_COUNT = re.compile(r" ?[=%]|/\d|: ?[-\d.]| (?:step|sample|token|row|iteration|element|byte|line)s\b")
_WORDS_BEFORE = 24  # characters
_ARCH = re.compile(
    rf"\b(?:(?P<gfx>{GFX})|(?:sm_?|cuda:)(?P<sm>[789]\d|1[0-2]\d)[af]?"
    r"|compute capability\W{1,4}(?P<major>[7-9]|1[0-2])(?:\.|, ?)(?P<minor>\d))\b",
    re.IGNORECASE,
)
_VERSION = (
    r"(?:[\s:=*`'\"|(-]|version|__version__|is|\.(?=_)){1,24}"
    r"v?(?P<series>\d\.\d{1,2})(?P<patch>\.\d{1,2})?(?!\d|\.\d)([+.]?[a-z][\w.]*\w)?"
)
# `triton-windows` is a build of Triton, and `another-triton` is another package.
_TRITON = re.compile(
    rf"(?<![\w/])(?<!\w-)(?:(?:pytorch|openai|python3?)[-_])?triton(?:[-_](?:rocm|xpu|windows|nightly))?{_VERSION}",
    re.IGNORECASE,
)
_TORCH = re.compile(rf"(?<![\w/-])(?:py)?torch{_VERSION}", re.IGNORECASE)
_LABEL = re.compile(
    r"^\W{0,8}(?:(?:pip3?|conda)\] |GPU\b[\w ()]{0,30}[*`]*[:|]|(?:device|hardware|card|accelerator)\W{0,3}[:|]"
    r"|\d+ +NVIDIA |(?:pytorch[-_])?(?:triton|(?:py)?torch)[\w -]{0,12}[*`]*(?::|==|\s*\||\s+v?\d\S*$))",
    re.IGNORECASE,
)
# A package on one line, and its version alone on the next: `pip show`, a lock file, a form, or a line of Python.
_PACKAGE_AT_THE_END = re.compile(
    r"""(?:^\W{0,8}(?:name\s{0,12}[:=]\s{0,12}["']?)?(?P<named>[\w-]{0,24}(?:triton|torch)[\w-]{0,12})(?: version)?"""
    r"|\b(?P<printed>triton|torch)\.__version__)\W{0,8}$",
    re.IGNORECASE,
)
_ONLY_A_VERSION = re.compile(r"""\W{0,8}(?:version\s{0,12}[:=]\s{0,12}["']?)?v?(\d\.\d[\w.+]{0,60})\W{0,4}""", re.I)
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
    """What a text names, each distinct value once. With several, it does not tell which one is meant."""

    releases: Sequence[Mention] = ()
    gpus: Sequence[Mention] = ()
    new_torches: Sequence[Mention] = ()  # whose pins the stored table lacks; only where no Triton is named

    @property
    def target(self) -> Target | None:
        return parse_target(self.gpus[0].value) if len(self.gpus) == 1 else None


def stated_in(lines: Sequence[str]) -> Stated:
    """Return the releases and GPUs that the lines name. With no Triton named, take the one that their torch pins."""
    lines = [*lines, *_versions_on_the_next_line(lines)]
    gpus = _mentions(lines, _gpus)
    if releases := _mentions(lines, _releases):
        return Stated(releases, gpus)
    pinned: dict[str, Mention] = {}
    new_torches = []
    for torch in _mentions(lines, _torches):
        if pin := stored_pin(Version(torch.value)):
            pinned.setdefault(str(pin.oldest), Mention(str(pin.oldest), torch.words))
        else:
            new_torches.append(torch)
    return Stated(list(pinned.values()), gpus, new_torches)


def _versions_on_the_next_line(lines: Sequence[str]) -> Iterator[str]:
    """Yield a line such as `triton 3.6.0` for each package whose version follows its name."""
    with_words = (line.strip()[:_LINE_LIMIT] for line in lines if line.strip() and not line.lstrip().startswith("```"))
    for line, following in itertools.pairwise(with_words):
        version = _ONLY_A_VERSION.fullmatch(following)
        package = version and _PACKAGE_AT_THE_END.search(line)
        if version and package and line.count("__version__") < 2:
            yield f"{package['named'] or package['printed']} {version[1]}"


def _mentions(lines: Sequence[str], find: Callable[[str], Iterator[Mention]]) -> list[Mention]:
    """Return what labelled lines name, or else what sentences do. A clause that says where all is well is left out."""
    labelled: dict[str, Mention] = {}
    in_sentences: dict[str, Mention] = {}
    for whole_line in dict.fromkeys(lines):
        line = whole_line[:_LINE_LIMIT]
        if not any(find(line)):
            continue
        by_value = labelled if _LABEL.match(line) else in_sentences
        for clause in _CLAUSE.split(line):
            if not _WORKS.search(clause):
                for mention in find(clause):
                    by_value.setdefault(mention.value, mention)
    return list((labelled or in_sentences).values())


def _releases(text: str) -> Iterator[Mention]:
    for found in _TRITON.finditer(text):
        yield Mention(found["series"] + (found["patch"] or ".0"), found[0])


def _torches(text: str) -> Iterator[Mention]:
    for found in _TORCH.finditer(text):
        version = found["series"] + (found["patch"] or "")
        if version.isascii() and Version(version) >= OLDEST_TORCH:
            yield Mention(version, found[0])


def _gpus(text: str) -> Iterator[Mention]:
    for target, names in _NAMES.items():
        if named := next(filter(_is_a_gpu, names.finditer(text)), None):
            yield Mention(target, named[0])
    for found in _ARCH.finditer(text):
        if found["gfx"]:
            yield Mention(f"hip:{found['gfx'].lower()}", found[0])
        else:
            capability = found["sm"] or found["major"] + found["minor"]
            yield Mention(f"cuda:{capability}", found[0])


def _is_a_gpu(found: re.Match[str]) -> bool:
    """Tell whether a GPU's name is meant as one. `RTX 3090` and `a 3090` are, and `step 3090` is not."""
    name = found["name"]
    if found["count"] or not _SHORT_NAME.fullmatch(name):
        return True
    before = found.string[max(found.start() - _WORDS_BEFORE, 0) : found.start()]
    after = found.string[found.end() :]
    if _BEFORE_A_COUNT.search(before) or _AFTER_A_COUNT.match(after):
        return False
    is_distinctive = name[0].isupper() or (name[0].isalpha() and len(name) > len("a10"))
    return is_distinctive or bool(_BEFORE_A_GPU.search(before) or _AFTER_A_GPU.match(after))
