"""The search over real repositories and real builds. Only the compile is made up: each commit says how it ends."""

import itertools
import json
import random
import subprocess
import time

import psutil
import pytest

from support import kernel_case, repro_command, with_kept_original
from support.fakes import FakeRunner
from support.histories import History, git
from triton_repro.bisect import trial
from triton_repro.commands.bisect import bisect
from triton_repro.commands.cache import contents
from triton_repro.model.errors import Inconclusive, NoFailure, ReproError
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.outcome import Outcome
from triton_repro.model.settings import Listener
from triton_repro.model.toolchain import Toolchain
from triton_repro.report.bundle.archive import json_bytes, read_bundle, write_bundle
from triton_repro.runners.difference import PassOutput
from triton_repro.toolchains.releases import Releases

pytestmark = pytest.mark.needs_triton

ORIGINAL = kernel_case("def original():\n    pass\n", "cuda:86")


@pytest.fixture
def run(monkeypatch, bundle, tmp_path):
    """A commit's `state` is ok, same, other, broken, flaky or shy, then the original's state."""
    wanted = read_bundle(bundle).failure
    chance = random.Random(0)
    outcomes = {"ok": Outcome(), "same": Outcome(wanted), "other": Outcome(Failure(Kind.VERIFIER, "ttir", "no"))}
    outcomes["secret"] = Outcome(Failure(Kind.VERIFIER, "ttir", "ACME"))
    shyness = itertools.cycle(["ok", "ok", "ok", "same"])

    class MadeUpRunner(FakeRunner):
        def __init__(self, sample, toolchain, limits):
            super().__init__(self._ends)
            self._states = (toolchain.folders[0] / "state").read_text().split()

        def _ends(self, case):
            state = self._states[-1 if case == ORIGINAL else 0]
            if state == "shy":  # it fails on every fourth compile
                return outcomes[next(shyness)]
            return outcomes[chance.choice(["same", "ok"]) if state == "flaky" else state]

    monkeypatch.setattr("triton_repro.commands.context.runner_type", lambda _: MadeUpRunner)
    monkeypatch.setattr(trial, "pass_outputs", lambda *_: ())

    def run(history, old="v1.0.0", new="main", before="true", **options):
        return bisect(old, new, bundle, **{"repo": history.folder, "build": build_command(before), **options})

    return run


def build_command(before):
    return (
        f'{before}; if grep -q broken state; then echo "it does not link"; exit 2; fi; '
        'cp state "$REPRO_INSTALL_DIR"; cd "$REPRO_INSTALL_DIR"; mkdir triton; touch triton/__init__.py'
    )


def add(history, name, state=None, parents=None, message=None):
    history.commit(name, {f"file-{name}": "", **({"state": state + "\n"} if state else {})}, parents, message)


def straight(folder, *states):
    history = History(folder / "triton")
    for number, state in enumerate(states):
        add(history, number, state)
    history.tag("v1.0.0", 0)
    return history.write()


def branched(folder, trunk, release, rest):
    """Commits t0.., then a release r0.. and the main branch m0.., which both start at the last of the trunk."""
    history = History(folder / "triton")
    for prefix, states in (("t", trunk), ("r", release), ("m", rest)):
        for number, state in enumerate(states):
            state, _, message = state.partition(":")
            add(
                history,
                f"{prefix}{number}",
                state,
                [f"t{len(trunk) - 1}"] if prefix != "t" and not number else None,
                message,
            )
    history.tag("v1.0.0", f"r{len(release) - 1}")
    history.tag("v1.1.0", f"m{len(rest) - 1}")
    return history.write()


def test_a_fix_behind_another_failure_has_two_edges(run, tmp_path):
    history = straight(tmp_path, "same", "same", "other", "other", "ok", "ok")
    result = run(history, fixed=True)
    assert (result.culprit, result.candidates) == (None, [history[2], history[3], history[4]])
    assert result.edges == {"failure_stops": history[2], "first_compiles": history[4]}


def test_a_good_end_that_fails_in_another_way_is_not_taken_for_good(run, tmp_path):
    history = straight(tmp_path, "other", "same", "same")
    result = run(history)
    assert (result.culprit, result.candidates) == (None, [history[0], history[1]])
    assert result.edges == {"stops_compiling": None, "failure_starts": history[1]}


