"""Samples of Inductor's files and logs, an issue and a notebook."""

import json

KERNEL = """\
def triton_poi_0(src, dst, xnumel, XBLOCK : tl.constexpr):
    xindex = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)  # déjà
    tmp0 = tl.load(src + (xindex), xindex < xnumel).to(tl.float32)
    tl.store(dst + (xindex), tl_math.abs(tmp0))
"""
SIGNATURE = "'signature': {'src': '*fp8e4nv', 'dst': '*fp32', 'xnumel': 'i64', 'XBLOCK': 'constexpr'}"
HINTS = "{(0,): [['tt.divisibility', 16]], (2,): [['tt.divisibility', 16]]}"
FAILURE = f"""\
Triton compilation failed: triton_poi_0
{KERNEL}
metadata: {{{SIGNATURE}, 'device': 0, 'constants': {{'XBLOCK': 128}}, 'configs': [{HINTS}], 'device_type': 'cuda', \
'num_warps': 2, 'num_stages': 1, 'debug': True, 'cc': 86, 'extern_libs': {{'a': '/a'}}}}
Traceback (most recent call last):
ValueError: type fp8e4nv not supported
"""
LOG = "".join(f"[rank1]:E0102 03:04:05.000000 42 heuristics.py:812] [0/0] {line}\n" for line in FAILURE.splitlines())
MODULE = f"""\
import triton
import triton.language as tl
from torch._inductor.runtime import triton_helpers, triton_heuristics
triton_helpers.set_driver_to_gpu()

@triton_heuristics.pointwise(
    size_hints={{'x': 4096}}, filename=__file__, inductor_meta={{'autotune_hints': set(), 'grid': 'a(b)'}},
    triton_meta={{{SIGNATURE}, 'device': DeviceProperties(type='cuda', index=0, cc=86), 'configs': [{HINTS}]}},
)
@triton.jit
{KERNEL}"""
OUTPUT_CODE = f"import torch\nk = async_compile.triton('triton_poi_0', '''\n{MODULE}''', device_str='cuda')\n"
ISSUE = """\
It works on an A100 with Triton 3.2.0, but aborts on my H100. Voilà:

<details><summary>The kernel</summary>
```python
import triton
@triton.jit
def k(x):
    tl.store(x, 1)
```
</details>

> ```
> k[(1,)](torch.empty(1, device="cuda"))
> ```

```python
Traceback (most recent call last):
```
**Triton**: 3.6.0
"""


def code(*sources, outputs=()):
    cells = [{"cell_type": "code", "source": text.splitlines(True), "outputs": list(outputs)} for text in sources]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "é"}, *cells]}, indent=1, ensure_ascii=False)


NOTEBOOK = code("%load_ext autoreload\nimport os", "%%time\nif os:\n    !ls\n    x = (7\n% 4)")
FORMS = {"x.log": LOG, "k.py": MODULE, "output_code.py": OUTPUT_CODE, "issue.md": ISSUE, "nb.ipynb": NOTEBOOK}
