import json

import pytest

from support import kernel_case
from triton_repro.commands.context import runner_type
from triton_repro.model.failure import Failure, Kind
from triton_repro.report.bundle.archive import json_bytes

PLAIN_FAILURE = Failure(Kind.VERIFIER, "ttgir", "'tt.dot' op is wrong", pass_name="tritongpu-coalesce")


@pytest.fixture
def files_of():
    """The files of a bundle that no compiler was asked about, for what only reads one."""

    def make(source="@triton.jit\ndef kernel(p):\n    tl.load(p)\n", failure=PLAIN_FAILURE, extra=None, **manifest):
        case = kernel_case(source, p="Pointer('float32')")
        known = {"format": 1, "triton": {"version": "3.2.0"}, "failure": failure.to_json(), **manifest}
        return {
            "manifest.json": json.dumps(known).encode(),
            "case.json": json_bytes(case.to_json()),
            "repro.py": runner_type(case).script(case).encode(),
            **{name: text.encode() for name, text in (extra or {}).items()},
        }

    return make
