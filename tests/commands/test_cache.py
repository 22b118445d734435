"""`repro cache`."""


def entries(repro):
    return {(entry["part"], entry["name"]) for entry in repro("cache list --json").json["entries"]}


def test_prune_removes_only_the_part_that_is_named(repro, crash_bundle):
    before = entries(repro)
    assert {("releases", "triton==3.6.0"), ("originals", "originals")} <= before
    assert repro("cache prune originals --json").json["freed_bytes"] > 0
    assert entries(repro) == before - {("originals", "originals")}


def test_prune_all_leaves_what_is_not_ours(repro, crash_bundle, tmp_path):
    notes = tmp_path / "cache" / "releases" / "notes.txt"
    notes.write_text("mine")
    assert repro("cache prune --all").code == 0
    assert entries(repro) == set()
    assert notes.read_text() == "mine"
