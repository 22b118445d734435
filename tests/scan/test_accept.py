"""What `--accept` lets pass, and what it does not."""

import json
import random
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from support.columns import TOO_LARGE, column, scan_of
from support.fakes import ANOTHER_CRASH, CRASH
from triton_repro.model.errors import ReproError
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.targets import parse_target
from triton_repro.scan.accept import Accepted
from triton_repro.scan.events import Compile, CompileRequested, Ended, Place, Started, Stopped
from triton_repro.scan.files import write_files
from triton_repro.scan.recording import Recording
from triton_repro.scan.stable_text import stable_name, stable_reason
from triton_repro.scan.wording import beyond_the_accepted, verdict


@pytest.fixture
def accept(tmp_path):
    """A function that marks the second scan with the scan.json of the first."""

    def mark(earlier, now):
        write_files(earlier, tmp_path / "earlier")
        return Accepted(tmp_path / "earlier").mark(now)

    return mark


def run(triton="3.6.0", *, events=(), **ends):
    """Return a column from keywords such as `test=("a1", CRASH)`."""
    asks = [event for test, (key, _) in ends.items() for event in ran(test, key)]
    return column(triton, *asks, *events, **dict(ends.values()))


def ran(test, key):
    return Started(test), CompileRequested(test, (key,)), Ended(test)


def test_what_was_accepted_passes_and_every_report_says_so(accept, tmp_path):
    scan = scan_of(run(t=("a1", CRASH), u=("b1", None), events=[Stopped("u", "KeyError: 16")]))
    found = accept(scan, scan)
    assert (scan.exit_code, found.exit_code, found.complete) == (1, 0, False)
    assert verdict(found) == "1 problem in 2 compiles; 1 of 1 problem and 1 of 1 gap accepted"
    write_files(found, tmp_path)
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert [suite.get(name) for name in ("failures", "errors", "skipped")] == ["0", "0", "2"]
    assert all("accepted" in skipped.get("message") for skipped in suite.iter("skipped"))
    assert (tmp_path / "report.html").read_text().count(">accepted<") == 2
    written = json.loads((tmp_path / "scan.json").read_text())
    assert written["problems"][0]["accepted"] and written["gaps"][0]["accepted"]


@pytest.mark.parametrize(
    ("now", "code"),
    [
        ({"t": ("a2", CRASH)}, 0),  # other constants
        ({"renamed": ("a1", CRASH)}, 0),
        ({"t": ("a1", ANOTHER_CRASH)}, 1),
        ({"t": ("a1", TOO_LARGE)}, 1),
        ({"t": ("b1", CRASH)}, 1),  # another kernel
        ({"added": ("a2", CRASH)}, 1),
        ({"passed": ("a1", CRASH)}, 1),
    ],
)
def test_a_known_bug_counts_in_a_place_that_did_not_have_it(accept, now, code):
    assert accept(scan_of(run(t=("a1", CRASH), passed=("a3", None))), scan_of(run(**now))).exit_code == code


def test_only_the_new_place_of_a_known_bug_fails(accept, tmp_path):
    found = accept(scan_of(run(t=("a1", CRASH))), scan_of(run(t=("a1", CRASH), u=("a2", CRASH))))
    assert beyond_the_accepted(found.problems[0]) == "It is accepted elsewhere, but not in u on cuda:80 (3.6.0)."
    write_files(found, tmp_path)
    assert [case.get("name") for case in ElementTree.parse(tmp_path / "junit.xml").findall(".//failure/..")] == ["u"]


@pytest.mark.parametrize(("key", "code"), [("a1", 0), ("a2", 1)])
def test_a_script_goes_by_its_compiles(accept, key, code):
    def script(key):
        return scan_of(column("1", CompileRequested("", (key,)), **{key: CRASH}))

    assert accept(script("a1"), script(key)).exit_code == code


def test_a_new_target_counts(accept):
    here = run(t=("a1", CRASH))
    recording = Recording(parse_target("cuda:90"), here.recording.folder)
    there = replace(here, recording=recording.with_events([Compile("a1", "a", label="a1"), *ran("t", "a1")]))
    assert accept(scan_of(here), scan_of(there)).exit_code == 1