def test_the_culprit_may_be_on_a_merged_branch(run, tmp_path):
    history = History(tmp_path / "triton")
    add(history, "root", "ok")
    add(history, "side1")
    add(history, "side2", "same")
    add(history, "side3")
    add(history, "main1", parents=["root"])
    add(history, "main2")
    add(history, "merge", "same", ["main2", "side3"])
    history.write()
    assert run(history, history["main1"]).culprit == history["side2"]


def test_a_side_branch_that_failed_before_the_range_is_not_blamed(run, tmp_path):
    history = History(tmp_path / "triton")
    add(history, "root", "same")
    add(history, "side")
    add(history, "fix", "ok", ["root"])
    add(history, "later")
    add(history, "merge", "same", ["later", "side"])
    history.write()
    result = run(history, history["fix"])
    assert (result.culprit, result.candidates) == (None, [history["root"], history["side"]])


def test_release_tags_need_not_be_ancestors(run, tmp_path):
    history = branched(tmp_path, ["ok"], ["ok", "ok"], ["ok", "same", "same"])
    result = run(history, "1.0.0", "1.1.0")
    assert (result.culprit, result.commit.first_release) == (history["m1"], "v1.1.0")


def test_an_unbuildable_merge_base_stays_a_candidate(run, tmp_path):
    history = branched(tmp_path, ["ok", "broken"], ["ok"], ["same", "same"])
    assert run(history).candidates == [history["t1"], history["m0"]]


def test_no_older_commit_is_built_once_the_merge_base_has_lost_a_download(run, tmp_path):
    history = branched(tmp_path, ["ok", "broken", "broken"], ["ok"], ["same", "same"])
    result = run(history, before="if grep -q broken state; then echo 'error: HTTP Error 409: No'; exit 1; fi")
    assert [step.name for step in result.steps if "LLVM_SYSPATH" in step.detail] == [history["t2"]]


def test_a_regression_that_the_release_branch_fixed_is_found_before_the_merge_base(run, tmp_path):
    history = branched(tmp_path, ["ok", "same", "same"], ["same", "ok:Turn it off"], ["same", "same"])
    result = run(history)
    assert result.culprit == history["t1"]
    assert f"{history['r1'][:10]} (Turn it off) fixes it on the older end's branch" in result.summary[-1]


def test_a_bug_that_was_cherry_picked_is_followed_to_its_fix_on_main(run, tmp_path):
    history = History(tmp_path / "picked")
    history.commit("base", {"state": "ok\n"})
    history.commit("pick", {"state": "same\n"}, message="Pick")
    add(history, "m0", parents=["base"])
    history.commit("source", {"state": "same\n"}, message="Speed up")
    add(history, "m1")
    add(history, "fix", "ok")
    add(history, "m2")
    history.write()
    assert run(history, history["pick"], fixed=True).culprit == history["fix"]


def test_a_bug_of_the_release_branch_alone_has_no_fix(run, tmp_path):
    result = run(branched(tmp_path, ["ok"], ["same"], ["ok", "ok"]), fixed=True)
    assert (result.culprit, result.candidates) == (None, [])


def test_the_original_kernel_overrules_the_reduced_one(run, tmp_path, bundle):
    with_kept_original(bundle, ORIGINAL)
    history = straight(tmp_path, "ok ok", "same ok", "same ok", "same same", "same same")
    result = run(history)
    assert result.culprit == history[3]
    assert f"The reduced kernel points at {history[1][:10]}, and the original kernel disagrees." in result.summary[-1]


def test_the_original_kernel_confirms_and_answers_where_the_reduced_one_cannot(run, tmp_path, bundle):
    with_kept_original(bundle, ORIGINAL)
    history = straight(tmp_path, "ok ok", "other ok", "same same")
    result = run(history)
    assert (result.culprit, result.confirmed_with_original) == (history[2], True)


