"""Finds the package's regular expressions, and makes long texts on which each of them may be slow."""

import ast
import contextlib
import importlib
import random
import re
from dataclasses import dataclass
from pathlib import Path

import triton_repro

try:
    from re import _parser as parser
except ImportError:  # Python 3.10
    import sre_parse as parser

PACKAGE = Path(triton_repro.__file__).parent
_CHARACTERS = " a1A_.-/:,=\"'([<{%#\n\t\\!@*`|)>]}"
_USUAL_RUNS = [*_CHARACTERS, "a.", "a ", "1,", "a-", " \n", "a/", '\\"', "\\'"]
_CALLS = {"compile", "search", "match", "fullmatch", "sub", "subn", "findall", "finditer", "split"}
_CLASSES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w"}


@dataclass(frozen=True)
class Use:
    place: str
    pattern: re.Pattern
    method: str  # match, fullmatch, or findall for all that search

    def run(self, text):
        getattr(self.pattern, self.method)(text.encode() if isinstance(self.pattern.pattern, bytes) else text)


def uses_in(path):
    """Yield the patterns of a module's constants and of its calls of `re`, but for those built from local values."""
    source = path.read_text()
    tree, values = ast.parse(source), _values_of(path)
    seen = set()
    for name in (node.targets[0].id for node in tree.body if _is_a_constant(node)):
        methods = set(re.findall(rf"\b{name}\.(\w+)", source))
        is_anchored = name.startswith("_") and methods in ({"match"}, {"fullmatch"})
        for pattern in _patterns_in(values.get(name)):
            seen.add(pattern.pattern)
            yield Use(f"{path.relative_to(PACKAGE)}:{name}", pattern, min(methods) if is_anchored else "findall")
    for call in filter(_calls_re, ast.walk(tree)):
        flags = [each for each in [*call.args, *(k.value for k in call.keywords)] if _is_a_flag(each)]
        with contextlib.suppress(NameError):
            pattern = re.compile(*(eval(ast.unparse(each), dict(values)) for each in [call.args[0], *flags]))
            if pattern.pattern not in seen:
                method = call.func.attr if "match" in call.func.attr else "findall"
                yield Use(f"{path.relative_to(PACKAGE)}:{call.lineno}", pattern, method)


def repetitions(pattern, seed, samples):
    """Return pairs of a start and a piece to repeat after it. They come from texts that nearly match."""
    rng, pairs = random.Random(seed), {("", run) for run in _USUAL_RUNS}
    tree = parser.parse(pattern.pattern, pattern.flags)
    for _ in range(samples):
        sample = _Sample(rng)
        sample.add(tree)
        text = sample.text
        pairs.add(("", text[:-1]))
        for start, end in sample.repeats:
            pairs |= {(text[:start], text[start:end]), ("", text[:start]), ("", text[:end]), ("", text[:end] + "\n")}
    return sorted(pair for pair in pairs if pair[1])


class _Sample:
    """A random text that a pattern matches, as far as its lookarounds allow, and where its repeated parts are."""

    def __init__(self, rng):
        self.text, self.repeats = "", []
        self._rng, self._favourite = rng, rng.choice("  aa11\n.")

    def add(self, nodes):
        for operation, argument in nodes:
            match operation.name:
                case "LITERAL":
                    self.text += chr(argument)
                case "ANY" | "NOT_LITERAL":
                    self._add_one_of(_CHARACTERS)
                case "IN":
                    self._add_one_of(_members(argument))
                case "BRANCH":
                    self.add(self._rng.choice(argument[1]))
                case "SUBPATTERN" | "ASSERT":
                    self.add(argument[-1])
                case "MAX_REPEAT" | "MIN_REPEAT":
                    self._repeat(*argument)

    def _repeat(self, least, most, nodes):
        for _ in range(min(most, least + self._rng.choice([0, 1, 1]))):
            start = len(self.text)
            self.add(nodes)
            self.repeats.append((start, len(self.text)))

    def _add_one_of(self, characters):
        takes_the_favourite = self._favourite in characters and self._rng.random() < 0.7
        self.text += self._favourite if takes_the_favourite else self._rng.choice(characters)


def _members(items):
    members = ""
    for operation, argument in items:
        if operation.name == "LITERAL":
            members += chr(argument)
        elif operation.name == "RANGE":
            members += chr(argument[0]) + "".join(c for c in _CHARACTERS if argument[0] <= ord(c) <= argument[1])
        elif operation.name == "CATEGORY":
            kind = _CLASSES[argument.name.rpartition("_")[2]]
            members += "".join(re.findall(kind.upper() if "NOT" in argument.name else kind, _CHARACTERS))
    if items[0][0].name == "NEGATE":
        return "".join(character for character in _CHARACTERS if character not in members) or "~"
    return members


def _values_of(path):
    """Return a module's globals. The worker's modules may act on import, so only their constants are evaluated."""
    parts = path.relative_to(PACKAGE).with_suffix("").parts
    if parts[0] != "worker":
        return vars(importlib.import_module(".".join([PACKAGE.name, *parts])))
    values = {"re": re}
    for node in filter(_is_a_constant, ast.parse(path.read_text()).body):
        with contextlib.suppress(NameError):
            exec(ast.unparse(node), values)
    return values


def _patterns_in(value):
    if isinstance(value, re.Pattern):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _patterns_in(item)


def _is_a_constant(node):
    return isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)


def _calls_re(node):
    function = getattr(node, "func", None)
    return isinstance(function, ast.Attribute) and ast.unparse(function.value) == "re" and function.attr in _CALLS


def _is_a_flag(node):
    return bool(re.fullmatch(r"re\.[A-Z]+(?: \| re\.[A-Z]+)*", ast.unparse(node)))
