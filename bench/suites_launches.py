"""Notes the name of each Triton kernel that is launched on a real GPU.

suites.py installs this as `sitecustomize`, so that it also works in the processes that a test starts.
"""

import importlib.machinery
import json
import math
import os
import sys

_noted = set()


def note(**event):
    """Append to the log at once, since the process may be killed at any time."""
    with open(os.environ["SUITES_LOG"], "a") as log:
        log.write(json.dumps(event) + "\n")


def watch_launches(driver):
    """Wrap the launcher, through which every way to start a compiled kernel goes."""
    make = driver.CudaLauncher.__init__
    launch = driver.CudaLauncher.__call__

    def make_with_name(self, source, metadata):
        make(self, source, metadata)
        self.suites_name = getattr(source, "name", None) or metadata.name

    def launch_and_note(self, *arguments):
        result = launch(self, *arguments)
        pair = (os.environ.get("SUITES_TEST"), self.suites_name)
        if pair not in _noted:
            _noted.add(pair)
            note(test=pair[0], kernel=pair[1])
        return result

    driver.CudaLauncher.__init__ = make_with_name
    driver.CudaLauncher.__call__ = launch_and_note


def stop_at_first_config(autotuner):
    """Make each search pass over the configs that come after the first one that runs."""
    prune = autotuner.Autotuner.prune_configs
    bench = autotuner.Autotuner._bench

    def start_search(self, *arguments, **options):
        self.suites_has_winner = False
        return prune(self, *arguments, **options)

    def bench_until_one_runs(self, *arguments, **options):
        if getattr(self, "suites_has_winner", False):
            return [math.inf] * 3
        times = bench(self, *arguments, **options)
        self.suites_has_winner = times != [math.inf] * 3
        return times

    autotuner.Autotuner.prune_configs = start_search
    autotuner.Autotuner._bench = bench_until_one_runs


class AfterImport:
    """An import hook that hands a module to a function, once the module has run."""

    def __init__(self, name, change):
        self.name = name
        self.change = change

    def find_spec(self, name, path, target=None):
        if name != self.name:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        run = spec.loader.exec_module

        def run_and_change(module):
            run(module)
            self.change(module)

        spec.loader.exec_module = run_and_change
        return spec


if "SUITES_LOG" in os.environ:
    sys.meta_path.insert(0, AfterImport("triton.backends.nvidia.driver", watch_launches))
    if os.environ.get("SUITES_FIRST_CONFIG"):
        sys.meta_path.insert(0, AfterImport("triton.runtime.autotuner", stop_at_first_config))