@pytest.mark.parametrize(
    ("triton", "code"), [("3.5.0", 0), ("3.7.0", 0), ("3.9.0", 1), ("3.10.0+git1", 1), ("main", 1)]
)
def test_a_new_release_is_judged_by_the_one_before_it(accept, triton, code):
    earlier = scan_of(run("3.6.0", t=("a1", CRASH)), run("3.9.0", t=("a1", None)))
    assert accept(earlier, scan_of(run(triton, t=("a1", CRASH)))).exit_code == code


def test_a_line_of_the_compiler_may_move(accept):
    before, after = (Failure(Kind.ASSERTION, "llir", f"A.cpp:{line}: Assertion `x' failed.") for line in (10, 12))
    assert accept(scan_of(run(t=("a1", before))), scan_of(run("3.7.0", t=("a1", after)))).exit_code == 0


@pytest.mark.parametrize(
    ("stop", "code"),
    [
        (
            Stopped(
                "t[<A at 0x7f00aa01>]", "OSError: /tmp/pytest-9/tmpzz_1abcd/x at 0x7f01bb02, 3.5 s", place=Place("t", 9)
            ),
            0,
        ),
        (Stopped("t[<A at 0x7f00aa01>]", "KeyError: 1"), 125),
        (Stopped("u", "OSError: /tmp/pytest-1/tmpabcd1234/x at 0x7f99cc03, 2 s"), 125),
    ],
)
def test_a_gap_is_known_by_its_test_and_its_error(accept, stop, code):
    known = Stopped(
        "t[<A at 0x7e55dd04>]", "OSError: /tmp/pytest-1/tmpabcd1234/x at 0x7f99cc03, 2 s", place=Place("t", 5)
    )
    assert accept(scan_of(column("1", known, a1=None)), scan_of(column("1", stop, a1=None))).exit_code == code


@pytest.mark.parametrize(("error", "code"), [("ImportError: gone", 0), ("KeyError: 'other'", 1)])
def test_a_test_that_an_upgrade_breaks_is_known_by_its_error(accept, error, code):
    def upgrade(reason):
        return replace(scan_of(column("1", a1=None), column("2", Stopped("a1", reason), a1=None)), only_new=True)

    assert accept(upgrade("ImportError: gone"), upgrade(error)).exit_code == code


def test_a_stop_is_never_accepted(accept):
    stopped = scan_of(replace(column("1", a1=None), is_stopped=True))
    assert accept(stopped, stopped).exit_code == 125


def test_the_first_format_is_read(tmp_path):
    seen = {"kernel": "a", "target": "cuda:80", "triton": "1", "tests": ["a1"]}
    gap = {"kind": "skipped", "name": "t", "target": "cuda:80", "triton": "1", "reason": "later"}
    old = {"tritons": ["1"], "problems": [{"failure": CRASH.to_json(), "seen": [seen]}], "gaps": [gap]}
    (tmp_path / "old.json").write_text(json.dumps(old))
    now = scan_of(column("1", Stopped("t", "later", is_skip=True), a1=CRASH))
    assert Accepted(tmp_path / "old.json").mark(now).exit_code == 0


@pytest.mark.parametrize("data", [None, b"", b"\xff\xfe\xfd", b"[]", b'{"error": "Interrupted."}', b"[" * 100_000])
def test_another_file_is_refused(tmp_path, data):
    if data is not None:
        (tmp_path / "file").write_bytes(data)
    with pytest.raises(ReproError, match=r"(?s)--accept .*file: .*Give the scan\.json"):
        Accepted(tmp_path / "file")


def test_what_changes_between_runs_never_changes_the_stable_text():
    chance = random.Random(0)

    def text():
        folder = "".join(chance.choices("abcxyz_0189", k=8))
        return f"<A at {chance.getrandbits(47) | 1 << 40:#x}> in /tmp/run-{chance.randrange(99)}/tmp{folder}/k.py"

    assert {stable_name(f"dir/t.py::t[16-{text()}]") for _ in range(200)} == {"dir/t.py::t[16-<A at ?> in k.py]"}
    reasons = {stable_reason(f"fp16 {text()}:{chance.randrange(999)} is {chance.uniform(-9, 9)}") for _ in range(200)}
    assert reasons == {"fp16 <A at ?> in PATH:N is N"}
