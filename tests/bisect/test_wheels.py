"""Releases, then nightlies, then builds, over real repositories. The Tritons are made up, but for the last test's."""

import contextlib
import json

import pytest
from packaging.version import Version

from support import kernel_case, release, repro, with_kept_original
from support.fakes import FakeRunner
from support.histories import History, git
from support.wheel_index import serve_index
from triton_repro.bisect import trial
from triton_repro.commands.bisect import bisect
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.outcome import Outcome
from triton_repro.model.settings import Listener
from triton_repro.model.toolchain import Toolchain
from triton_repro.report.bundle.archive import read_bundle
from triton_repro.toolchains import nightlies
from triton_repro.toolchains.builds import Build
from triton_repro.toolchains.releases import Releases
from triton_repro.toolchains.sources import BuiltCommit, Opened, Release

pytestmark = pytest.mark.needs_triton
ORIGINAL = kernel_case("def original():\n    pass\n", "cuda:86")
CUTS = {"3.4.0": 0, "3.5.0": 40, "3.6.0": 80}


class World:
    """Main has the commits 0 to 99, and a nightly of every fifth from 3. Each release has two commits of its own.

    A Triton is named as its commit is. Its state is ok, same or broken, and then the original kernel's.
    """

    def __init__(self, folder, bundle):
        self.folder = folder
        self.bundle = bundle
        self.nightlies = list(range(3, 100, 5))
        self.of_wheels = {}  # the states that differ from the commit's
        self.of_builds = {}
        self.of_lean_builds = {}
        self.states = {}
        self.built = []
        self.fetched = []
        self.said = []
        self.history = History(folder / "upstream")
        for number in range(100):
            files = {"lib/pass.cpp": str(number), "python/triton/__init__.py": "main"}
            self.history.commit(number, files, [number - 1] if number else [])
            for version in [version for version, cut in CUTS.items() if cut == number]:
                self.history.commit(f"{version}-rc", {"python/triton/__init__.py": "rc"})
                self.history.commit(version, {"python/triton/__init__.py": version})
                self.history.tag(f"v{version}", version)
        self.history.write()
        git(self.history.folder, "config", "uploadpack.allowFilter", "true")
        self.breaks_at(57)

    def breaks_at(self, culprit, before="ok", after="same"):
        self.states = {number: after if number >= culprit else before for number in range(100)}
        for version, cut in CUTS.items():
            self.states[version] = self.states[f"{version}-rc"] = self.states[cut]

    def name_of(self, commit):
        return next(name for name in self.states if self.history[name] == commit)

    def opened(self, name, state):
        if state == "broken":
            return Opened(None, "it is not to be had")
        folder = self.folder / "tritons" / f"{name} {state}"
        (folder / "triton").mkdir(parents=True, exist_ok=True)
        (folder / "triton/__init__.py").write_text(str(name))
        (folder / "state").write_text(state)
        return Opened(Toolchain(folders=(folder,)))

    def wheel(self, name):
        if name not in self.fetched:
            self.fetched.append(name)
        return self.opened(name, self.of_wheels.get(name, self.states[name]))

    def build(self, commit):
        name = self.name_of(commit.sha)
        if name not in self.built:
            self.built.append(name)
            self.said.append("A build starts.")
        state = self.of_builds.get(name, self.states[name])
        if commit.lean:
            state = self.of_lean_builds.get(name, state)
        if state == "broken":
            return Opened(None, "it failed", Build(commit.sha, "", "", None, error="it failed"))
        return self.opened(name, state)

    def bisect(self, old="3.5.0", new="3.6.0", **options):
        listener = Listener()
        listener.say = self.said.append
        old, new = (self.history[end] if isinstance(end, int) else end for end in (old, new))
        return bisect(old, new, self.bundle, listener=listener, **{"commits": True, **options})

    def commits(self, first, last):
        return [self.history[number] for number in range(first, last + 1)]


@pytest.fixture
def world(monkeypatch, bundle, tmp_path):
    world = World(tmp_path, bundle)
    outcomes = {"ok": Outcome(), "same": Outcome(read_bundle(bundle).failure)}

    class MadeUpRunner(FakeRunner):
        def __init__(self, sample, toolchain, limits):
            states = (toolchain.folders[0] / "state").read_text().split()
            super().__init__(lambda case: outcomes[states[-1 if case == ORIGINAL else 0]])

    def open_with(source, get):
        monkeypatch.setattr(source, "open", lambda ref, *_: contextlib.nullcontext(get(ref)))

    open_with(Release, lambda ref: world.wheel(ref.version))
    open_with(nightlies.Nightly, lambda nightly: world.wheel(world.name_of(nightly.commit)))
    open_with(BuiltCommit, lambda built: world.build(built.commit))
    monkeypatch.setattr(nightlies, "_offered", lambda *_: [version_of(world.history[n]) for n in world.nightlies])
    monkeypatch.setattr(Releases, "offered", lambda _: [Version(version) for version in CUTS])
    monkeypatch.setattr(Releases, "cached", lambda _: [])
    monkeypatch.setattr("triton_repro.commands.context.runner_type", lambda _: MadeUpRunner)
    monkeypatch.setattr(trial, "pass_outputs", lambda *_: ())
    monkeypatch.setenv("REPRO_UPSTREAM", str(world.history.folder))
    monkeypatch.setenv("REPRO_NIGHTLY_INDEX", "http://127.0.0.1/never-asked/")
    return world


