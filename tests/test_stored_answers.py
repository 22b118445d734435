"""An answer in the cache is used only by the code that gave it. What is the user's, or is checked again, stays."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

import triton_repro
from support.fakes import CRASH, FakeRunner
from triton_repro.bisect.saved import SavedOutcomes
from triton_repro.commands.context import open_context
from triton_repro.model.outcome import Outcome
from triton_repro.model.targets import parse_target
from triton_repro.model.toolchain import Toolchain
from triton_repro.oracle.goals.table import goal_of
from triton_repro.oracle.survey import Question
from triton_repro.runners.compile import simple_case
from triton_repro.runners.runner import Limits
from triton_repro.scan import compilers
from triton_repro.system import own_code
from triton_repro.system.saved import Progress
from triton_repro.toolchains.builds import Build, kept_builds

CASE = simple_case(parse_target("cuda:80"))


@pytest.fixture
def upgrade(tmp_path, monkeypatch):
    """A function that changes the package's code, as far as its digest can tell."""

    def change_the_code():
        monkeypatch.setattr(own_code, "_PACKAGE", tmp_path)
        own_code.code_digest.cache_clear()

    monkeypatch.setenv("REPRO_CACHE_DIR", str(tmp_path / "cache"))
    yield change_the_code
    own_code.code_digest.cache_clear()


def test_the_digest_follows_the_code_and_not_its_place_or_its_bytecode(tmp_path):
    package = Path(triton_repro.__file__).parent
    copy = shutil.copytree(package, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    assert own_code.digest_of_package(copy) == own_code.code_digest()
    with (copy / "worker/hook.py").open("a") as file:
        file.write("\n")
    assert own_code.digest_of_package(copy) != own_code.code_digest()


def test_a_scans_results_are_forgotten(upgrade):
    class Idle(FakeRunner):
        def __init__(self, *_):
            super().__init__(bool)

    def compiler():
        with open_context(runner_types=lambda _: Idle) as context:
            return compilers.open_compiler(Toolchain(), CASE.target, context)

    compiler().store.remember("key", Outcome(CRASH))
    assert compiler().store.recall("key") == Outcome(CRASH.stored.loaded)
    upgrade()
    assert compiler().store.recall("key") is None


def test_a_bisects_outcomes_are_forgotten(upgrade):
    question = Question(CASE, goal_of(CRASH), FakeRunner, Limits(60))
    SavedOutcomes(question, "recipe").add("commit", Outcome(CRASH), None)
    assert [commit for commit, _, _ in SavedOutcomes(question, "recipe")] == ["commit"]
    upgrade()
    assert list(SavedOutcomes(question, "recipe")) == []


def test_a_failed_build_is_tried_again_and_a_finished_one_is_kept(upgrade):
    for name, error in [("failed", "it does not link"), ("finished", None)]:
        build = Build(name, "subject", "recipe", None, error=error, made_by=own_code.code_digest())
        (build.site / "triton").mkdir(parents=True)
        (build.site / "triton/__init__.py").touch()
        (build.folder / "build.json").write_text(json.dumps(asdict(build)))
    assert [build.sha for build in kept_builds("recipe")] == ["failed", "finished"]
    upgrade()
    assert [build.sha for build in kept_builds("recipe")] == ["finished"]


def test_an_unfinished_reduction_is_still_found(upgrade):
    Progress(CASE, "3.6.0", CRASH.signature).save(CASE)
    upgrade()
    assert Progress(CASE, "3.6.0", CRASH.signature).load() == CASE
