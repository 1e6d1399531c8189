"""Errors that say where in the input they are."""

from typing import Self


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
