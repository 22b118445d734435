"""No regular expression takes more than linear time, whoever wrote its text."""

import re
import time

import pytest

from support import TooSlow, cpu_limit
from support.patterns import PACKAGE, Use, repetitions, uses_in

SHORT, LONG = 2_000, 500_000  # characters
SUSPECT_SECONDS = 0.0004  # on the short text. This only chooses which long ones are tried
LIMIT_SECONDS = 10  # on the long text, for which a quadratic pattern needs minutes
SAMPLES = 40

# These are only ever given to `match`, which their modules do not show.
ANCHORED = {
    "inputs/read/ir_window.py:_LANGUAGES",
    "lang/ir/parser.py:_RESULTS",
    "reducer/text/lines.py:_LLVM_FRAME",
    "reducer/text/lines.py:_ASSEMBLY_FRAME",
    "toolchains/file_roles.py:_INSTALLED",
}
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if "\nimport re\n" in path.read_text()]


def text_of(start, piece, length):
    return f"{start}{piece * (length // len(piece))}\x01\n\x01"


def seconds_for(use, text):
    began = time.process_time()
    with cpu_limit(LIMIT_SECONDS):
        use.run(text)
    return time.process_time() - began


def slow_text(use, seed=0, samples=SAMPLES):
    """Return a start and a repeated piece on which `use` passes the limit, or None."""
    timed = []
    try:
        for pair in repetitions(use.pattern, seed, samples):
            timed.append((seconds_for(use, text_of(*pair, SHORT)), pair))
        suspects = [pair for seconds, pair in sorted(timed, reverse=True)[:12] if seconds > SUSPECT_SECONDS]
        for pair in suspects:
            if seconds_for(use, text_of(*pair, 8 * SHORT)) > 20 * seconds_for(use, text_of(*pair, SHORT)):
                seconds_for(use, text_of(*pair, LONG))
    except TooSlow:
        return pair
    return None


@pytest.mark.heavy
@pytest.mark.parametrize("folder", sorted({path.relative_to(PACKAGE).parts[0] for path in MODULES}))
def test_every_pattern_of_the_package_is_linear(folder):
    uses = [use for path in MODULES if path.is_relative_to(PACKAGE / folder) for use in uses_in(path)]
    uses = [Use(use.place, use.pattern, "match") if use.place in ANCHORED else use for use in uses]
    assert {use.place: slow for use in uses if (slow := slow_text(use))} == {}


def test_a_quadratic_pattern_is_noticed(monkeypatch):
    monkeypatch.setitem(globals(), "LIMIT_SECONDS", 0.5)
    assert slow_text(Use("here", re.compile(r"import [\w ]+ *$"), "findall"))
