"""Real git repositories for the bisect tests, and commits that turn a real crash of a real wheel on and off."""

import os
import random
import shlex
import subprocess
from pathlib import Path

from support import release

_PIPELINER = "passes.ttgpuir.add_pipeline(pm, opt.num_stages)"
_CONVERSION = 'passes.ttir.add_convert_to_ttgpuir(pm, f"cuda:{capability}", opt.num_warps, 32, opt.num_ctas)'
_AUTHOR = "Test <test@example.invalid>"


def git(folder, *arguments, stdin=None):
    command = ["git", "-C", str(folder), "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *arguments]
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}
    return subprocess.run(command, input=stdin, env=env, check=True, capture_output=True, text=True).stdout.strip()


class History:
    """Collects commits by name, and writes them all at once."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self._marks, self._stream, self._hashes = {}, [], {}

    def commit(self, name, files, parents=None, message=None):
        """`files` are those that change; None removes one. The default parent is the commit before."""
        parents = list(self._marks)[-1:] if parents is None else parents
        mark = self._marks[name] = len(self._marks) + 1
        lines = ["commit refs/heads/main", f"mark :{mark}", f"committer {_AUTHOR} {1_700_000_000 + mark} +0000"]
        lines.append(_data(message or f"Change {name}"))
        lines += [f"{'merge' if index else 'from'} :{self._marks[parent]}" for index, parent in enumerate(parents)]
        for path, text in files.items():
            lines.append(f"D {path}" if text is None else f"M 644 inline {path}\n{_data(text)}")
        self._stream += lines

    def tag(self, tag, name):
        self._stream += [f"reset refs/tags/{tag}", f"from :{self._marks[name]}"]

    def write(self):
        self.folder.mkdir(exist_ok=True)
        git(self.folder, "init", "-q", "-b", "main")
        marks = self.folder / ".git" / "marks"
        git(
            self.folder,
            "fast-import",
            "--quiet",
            "--force",
            f"--export-marks={marks}",
            stdin="\n".join(self._stream) + "\n",
        )
        hashes = dict(line.split() for line in marks.read_text().splitlines())
        self._hashes = {name: hashes[f":{mark}"] for name, mark in self._marks.items()}
        git(self.folder, "reset", "-q", "--hard")
        return self

    def __getitem__(self, name):
        return self._hashes[name]


def _data(text):
    return f"data {len(text.encode())}\n{text}"


def pipelines():
    """Versions of Triton 3.0.0's pass list, by what `pipelined-branch-dot` does with each."""
    text = (release("3.0.0").folders[0] / "triton/backends/nvidia/compiler.py").read_text()
    assert _PIPELINER in text and _CONVERSION in text
    return {"same": text, "ok": text.replace(_PIPELINER, "pass"), "other": text.replace(_CONVERSION, "pass")}


def wheel_build(counter):
    """A --build command: links to the wheel, with the commit's own pass list. It adds a line to `counter`."""
    wheel = shlex.quote(str(release("3.0.0").folders[0].resolve() / "triton"))  # a test may mount over its cache
    return (
        f"git rev-parse HEAD >> {shlex.quote(str(counter))} && test ! -e broken && "
        f'cp -rs {wheel} "$REPRO_INSTALL_DIR" && '
        'cp --remove-destination compiler.py "$REPRO_INSTALL_DIR/triton/backends/nvidia/"'
    )


def crashing_history(folder, length, culprit, unbuildable=(), other=()):
    """Commits 0 to length - 1. `culprit` turns the software pipeliner on, and moves the LLVM pin."""
    history, texts, before = History(folder), pipelines(), None
    for number in range(length):
        state = "other" if number in other else "same" if number >= culprit else "ok"
        files = {
            "number": str(number),
            "broken": "" if number in unbuildable else None,
            "cmake/llvm-hash.txt": ("b" if number >= culprit else "a") * 40 + "\n",
            **({"compiler.py": texts[state]} if state != before else {}),
        }
        history.commit(number, files, message=f"Change {number} (#{1000 + number})")
        before = state
    history.tag("v1.0.0", 0)
    history.tag("v1.1.0", length - 1)
    return history.write()


def rough_history(folder):
    """500 commits, of which a tenth do not build and 40 have another crash. The culprit is commit 317."""
    unbuildable = random.Random(5).sample([number for number in range(1, 499) if number not in (316, 317)], 50)
    return crashing_history(folder, 500, 317, unbuildable, other=range(230, 270))