def version_of(commit):
    return f"3.5.0+git{commit[:8]}"


def test_with_no_build_releases_and_then_nightlies_give_a_window_and_its_cost(world):
    result = world.bisect("3.4.0", "3.6.0", no_build=True)
    assert (result.culprit, result.candidates, world.built) == (None, world.commits(54, 58), [])
    assert world.fetched[:3] == ["3.6.0", "3.4.0", "3.5.0"]
    assert len(world.fetched) <= 7
    assert (result.old, result.new) == ("3.4.0", "3.6.0")
    summary = " ".join(result.summary)
    assert f"{version_of(world.history[53])} has the old outcome, and {version_of(world.history[58])} has" in summary
    assert "takes about 3 builds" in summary


@pytest.mark.parametrize("culprit", [41, 54, 58, 80])
@pytest.mark.parametrize("fixed", [False, True])
def test_a_culprit_and_its_parent_are_both_built_and_little_else(world, culprit, fixed):
    world.breaks_at(culprit, *(["same", "ok"] if fixed else ["ok", "same"]))
    result = world.bisect(fixed=fixed)
    assert (result.culprit, result.confirmed) == (world.history[culprit], True)
    assert {culprit - 1, culprit} <= set(world.built)
    assert len(world.built) <= 4


def test_the_window_is_shown_before_the_first_build_and_the_steps_name_their_wheels(world):
    result = world.bisect()
    before = world.said[: world.said.index("A build starts.")]
    assert [line for line in before if "is one of 5" in line]
    for step in result.steps:
        assert (step.wheel is None) == (world.name_of(step.name) in world.built)


def test_two_nightlies_in_a_row_name_the_culprit_only_with_no_build(world):
    world.nightlies += [56, 57]
    result = world.bisect(no_build=True)
    assert (result.culprit, result.confirmed, world.built) == (world.history[57], True, [])
    world.of_wheels = {57: "ok"}
    assert world.bisect().culprit == world.history[57]


@pytest.mark.parametrize(("wrong", "state"), [(58, "ok"), (48, "same"), (53, "same")])
def test_a_wheel_that_disagrees_with_its_build_gives_no_wrong_culprit(world, wrong, state):
    world.nightlies = [wrong, 73]
    world.of_wheels = {wrong: state}
    result = world.bisect()
    assert result.culprit == world.history[57]
    assert f"the build of its commit {world.history[wrong][:10]} disagrees" in " ".join(result.summary)


@pytest.mark.parametrize("state", ["ok", "same", "broken"])
def test_the_window_is_the_result_where_all_builds_behave_alike(world, state):
    world.of_builds = dict.fromkeys(world.states, state)
    result = world.bisect()
    assert (result.culprit, result.candidates) == (None, world.commits(54, 58))
    assert "could not narrow it down" in " ".join(result.summary)
    assert len(world.built) <= 6


@pytest.mark.parametrize(("hidden", "days"), [(range(57, 70), [53, 58]), (range(100), [])])
def test_a_crash_that_lean_builds_hide_is_found_with_full_ones(world, monkeypatch, hidden, days):
    monkeypatch.setattr("triton_repro.bisect.commits.lean_variables", lambda _: {"LEAN": "1"})
    world.nightlies = days
    world.of_lean_builds = dict.fromkeys(hidden, "ok")
    result = world.bisect(50, 75)
    assert result.culprit == world.history[57]
    assert "Full builds are used" in " ".join(result.summary)


def test_a_segfaults_culprit_that_rests_on_a_lean_build_says_so(world, monkeypatch):
    monkeypatch.setattr("triton_repro.bisect.commits.lean_variables", lambda _: {"LEAN": "1"})
    world.nightlies = []
    assert "This rests on lean builds" in " ".join(world.bisect(50, 75).summary)
    monkeypatch.setenv("TRITON_BUILD_WITH_O1", "0")
    assert "lean" not in " ".join(world.bisect(50, 75).summary)


def test_a_wheel_that_cannot_be_had_is_a_gap_and_its_commit_is_built(world):
    world.of_wheels = {58: "broken", 53: "broken"}
    assert world.bisect(no_build=True).candidates == world.commits(49, 63)
    world.breaks_at(58)
    assert world.bisect().culprit == world.history[58]


def test_an_index_that_serves_nothing_is_soon_given_up(world):
    world.nightlies = list(range(100))
    world.of_wheels = dict.fromkeys(world.nightlies, "broken")
    assert world.history[57] in world.bisect(no_build=True).candidates
    assert len(world.fetched) <= 12


def test_with_no_nightlies_the_window_says_what_it_rests_on(world):
    world.nightlies = []
    result = world.bisect(no_build=True)
    assert result.candidates == [*world.commits(41, 80), world.history["3.6.0-rc"], world.history["3.6.0"]]
    assert f"{world.history[40][:10]} was not tested." in " ".join(result.summary)


