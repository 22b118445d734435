"""Imports point one way, as the table in docs/architecture.md says."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src/triton_repro"


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("triton_repro"):
            yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]


def test_each_layer_imports_only_from_those_above():
    table = (ROOT / "docs/architecture.md").read_text().partition("| modules | job |")[2].partition("\n\n")[0]
    rows = [re.findall(r"`(\w+)`", line.split("|")[1]) for line in table.strip().splitlines()]
    layer = {"__version__": -1, "__init__": -1, "__main__": len(rows)}
    layer.update({name: index for index, row in enumerate(rows) for name in row})
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        assert [name for name in imported_by(path) if name != own and layer[name] >= layer[own]] == [], path


def test_the_worker_parses_as_python_3_9_and_needs_nothing_else_of_ours():
    for path in (PACKAGE / "worker").rglob("*.py"):
        ast.parse(path.read_text(), feature_version=(3, 9))
        assert list(imported_by(path)) == [], path
