"""Reads the settings that steer the hook. protocol/settings.py says what they mean."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any, cast

from ..protocol import HOOK_VARIABLE, LAUNCHES_VARIABLE, SCAN_VARIABLE, WRITES_VARIABLE

if TYPE_CHECKING:
    from ..protocol.common import DeviceSpec, TargetSpec
    from ..protocol.settings import HookSettings, LaunchSettings, ScanSettings, WriteSettings

_given: dict[str, Any] = {}  # by variable


def load() -> None:
    """Read the settings from the environment. The hook does so at the start, before the program can change that."""
    for variable in (HOOK_VARIABLE, LAUNCHES_VARIABLE, SCAN_VARIABLE, WRITES_VARIABLE):
        if variable in os.environ:
            _given[variable] = json.loads(os.environ[variable])


def are_given(variable: str) -> bool:
    return variable in _given


def for_hook() -> HookSettings:
    return cast("HookSettings", _given[HOOK_VARIABLE])


def for_launches() -> LaunchSettings:
    return cast("LaunchSettings", _given[LAUNCHES_VARIABLE])


def for_scan() -> ScanSettings:
    return cast("ScanSettings", _given[SCAN_VARIABLE])


def for_writes() -> WriteSettings:
    return cast("WriteSettings", _given[WRITES_VARIABLE])


def records_folder() -> str:
    """Return the folder for records, in a mode that has one."""
    return cast("str", for_hook()["folder"])


def fake_target() -> TargetSpec:
    """Return the target to compile for, in a mode that fakes a GPU."""
    return cast("TargetSpec", for_hook()["target"])


def fake_device() -> DeviceSpec:
    """Return the GPU that the program is told it has, in a mode that fakes one."""
    return cast("DeviceSpec", for_hook()["device"])
