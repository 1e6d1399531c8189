"""Refusing bad input."""

from typing import Self


def require(condition: object, fault: str) -> None:
    """Raise ValueError with the fault unless the condition holds."""
    if not condition:
        raise ValueError(fault)


class RowError(ValueError):
    """A fault in one row, which whoever passed only some of the rows can renumber."""

    def __init__(self, before: str, row: int, after: str) -> None:
        super().__init__(before, int(row), after)
        self.row = int(row)

    def __str__(self) -> str:
        return "".join(map(str, self.args))

    def at(self, row: int) -> Self:
        """The same fault under another row number."""
        return type(self)(self.args[0], row, self.args[2])
