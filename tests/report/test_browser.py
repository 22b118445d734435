"""report.html as a real browser lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from triton_repro.model.failure import Failure, Kind
from triton_repro.report.bundle.archive import read_bundle
from triton_repro.report.render import rerender

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = [pytest.mark.heavy, pytest.mark.skipif(BROWSER is None, reason="needs Chromium on PATH")]

_QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
# The report may run no script, so the questions are asked from a page around it.
_FRAME = """<!doctype html><iframe width="{width}" height="900" srcdoc="{report}"></iframe>
<pre id="answer"></pre><script>
onload = () => {{
  const page = frames[0].document, one = selector => page.querySelector(selector);
  const all = selector => [...page.querySelectorAll(selector)], style = node => frames[0].getComputedStyle(node);
  document.getElementById("answer").textContent = JSON.stringify({question});
}};
</script>"""


@pytest.fixture
def ask(tmp_path):
    def evaluate(report, question, *, dark=False, width=1300):
        page = tmp_path / "page.html"
        page.write_text(_FRAME.format(width=width, report=html.escape(report.decode()), question=question))
        flags = [*_QUIET.split(), "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        if dark:
            flags.append("--force-dark-mode")
        command = [BROWSER, "--headless", *flags, "--dump-dom", page.as_uri()]
        shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
        return json.loads(html.unescape(re.search(r'<pre id="answer">(.*?)</pre>', shown, re.DOTALL)[1]))

    return evaluate


def luminance(colour):
    channels = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@pytest.mark.needs_triton
@pytest.mark.parametrize("dark", [False, True])
def test_a_real_report_is_readable(ask, shrunk, dark):
    report = read_bundle(shrunk("chained-dot-eight-warps")).files["report.html"]
    question = """{
      page: style(page.body).backgroundColor,
      colours: [...new Set(all("body *").map(node => style(node).color))],
      highlights: new Set(all("#reduced span").map(node => style(node).color)).size,
      failed: all("#pipeline .failed summary code").map(node => node.textContent),
      diffs: all("#pipeline .changed .gi").length,
      matters: all("#conditions .matters th").map(node => node.textContent),
      fetched: all("[src], [href]").length,
      overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    }"""
    seen = ask(report, question, dark=dark, width=400 if dark else 1300)
    page = luminance(seen["page"])
    assert (page < 0.5) == dark
    for colour in map(luminance, seen["colours"]):
        assert (max(colour, page) + 0.05) / (min(colour, page) + 0.05) >= 4.5
    assert seen["highlights"] >= 3
    assert seen["failed"] == ["convert-triton-gpu-to-llvm"]
    assert seen["diffs"] > 0
    assert "num_warps" in seen["matters"]
    assert (seen["fetched"], seen["overflows"]) == (0, False)


def test_the_kernels_stand_side_by_side_and_hostile_text_stays_text(ask, files_of):
    hostile = "</script></pre></title><img src=x><script>document.title = 1</script> `{{ 7 * 7 }}`"
    source = f"@triton.jit\ndef kernel(p):\n    tl.static_print('{hostile}')"
    files = files_of(source, Failure(Kind.VERIFIER, "ttgir", hostile), kernel=hostile, bisect={"summary": [hostile]})
    files["original/case.json"] = files["case.json"]
    question = """{
      kernel: one("#reduced pre").textContent,
      title: page.title,
      injected: all("script, img").length,
      beside: one("#original").getBoundingClientRect().right <= one("#reduced").getBoundingClientRect().left,
    }"""
    assert ask(rerender(files)["report.html"], question) == {
        "kernel": source,
        "title": f"[cuda:80] Invalid IR in stage ttgir: {hostile}",
        "injected": 0,
        "beside": True,
    }
