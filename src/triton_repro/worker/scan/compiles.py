"""One compile that the program has asked for. It is made here only if the program needs it, or no copy would do."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from ..record.describe import describe_compile
from ..shared import compat
from ..shared.exceptions import describe_chain
from . import forked, log

_FRAMES = 6000  # to print any kernel that Triton can read
_VALUE_LIMIT = 80  # in a label
_SIGNALS_OF_BUGS = (None, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)
_lock = threading.RLock()


class _CacheFolder(os.PathLike):  # type: ignore[type-arg]
    """Each compile has a Triton cache of its own, since Triton's key leaves out some of what ours holds."""

    path = ""

    def __fspath__(self) -> str:
        return self.path or os.path.join(log.SETTINGS["folder"], "cache")


CACHE = _CacheFolder()


class Compile:
    def __init__(self, record: dict[str, Any], key: str, label: str, compile_it: Callable[[], Any]) -> None:
        self.key, self._compile_it = key, compile_it
        self._environment = record.get("ir_case", {}).get("environment", {})
        self._report: dict[str, Any] | None = None
        self._kernel: Any = None
        gaps = record["gaps"] or ([] if "case" in record else ["it is compiled from IR"])
        # What no copy holds is not in the key either, so such a compile is not kept for the next scan.
        self._place = os.path.join(log.SETTINGS["folder" if gaps else "store"], "program", key)
        self.is_due = bool(gaps) or os.path.isdir(self._place)  # the scan makes that folder, to ask for the real thing
        record.update(python=sys.executable, triton=os.path.dirname(sys.modules["triton"].__file__ or ""))
        log.save(os.path.join(log.SETTINGS["folder"], "records", key), json.dumps(record).encode())
        facts = {"kernel": record["kernel"], "module": record.get("home"), "triton": record["triton"]}
        target = record.get("ir_case", {}).get("target")
        log.write("Compile", key=key, label=label, gap=next(iter(gaps), None), target=target, **facts)

    @classmethod
    def of(cls, source: Any, target: Any, options: Any, is_launch: bool, compile_it: Callable[[], Any]) -> Compile:
        limit = sys.getrecursionlimit()
        try:
            sys.setrecursionlimit(max(limit, _FRAMES))
            record = describe_compile(source, target, options)
        except Exception as error:  # whatever we trip over, the user's program must go on
            record = {"kernel": str(getattr(source, "name", source)), "gaps": [f"{type(error).__name__}: {error}"]}
        finally:
            sys.setrecursionlimit(limit)
        for name, path in record.get("programs", {}).items():
            if path not in log.SETTINGS["programs"]:
                record["gaps"].append(f"the program sets {name}")
        if "module" in record:
            record["home"] = _home(source.fn)
        identity: Any = [record, str(options), str(target)]
        if "case" in record and not record["gaps"]:
            identity = _what_is_compiled(record["case"], source.fn.params if is_launch else ())
        elif hasattr(source, "hash"):
            with contextlib.suppress(Exception):  # the compile will meet it too
                identity.append(source.hash())
        return cls(record, _digest(identity), _label(source, options or {}), compile_it)

    @classmethod
    def refused(cls, function: Any, error: Exception, handled: BaseException | None) -> Compile:
        """For a launch whose options or arguments Triton does not take, so that it never comes to a compile."""
        record = {"kernel": function.fn.__name__, "home": _home(function), "gaps": ["its launch is refused"]}
        made = cls(record, _digest([record, str(error)]), "", lambda: None)
        made._publish({"facts": {"stage": "frontend", "exception": describe_chain(error, handled)}}, is_fresh=False)
        return made

    def report(self) -> dict[str, Any]:
        with _lock:
            if self._report is None:
                path = os.path.join(self._place, "report")
                try:
                    with open(path, "rb") as file:
                        self._publish(json.load(file), is_fresh=False)
                except (OSError, ValueError):
                    os.makedirs(self._place, exist_ok=True)
                    report = forked.compile_in_a_fork(self._in_its_cache, self._environment, path + ".error")
                    if _is_lasting(report):
                        log.save(path, json.dumps(report).encode())
                    self._publish(report, is_fresh=True)
            assert self._report is not None
            return self._report

    def error(self) -> BaseException | None:
        """What the compile raises. None too for one that would have ended the process."""
        report = self.report()
        if not report["facts"].get("exception"):
            return None
        with contextlib.suppress(OSError):
            os.write(2, report.get("output", "").encode())  # tests read the compiler's diagnostics
        return forked.load_error(os.path.join(self._place, "report.error"), report)

    def kernel(self) -> Any:
        """None if it does not compile."""
        with _lock:
            if self._kernel is None and self.report()["facts"].get("ended"):
                self._kernel = self._in_its_cache()  # where the fork has left it
        return self._kernel

    def _in_its_cache(self) -> Any:
        CACHE.path = self._place
        try:
            return self._compile_it()
        finally:
            CACHE.path = ""

    def _publish(self, report: dict[str, Any], is_fresh: bool) -> None:
        self._report = report
        log.save(os.path.join(log.SETTINGS["folder"], "reports", self.key), json.dumps(report).encode())
        log.write("Made", key=self.key, is_fresh=is_fresh)


def _home(kernel: Any) -> str:
    """Its module, and the function or class around it: each test of a file may have a `kernel` of its own."""
    return f"{kernel.fn.__module__}.{kernel.fn.__qualname__.replace('.<locals>', '')}".rpartition(".")[0]


def _is_lasting(report: dict[str, Any]) -> bool:
    """What the machine did to a compile may not happen again."""
    raised = {name for error in report["facts"].get("exception", ()) for name in error["types"]}
    is_own = report["stopped"] is None and report["signal"] in _SIGNALS_OF_BUGS
    return report["stopped"] == "timeout" or (is_own and not raised & {"OSError", "MemoryError"})


def _digest(identity: object) -> str:
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:24]


def _what_is_compiled(case: dict[str, Any], parameters: Any) -> dict[str, Any]:
    """Launches with other sizes share one compile, and which of them comes first may differ from run to run."""
    arguments = dict(case["arguments"])
    for name in (parameter.name for parameter in parameters if not parameter.is_constexpr):
        if re.fullmatch(r"-?\d+", text := arguments.get(name, "")):
            value = int(text)
            arguments[name] = [value == 1, value % 16 == 0, -(2**31) <= value < 2**31, value < 2**63]
        elif re.fullmatch(r"-?\d[\d.e+-]*", text):
            arguments[name] = "float"
    return {**case, "arguments": arguments, "origins": None}


def _label(source: Any, options: dict[str, Any]) -> str:
    """What tells a kernel's compiles apart for a reader: `x=*fp16, BLOCK=64, num_warps=4`"""
    parts = {}
    with contextlib.suppress(Exception):
        signature, constants, _ = compat.source_facts(source)
        for index, parameter in enumerate(source.fn.params):
            if parameter.is_constexpr:
                value = re.sub(r" at 0x\w+", "", str(constants.get((index,))))
                parts[parameter.name] = value[:_VALUE_LIMIT] + "..." * (len(value) > _VALUE_LIMIT)
            elif str(kind := signature.get(parameter.name)).startswith("*"):
                parts.setdefault(kind, parameter.name)  # the first pointer of each type
    words = [f"{value}={name}" if name.startswith("*") else f"{name}={value}" for name, value in parts.items()]
    words += [f"{name}={options[name]}" for name in ("num_warps", "num_stages") if name in options]
    return ", ".join(words)
