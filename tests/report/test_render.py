import json
import random

import pytest
from markdown_it import MarkdownIt

from support import repro
from triton_repro.model.case import IrCase
from triton_repro.model.failure import Failure, Kind
from triton_repro.model.targets import parse_target
from triton_repro.report import markdown
from triton_repro.report.bundle.archive import json_bytes, write_bundle
from triton_repro.report.render import ISSUE_LIMIT, rerender

HOSTILE = "</script></pre><img src=x> ```` {{ 7 * 7 }} {% raw %} | @someone #12 [a](b) </details>"
GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def test_hostile_text_stays_text_in_the_issue(files_of):
    source = f'@triton.jit\ndef kernel(p):\n    """\n```\n{HOSTILE}\n```\n"""\n'
    files = files_of(
        source,
        Failure(Kind.VERIFIER, "ttgir", HOSTILE),
        extra={"crash.mlir": f"// {HOSTILE}\n`````\n"},
        ir_file="crash.mlir",
        releases=[{"version": "3.3.0", "outcome": "other", "detail": HOSTILE}],
        workarounds=[{"change": {"MODE": HOSTILE}, "where": "argument"}],
        bisect={"summary": [HOSTILE]},
        problems=[{"what": HOSTILE, "fix": ""}],
    )
    tokens = GITHUB.parse(rerender(files)["issue.md"].decode())
    assert [token.content for token in tokens if token.info == "python"] == [files["repro.py"].decode()]
    assert [token.content for token in tokens if token.info == "mlir"] == [files["crash.mlir"].decode()]
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} <= {"text", "code_inline", "softbreak", "strong_open", "strong_close"}
    assert not any("@someone" in child.content for child in inline if child.type == "text")
    assert not any("img" in token.content for token in tokens if token.type == "html_block")


def test_any_text_comes_back_from_markdown():
    generator = random.Random(6)
    for _ in range(500):
        words = ("".join(generator.choices("a_*`[]<>|~\\&#!@1(-", k=4)) for _ in range(3))
        text = " ".join(words)
        for escaped in (markdown.text(text), markdown.code(text)):
            (_, inline, _) = GITHUB.parse(f"x {escaped}")
            assert "".join(child.content for child in inline.children) == f"x {text}"


def test_a_long_issue_gives_up_its_ir_before_its_script(files_of):
    issue = rerender(files_of(extra={"crash.mlir": "é\n" * 30_000}, ir_file="crash.mlir"))["issue.md"]
    assert len(issue) <= ISSUE_LIMIT
    assert b"```python" in issue
    assert b"The reduced IR is `crash.mlir` in the attached" in issue

    issue = rerender(files_of("@triton.jit\ndef kernel(p):\n" + "    tl.load(p)\n" * 6000))["issue.md"]
    assert len(issue) <= ISSUE_LIMIT
    assert b"see `repro.py` in the attached" in issue
    assert b"### Environment details" in issue


def test_a_bisect_shows_in_both_reports(files_of):
    bisect = {"summary": ["3.2.0 is the first release that fails."], "first_difference": {"diff": "-old\n+new"}}
    reports = rerender(files_of(bisect=bisect))
    for name in ("issue.md", "report.html"):
        assert b"3.2.0 is the first release that fails." in reports[name]
        assert b"+new" in reports[name]
    assert rerender(reports) == reports


@pytest.mark.heavy
def test_show_runs_nothing_and_passes_on_no_escape_codes(files_of, tmp_path):
    marker = tmp_path / "ran"
    files = files_of(f"open({str(marker)!r}, 'w')\n@triton.jit\ndef kernel(p):\n    pass  # \x1b[2J\n")
    write_bundle(tmp_path / "repro.zip", files)
    result = repro("show", cwd=tmp_path)
    assert result.returncode == 0
    assert result.stdout.startswith("Invalid IR in pass tritongpu-coalesce (stage ttgir)\n'tt.dot' op is wrong\n")
    assert "pass  # ?[2J" in result.stdout
    assert not marker.exists()
    assert repro("show", "repro.zip", "repro.py", cwd=tmp_path).stdout == files["repro.py"].decode().replace(
        "\x1b", "?"
    )
    assert json.loads(repro("show", "--json", cwd=tmp_path).stdout) == json.loads(files["manifest.json"])
    missing = repro("show", "repro.zip", "crash.mlir", cwd=tmp_path)
    assert (missing.returncode, missing.stderr) == (
        2,
        "repro.zip holds no crash.mlir. Choose one of: manifest.json, case.json, repro.py.\n",
    )


def test_a_failure_on_the_gpu_is_not_said_to_need_none(files_of):
    workarounds = [{"change": {"DISABLE_PTXAS_OPT": "1"}, "where": "environment"}]
    launch = {"summary": ["At `a < b`, 3 of 64 values differ."]}
    files = files_of(failure=Failure(Kind.MISMATCH, "launch"), launch=launch, workarounds=workarounds)
    case = {**json.loads(files["case.json"]), "launch": {"grid": [1], "buffers": [], "control": None, "tries": 1}}
    reports = rerender({**files, "case.json": json.dumps(case).encode()})
    issue = reports["issue.md"].decode()
    page = reports["report.html"].decode()
    assert issue.startswith("# [cuda:80] Wrong result at launch\n")
    assert "It needs torch, and such a GPU.\nAt `a < b`, 3 of 64 values differ.\n" in issue
    assert "- Set `DISABLE_PTXAS_OPT=1` in the environment." in issue
    assert "At <code>a &lt; b</code>, 3 of 64 values differ." in page
    assert "no GPU" not in issue + page


def test_a_tools_failure_names_the_tool_and_no_triton(files_of):
    case = IrCase("module {}", "llir", (), (), parse_target("cuda:80"), tool=("/opt/bin/mlir-opt", "--cse"))
    issue = rerender({**files_of(), "case.json": json_bytes(case.to_json())})["issue.md"].decode()
    assert issue.startswith("# [mlir-opt] Invalid IR")
    assert "### Environment details\n\n- Tool: mlir-opt\n\n" in issue


@pytest.mark.parametrize(
    ("outcome", "said"),
    [
        ("ok", "passes with Triton 3.8.0."),
        ("same", "still fails with Triton 3.8.0, where the kernel compiles, so the fix is probably in an earlier pass"),
        ("unknown", "could not be checked with Triton 3.8.0."),
    ],
)
def test_both_reports_say_whether_the_ir_passes_with_the_fix(files_of, outcome, said):
    ir_test = {"version": "3.8.0", "outcome": outcome}
    reports = rerender(files_of(extra={"crash.mlir": "module {}"}, ir_file="crash.mlir", ir_test=ir_test))
    assert f"`crash.mlir` {said}" in reports["issue.md"].decode()
    assert f"<code>crash.mlir</code> {said}" in reports["report.html"].decode()


def test_a_setting_that_is_a_workaround_is_not_said_to_be_of_no_help(files_of):
    conditions = [
        {"name": name, "where": "option", "tried": [], "matters": False} for name in ("num_warps", "num_stages")
    ]
    files = files_of(conditions=conditions, workarounds=[{"change": {"num_warps": 1}}])
    assert "Changing `num_stages` did not help the reduced kernel." in rerender(files)["issue.md"].decode()
