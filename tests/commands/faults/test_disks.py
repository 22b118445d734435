"""Disks that are really full or read-only: small file systems, mounted where only the run sees them."""

import shlex
import subprocess

import pytest

from triton_repro.report.bundle.archive import read_bundle

pytestmark = pytest.mark.needs_triton


@pytest.fixture(autouse=True)
def can_mount(tmp_path):
    if subprocess.run(f"unshare -rm mount -t tmpfs none {shlex.quote(str(tmp_path))}", shell=True).returncode:
        pytest.skip("this user may not mount a file system")


def after(setup, folder):
    """Words that run a command once `setup` has changed the folder $0."""
    return ["unshare", "-rm", "sh", "-c", f'{setup}; exec "$@"', str(folder)]


def small(folder, size):
    return after(f'mount -t tmpfs -o size={size} none "$0"', folder)


@pytest.mark.slow
def test_a_full_output_disk_loses_no_work(machine, tmp_path):
    (tmp_path / "full").mkdir()
    output = machine.shrink("-o", tmp_path / "full/repro.zip", before=small(tmp_path / "full", "4k"), expect=2)
    assert "No space left on device" in output
    assert "Going on from an earlier run" in machine.shrink()
    machine.assert_holds_the_crash()


def test_a_full_scratch_disk_is_named_and_no_answer_is_given(machine):
    output = machine.shrink(before=small(machine.scratch, "8k"), expect=125)
    assert "No space left on device" in output and "TMPDIR" in output
    assert not machine.bundle.exists()


def test_a_scratch_disk_that_fills_up_half_way(machine):
    process = machine.start(before=small(machine.scratch, "64m"))
    machine.wait_for_progress(process)
    subprocess.run(["dd", "if=/dev/zero", f"of=/proc/{process.pid}/root{machine.scratch}/filler", "bs=1M"])
    output = process.communicate()[0]
    assert (process.returncode, "No space left on device" in output) == (125, True), output
    assert list(machine.cache.glob("progress/*.json")) and not machine.bundle.exists()


@pytest.mark.parametrize(
    "setup",
    [
        'mount --bind "$0" "$0"; mount -o remount,bind,ro "$0"',
        'cp -a "$0" "$0.kept"; mount -t tmpfs -o size=16k none "$0"; cp -a "$0.kept/." "$0"; '
        'cat /dev/zero > "$0/filler"',
    ],
    ids=["read-only", "full"],
)
@pytest.mark.slow
def test_a_cache_that_takes_nothing_changes_nothing(machine, undisturbed, setup):
    machine.shrink(before=after(setup, machine.cache))
    assert read_bundle(machine.bundle).script == read_bundle(undisturbed).script
    assert [path.name for path in machine.cache.iterdir()] == ["releases"]
