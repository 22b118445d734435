"""Gives a process group that asks for the GPU's library of collectives, such as NCCL, the CPU's instead."""

from __future__ import annotations

import functools
import inspect
import os
import re
import sys
from typing import Any

from .torch_device import always

_FOR_GPUS = re.compile(r"(?i)nccl|xccl|undefined")


def install() -> None:
    groups: Any = sys.modules.get("torch.distributed.distributed_c10d")
    if groups is None:  # this torch was built without them
        return
    real_new_group = groups._new_process_group_helper

    @functools.wraps(real_new_group)
    def new_group(*args: Any, **keywords: Any) -> Any:
        given = inspect.signature(real_new_group).bind(*args, **keywords).arguments
        asked = given["backend"]
        if not _FOR_GPUS.search(asked):
            return real_new_group(**given)
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # the machine's own name may not resolve
        for_the_gpu = ("backend_options", "pg_options", "device_id")
        given = {name: value for name, value in given.items() if name not in for_the_gpu}
        group, store = real_new_group(**{**given, "backend": groups.Backend("gloo")})
        if group in groups._world.pg_map:
            groups._world.pg_map[group] = (asked, store)  # what `get_backend` answers
        return group, store

    groups._new_process_group_helper = new_group
    groups.default_pg_nccl_timeout = groups.default_pg_nccl_timeout or groups.default_pg_timeout
    # It starts the timers of DistributedDataParallel, which a build for GPUs takes from the driver.
    sys.modules["torch.distributed"].Reducer.prepare_for_forward = always(None)
    name = "is_xccl_available" if sys.modules["torch"].version.xpu else "is_nccl_available"
    setattr(sys.modules["torch.distributed"], name, always(answer=True))