def test_a_fix_that_leaves_the_original_with_another_failure_says_so(run, tmp_path, bundle):
    with_kept_original(bundle, ORIGINAL)
    history = straight(tmp_path, "same same", "ok other", "ok ok")
    result = run(history, fixed=True)
    assert (result.culprit, result.confirmed_with_original) == (history[1], None)
    note = f"The original kernel does not confirm it. On {history[1][:10]}: Invalid IR in stage ttir"
    assert result.summary[-1] == note


def test_a_flaky_failure_is_tried_often(run, tmp_path, bundle):
    files = read_bundle(bundle).files
    manifest = {**json.loads(files["manifest.json"]), "failure_rate": 0.5}
    write_bundle(bundle, {**files, "manifest.json": json_bytes(manifest)})
    history = straight(tmp_path, *["ok"] * 3, *["flaky"] * 9)
    result = run(history)
    assert (result.culprit, result.confidence) == (history[3], 0.9999)
    assert "had to compile 17 times in a row. Confidence: 99.99%." in result.summary[-1]


def test_a_failure_that_proves_flaky_starts_the_search_again(run, tmp_path):
    history = straight(tmp_path, "ok", "ok", *["flaky"] * 6, "same")
    result = run(history)
    assert (result.culprit, result.confidence) == (history[2], 0.9999)


def test_a_parent_that_fails_only_now_and_then_is_not_confirmed_as_good(run, tmp_path):
    history = straight(tmp_path, "ok", "shy", "same")
    assert run(history).culprit == history[1]


def test_a_failed_build_is_remembered_with_its_log_until_a_retry(run, tmp_path):
    history = straight(tmp_path, "ok", "ok", "same")
    fixed = tmp_path / "fixed"
    before = f"if [ -e file-1 -a ! -e file-2 -a ! -e {fixed} ]; then echo no compiler; exit 1; fi"
    first = run(history, before=before)
    assert first.candidates == [history[1], history[2]]
    [log] = {step.log for step in first.steps} - {None}
    with open(log) as file:
        assert file.read() == "no compiler\n"
    fixed.touch()
    assert run(history, before=before).builds == 0
    retried = run(history, before=before, retry_failed=True)
    assert (retried.culprit, retried.builds) == (history[2], 1)


@pytest.mark.parametrize("ending", ["kill -9 $$", "echo No space left on device; exit 1"])
def test_a_build_that_the_machine_stopped_is_not_remembered(run, tmp_path, ending):
    history = straight(tmp_path, "ok", "ok", "same")
    fixed = tmp_path / "fixed"
    before = f"if [ -e file-1 -a ! -e file-2 -a ! -e {fixed} ]; then {ending}; fi"
    assert run(history, before=before).culprit is None
    fixed.touch()
    again = run(history, before=before)
    assert (again.culprit, again.builds) == (history[2], 1)


def test_an_end_that_does_not_build_stops_the_search(run, tmp_path):
    with pytest.raises(
        Inconclusive, match=r"main cannot be tested: the build failed with exit code 2\. See .*build\.log"
    ):
        run(straight(tmp_path, "ok", "ok", "broken"))


def test_a_build_that_installs_nothing_is_a_failed_build(run, tmp_path):
    with pytest.raises(Inconclusive, match="left no `triton` package"):
        run(straight(tmp_path, "ok", "same"), build="true")


def test_a_build_that_links_to_its_checkout_does_not_change_with_it(run, tmp_path):
    history = straight(tmp_path, "ok", "ok", "same", "same")
    build = 'mkdir -p triton; touch triton/__init__.py; ln -s "$PWD/triton" "$PWD/state" "$REPRO_INSTALL_DIR"'
    result = run(history, build=build)
    assert (result.culprit, result.confidence) == (history[2], None)


def test_the_cache_keeps_to_its_limit_and_the_answers_outlast_it(run, tmp_path):
    history = straight(tmp_path, *["ok"] * 5, *["same"] * 12)
    options = {"before": 'head -c 100000 /dev/zero > "$REPRO_INSTALL_DIR/library"', "cache_limit": 350_000}
    assert run(history, **options).builds > 3
    assert sum(entry.part == "builds" for entry in contents()) == 3
    again = run(history, **options)
    assert (again.culprit, again.builds) == (history[5], 0)


