"""Which workers get jobs. One that is short of memory stays listed, and starts nothing."""

import distributed
import pytest

from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Listener
from triton_repro.system.cluster import dask
from triton_repro.system.cluster.dask import DaskWorkers

pytestmark = pytest.mark.heavy


@pytest.fixture
def client():
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None, "scheduler_port": 0}
    loopback["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, processes=False, memory_limit=0, **loopback
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_paused_worker_finishes_its_job_and_gets_no_other(client):
    def pause_own_worker(job):
        import time

        worker = distributed.get_worker()
        if job == "pause":
            worker.loop.add_callback(setattr, worker, "status", distributed.core.Status.paused)
            time.sleep(0.6)
        return worker.address

    workers = DaskWorkers(client, "here", Listener())
    first, second = sorted(client.nthreads())
    assert list(workers.map(pause_own_worker, ["pause"], [first])) == [(0, first)]
    assert workers.count() == 1
    assert list(workers.map(pause_own_worker, ["other"], [first])) == [(0, second)]


def test_a_worker_with_other_code_is_refused(client, monkeypatch):
    monkeypatch.setattr(dask, "code_digest", lambda: "that of another commit")
    with pytest.raises(ReproError, match="whose code differs"):
        DaskWorkers(client, "here", Listener())
