"""Checks what each corpus case's bundle claims: its rows of releases, and its workarounds.

Releases: where the script's row in case.json is `ok` or `same`, the bundle's must be too, on a cache without the
original. Workarounds: each is applied to the script by following its printed words, and the script must then compile.
"""

import argparse
import ast
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.version import Version

from measure import CORPUS, facts_of, flags_of
from triton_repro.report.bundle.archive import read_bundle
from triton_repro.system.cache import cache_root
from triton_repro.toolchains.assemblers import version_of
from triton_repro.toolchains.releases import Releases

HANG_TIMEOUT = "10"
PLAIN_RUN = Path(__file__).with_name("plain_run.py")
SCRIPT_SECONDS = 180


def repro(*arguments):
    """With the user's releases, and nothing else of their cache."""
    with tempfile.TemporaryDirectory() as cache:
        Path(cache, "releases").symlink_to(cache_root() / "releases")
        command = [sys.executable, "-m", "triton_repro", *map(str, arguments)]
        return subprocess.run(command, env={**os.environ, "REPRO_CACHE_DIR": cache}, capture_output=True, text=True)


def check_releases(name, path, folder):
    cached = Releases().cached()
    wanted = {v: row for v, row in facts_of(name)["releases"].items() if row in ("ok", "same") and Version(v) in cached}
    copy, issue = folder / "copy.zip", read_bundle(path).files["issue.md"].decode()
    copy.write_bytes(path.read_bytes())  # `versions` writes to it
    result = repro("versions", copy, "--json", "--only", f"{min(wanted, key=Version)}..{max(wanted, key=Version)}")
    if result.returncode:
        yield f"repro versions failed: {result.stderr.strip()}"
        return
    rows = {row["version"]: row for row in json.loads(result.stdout)["releases"]}
    for version, outcome in wanted.items():
        row = rows.get(version, {"outcome": "not tried", "detail": ""})
        if row["outcome"] != outcome:
            said = re.search(rf"^\| {re.escape(version)} \|.*; the (?:original kernel|reduced one) ", issue, re.M)
            told = "issue.md says so" if said else "issue.md does not say so"
            yield f"{version}: the script is {outcome}, the bundle {row['outcome']}; {told}. {row['detail']}"


def check_workarounds(name, path, folder):
    facts, bundle = facts_of(name), read_bundle(path)
    listed = re.search(r"^\*\*Workarounds\*\*.*\n\n((?:- .*\n)+)", bundle.files["issue.md"].decode(), re.M)
    for number, line in enumerate(listed[1].splitlines() if listed else ()):
        words, script = line.removeprefix("- "), folder / f"workaround_{number}.py"
        tree = ast.parse((CORPUS / name / "kernel.py").read_text())
        env = {**Releases().toolchain(facts["triton"]).environment(folder), "TMPDIR": str(folder)}
        if not follow(words, tree, env, bundle.typed_manifest.kernel):
            yield f"cannot follow: {words}"
            continue
        script.write_text(ast.unparse(ast.fix_missing_locations(tree)))
        command = [sys.executable, PLAIN_RUN, facts["target"], script]
        try:
            result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=SCRIPT_SECONDS)
        except subprocess.TimeoutExpired:
            yield f"still runs after {SCRIPT_SECONDS} s: {words}"
            continue
        if result.returncode:
            yield f"exits with {result.returncode}: {words} {result.stderr.strip()[-400:]}"


