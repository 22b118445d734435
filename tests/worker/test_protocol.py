"""What triton_repro reads of each message is what the worker sends. mypy checks the side that sends."""

import dataclasses
import typing

import msgspec
import pytest

from triton_repro.gpu.flaws import Audit, Flaw
from triton_repro.gpu.reports import LaunchReport
from triton_repro.gpu.watch import Ending, LaunchRecord, MemoryUse, RecordedBuffer
from triton_repro.model.failure import PassRun, PassTiming
from triton_repro.model.outcome import Dump, Facts, Raised, Resources
from triton_repro.model.toolchain import TritonInfo
from triton_repro.runners.runner import Report
from triton_repro.scan.events import Event, Place
from triton_repro.toolchains.pip import Interpreter
from triton_repro.worker.protocol import common, gpu, probe, records, scan


def fields_of(kind):
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else msgspec.structs.fields(kind)
    return {field.name for field in fields}


# A reader's type, the message, and the fields that triton_repro fills in by itself.
PAIRS = [
    (Interpreter, common.InterpreterDescription, ()),
    (TritonInfo, common.TritonDescription, ()),
    (Raised, common.RaisedError, ()),
    (Resources, common.KernelResources, ()),
    (Report, probe.CompileReport, ()),
    (
        Facts,
        probe.CompileFacts,
        ("cpu_seconds", "timed_out", "unreadable", "errors", "copy_is_faulty", "wrong_rate", "extents"),
    ),
    (PassRun, probe.PassStep, ()),
    (PassTiming, probe.Timing, ("share",)),
    (Dump, probe.IrDump, ()),
    (LaunchRecord, records.LaunchRecordData, ("started", "folder")),
    (RecordedBuffer, records.BufferRecord, ()),
    (Ending, records.CheckEnding, ()),
    (MemoryUse, records.MemoryUse, ()),
    (LaunchReport, gpu.GpuReport, fields_of(Report)),
    (Audit, gpu.AuditReport, ()),
    (Flaw, gpu.KernelFlaw, ()),
    (Place, scan.PlaceData, ()),
]


@pytest.mark.parametrize(("reader", "message", "own"), PAIRS, ids=[reader.__name__ for reader, _, _ in PAIRS])
def test_no_field_waits_for_a_key_that_is_never_sent(reader, message, own):
    assert fields_of(reader) - set(own) <= message.__annotations__.keys()


def test_both_sides_know_the_same_events_of_a_scan():
    sent = {}
    for message in typing.get_args(scan.ScanEvent):
        keys = typing.get_type_hints(message)
        (tag,) = typing.get_args(keys.pop("type"))
        sent[tag] = set(keys)
    assert {reader.__struct_config__.tag: fields_of(reader) for reader in typing.get_args(Event)} == sent
