"""The code in a bundle: all that a command other than `repro show` may run or evaluate."""

import shlex
from collections.abc import Iterator

from triton_repro.model.case import IrCase
from triton_repro.model.failure import Kind
from triton_repro.model.manifest import Manifest
from triton_repro.model.python_text import literal_value
from triton_repro.report.bundle.archive import Bundle

# A command reads no other file of a bundle, except to copy it or to show it.
_FILES_READ = ("repro.py", "case.json", "original/case.json", "manifest.json")


def files_with_code(bundle: Bundle) -> list[str]:
    """Return the files to read before running a stranger's bundle."""
    return [name for name in _FILES_READ if name in bundle.files]


def code_beside_the_kernel(bundle: Bundle) -> list[tuple[str, str]]:
    """Return the code that is easy to overlook, each piece with its place."""
    found = []
    if isinstance(bundle.case, IrCase) and bundle.case.tool:
        found.append(("The command in case.json", shlex.join(bundle.case.tool)))
    failure = bundle.failure
    if failure.kind is Kind.CONDITION:
        found.append(("The condition in manifest.json", failure.message))
        if bound := dict(failure.particulars).get("bound"):
            found.append(("That condition with the baseline's values", bound))
    found += [("An autotune config in manifest.json", code) for code in _code_in_configs(bundle.typed_manifest)]
    return list(dict.fromkeys(found))


def _code_in_configs(manifest: Manifest) -> Iterator[str]:
    """Yield each setting of an autotuner's config that is more than a name with a literal."""
    configs = [manifest.config]
    for row in manifest.autotune:
        configs += [row.config, row.derived]
    for config in filter(None, configs):
        for name, text in config.items():
            if not (name.isidentifier() and _is_literal(text)):
                yield f"{name}={text}"


def _is_literal(text: str) -> bool:
    try:
        literal_value(text)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return False
    return True
