"""What a failed check is known to have seen. If that misses the result, a wrong kernel passes for a bystander."""

import traceback
import unittest

import pytest

pytestmark = pytest.mark.heavy  # it imports torch


class Layer:
    def __init__(self, weight):
        self.weight = weight

    def result(self):
        return self.weight.grad


@pytest.fixture
def digest_of(tmp_path):
    """Return a function that runs a check of a result, which a kernel has made from `x`."""
    torch = pytest.importorskip("torch")
    from triton_repro.worker.gpu import compared

    def run(check, value):
        x = torch.ones(4)
        x.grad = result = torch.full([4], value)
        compared.note_launch("kernel", [("x_ptr", x), ("out_ptr", result)])
        variables = {"torch": torch, "x": x, "out": result, "by_name": {"out": result}, "layers": [Layer(x)], "at": 0}
        variables["self"] = unittest.TestCase()
        path = tmp_path / "check.py"
        path.write_text(check)
        with pytest.raises(AssertionError) as raised:
            exec(compile(check, path, "exec"), variables)
        frame, line = [each for each in traceback.walk_tb(raised.tb) if each[0].f_code.co_filename == str(path)][-1]
        return compared.describe(raised.value, frame, line, []).get("digest")

    return run


@pytest.mark.parametrize("form", ["assert {}", "self.assertTrue({})", "if not {}:\n    raise AssertionError(x.shape)"])
@pytest.mark.parametrize("result", ["out", "out[:4].float()", "x.grad", "by_name['out']", "layers[at].weight.grad"])
def test_the_digest_changes_with_the_result_and_with_nothing_else(digest_of, form, result):
    check = form.format(f"torch.allclose({result}, x.to(torch.float32) * 2)")
    first, again, other = (digest_of(check, value) for value in (3.0, 3.0, 4.0))
    assert first == again != other


@pytest.mark.parametrize("result", ["layers[0].result()", "by_name.get('out')", "layers[at + 0].weight.grad"])
def test_there_is_no_digest_if_the_result_may_be_out_of_sight(digest_of, result):
    assert digest_of(f"assert torch.allclose({result}, x * 2)", 3.0) is None


@pytest.mark.parametrize(
    "check",
    [
        "if not ok:\n    raise AssertionError(f'wrong for {x.shape}')",
        "if not ok:\n    self.fail(f'wrong for {x.shape}')",
        "if x.numel():\n    if ok:\n        exit()\n    raise AssertionError",
        "def fail(x):\n    raise AssertionError(x.shape)\nok or fail(x)",
        "self.assertTrue(ok, f'wrong for {x.shape}')",
        "self.assertTrue(not not_ok(), msg=f'wrong for {x.shape}')",
        "assert x.numel() and ok",
        "same = (out == x).all()\nassert x.numel() and same",
        "assert not not_ok(x)",
    ],
)
def test_there_is_no_digest_if_the_result_was_judged_elsewhere(digest_of, check):
    judged = "ok = torch.equal(out, x)\nnot_ok = lambda want=x: not torch.equal(out, want)\n"
    assert digest_of(judged + check, 3.0) is None
