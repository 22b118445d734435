"""Gets a plugin of ours into the program's own pytest."""

from __future__ import annotations

import sys
from typing import Any


def offer_plugin(module: str) -> None:
    """Have each run of pytest in this process load `module`, after the plugins that PYTEST_PLUGINS names.

    The variable itself will not do: a program may overwrite it, and a child without the hook would inherit it.
    """
    manager = sys.modules["_pytest.config"].PytestPluginManager
    real_consider_env = manager.consider_env

    def consider_env(self: Any) -> None:
        real_consider_env(self)
        self.import_plugin(module)

    manager.consider_env = consider_env
