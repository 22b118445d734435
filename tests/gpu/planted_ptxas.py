#!/usr/bin/env python3
"""A ptxas with a bug, for TRITON_PTXAS_PATH: real faults on a real GPU that are known to be the compiler's.

REAL_PTXAS names the real one. PLANT is `fault` or `hang`, which strike after `rsqrt` when ptxas optimises,
or `pipeline`, which turns additions into subtractions in any kernel whose loads are pipelined.
"""

import os
import re
import sys
from pathlib import Path

AFTER_RSQRT = {
    "fault": "{ .reg .b64 nowhere; mov.b64 nowhere, 64; st.global.u32 [nowhere], 1; }",
    "hang": "{ AGAIN: nanosleep.u32 1000; bra AGAIN; }",
}

for path in (Path(word) for word in sys.argv[1:] if word.endswith(".ptx")):
    ptx = path.read_text()
    plant = os.environ["PLANT"]
    if plant == "pipeline" and "cp.async" in ptx:
        ptx = re.sub(r"\badd(\.rn)?\.f32", "sub.f32", ptx)
    elif plant in AFTER_RSQRT and "--opt-level" not in sys.argv:
        ptx = re.sub(r"rsqrt\.approx.*;", rf"\g<0>\n{AFTER_RSQRT[plant]}", ptx, count=1)
    path.write_text(ptx)
os.execv(os.environ["REAL_PTXAS"], ["ptxas", *sys.argv[1:]])