def test_a_killed_bisect_leaves_no_process_and_goes_on_with_no_build_repeated(run, tmp_path, bundle):
    history = straight(tmp_path, "ok", "ok", "same", "same")
    hold = tmp_path / "hold"
    pid = tmp_path / "pid"
    before = f"if [ -e {hold} ]; then echo $$ > {pid}.new; mv {pid}.new {pid}; sleep 600; fi"
    with pytest.raises(NoFailure):
        run(history, history[2], before=before)  # builds two of the four
    hold.touch()
    command = repro_command(
        "bisect", "v1.0.0..main", bundle, "--repo", history.folder, "--build", build_command(before)
    )
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not pid.exists() and process.poll() is None:
            time.sleep(0.02)
        build = psutil.Process(int(pid.read_text()))
        process.kill()
    build.wait(30)
    hold.unlink()
    result = run(history, before=before)
    assert (result.culprit, result.builds) == (history[2], 1)


@pytest.mark.parametrize(
    ("states", "fixed", "message"),
    [
        (["ok", "ok"], False, "v1.0.0 and main both compile the case"),
        (["same", "same"], True, "v1.0.0 and main both have the failure"),
        (["same", "ok"], False, "Add --fixed to find the fix"),
        (["ok", "same"], True, "Leave out --fixed"),
        (["ok", "other"], False, "main fails in another way: Invalid IR"),
    ],
)
def test_ends_that_do_not_differ_as_stated(run, tmp_path, states, fixed, message):
    with pytest.raises(NoFailure, match=message):
        run(straight(tmp_path, *states), fixed=fixed)


def test_mistakes_are_refused_before_any_build(run, tmp_path, cache):
    history = branched(tmp_path, ["ok"] * 3, ["ok"], ["same"])
    git(history.folder, "commit", "--allow-empty", "-m", "Nothing")
    git(tmp_path, "clone", "-q", "--depth=1", "--no-single-branch", history.folder.as_uri(), "shallow")
    git(tmp_path / "shallow", "fetch", "-q", "--depth=1", "--tags")
    for old, new, options, message in [
        ("v1.0.0", "mian", {}, "has no revision mian"),
        ("--all", "main", {}, "has no revision --all"),
        ("main", history["t1"], {}, "main is newer than"),
        ("v1.1.0", "v1.0.0", {}, r"Put the older revision first: v1\.0\.0\.\.v1\.1\.0"),
        ("main", "HEAD", {}, "are the same commit"),
        ("main~1", "main", {}, "have the same files, so they behave alike"),
        ("v1.0.0", "main", {"repo": tmp_path}, "is not the top of a git repository"),
        ("v1.0.0", "main", {"repo": tmp_path / "none"}, "no such folder"),
        ("v1.0.0", "main", {"repo": tmp_path / "shallow"}, "is a shallow clone.*fetch --unshallow"),
    ]:
        with pytest.raises(ReproError, match=message):
            run(history, old, new, **options)
    assert not (cache / "builds").exists()


@pytest.mark.parametrize("kind", ["--depth=4", "--filter=blob:none", "--bare", "worktree"])
def test_clones_of_every_kind_and_nightly_versions(run, tmp_path, kind):
    history = straight(tmp_path, "ok", "ok", "ok", "ok", "same", "same")
    if kind == "worktree":
        git(history.folder, "worktree", "add", "-q", "--detach", str(tmp_path / "clone"))
    else:
        git(history.folder, "config", "uploadpack.allowFilter", "true")
        git(tmp_path, "clone", "-q", kind, history.folder.as_uri(), "clone")
    result = run(history, f"3.0.0+{history[2][:10]}", f"3.6.0+git{history[5][:8]}", repo=tmp_path / "clone")
    assert result.culprit == history[4]


def test_git_variables_cannot_point_a_build_at_the_users_repository(run, tmp_path, monkeypatch):
    history = straight(tmp_path, "ok", "same", "same")
    monkeypatch.setenv("GIT_DIR", str(history.folder / ".git"))
    monkeypatch.setenv("GIT_WORK_TREE", str(history.folder))
    assert run(history, before="git tag made-by-the-build").culprit == history[1]
    assert git(history.folder, "tag") == "v1.0.0"
    assert git(history.folder, "symbolic-ref", "HEAD") == "refs/heads/main"


