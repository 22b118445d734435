"""What becomes of each of IPython's magics: it is followed as Python, skipped, or the notebook is refused.

No shell command is run, since one may install another Triton.
"""

import re
import shlex
from pathlib import PurePath

from triton_repro.inputs.read.extract import MAIN, Listing

_TIMED = re.compile(r"%(?:time|timeit|prun)(?: +-[nrp] ?\d+| +-[a-z]+)* +(?! )(.+)", re.DOTALL)
_SET_VARIABLE = re.compile(r"(\w+)[= ] *(?! )(.*)")
_RUN_PYTHON = re.compile(r"! *((?:\w+=\S* +)*)python[\d.]* +(?! )(.*)")
_EXPANDS = re.compile(r"[${]")  # IPython puts the values of Python variables there

_RUNS_ITS_BODY = ("time", "timeit", "capture", "prun", "python", "python3")
_CELLS_THAT_ONLY_SHOW = ("markdown", "html", "latex", "svg")
_LINES_THAT_ONLY_SHOW = re.compile(
    r"matplotlib|config|autoreload|aimport|pwd|ls|whos?|who_ls|history|lsmagic|magic|pinfo2?|psource|pdoc|pycat|cat"
    r"|precision|pprint|xmode|colors|pdb|autosave|dirs|dhist"
)
_LINES_SKIPPED = re.compile(r"pip|conda|mamba|uv|(?:re|un)?load_ext|tensorboard|watermark")
_SHELL_LINES = re.compile(r"sx|system|mkdir|rmdir|rm|cp|mv")
# These look or install, and touch none of the files that a notebook works on.
_SHELL_WITHOUT_FILES = re.compile(
    r"! *(?:uv )?(?:pip3?|python[\d.]* -m pip|conda|mamba|apt|apt-get|nvidia-smi|nvcc --version"
    r"|ls|pwd|cat|which|free|df)"
    r"""(?: (?:[^>;&|`'"]|'[^']*'|"[^"]*")*)?"""
)
_SHOWN = 80


class Skipped(Exception):
    """This part of the notebook is not run. Its text says which part."""

    def __init__(self, what: str, *, may_change_files: bool = True) -> None:
        super().__init__(what)
        self.may_change_files = may_change_files


class Refused(Exception):
    """The later cells would do something else without this magic, and we cannot follow it."""


class Magics:
    """Follows the magics of one notebook, in order."""

    def __init__(self) -> None:
        self.files: dict[str, Listing] = {}  # the Python files that its cells write, which go beside our script

    def follow_cell(self, name: str, arguments: str, body: Listing) -> list[str]:
        """Return the lines to run in place of a cell's body. Raises Skipped or Refused."""
        if name in _RUNS_ITS_BODY:
            return body.lines
        if name in _CELLS_THAT_ONLY_SHOW:
            return []
        if name not in ("writefile", "file"):
            raise Skipped(f"the whole cell (`%%{name}`)")
        words = _words(arguments, f"%%{name}{arguments}")
        if not words:
            raise Refused(f"`%%{name}` with no file")
        appends = "-a" in words or "--append" in words
        if file := _python_file(words[-1]):
            before = self.files.get(file) if appends else None
            self.files[file] = (before or Listing()).extend(body)
            return []
        path = f"__import__('os').path.expanduser({words[-1]!r})"
        return [f"print({body.text!r}, end='', flush=True, file=open({path}, {'a' if appends else 'w'!r}))"]

    def value_of(self, line: str) -> str:
        """Return the expression for a magic whose result is assigned to a name. Raises Refused."""
        if timed := _TIMED.fullmatch(line):
            return timed[1]
        if line == "%pwd":
            return "__import__('os').getcwd()"
        raise Refused(f"the result of {_quoted(line)}")

    def follow_line(self, line: str) -> str | None:
        """Return the Python for a line magic, or None if it only shows something. Raises Skipped or Refused."""
        if line.startswith("!"):
            return self._shell(line)
        if timed := _TIMED.fullmatch(line):
            return timed[1]
        name, _, arguments = line[1:].partition(" ")
        if name in ("env", "set_env"):
            return _set_variable(arguments.strip(), line)
        if name == "cd":
            return _change_folder(_words(arguments, line), line)
        if name == "run":
            return self._run(_words(arguments, line), line)
        if _LINES_THAT_ONLY_SHOW.fullmatch(name) or line == "%load_ext autoreload":
            return None
        if _LINES_SKIPPED.fullmatch(name):
            raise Skipped(_quoted(line), may_change_files=False)
        if _SHELL_LINES.fullmatch(name):
            raise Skipped(_quoted(line))
        raise Refused(_quoted(line))

    def _run(self, words: list[str], line: str) -> str:
        """Return the Python for `%run script.py`, which leaves the script's names to the later cells."""
        if not words or words[0].startswith("-") or not words[0].endswith(".py"):
            raise Refused(_quoted(line))
        path = self._path_of(words[0]) or repr(words[0])
        return (
            f"__import__('sys').argv = {words!r}; "
            f"globals().update(__import__('runpy').run_path({path}, run_name='__main__'), __file__=__file__)"
        )

    def _shell(self, line: str) -> str:
        """Return the Python for `!python script.py`, if the notebook wrote that script. Raises Skipped."""
        skipped = Skipped(_quoted(line), may_change_files=not _SHELL_WITHOUT_FILES.fullmatch(line))
        run = _RUN_PYTHON.fullmatch(line)
        if run is None or re.search(r"[;&|<>`]", line):
            raise skipped
        try:
            script, *arguments = _words(run[2], line) or [""]
        except Refused:
            raise skipped from None
        path = self._path_of(script)
        if path is None:
            raise skipped
        variables = dict(word.split("=", 1) for word in run[1].split())
        return (
            f"__import__('subprocess').run([__import__('sys').executable, {path}, *{arguments!r}], "
            f"env={{**__import__('os').environ, **{variables!r}}}, check=True)"
        )

    def _path_of(self, script: str) -> str | None:
        """Return an expression for where a script is that a cell wrote, or None if no cell wrote it."""
        file = _python_file(script)
        if file not in self.files:
            return None
        return f"__import__('os').path.join(__import__('os').path.dirname(__file__), {file!r})"


def _set_variable(arguments: str, line: str) -> str | None:
    if _EXPANDS.search(arguments):
        raise Refused(_quoted(line))
    variable = _SET_VARIABLE.fullmatch(arguments)
    if variable is None:  # it only prints
        return None
    return f"__import__('os').environ[{variable[1]!r}] = {variable[2]!r}"


def _change_folder(words: list[str], line: str) -> str:
    folder = " ".join(word for word in words if word != "-q") or "~"
    if folder.startswith("-"):  # a bookmark, or a folder of the history
        raise Refused(_quoted(line))
    return f"__import__('os').chdir(__import__('os').path.expanduser({folder!r}))"


def _words(arguments: str, line: str) -> list[str]:
    if _EXPANDS.search(arguments) or len(arguments) > 4096:
        raise Refused(_quoted(line))
    try:
        return shlex.split(arguments)
    except ValueError:
        raise Refused(_quoted(line)) from None


def _python_file(name: str) -> str | None:
    """Return the name beside our script for a Python file that a cell writes, or None for any other file."""
    file = PurePath(name)
    if file.suffix != ".py" or file.is_absolute() or ".." in file.parts or name.startswith("~"):
        return None
    return "main_.py" if str(file) == MAIN else str(file)


def _quoted(line: str) -> str:
    return f"`{line[:_SHOWN]}`"
