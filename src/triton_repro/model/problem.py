"""Something that is wrong with an installation."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """One fault of an installation, and how to fix it."""

    what: str
    fix: str
    private: bool = False  # it names something of the user's that is not the compiler's, so no bundle may hold it

    def to_json(self) -> dict[str, str]:
        return {"what": self.what, "fix": self.fix}