def test_release_branches_in_the_wrong_order_are_refused(run, tmp_path, cache):
    history = History(tmp_path / "triton")
    for name, parents in [("cut1", None), ("r1", None), ("cut2", ["cut1"]), ("r2", None), ("tip", ["cut2"])]:
        add(history, name, "ok", parents)
    history.write()
    git(history.folder, "branch", "release/3.9.x", history["r1"])
    git(history.folder, "update-ref", "refs/remotes/origin/release/3.10.x", history["r2"])
    with pytest.raises(ReproError, match=r"is newer than release/3\.9\.x"):
        run(history, history["r2"], "release/3.9.x")
    assert not (cache / "builds").exists()


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("ld: cannot find -lz", "This machine lacks zlib's headers"),
        ("a.cpp:$$: error: unknown option", "So the cause is probably this machine or --build"),
    ],
)
def test_ends_that_fail_alike_are_the_machines_fault_and_not_remembered(run, tmp_path, error, cause):
    history = straight(tmp_path, "ok", "same")
    fixed = tmp_path / "fixed"
    before = f'if [ ! -e {fixed} ]; then echo start; echo "{error}"; echo "error: it stopped"; exit 1; fi'
    with pytest.raises(Inconclusive, match=rf"both fail to build.*build\.log\n  {error[:6]}.*\n{cause}"):
        run(history, before=before)
    fixed.touch()
    assert run(history, before=before).culprit == history[1]


def test_the_builds_and_their_time_are_foretold(run, tmp_path):
    said = []
    listener = Listener()
    listener.say = said.append
    run(straight(tmp_path, *["ok"] * 3, "same", "same"), listener=listener)
    assert said[1] == "Going on to the commit takes about 3 builds."
    assert said[3].startswith("The first build took")
    assert [line for line in said if " left: " in line] == [
        "4 commits left: about 2 steps",
        "2 commits left: about 1 step",  # with no time, since only the first build is known
    ]


def test_a_doubtful_pick_is_put_to_the_wheel(run, tmp_path, monkeypatch):
    history = History(tmp_path / "triton")
    history.commit("base", {"state": "ok\n"})
    history.commit("mention", {"state": "ok ok\n"}, message="Tidy (#9)\n\n#1")
    history.tag("v3.1.0", "mention")
    history.commit("bug", {"state": "same\n"}, ["base"], "Speed up (#1)")
    history.tag("v3.2.0", "bug")
    (tmp_path / "state").write_text("ok")
    monkeypatch.setattr(Releases, "toolchain", lambda *_: Toolchain(folders=(tmp_path,)))
    summary = run(history.write(), history["base"]).summary
    assert "Probably first released in v3.2.0." in summary
    assert summary[-1].endswith("whether v3.1.0 includes it. The wheel of Triton 3.1.0 compiles the kernel.")


@pytest.mark.parametrize(
    "states",
    [
        ["ok ok", "same secret"],
        ["ok ok", "same ok", "same secret"],
        ["ok ok", "same ok", "same secret", "same same"],
    ],
)
def test_the_words_of_a_left_out_original_stay_out_of_the_bundle(run, tmp_path, bundle, states):
    with_kept_original(bundle, ORIGINAL)
    history = straight(tmp_path, *states)
    for _ in ("tested", "recalled"):
        assert run(history).saved_in
        assert not [name for name, data in read_bundle(bundle).files.items() if b"ACME" in data]


def test_the_diff_of_a_left_out_original_is_shown_and_not_saved(run, tmp_path, bundle, monkeypatch):
    with_kept_original(bundle, ORIGINAL)
    numbers = itertools.count()
    monkeypatch.setattr(trial, "pass_outputs", lambda *_: (PassOutput("ttir", "cse", f"ACME {next(numbers)}"),))
    result = run(straight(tmp_path, "ok ok", "same ok", "same same"))
    assert "ACME" in result.first_difference.diff
    assert not [name for name, data in read_bundle(bundle).files.items() if b"ACME" in data]
