"""`repro dump`, and the folder that it shares with the user."""

from pathlib import Path

from support.programs import ON_3_6
from support.transcripts import assert_told

BEFORE_THE_CRASH = [
    "001-ttir-canonicalize.mlir",
    "002-ttgir-tritongpu-coalesce.mlir",
    "003-ttgir-tritongpu-pipeline.mlir",
]


def listed(folder="passes"):
    return sorted(path.name for path in Path(folder).iterdir())


def test_it_ends_at_the_pass_that_fails(repro):
    ran = repro(f"dump crash.py {ON_3_6} --json")
    assert (ran.code, ran.json["failure"]["pass"]) == (0, "tritongpu-pipeline")
    assert [row["failed"] for row in ran.json["passes"]] == [False, False, True]
    assert listed() == [*BEFORE_THE_CRASH, "index.txt"]
    assert Path("passes", BEFORE_THE_CRASH[-1]).read_text().startswith("// RUN: triton-opt %s --tritongpu-pipeline\n")


def test_a_second_dump_replaces_the_first_and_keeps_the_users_files(repro):
    longer = repro(f"dump suite.py {ON_3_6} --pick 2")
    assert len(listed()) == 8
    Path("passes/notes.txt").write_text("mine")
    shorter = repro(f"dump suite.py {ON_3_6}")
    assert listed() == [*BEFORE_THE_CRASH, "index.txt", "notes.txt"]
    assert_told("dump", longer, shorter)


def test_bad_input_gets_one_message_and_changes_no_file(repro):
    repro(f"dump crash.py {ON_3_6}")
    edited = Path("passes", BEFORE_THE_CRASH[0])
    edited.write_text("mine")
    runs = [
        repro(f"dump crash.py {ON_3_6} {flags}") for flags in ("-o passes", "-o crash.py", "-o crash.py/ir", "--pick 2")
    ]
    assert {ran.code for ran in runs} == {2}
    assert edited.read_text() == "mine"
    assert_told("dump-bad-input", *runs)
