"""Problems that the user can act on. Each message names the cause and the next step."""

from collections.abc import Mapping


class ReproError(Exception):
    """Bad input or usage."""

    exit_code = 2

    def __init__(self, message: str, *, quoted: str = "", facts: Mapping[str, object] | None = None) -> None:
        super().__init__(message)
        self.quoted = quoted  # what another program said, where the message repeats that
        self.facts = facts or {}  # more keys for --json

    @property
    def cause(self) -> str:
        """Return the message without the next step, for where the error becomes a row or a note."""
        return str(self).partition("\n")[0]


class NoFailure(ReproError):
    """The input does not behave as the command needs it to: there is nothing to find."""

    exit_code = 1


class Inconclusive(ReproError):
    """Something is wrong, but we cannot tell what."""

    exit_code = 125


class BrokenToolchain(ReproError):
    """The interpreter does not start, or its Triton does not import."""


class UnreadableIr(ReproError):
    """The IR does not parse with this Triton or tool. It may with another."""


class OutOfTime(Exception):
    """The budget is spent. Each step catches this, and hands over what it has."""
