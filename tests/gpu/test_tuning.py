"""What the recorder tells of an autotuner, with a stand-in that has the same attributes and variables."""

from types import SimpleNamespace

import pytest

from triton_repro.worker.gpu.tuning import trial_runs


def autotune(function):
    return function


def jit(function):
    return SimpleNamespace(fn=function)


@autotune
@jit
def kernel(x, out):
    pass


def tritons_hook():
    pass


tritons_hook.__module__ = "triton.runtime.autotuner"


class Tuner:
    def __init__(self, **attributes):
        self.base_fn = kernel.fn
        self.arg_names = ["x", "out"]
        self.configs = [SimpleNamespace(pre_hook=None)]
        self.pre_hook = self.post_hook = tritons_hook
        vars(self).update(attributes)

    def run(self, used_cached_result=False):
        return trial_runs(kernel)


@pytest.mark.parametrize(
    ("attributes", "restored"),
    [({}, []), ({"reset_to_zero": ["out"], "restore_value": ["x"]}, ["out", "x"]), ({"reset_idx": [1]}, ["out"])],
)
def test_trial_runs_come_with_what_is_restored_and_the_decorators_line(attributes, restored):
    assert Tuner(**attributes).run() == {"restored": restored, "lines_above": 2}


@pytest.mark.parametrize(
    "attributes", [{"pre_hook": jit}, {"configs": [SimpleNamespace(pre_hook=jit)]}, {"base_fn": jit}]
)
def test_a_hook_of_the_users_or_another_kernels_tuner_gives_none(attributes):
    assert Tuner(**attributes).run() is None


def test_a_config_that_was_chosen_earlier_needs_no_trial_runs():
    assert Tuner().run(used_cached_result=True) is None
