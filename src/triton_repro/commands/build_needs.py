"""What the builds of a bisect must be good for, as far as that is known before the first one."""

from triton_repro.model.failure import Kind
from triton_repro.model.settings import Settings
from triton_repro.report.bundle.archive import Bundle
from triton_repro.toolchains.lean.tricks import Needs


def needs_of(settings: Settings, bundle: Bundle | None) -> Needs:
    """Return the one back end that is compiled for, if there is one, and whether a compile's time is the problem."""
    is_a_hang = bundle is not None and bundle.failure.kind is Kind.HANG
    has_a_limit = settings.timeout is not None or "seconds" in (settings.when or "")
    target = settings.target or (bundle.case.target if bundle else None)
    # A test may compile for any target, and could take the exit of a left-out pass for its failure.
    backend = target.backend if target and settings.test is None else None
    return Needs(backend, speed=is_a_hang or has_a_limit)
