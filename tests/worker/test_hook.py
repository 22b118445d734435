"""The hook pauses the garbage collector for an import, and leaves it as the program had it."""

import contextlib
import gc
from types import ModuleType, SimpleNamespace

import pytest

from triton_repro.worker.hook import _run_without_collecting


@pytest.mark.parametrize("import_fails", [False, True])
@pytest.mark.parametrize("was_enabled", [False, True])
def test_the_collector_is_paused_only_during_the_import(request, was_enabled, import_fails):
    def run(module):
        module.was_collecting = gc.isenabled()
        if import_fails:
            raise ImportError

    request.addfinalizer(gc.enable)
    if not was_enabled:
        gc.disable()
    module = ModuleType("slow")
    with contextlib.suppress(ImportError):
        _run_without_collecting(SimpleNamespace(exec_module=run), module)
    assert (module.was_collecting, gc.isenabled()) == (False, was_enabled)
