"""The tests that a bundle brings for upstream."""

import subprocess

import pytest

from support import kernel_case, release
from triton_repro import api
from triton_repro.commands.context import runner_type
from triton_repro.lang.ir.lit import with_check, without_header
from triton_repro.model.case import IrCase
from triton_repro.model.targets import parse_target
from triton_repro.runners.scripts.regression import regression_test


def outcome(test, version, folder):
    toolchain = release(version)
    (folder / "test_regression.py").write_text(test)
    env = {**toolchain.environment(folder), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [toolchain.python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_regression.py"]
    result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


@pytest.mark.needs_triton
@pytest.mark.slow
def test_it_fails_before_a_real_fix_and_passes_after(shrunk, tmp_path):
    test = api.read_bundle(shrunk("amd-pointer-select")).files["test_regression.py"].decode()
    code, output = outcome(test, "3.6.0", tmp_path)
    assert code != 0 and "make_ttgir" in output
    assert outcome(test, "3.8.0", tmp_path)[0] == 0


def test_a_kernel_is_compiled_in_the_test_and_is_no_test_itself():
    case = kernel_case("@triton.jit\ndef test_copy(p):\n    pass\n", "hip:gfx942", p="Pointer('float32')")
    test = regression_test(case, runner_type(case).script_with_heading(case, "It fails."))
    compile(test, "test_regression.py", "exec")
    assert "\ntest_copy.__test__ = False\n" in test and "\n    test_copy.warmup(p=Pointer" in test
    assert "set_active" not in test and "\nsys.modules" not in test


@pytest.mark.parametrize(
    ("script", "error"), [("raise SystemExit(1)", AssertionError), ("while 1: 0", subprocess.TimeoutExpired)]
)
def test_anything_else_gets_a_process(tmp_path, script, error):
    scope = {}
    exec(regression_test(IrCase("", "mlir", (), (), parse_target("cuda:80")), f'"""a\\\\b"""\n{script}\n', 1), scope)
    with pytest.raises(error):
        scope["test_regression"](tmp_path)


def test_the_lit_test_checks_its_function():
    text = "// RUN: triton-opt %s --cse\n\nmodule {\n  tt.func public @k() {\n  }\n}\n"
    checked = with_check(text)
    assert checked.startswith("// RUN: triton-opt %s --cse | FileCheck %s\n\nmodule {\n  // CHECK-LABEL: @k\n  tt.func")
    assert without_header(checked) == without_header(text)
