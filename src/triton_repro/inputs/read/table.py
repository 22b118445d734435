"""The forms that an input file can have, each with its reader."""

from collections.abc import Callable, Sequence

from triton_repro.inputs.read.document import Document
from triton_repro.inputs.read.inductor.forms import read_generated_code
from triton_repro.inputs.read.issue import read_issue
from triton_repro.inputs.read.log import read_log
from triton_repro.inputs.read.notebook import read_notebook
from triton_repro.inputs.source import IrFile, Script
from triton_repro.model.settings import Settings

Reader = Callable[[Script | IrFile, Settings], Document | None]  # None if the file does not have that form

READERS: Sequence[Reader] = (
    read_notebook,
    read_generated_code,
    read_issue,
    read_log,  # last, since it takes any text: a file of IR too
)


def read_document(source: Script | IrFile, settings: Settings) -> Document | None:
    """Return what the first reader that knows the file finds in it, or None for a script that is run as it is."""
    for read in READERS:
        if document := read(source, settings):
            return document
    return None
