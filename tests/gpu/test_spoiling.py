"""A check that ends alike with a kernel's results spoiled clears that kernel, so they must really be spoiled."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from support import kernel_case
from triton_repro.gpu.runner import GpuRunner
from triton_repro.gpu.script import variable_names
from triton_repro.model.launch import Buffer, Launch


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def after_launch(monkeypatch, torch):
    """Return a function that ends a launch with these tensors, in a run that is to spoil `out` and `alias`."""
    from triton_repro.worker.gpu import recorder

    def leave(code):
        raise SystemExit(code)

    monkeypatch.setattr(recorder, "os", SimpleNamespace(_exit=leave))
    watcher = SimpleNamespace(_settings={"spoil": {"kernel": ["out", "alias"]}})
    return lambda **tensors: recorder._Watcher._after_launch(
        watcher, SimpleNamespace(name="kernel", tensors=lambda: list(tensors.items()))
    )


@pytest.mark.heavy  # it imports torch
def test_a_buffer_that_is_passed_twice_is_spoiled_once(after_launch, torch):
    x, out = torch.ones(2), torch.tensor([0, 1])
    after_launch(x=x, out=out, alias=out[1:])
    assert (x.tolist(), out.tolist()) == ([1, 1], [1, 0])


@pytest.mark.heavy
def test_an_odd_tensor_ends_the_run_only_if_it_is_to_be_spoiled(after_launch, torch):
    odd, out = object(), torch.ones(1)
    after_launch(x=odd, out=out)
    assert out.item() == 0
    with pytest.raises(SystemExit, match="1"):
        after_launch(out=odd)


@pytest.mark.parametrize(("differing", "parameters"), [(["b0"], ["out"]), (["b0", "b1"], [])])
def test_no_parameter_stands_for_a_buffer_that_only_a_table_points_to(differing, parameters):
    pointers = {"out": "Pointer('float32', at='b0')", "table": "Pointer('int64', at='b2')"}
    buffers = (Buffer("b0", "float32", 4), Buffer("b1", "float32", 4), Buffer("b2", "int64", 1, "addresses", "[b1]"))
    case = kernel_case("@triton.jit\ndef k(out, table):\n    pass\n", **pointers)
    case = replace(case, launch=Launch((1,), buffers))
    report = SimpleNamespace(buffers=[variable_names(case)[buffer] for buffer in differing])
    assert GpuRunner.parameters_that_differ(SimpleNamespace(_launch=lambda *_: report), case, 1) == parameters