def test_a_regression_that_only_the_older_release_took_out_is_followed_back(world):
    world.breaks_at(30)
    world.states["3.5.0"] = "ok"
    assert world.bisect(no_build=True).candidates == world.commits(29, 33)
    assert world.bisect().culprit == world.history[30]


def test_an_end_is_built_only_if_the_result_needs_it(world):
    world.nightlies = []
    assert world.bisect(50, 66).culprit == world.history[57]
    assert not {50, 66} & set(world.built)
    with pytest.raises(NoFailure, match="both compile"):
        world.bisect(44, 52)


def test_a_machine_that_builds_nothing_is_found_out_after_a_few_builds(world):
    world.nightlies = []
    world.of_builds = dict.fromkeys(world.states, "broken")
    with pytest.raises(Inconclusive, match="both fail to build"):
        world.bisect(41, 79)
    assert len(world.built) == 4


@pytest.mark.parametrize("misleading", [False, True])
def test_releases_inside_a_range_of_commits_spare_builds_and_are_not_trusted(world, misleading):
    world.nightlies = []
    if misleading:
        world.states["3.5.0"] = "same"
    assert world.bisect(1, 99).culprit == world.history[57]
    assert misleading or all(40 < number < 80 for number in world.built)


def test_the_original_kernel_overrules_a_window_before_any_build(world):
    with_kept_original(world.bundle, ORIGINAL)
    world.states |= dict.fromkeys(range(46, 57), "same ok")
    result = world.bisect()
    assert result.culprit == world.history[57]
    assert min(world.built) > 53
    assert "This result is the original's." in " ".join(result.summary)


def test_offline_a_culprit_is_named_although_the_clone_lacks_its_files(world):
    world.nightlies = [56, 57]
    world.bisect(41, 50, no_build=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REPRO_OFFLINE", "1")
        result = world.bisect(no_build=True)
    assert result.culprit == world.history[57]
    assert "Probably first released in v3.6.0." in result.summary


def test_a_release_with_no_tag_is_found_on_its_branch_by_its_files(world):
    folder = world.history.folder
    for version in CUTS:
        git(folder, "branch", f"release/{version[:3]}.x", f"v{version}")
        git(folder, "tag", "--delete", f"v{version}")
    git(folder, "checkout", "-q", "release/3.6.x")
    (folder / "python/triton/__init__.py").write_text("3.6.1")
    git(folder, "commit", "-qam", "After the release")
    summary = " ".join(world.bisect(no_build=True).summary)
    assert f"no tag for 3.6.0. It is taken to be commit {world.history['3.6.0'][:10]}, which has" in summary


def test_a_clone_of_upstream_uses_wheels_and_a_fork_or_a_build_command_none(world, tmp_path):
    git(tmp_path, "clone", "-q", str(world.history.folder), "fork")
    fork = tmp_path / "fork"
    (fork / "lib/mine.cpp").write_text("")
    git(fork, "add", "-A")
    git(fork, "commit", "-qm", "Mine")
    for new, options in [("main", {"repo": fork}), (70, {"repo": fork, "package": "other"}), (70, {"build": "make"})]:
        assert world.bisect(41, new, **options).culprit == world.history[57]
        assert world.fetched == []
    with pytest.raises(ReproError, match="Give a clone of it with --repo"):
        world.bisect(package="other")
    assert world.bisect(41, 70, repo=fork, no_build=True).candidates == world.commits(54, 58)


@pytest.mark.slow
def test_the_command_with_pip_and_real_builds(tmp_path):
    setup = "from setuptools import setup\nsetup(name='triton', version='3.5.0', packages=['triton'])\n"
    wheel = release("3.2.0").folders[0] / "triton"
    hand_over = f"__path__[:] = [{str(wheel)!r}]\nexec(open(__path__[0] + '/__init__.py').read())\n"
    history = History(tmp_path / "upstream")
    packages = [f"{hand_over}NUMBER = {number}\n" for number in range(12)]
    for number, package in enumerate(packages):
        history.commit(number, {"python/setup.py": setup, "python/triton/__init__.py": package})
    history.write()
    git(history.folder, "config", "uploadpack.allowFilter", "true")
    words = ["bisect", f"{history[0]}..main", "--test", "python -c 'import triton; assert triton.NUMBER < 6'", "--json"]
    with serve_index(tmp_path / "index") as index:
        for number in (0, 4, 8, 11):
            index.add(version_of(history[number]), {"triton/__init__.py": packages[number]})
        env = {"REPRO_UPSTREAM": str(history.folder), "REPRO_NIGHTLY_INDEX": index.url}
        first = repro(*words, "--no-build", env=env)
        second = repro(*words, env=env)
    window = json.loads(first.stdout)
    assert (first.returncode, window["builds"], window["downloads"]) == (125, 0, 4), first.stderr
    assert window["candidates"] == [history[number] for number in range(5, 9)]
    assert "Next: repro bisect" in first.stderr
    result = json.loads(second.stdout)
    assert (second.returncode, result["culprit"], result["builds"], result["downloads"]) == (0, history[6], 1, 0)
