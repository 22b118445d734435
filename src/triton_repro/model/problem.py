"""Something that is wrong with an installation."""

import msgspec


class Problem(msgspec.Struct, frozen=True, omit_defaults=True):
    what: str
    fix: str
    private: bool = False  # it names something of the user's that is not the compiler's, so no bundle may hold it

    def to_json(self) -> dict[str, str]:
        return {"what": self.what, "fix": self.fix}
