"""The manual's examples run, its other commands are ones that `repro` takes, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from support import cache_of
from triton_repro import __version__
from triton_repro.cli.main import repro

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "corpus/README.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def commands_in(text):
    """On lines of their own, or in backticks with at least one flag."""
    lines = re.findall(r"(?m)^ *repro (.*)", text.replace("\\\n", ""))
    spans = re.findall(r"`repro ([a-z]+ [^`]*(?<= )-[^`]*)`", text)
    unquoted = [line.removesuffix("'") if line.count("'") % 2 else line for line in lines + spans]  # in `sh -c '...'`
    return [shlex.split(re.sub(r" > [\w./-]+$", "", line), comments=True) for line in unquoted]


def parse(words):
    command = repro
    while isinstance(command, click.Group) and words:
        command, words = command.get_command(None, words[0]), words[1:]
    command.make_context("repro", words)


def examples_in(page):
    """Return (language, code, shown output) for each block that is not marked `not-run`."""
    return re.findall(r"(?ms)^```(sh|python)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", page.read_text())


def steps_of(language, code):
    """Return each command of a block, with the exit code that the page states."""
    if language == "python":
        return [([sys.executable, "-c", code], 0)]
    steps = []
    for line in code.replace("\\\n", "").splitlines():
        stated = line.partition("# exits with ")[2]
        steps.append((["sh", "-c", line], int(stated or 0)))
    return steps


def missing_from(output, shown):
    """Return the first run of shown lines that the output lacks at its place. `...` separates the runs."""
    rest = output
    for lines in re.split(r"(?m)^\.\.\.\n", shown):
        if lines not in rest:
            return lines
        rest = rest[rest.index(lines) + len(lines) :]
    return None


def run_examples(page, folder):
    """Run a page's examples in order, as in a clone, with a cache of only the releases that they name."""
    examples = examples_in(page)
    releases = set(re.findall(r"\b3\.\d\.\d\b", "".join(code + shown for _, code, shown in examples)))
    for name in ("corpus", "docs"):
        (folder / name).symlink_to(ROOT / name)
    env = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "REPRO_CACHE_DIR": cache_of(folder / "cache", *releases),
        "REPRO_OFFLINE": "1",
    }
    assert examples
    for language, code, shown in examples:
        output = ""
        for command, exit_code in steps_of(language, code):
            ran = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
            assert ran.returncode == exit_code, f"{command[-1]}\n{ran.stdout}{ran.stderr}"
            output += ran.stdout
        assert missing_from(output, shown) is None, output


@pytest.mark.needs_triton
def test_the_tutorial_prints_what_it_shows(tmp_path):
    run_examples(TUTORIAL, tmp_path)


@pytest.mark.slow
@pytest.mark.needs_triton
@pytest.mark.parametrize("page", [p for p in MANUAL if p != TUTORIAL and examples_in(p)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    run_examples(page, tmp_path)


def test_shown_output_must_be_there_in_order():
    assert missing_from("a\n", "") is None
    assert missing_from("a\nb\nc\n", "a\n...\nc\n") is None
    assert missing_from("a\nb\nc\n", "a\nc\n") == "a\nc\n"
    assert missing_from("a\nb\nc\n", "c\n...\na\n") == "a\n"
    assert [bool(shown) for _, _, shown in examples_in(TUTORIAL)] == [True, True, False, False]


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in MANUAL) < 14_000


def test_every_command_parses():
    commands = [words for page in PAGES for words in commands_in(page.read_text()) if words != ["bisect", "--json"]]
    assert len(commands) > 40
    for words in commands:
        parse(words)
    with pytest.raises(click.NoSuchOption):
        parse(["cache", "prune", "--too", "5"])


@each_page
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor
    paths = re.findall(r"(?<![\w/])(?:corpus|bench|tests)/[\w/.-]*\w", text)
    assert [path for path in paths if not (ROOT / path).exists() and path != "tests/test_op.py"] == []


def test_the_changelog_starts_with_this_version():
    headings = re.findall(r"(?m)^## (\S+)", (ROOT / "CHANGELOG.md").read_text())
    assert headings[0] == __version__
