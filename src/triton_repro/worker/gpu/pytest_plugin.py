"""Tells endings.py which test of pytest is running, and how it ends.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from typing import Any

import pytest

from ..shared import settings
from . import endings

Wrapper = Generator[None, Any, None]

# Outermost, so that we see each outcome as the other plugins leave it.
_wrapper = pytest.hookimpl(hookwrapper=True, tryfirst=True)
_last = pytest.hookimpl(trylast=True)


@_last
def pytest_configure(config: Any) -> None:
    is_a_rerun = settings.for_launches()["test"] is not None
    if is_a_rerun and hasattr(config, "cache"):  # a pass under a control must not change the next --last-failed
        config.cache.set = lambda *_: None


@_wrapper
def pytest_runtest_protocol(item: Any) -> Wrapper:
    with endings.running(item.nodeid):
        yield
    if endings.is_the_last_to_run(item.nodeid):
        item.session.shouldstop = "repro needs no later test"


@_wrapper
def pytest_fixture_setup(fixturedef: Any) -> Wrapper:
    is_shared = fixturedef.scope != "function"
    with endings.running(None) if is_shared else contextlib.nullcontext():
        yield


@_wrapper
def pytest_runtest_makereport(item: Any, call: Any) -> Wrapper:
    outcome = yield
    if outcome.get_result().failed and call.excinfo:
        endings.note_error(call.excinfo.value, item.nodeid)
