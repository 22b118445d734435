"""Python imports this in every interpreter that the user's program starts, since its folder is on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _install_hook() -> None:
    spec = importlib.util.spec_from_file_location("boot", os.path.join(os.path.dirname(_HERE), "boot.py"))
    assert spec is not None and spec.loader is not None
    boot = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(boot)
    boot.load("hook").install()


def _run_the_hidden_sitecustomize() -> None:
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
if "REPRO_CAPTURE" in os.environ and sys.version_info >= (3, 9):
    _install_hook()
_run_the_hidden_sitecustomize()
