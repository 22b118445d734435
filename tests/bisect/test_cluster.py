import json
import logging
import shutil
import signal
import socket
import subprocess

import psutil
import pytest

from support import repro, repro_command
from support.clusters import Cluster, wait_until
from support.histories import crashing_history, wheel_build
from triton_repro import api
from triton_repro.system.cluster.workers import open_workers

pytestmark = pytest.mark.needs_triton


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path / "cluster") as cluster:
        yield cluster


def start(*arguments):
    return subprocess.Popen(repro_command(*arguments), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def stalled_build(cluster, process):
    wait_until(lambda: cluster.stalled.exists() or process.poll() is not None)
    assert process.poll() is None, process.communicate()
    return psutil.Process(int(cluster.stalled.read_text()))


def test_three_workers_split_the_range_four_ways_and_one_may_be_killed(cluster, bundle, tmp_path, cache):
    cluster.add_workers(3)
    history = crashing_history(tmp_path / "triton", 17, 11)
    counter = tmp_path / "builds"
    build = cluster.stall(0, f"[ $(cat {counter} | wc -l) -ge 3 ]") + wheel_build(counter)
    command = ["bisect", "v1.0.0..main", bundle, "--repo", history.folder, "--build", build, "--json"]

    with start(*command, "--cluster", cluster.address) as process:
        stalled_build(cluster, process)
        listening = [
            connection
            for connection in psutil.Process(process.pid).net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        cluster.workers[0].close()
        out, err = process.communicate()

    assert process.returncode == 0, err
    result = json.loads(out)
    assert (result["culprit"], result["confirmed"]) == (history[11], True)
    assert result["rounds"] == 2  # quarters, then single commits; one machine takes 4
    assert "was lost. Its job goes to another." in err
    assert listening == []
    assert not (cache / "builds").exists()
    assert list(cluster.folder.glob("cache-*/checkouts/*/tree/.git/objects/pack/*.pack"))
    assert not list(cluster.folder.glob("cache-*/checkouts/*/tree/.git/objects/info/alternates"))


def test_dask_logs_no_traceback_for_what_we_explain():
    with pytest.raises(api.ReproError, match="no Dask scheduler"), open_workers("no-such-scheme://", 1, api.Listener()):
        pass
    assert not logging.getLogger("distributed.client").isEnabledFor(logging.ERROR)


@pytest.mark.slow
def test_releases_and_folders_of_bundles_spread_out(cluster, bundle, shrunk, tmp_path):
    cluster.add_workers(2)
    table = repro("versions", bundle, "--only", "3.0.0..3.1.0", "--cluster", cluster.address, "--json")
    assert table.returncode == 0, table.stderr
    assert [row["outcome"] for row in json.loads(table.stdout)["releases"]] == ["same", "ok"]

    (tmp_path / "inbox").mkdir()
    for name in ("pipelined-branch-dot", "cache-hint-conflict"):
        shutil.copy(shrunk(name), tmp_path / "inbox")
    ran = repro("run", "inbox", "--triton", "3.1.0", "--cluster", cluster.address, "--json", cwd=tmp_path)
    outcomes = {
        each["path"]: each["outcome"] for group in json.loads(ran.stdout)["groups"] for each in group["bundles"]
    }
    assert outcomes == {"inbox/cache-hint-conflict.zip": "same", "inbox/pipelined-branch-dot.zip": "ok"}
    assert ran.returncode == 1

    ran = repro("run", bundle, "--triton", "nowhere", "--cluster", cluster.address)
    assert (ran.returncode, ran.stderr.splitlines()[0][:42]) == (2, "--triton nowhere: this is neither a releas")


@pytest.mark.slow
def test_a_killed_bisect_stops_its_builds_and_a_lost_scheduler_is_explained(cluster, bundle, tmp_path):
    cluster.add_workers(1)
    history = crashing_history(tmp_path / "triton", 3, 2)
    command = ["bisect", "v1.0.0..main", bundle, "--repo", history.folder, "--build", cluster.stall(0) + "false"]

    with start(*command, "--cluster", cluster.address) as process:
        build = stalled_build(cluster, process)
        process.send_signal(signal.SIGKILL)
    build.wait(120)

    cluster.stalled.unlink()
    with start(*command, "--cluster", cluster.address) as process:
        stalled_build(cluster, process)
        cluster.scheduler.close()
        _, err = process.communicate()
    assert process.returncode == 125, err
    assert err.endswith(f"The scheduler at {cluster.address} stopped answering. Start it, and run this again.\n")
    assert "Traceback" not in err


@pytest.mark.slow
def test_addresses_that_are_of_no_use(cluster, bundle):
    with socket.socket() as closed, socket.socket() as silent:
        closed.bind(("127.0.0.1", 0))
        silent.bind(("127.0.0.1", 0))
        silent.listen()
        addresses = [f"tcp://127.0.0.1:{each.getsockname()[1]}" for each in (closed, silent)]
        messages = dict.fromkeys([*addresses, "", "pigeon://127.0.0.1"], "no Dask scheduler answers there")
        messages[cluster.address] = "the scheduler has no workers"
        started = {address: start("run", bundle, "--cluster", address) for address in messages}
        for address, process in started.items():
            _, err = process.communicate(timeout=120)
            assert process.returncode == 2, err
            assert f"--cluster {address}: {messages[address]}" in err
            assert "Traceback" not in err
