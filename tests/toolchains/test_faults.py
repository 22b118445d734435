"""Fetching and building when the network, the disk or another run gets in the way."""

import functools
import http.server
import io
import json
import os
import shlex
import signal
import subprocess
import threading
import zipfile

import psutil
import pytest

from support import repro, repro_command
from support.clusters import wait_until
from support.histories import crashing_history, wheel_build
from triton_repro.model.errors import ReproError
from triton_repro.toolchains.releases import Releases

pytestmark = pytest.mark.heavy

WHEEL = "fork-3.1.0-py3-none-any.whl"


@functools.cache
def wheel():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("triton/__init__.py", "")
        archive.writestr("triton/library", bytes(4 << 20))
        archive.writestr("fork-3.1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: fork\nVersion: 3.1.0\n")
        archive.writestr("fork-3.1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("fork-3.1.0.dist-info/RECORD", "")
    return packed.getvalue()


class Index(http.server.BaseHTTPRequestHandler):
    """Half way through the wheel, it waits for `server.gate`, and then hangs up if `server.cut` says so."""

    def do_GET(self):
        is_wheel = self.path.endswith(".whl")
        body = wheel() if is_wheel else f'<!DOCTYPE html><a href="/{WHEEL}">{WHEEL}</a>'.encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/zip" if is_wheel else "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2])
        if is_wheel:
            self.server.downloads += 1
            self.server.gate.wait()
        if not (is_wheel and self.server.cut):
            self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *_):
        pass


@pytest.fixture
def index(cache, monkeypatch):
    """pip sees only this index, and the cache has no releases."""
    (cache / "releases").unlink()
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Index)
    server.downloads = 0
    server.cut = False
    server.gate = threading.Event()
    server.gate.set()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for name in [name for name in os.environ if name.startswith("PIP_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{server.server_port}/simple")
    yield server
    server.gate.set()
    server.shutdown()
    server.server_close()


def on_a_disk(cache, options, *commands):
    """Runs `repro` commands with the cache on a file system of its own. A string is a command of the shell."""
    mount = f"mount -t tmpfs -o {options} none {shlex.quote(str(cache))}"
    if subprocess.run(["sh", "-c", f"unshare -rm {mount}"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    lines = [
        command if isinstance(command, str) else f"{shlex.join(repro_command(*command))}; echo exit $?"
        for command in commands
    ]
    script = "\n".join([mount, "exec 2>&1", *lines])
    output = subprocess.run(["unshare", "-rm", "sh", "-c", script], stdout=subprocess.PIPE, text=True).stdout
    assert "Traceback" not in output
    return output


def test_a_download_that_is_cut_off_leaves_nothing_and_is_tried_again(index, cache):
    index.cut = True
    with pytest.raises(ReproError, match=r"pip could not fetch fork==3\.1\.0: .*\nCheck the network"):
        Releases(package="fork").toolchain("3.1.0")
    assert [path.name for path in cache.glob("releases/*/*")] == [".lock-fork==3.1.0"]
    index.cut = False
    [folder] = Releases(package="fork").toolchain("3.1.0").folders
    assert (folder / "triton/library").stat().st_size == 4 << 20


def test_pips_own_settings_hide_no_release(index, monkeypatch, tmp_path):
    (tmp_path / "pins").write_text("fork==9\n")
    (tmp_path / "pip.conf").write_text(
        f"[global]\nquiet = 1\nconstraint = {tmp_path / 'pins'}\n[install]\nuser = yes\n"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", os.environ["PIP_INDEX_URL"])  # in place of the machine's own files
    releases = Releases(package="fork")
    assert list(map(str, releases.offered())) == ["3.1.0"]
    assert (releases.toolchain("3.1.0").folders[0] / "triton/library").exists()


@pytest.mark.needs_triton
def test_a_run_that_is_killed_in_a_download_leaves_no_process_and_no_release(index, cache, bundle):
    index.gate.clear()
    with subprocess.Popen(repro_command("versions", bundle, "--package", "fork"), stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: index.downloads)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGKILL)
    assert psutil.wait_procs(children, 60)[1] == []
    assert Releases(package="fork").cached() == []
    assert list(cache.glob("releases/*/.partial-*"))
    assert repro("cache", "prune").returncode == 0
    assert not list(cache.glob("releases/*/.partial-*"))


def test_two_runs_fetch_a_release_once(index):
    found = []
    threads = [threading.Thread(target=lambda: found.append(Releases(package="fork").toolchain("3.1"))) for _ in "ab"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (index.downloads, len(found), len(set(found))) == (1, 2, 1)


@pytest.mark.needs_triton
@pytest.mark.parametrize(("options", "reason"), [("ro", "Read-only file system"), ("size=1m", "No space left")])
def test_a_release_that_the_cache_cannot_take_is_unknown(index, cache, bundle, options, reason):
    output = on_a_disk(cache, options, ["versions", bundle, "--package", "fork"])
    [row] = [line for line in output.splitlines() if line.startswith("  3.1.0  unknown")]
    assert reason in row and "REPRO_CACHE_DIR" in row


@pytest.mark.needs_triton
def test_a_read_only_cache_stops_a_commit_bisect_with_one_message(cache, bundle, tmp_path):
    history = crashing_history(tmp_path / "triton", 3, 2)
    output = on_a_disk(cache, "ro", ["bisect", "v1.0.0..main", bundle, "--repo", history.folder, "--build", "true"])
    assert "Read-only file system" in output
    assert output.endswith("set REPRO_CACHE_DIR to a writable folder.\nexit 125\n")


@pytest.mark.needs_triton
@pytest.mark.slow
def test_a_build_that_fills_the_disk_is_not_remembered(cache, bundle, tmp_path):
    history = crashing_history(tmp_path / "triton", 2, 1)
    counter = tmp_path / "builds"
    build = f"head -c 30000000 /dev/zero > objects && {wheel_build(counter)}"
    command = ["bisect", "v1.0.0..main", bundle, "--repo", history.folder, "--build", build]
    full, roomy, _ = on_a_disk(cache, "size=20m", command, f"mount -o remount,size=200m {cache}", command).split(
        "exit "
    )
    assert "ran out of disk" in full and "repro cache prune" in full
    assert roomy.startswith("125\n")
    assert f"{history[1]} is the first commit with the failure." in roomy


@pytest.mark.needs_triton
def test_two_bisects_that_share_a_cache_build_each_commit_once(bundle, tmp_path):
    history = crashing_history(tmp_path / "triton", 3, 1, unbuildable=[1])
    counter = tmp_path / "builds"
    command = repro_command("bisect", "v1.0.0..main", bundle, "--repo", history.folder, "--build", wheel_build(counter))
    runs = [subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) for _ in "ab"]
    results = [json.loads(run.communicate()[0]) for run in runs]
    assert [result["candidates"] for result in results] == [[history[1], history[2]]] * 2
    assert sorted(counter.read_text().split()) == sorted(history[number] for number in range(3))
    assert sum(result["builds"] for result in results) == 3