def follow(words, tree, env, kernel):  # noqa: C901 - one branch for each kind of workaround
    """Changes the script or its environment. False if the words are new, or name something that the script lacks."""
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    launches = [call for call in calls if isinstance(call.func, ast.Subscript)]
    launches = [call for call in launches if ast.unparse(call.func.value) == kernel] or launches
    launches = launches or [call for call in calls if any(keyword.arg == "num_warps" for keyword in call.keywords)]
    configs = [call for call in calls if ast.unparse(call.func).endswith("Config")]
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.decorator_list]
    entry = next((function for function in functions if function.name == kernel), None)
    parameters = [argument.arg for argument in entry.args.args] if entry else []
    if "from the configs" in words or "configs keep only" in words:
        return False
    if found := re.search(r"their accumulators the dtype `(\w+)`", words):
        for call in calls:
            for node in ast.walk(call) if ast.unparse(call.func) in ("tl.dot", "tl.zeros") else ():
                if isinstance(node, ast.Attribute) and node.attr == "int32":
                    node.attr = found[1]
    if found := re.match(r"(?:Launch with|Pass) `(\w+)=(.*?)`|Launch without `(\w+)`", words):
        return [set_keyword(call, found[1] or found[3], found[2], parameters) for call in launches]
    if found := re.match(r"Set `(\w+)=(.*?)` in each failing `triton.Config`", words):
        return [set_in_config(call, found[1], found[2], found[1] in parameters) for call in configs]
    if found := re.match(r"Set `(\w+)=(.*?)` in the environment", words):
        env[found[1]] = found[2]
        return True
    if found := re.match(
        r"Set `(\w+)` to the path of ptxas ([\d.]+), which comes with the wheel of Triton ([\d.]*\d)", words
    ):
        programs = Releases().toolchain(found[3]).folders[0].glob("triton/backends/nvidia/bin/ptxas*")
        env[found[1]] = next((path for path in map(str, programs) if version_of(path) == found[2]), "")
        return env[found[1]]
    if found := re.match(r"Write `(\w+)=(.*?)` wherever", words):
        inside = [node for function in functions for node in ast.walk(function) if node in calls]
        return [set_keyword(call, *found.groups()) for call in inside if found[1] in [k.arg for k in call.keywords]]
    if found := re.match(r"Write `(\w+)` wherever the kernel or its launch names the dtype `(\w+)`", words):
        named = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and node.attr == found[2]]
        for node in named:
            node.attr = found[1]
        return named
    if found := re.match(r"Define `(\w+)` as `(.*?)`", words):
        assignments = [node for node in tree.body if isinstance(node, ast.Assign | ast.AnnAssign)]
        named = [node for node in assignments if re.match(rf"{found[1]}\b", ast.unparse(node))]
        for node in named:
            node.value = expression(f"tl.constexpr({found[2]})")
        return named
    if entry and (found := re.match(r"Decorate the kernel with `@(.*?)`", words)):
        entry.decorator_list[-1] = expression(found[1])
        return True
    if found := re.match(r"Use `(\w+)` tensors in place of `(\w+)`", words):
        convert = f"(lambda a: a.to(torch.{found[1]}) if getattr(a, 'dtype', None) is torch.{found[2]} else a)"
        for node in (node for function in functions for node in ast.walk(function) if "wherever" in words):
            if isinstance(node, ast.Attribute) and node.attr == found[2]:
                node.attr = found[1]
        for call in launches:
            call.args = [ast.Starred(expression(f"map({convert}, {ast.unparse(ast.List(call.args))})"))]
        return launches
    return False


def expression(text):
    return ast.parse(text, mode="eval").body


def set_keyword(call, name, text, parameters=()):
    if name in parameters[: len(call.args)]:
        call.args[parameters.index(name)] = expression(text)
    else:
        kept = [keyword for keyword in call.keywords if keyword.arg != name]
        for spread in (keyword for keyword in kept if keyword.arg is None):
            spread.value = expression(f"{{k: v for k, v in ({ast.unparse(spread.value)}).items() if k != {name!r}}}")
        call.keywords = kept + ([ast.keyword(name, expression(text))] if text else [])


def set_in_config(call, name, text, is_parameter):
    if is_parameter:
        call.args[0] = expression(f"{{**{ast.unparse(call.args[0])}, {name!r}: {text}}}")
    else:
        set_keyword(call, name, text)


def check(name, bundles, checks):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        path = (bundles or folder) / f"{name}.zip"
        if not path.exists():
            timeout = ["--timeout", HANG_TIMEOUT] * (facts_of(name)["kind"] == "hang")
            result = repro(
                "shrink", CORPUS / name / "kernel.py", *flags_of(name), *timeout, "--no-fetch-newest", "-o", path
            )
            if result.returncode:
                yield f"repro shrink failed: {result.stderr.strip()}"
                return
        for each in checks:
            yield from each(name, path, folder)


def main():
    checks = {"releases": check_releases, "workarounds": check_workarounds}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=sorted(path.name for path in CORPUS.iterdir() if path.is_dir()))
    parser.add_argument("--bundles", type=Path, help="a folder of CASE.zip; those that it lacks are written there")
    parser.add_argument("--only", choices=checks)
    arguments = parser.parse_args()
    chosen, count = [checks[arguments.only]] if arguments.only else checks.values(), 0
    for name in arguments.cases:
        for exception in check(name, arguments.bundles, chosen):
            count += 1
            print(f"{name}: {exception}", flush=True)
    print(f"{len(arguments.cases)} cases, {count} exceptions")
    sys.exit(bool(count))


if __name__ == "__main__":
    main()
