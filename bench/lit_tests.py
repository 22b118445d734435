"""How much of a folder of lit tests is run, and whether a crash that is planted in a last chunk is found.

    python bench/lit_tests.py ~/triton/test --triton 3.6.0

All files share one set of warm servers.
"""

import argparse
import collections
import re
import tempfile
from pathlib import Path

from triton_repro.commands.context import open_context
from triton_repro.inputs.capture.ir import open_ir
from triton_repro.inputs.read.excerpts import read_excerpts
from triton_repro.model.errors import ReproError
from triton_repro.model.settings import Settings
from triton_repro.runners.context import Context

VERDICTS = {0: "crash", 1: "whole", 2: "not run", 125: "in part"}

# Each makes the passes that its key matches fail on Triton 3.6.0.
PLANTS = {
    "convert-triton-amdgpu-to-llvm": """
#row = #ttg.blocked<{sizePerThread = [1], threadsPerWarp = [64], warpsPerCTA = [4], order = [0]}>
module attributes {"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 4 : i32, "ttg.threads-per-warp" = 64 : i32} {
  tt.func public @planted(%p: tensor<256x!tt.ptr<f32>, #row>, %x: tensor<256xf32, #row>) {
    %old = tt.atomic_cas relaxed, gpu, %p, %x, %x
      : (tensor<256x!tt.ptr<f32>, #row>, tensor<256xf32, #row>, tensor<256xf32, #row>) -> tensor<256xf32, #row>
    tt.return
  }
}
""",
    "convert-triton-gpu-to-llvm": """
module attributes {"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 4 : i32, ttg.target = "cuda:90"} {
  tt.func public @planted(%p: !tt.ptr<f8E5M2FNUZ>, %x: f64) {
    %y = tt.fp_to_fp %x, rounding = rtne : f64 -> f8E5M2FNUZ
    tt.store %p, %y : !tt.ptr<f8E5M2FNUZ>
    tt.return
  }
}
""",
}


def verdict(path: Path, context: Context) -> tuple[str, str]:
    try:
        suspect = open_ir(read_excerpts(path), context, None)[1][0]
    except ReproError as error:
        return VERDICTS[error.exit_code], " ".join(str(error).split("\n")[1:-1]) or error.cause
    return "crash", " ".join([f"@{suspect.kernel}", *suspect.notes])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--triton", default="3.6.0")
    parser.add_argument("--plant", type=int, default=10, help="in how many files")
    parser.add_argument("-j", "--jobs", type=int, default=Settings().jobs)
    arguments = parser.parse_args()
    files = sorted(path for path in arguments.folder.rglob("*") if path.suffix in (".mlir", ".ll"))
    by_verdict, found = collections.defaultdict(list), []
    with open_context(Settings(triton=arguments.triton, jobs=arguments.jobs)) as context:
        for path in files:
            word, detail = verdict(path, context)
            by_verdict[word].append(path)
            print(f"{word:8} {path.relative_to(arguments.folder)} {detail * (word != 'whole')}", flush=True)
        for path in sorted(by_verdict["whole"], key=lambda path: path.stat().st_size):
            text = path.read_text()
            plant = next((PLANTS[name] for name in PLANTS if re.search(f"RUN:(?=.*split-input).*{name}", text)), None)
            if plant and len(found) < arguments.plant:
                with tempfile.TemporaryDirectory() as folder:
                    (copy := Path(folder, path.name)).write_text(f"{text}\n// -----\n{plant}")
                    found.append(verdict(copy, context)[1].startswith("@planted"))
                print(f"{'found' if found[-1] else 'MISSED':8} {path.relative_to(arguments.folder)}", flush=True)
        for word, paths in by_verdict.items():
            print(f"{word}: {len(paths)} of {len(files)} ({len(paths) / len(files):.0%})")
        probes, seconds = context.runners.probes, context.deadline.seconds_used
        print(f"planted and found: {sum(found)} of {len(found)}; {probes} probes, {seconds:.0f} s")


if __name__ == "__main__":
    main()
