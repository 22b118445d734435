"""What the tests share: the corpus, real Triton releases, and the command as users run it."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support.tiers import is_in_quick_test, require_marker
from support.wheels import require_wheels
from triton_repro.model.case import KernelCase, pairs
from triton_repro.model.targets import parse_target
from triton_repro.report.bundle.archive import json_bytes, read_bundle, write_bundle
from triton_repro.runners.compile import CompileRunner, simple_case
from triton_repro.runners.runner import Limits, Request
from triton_repro.system.saved import keep_original
from triton_repro.toolchains.releases import Releases

TESTS = Path(__file__).parents[1]
CORPUS = TESTS.parent / "corpus"
FROZEN_BUNDLES = TESTS / "report/bundle/frozen"
IMPORTS = "import triton\nimport triton.language as tl\n\n\n"
RUN_SLOW = bool(os.environ.get("SLOW"))
_SAMPLE = [
    "amd-pointer-select",
    "cache-hint-conflict",
    "chained-dot-eight-warps",
    "gluon-permute-swizzled",
    "new-gpu-old-release-reduce",
    "pipelined-branch-dot",
    "tuple-store-pointer",
    "turing-fp32-dot",
    "turing-int8-dot",
]


@dataclass(frozen=True)
class CorpusCase:
    name: str

    @property
    def script(self):
        return CORPUS / self.name / "kernel.py"

    @property
    def small(self):
        return CORPUS / self.name / "small.py"

    @property
    def facts(self):
        return json.loads((CORPUS / self.name / "case.json").read_text())

    @property
    def flags(self):
        return ["--triton", self.facts["triton"], "--target", self.facts["target"]]


def corpus_crashes():
    """All that do not hang; or, to keep the suite short, one or two of each kind."""
    names = sorted(path.name for path in CORPUS.iterdir() if path.is_dir()) if RUN_SLOW else _SAMPLE
    return [case for case in map(CorpusCase, names) if case.facts["kind"] != "hang"]


def cache_of(cache, *versions):
    """Makes a cache that holds only these releases, since a shrink also asks the others that it finds."""
    for folder in {folder for version in versions for folder in release(version).folders}:
        link = cache / "releases" / folder.parent.name / folder.name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(folder)
    return str(cache)


def release(version):
    """Return the toolchain of a real release, from the user's cache. The first call fetches it."""
    require_marker()
    require_wheels(version)
    return _fetched(version)


@functools.cache
def _fetched(version):
    return Releases().toolchain(version)


def kernel_case(source, target="cuda:80", options=None, **arguments):
    """A Case for the last function in `source`, which needs no imports."""
    name = source.rpartition("def ")[2].partition("(")[0]
    return KernelCase(IMPORTS + source, name, pairs(arguments), pairs(options or {}), (), parse_target(target))


def repro_command(*arguments):
    if not is_in_quick_test():
        require_wheels(*arguments)
    return [sys.executable, "-m", "triton_repro", *map(str, arguments)]


def repro(*arguments, cwd=None, env=None):
    return subprocess.run(
        repro_command(*arguments),
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )


def compiler(version, toolchain=None, limits=None, warm=False):
    """A runner on a real release."""
    sample = simple_case(parse_target("cuda:80"))
    return CompileRunner(sample, toolchain or release(version), limits or Limits(60), 1 if warm else None)


def examine(runner, case):
    """A run to the end, with its pass's name and its symbols."""
    return runner.with_symbols(runner.run(case, Request(detail=True)))


def printed(case, form, runner):
    return runner.run(case, Request(show=form)).facts.ir


def with_kept_original(path, original):
    """As if the bundle had been reduced from `original` on this machine."""
    bundle = read_bundle(path)
    manifest = {**bundle.manifest, "original_key": keep_original(original)}
    write_bundle(path, {**bundle.files, "manifest.json": json_bytes(manifest)})


class TooSlow(BaseException):
    """No `except Exception` of the code under test takes it."""


@contextlib.contextmanager
def cpu_limit(seconds):
    """Raise TooSlow once this process has used that much more CPU time, however busy the machine is."""

    def stop(*_):
        raise TooSlow(f"it took more than {seconds} CPU seconds")

    before = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
