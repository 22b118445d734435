"""The hook for `repro scan`: compiles are noted and put off, so that none can end the program or hold it up."""

from __future__ import annotations

import importlib
from collections.abc import Callable


def rewire(callbacks: dict[str, list[Callable[[], None]]]) -> None:
    """Takes the recorder's place among the hook's callbacks."""

    def step(module: str, function: str) -> Callable[[], None]:
        return lambda: getattr(importlib.import_module(f".{module}", __name__), function)()

    del callbacks["triton.compiler.code_generator"]
    callbacks["triton.compiler.compiler"] = [step("launches", "defer_compiles")]
    callbacks["triton"] = [step("launches", "keep_the_launch"), *callbacks["triton"], step("launches", "install")]
    callbacks["_pytest.config"] = [step("tests", "install_in_pytest")]
    callbacks.setdefault("unittest.case", []).append(step("tests", "install_in_unittest"))
    callbacks.setdefault("unittest.suite", []).append(step("tests", "install_in_suites"))
