"""In the folder of a scan or a dump, only what we wrote, and nobody changed, is replaced or removed."""

import json
from dataclasses import replace

import pytest

from support.columns import column, scan_of
from triton_repro.model.errors import ReproError
from triton_repro.model.outcome import Outcome
from triton_repro.report.dump_folder import INDEX, index_of, write_folder
from triton_repro.scan.bundles import ScanBundles
from triton_repro.scan.files import write_files


def scan_into(folder, *contents):
    """Write a bundle for each of `contents` as `--shrink` does, and return their names."""
    bundles = ScanBundles(folder)
    names = [bundles.add(number, data) for number, data in enumerate(contents, 1)]
    bundles.remove_stale()
    write_files(replace(scan_of(column("1", a1=None)), checksums=bundles.checksums), folder)
    return names


def bundles_in(folder):
    return {path.parent.name: path.read_bytes() for path in folder.glob("*/repro.zip")}


def dump_into(folder, files):
    rows = "".join(f"{'changed':<10} {name}\n" for name in files)
    write_folder(folder, {**files, INDEX: index_of([], Outcome()) + rows})


def test_an_earlier_scans_bundles_are_replaced_or_removed(tmp_path):
    scan_into(tmp_path, b"one", b"two")
    assert scan_into(tmp_path, b"new") == ["1/repro.zip"]
    assert bundles_in(tmp_path) == {"1": b"new"}
    assert not (tmp_path / "2").exists()


def test_bundles_that_the_user_wrote_or_changed_stay(tmp_path):
    scan_into(tmp_path, b"one", b"two")
    for number in "12":
        (tmp_path / number / "repro.zip").write_bytes(b"mine")
    for data in (b"new", b"newer"):
        assert scan_into(tmp_path, data) == ["1-2/repro.zip"]
        assert bundles_in(tmp_path) == {"1": b"mine", "2": b"mine", "1-2": data}


def test_no_link_in_a_scans_folder_is_followed_or_replaced(tmp_path):
    folder = tmp_path / "scan"
    elsewhere = tmp_path / "elsewhere"
    folder.mkdir()
    scan_into(folder, b"one", b"two")
    (folder / "1").rename(elsewhere)
    (folder / "1").symlink_to(elsewhere)
    (folder / "2/repro.zip").unlink()
    (folder / "2/repro.zip").symlink_to(elsewhere / "missing.zip")
    (folder / "3").write_text("a file")
    assert scan_into(folder, b"a", b"b", b"c") == ["1-2/repro.zip", "2-2/repro.zip", "3-2/repro.zip"]
    assert [path.read_bytes() for path in elsewhere.iterdir()] == [b"one"]

    (folder / "junit.xml").rename(elsewhere / "junit.xml")
    (folder / "junit.xml").symlink_to(elsewhere / "junit.xml")
    with pytest.raises(ReproError, match=r"junit\.xml is not a scan's"):
        scan_into(folder)


def test_scan_json_cannot_name_a_file_outside_its_folder(tmp_path):
    (tmp_path / "scan").mkdir()
    scan_into(tmp_path, b"one")
    listed = json.loads((tmp_path / "scan.json").read_text())["checksums"]
    (tmp_path / "scan/scan.json").write_text(json.dumps({"checksums": {"../1/repro.zip": listed["1/repro.zip"]}}))
    ScanBundles(tmp_path / "scan").remove_stale()
    assert bundles_in(tmp_path) == {"1": b"one"}


def test_a_dumped_file_that_was_edited_is_neither_replaced_nor_removed(tmp_path):
    dump_into(tmp_path, {"001-a.mlir": "a", "002-b.mlir": "b"})
    (tmp_path / "001-a.mlir").write_text("mine")
    with pytest.raises(ReproError, match=r"001-a\.mlir is there already"):
        dump_into(tmp_path, {"001-a.mlir": "again"})
    dump_into(tmp_path, {"001-c.mlir": "c"})
    assert {path.name: path.read_text() for path in tmp_path.glob("*.mlir")} == {
        "001-a.mlir": "mine",
        "001-c.mlir": "c",
    }
