"""The pytest plugin of suites.py. Each variable turns on one job.

SUITES_COLLECTED    a file, to which the ids of all tests are written
SUITES_CHOSEN       a file of ids: only these tests run, in that order
SUITES_LOG          a file, to which the start and the outcome of each test are appended
"""

import json
import os
import sys
import threading
from pathlib import Path

import pytest

_LOG = os.environ.get("SUITES_LOG")
_outcomes = {}


def _note(**event):
    with open(_LOG, "a") as log:
        log.write(json.dumps(event) + "\n")


def pytest_collection_finish(session):
    if path := os.environ.get("SUITES_COLLECTED"):
        Path(path).write_text(json.dumps([item.nodeid for item in session.items]))


def pytest_collection_modifyitems(items):
    if path := os.environ.get("SUITES_CHOSEN"):
        # On the command line, one id that is not collected would keep all the others from running.
        by_id = {item.nodeid: item for item in items}
        items[:] = [by_id[test] for test in json.loads(Path(path).read_text()) if test in by_id]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    if not _LOG:
        return (yield)
    test = os.environ["SUITES_TEST"] = item.nodeid
    _note(test=test, outcome="died")  # it stands unless another follows
    timer = threading.Timer(float(os.environ["SUITES_TIMEOUT"]), _give_up, [test])
    timer.daemon = True
    timer.start()
    result = yield
    timer.cancel()
    _note(test=test, **_outcomes.get(test, {"outcome": "passed"}))
    _note(test=test, peak_mib=_take_peak_mib())
    return result


def pytest_runtest_logreport(report):
    if not report.passed:
        outcome = "xfailed" if hasattr(report, "wasxfail") else report.outcome
        crash = getattr(report.longrepr, "reprcrash", None)
        reason = crash.message if crash else str(report.longrepr)
        _outcomes.setdefault(report.nodeid, {"outcome": outcome, "reason": reason[:300]})


def _give_up(test):
    _note(test=test, outcome="timeout")
    os._exit(1)


def _take_peak_mib():
    """Return the most GPU memory that was held since the last call. End the process if the GPU has had a fault."""
    torch = sys.modules.get("torch")
    if not torch or not torch.cuda.is_initialized():
        return 0
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        os._exit(1)  # every later test would fail too
    peak = torch.cuda.max_memory_allocated() >> 20
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return peak
