"""Shrink Ray and C-Vise beside us, on the same cores, from the same unreduced `repro.py`.

C-Vise must be on PATH (Debian's `cvise`). Shrink Ray is installed under build/, with `python3.12`.

Each gets 30 times our time to a verified repro.py. Their test runs a candidate in a fresh process and checks its exit
status and message, which is looser than ours. Shrink Ray runs without its language model; the recorded figures are also
without its tree-sitter grammar, which needs the network. C-Vise runs with --not-c.
"""

import argparse
import contextlib
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from matplotlib.figure import Figure

from measure import CORPUS, facts_of, flags_of, seconds_to, shrink
from triton_repro import api
from triton_repro.lang.python.size import source_tokens
from triton_repro.model.settings import usable_cores
from triton_repro.runners.compile import CompileRunner
from triton_repro.system import processes
from triton_repro.toolchains.releases import Releases

BUILD = Path(__file__).parents[1] / "build"
TEST = Path(__file__).with_name("peer_test.py")
TIMES_OURS = 30

# Without its language model, which has to be compiled, is 2.7 GB, and would take the cores from the tests.
SHRINK_RAY = "shrinkray==26.9.13.0"
SHRINK_RAY_NEEDS = """
    binaryornot black chardet click exceptiongroup humanize libcst textual textual-plotext tree-sitter
    tree-sitter-language-pack<2 trio
""".split()  # noqa: SIM905


def peer_commands():
    shrink_ray, cores = BUILD / "shrinkray/bin/shrinkray", str(usable_cores())
    # A version manager's shim is on PATH even where it does not run.
    has_python = subprocess.run("python3.12 -V", shell=True, capture_output=True).returncode == 0
    if not shutil.which("cvise") or not (shrink_ray.exists() or has_python):
        sys.exit("The peers need `cvise` and `python3.12` on PATH.")
    if not shrink_ray.exists():
        subprocess.run(["python3.12", "-m", "venv", BUILD / "shrinkray"], check=True)
        install = [shrink_ray.with_name("pip"), "install", "-q", "--only-binary=:all:"]
        subprocess.run([*install, *SHRINK_RAY_NEEDS], check=True)
        subprocess.run([*install, "--no-deps", SHRINK_RAY], check=True)
    options = ["--ui", "basic", "--no-llm", "--no-history", "--assume-deterministic", "--timeout", "60"]
    return {
        "Shrink Ray": [str(shrink_ray), *options, "--parallelism", cores],
        "C-Vise": ["cvise", "--not-c", "--n", cores],
    }


def unreduced(name):
    facts = facts_of(name)
    settings = api.Settings(target=api.parse_target(facts["target"]), triton=facts["triton"])
    return CompileRunner.script(api.capture(CORPUS / name / "kernel.py", settings).case)


def run_peer(command, name, script, seconds):
    """The peer's best size over time, as (seconds, tokens)."""
    facts = facts_of(name)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "log").mkdir()
        (folder / "repro.py").write_text(script)
        toolchain = Releases().toolchain(facts["triton"])
        env = {**toolchain.environment(folder), "TMPDIR": temporary}
        status = processes.run([sys.executable, "repro.py"], env=env, cwd=folder).returncode
        # A silent segfault is known by its stage, which Python's fault handler prints.
        words = facts["message"] or f"make_{facts['stage']}"
        test = [sys.executable, str(TEST), str(folder / "log"), str(status), words, "repro.py"]
        path = shlex.quote(env.pop("PYTHONPATH"))
        (folder / "test.sh").write_text(f"#!/bin/sh\nPYTHONPATH={path} exec {shlex.join(test)}\n")
        (folder / "test.sh").chmod(0o755)
        started = time.monotonic()
        with contextlib.suppress(subprocess.TimeoutExpired):
            result = processes.run([*command, "./test.sh", "repro.py"], env=env, cwd=folder, timeout=seconds)
            if result.returncode:
                sys.exit(f"{command[0]} failed:\n{result.stdout}{result.stderr}")
        curve = [(0.0, source_tokens(script))]
        for kept in sorted((folder / "log").iterdir(), key=lambda path: float(path.stem)):
            if 0 < (tokens := source_tokens(kept.read_text(errors="replace"))) < curve[-1][1]:
                curve.append((float(kept.stem) - started, tokens))
    return [*curve, (time.monotonic() - started, curve[-1][1])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["pipelined-branch-dot", "decayed-row-sum"])
    cases, peers = parser.parse_args().cases, peer_commands()
    figure = Figure(figsize=(4.5 * len(cases), 3.2), layout="constrained")
    for name, plot in zip(cases, figure.subplots(1, len(cases), squeeze=False)[0], strict=True):
        run, manifest = shrink(CORPUS / name / "kernel.py", *flags_of(name))
        ours, size, script = seconds_to("script", run, manifest), manifest["size"]["source_tokens"][1], unreduced(name)
        print(f"{name}: {source_tokens(script)} tokens\n  triton-repro: {size} tokens at {ours:.1f} s", flush=True)
        plot.plot([0, ours, TIMES_OURS * ours], [source_tokens(script), size, size], drawstyle="steps-post")
        for peer, command in peers.items():
            curve = run_peer(command, name, script, TIMES_OURS * ours)
            print(f"  {peer}: {curve[-1][1]} tokens at {curve[-1][0]:.0f} s", flush=True)
            plot.plot(*zip(*curve, strict=True), drawstyle="steps-post")
        plot.set(title=name, xlabel="seconds", ylabel="tokens", ylim=0)
    figure.legend(["triton-repro", *peers], loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(BUILD / "peers.png", dpi=100)
    print(f"The plot is in {BUILD / 'peers.png'}.")


if __name__ == "__main__":
    main()
