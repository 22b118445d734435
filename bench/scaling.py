"""How the reduction of a kernel's source grows with its length, and shrinks with more cores.

usage: python scaling.py length|cores [--triton VERSION]    (default: the installed Triton; the cases need 3.6)

`length` takes generated-expert-ffn, and ten copies of its body. `cores` reduces that kernel's source. The input fixes
the rounds of a reduction, so their count is the floor for any number of cores. More jobs than cores only cost time.
"""

import argparse
import ast
import copy
import tempfile
import time
from pathlib import Path

from measure import CORPUS, facts_of, shrink
from triton_repro.commands.capture import open_job
from triton_repro.commands.context import open_context
from triton_repro.commands.problems import handler_of
from triton_repro.inputs.source import classify
from triton_repro.model.settings import Settings, usable_cores
from triton_repro.model.targets import parse_target
from triton_repro.reducer.search import Search
from triton_repro.reducer.source import reduce_source

CASE = "generated-expert-ffn"
SCRIPT, TARGET = CORPUS / CASE / "kernel.py", facts_of(CASE)["target"]


def by_cores(triton):
    results = {}
    for jobs in (1, 2, 16):
        settings = Settings(target=parse_target(TARGET), triton=triton, jobs=jobs)
        with open_context(settings) as context:
            job, started = open_job(classify(SCRIPT), context), time.monotonic()
            search = Search(job, [job.finding.case], [reduce_source], handler_of(job.finding.failure).plan(job).rules)
            search.reduce()
            results[jobs] = time.monotonic() - started, search.case
            search.progress.forget()
        seconds, case = results[jobs]
        same = "the same result" if case == results[1][1] else "ANOTHER RESULT"
        print(
            f"-j {jobs} on {usable_cores()} cores: {search.rounds.total()} rounds, {seconds:.1f} s, {same}", flush=True
        )


def lengthened(times):
    """The kernel's body over and over, each copy with constants of its own so that none is merged with another."""
    tree = ast.parse(SCRIPT.read_text())
    kernel = next(node for node in tree.body if getattr(node, "decorator_list", None))
    copies = [copy.deepcopy(kernel.body) for _ in range(times)]
    for index, body in enumerate(copies):
        for node in (node for statement in body for node in ast.walk(statement)):
            if isinstance(node, ast.Constant) and isinstance(node.value, float):
                node.value += index
    kernel.body = [statement for body in copies for statement in body]
    return ast.unparse(tree)


def by_length(triton):
    runs = []
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            script = Path(folder, "kernel.py")
            script.write_text(lengthened(times))
            run, manifest = shrink(script, "--target", TARGET, *(["--triton", triton] if triton else []))
        runs.append(run)
        print(
            "{} → {} tokens:".format(*manifest["size"]["source_tokens"]), f"{run.seconds:.1f} s, {run.peak_mib:.0f} MiB"
        )
    short, long = runs
    print(f"{long.seconds / short.seconds:.1f} times the time, {long.peak_mib / short.peak_mib:.1f} times the memory")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["length", "cores"])
    parser.add_argument("--triton")
    arguments = parser.parse_args()
    {"length": by_length, "cores": by_cores}[arguments.what](arguments.triton)
